//! The operators that keep one message a key.

mod compactor;
mod keys;

use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project::pin_project;

use self::compactor::Compactor;
use self::keys::{Borrowed, Owned};
use super::{AloStream, Input};
use crate::adapter::Assignment;
use crate::{Alo, Control, Live};

pub(super) const DEFAULT_MAX_KEYS: usize = 250_000;

/// Which of two messages with the same key [`AloStream::compact`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// The message that is held.
    Left,
    /// The newcomer.
    Right,
    /// It does not matter, so the newcomer.
    Either,
}

/// See [`AloStream::compact`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Compact<S, T, K, KF, P> {
    #[pin]
    compactor: Compactor<S, T, K, P>,
    key: KF,
}

impl<S: AloStream, T, K: Hash + Eq, KF, P> Compact<S, T, K, KF, P> {
    pub(super) fn new(input: Input<S>, linger: Live<Duration>, key: KF, pick: P) -> Self {
        let compactor = Compactor::new(input, linger, pick);
        Self { compactor, key }
    }

    /// How many keys are held at most: 250,000 by default. One more sends the oldest on early.
    pub fn max_keys(mut self, keys: impl Into<Live<usize>>) -> Self {
        self.compactor = self.compactor.max_keys(keys.into(), "compact");
        self
    }
}

impl<S, T, K, KF, P> AloStream for Compact<S, T, K, KF, P>
where
    S: AloStream<Value = T>,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
    P: FnMut(&T, &T) -> Pick,
{
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let this = self.project();
        this.compactor.poll_next(cx, &mut Owned(this.key))
    }

    fn control(&self) -> Control {
        self.compactor.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.compactor.holds(assignment)
    }
}

impl<S: fmt::Debug, T, K, KF, P> fmt::Debug for Compact<S, T, K, KF, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compact")
            .field("input", &self.compactor.input)
            .finish_non_exhaustive()
    }
}

/// See [`AloStream::compact_ref`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct CompactRef<S, T, KF, P> {
    #[pin]
    compactor: Compactor<S, T, (), P>,
    key: KF,
}

impl<S: AloStream, T, KF, P> CompactRef<S, T, KF, P> {
    pub(super) fn new(input: Input<S>, linger: Live<Duration>, key: KF, pick: P) -> Self {
        let compactor = Compactor::new(input, linger, pick);
        Self { compactor, key }
    }

    /// How many keys are held at most: see [`Compact::max_keys`].
    pub fn max_keys(mut self, keys: impl Into<Live<usize>>) -> Self {
        self.compactor = self.compactor.max_keys(keys.into(), "compact_ref");
        self
    }
}

impl<S, T, K, KF, P> AloStream for CompactRef<S, T, KF, P>
where
    S: AloStream<Value = T>,
    K: Hash + Eq + ?Sized,
    KF: Fn(&T) -> Option<&K>,
    P: FnMut(&T, &T) -> Pick,
{
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let this = self.project();
        this.compactor.poll_next(cx, &mut Borrowed(&*this.key))
    }

    fn control(&self) -> Control {
        self.compactor.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.compactor.holds(assignment)
    }
}

impl<S: fmt::Debug, T, KF, P> fmt::Debug for CompactRef<S, T, KF, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompactRef")
            .field("input", &self.compactor.input)
            .finish_non_exhaustive()
    }
}
