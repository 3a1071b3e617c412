//! The two ways in which a compaction knows a held message's key.

use std::hash::{BuildHasher, Hash};

pub(super) trait Keys<T> {
    /// What is kept beside each value.
    type Stored;

    /// The hash of the value's key, if it has one.
    fn of(&mut self, value: &T, hasher: &impl BuildHasher) -> Option<(u64, Self::Stored)>;

    fn same(&self, left: (&Self::Stored, &T), right: (&Self::Stored, &T)) -> bool;
}

/// The closure makes a key, which is kept.
pub(super) struct Owned<'a, KF>(pub(super) &'a mut KF);

impl<T, K: Hash + Eq, KF: FnMut(&T) -> Option<K>> Keys<T> for Owned<'_, KF> {
    type Stored = K;

    #[inline]
    fn of(&mut self, value: &T, hasher: &impl BuildHasher) -> Option<(u64, K)> {
        (self.0)(value).map(|key| (hasher.hash_one(&key), key))
    }

    #[inline]
    fn same(&self, left: (&K, &T), right: (&K, &T)) -> bool {
        left.0 == right.0
    }
}

/// The closure finds the key in the value, each time that it is needed.
pub(super) struct Borrowed<'a, KF>(pub(super) &'a KF);

impl<T, K: Hash + Eq + ?Sized, KF: Fn(&T) -> Option<&K>> Keys<T> for Borrowed<'_, KF> {
    type Stored = ();

    #[inline]
    fn of(&mut self, value: &T, hasher: &impl BuildHasher) -> Option<(u64, ())> {
        (self.0)(value).map(|key| (hasher.hash_one(key), ()))
    }

    #[inline]
    fn same(&self, left: (&(), &T), right: (&(), &T)) -> bool {
        (self.0)(left.1).is_some_and(|key| Some(key) == (self.0)(right.1))
    }
}
