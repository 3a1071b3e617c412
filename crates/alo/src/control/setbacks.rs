//! The messages that failed after some of their outputs were in a transaction.
//!
//! That transaction is aborted. When such a message comes again, it goes straight to whoever was to
//! deal with the failure, and so has no outputs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;

/// One partition's, by position. Its source hands it on from each assignment to the next.
#[derive(Clone, Debug, Default)]
pub struct Setbacks(Arc<Mutex<BTreeMap<(u64, usize), Error>>>);

impl Setbacks {
    /// The `owner` that stands for the source's policy. An `on_nack` operator gives its address.
    pub const POLICY: usize = 0;

    /// Keeps the error for `owner`.
    pub fn note(&self, position: u64, owner: usize, error: Error) {
        self.0.lock().insert((position, owner), error);
    }

    /// The error that was kept for `owner`. It stays, since the next transaction may abort too.
    pub fn find(&self, position: u64, owner: usize) -> Option<Error> {
        self.0.lock().get(&(position, owner)).cloned()
    }

    /// Forgets all but these positions.
    pub fn keep(&self, positions: Range<u64>) {
        (self.0.lock()).retain(|(position, _), _| positions.contains(position));
    }

    /// Whether none is kept.
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
