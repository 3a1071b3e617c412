//! What the machine shares with the stream and the acks.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alo::adapter::Assignment;

use super::slots::Slots;
use super::subscription::Role;
use crate::record::Chunk;

/// One assignment of one partition.
pub(crate) struct Tenure {
    pub(crate) assignment: Assignment,
    pub(crate) role: Role,
    /// Retry, dead-letter and shaping writes that are not confirmed. A revoke waits for them.
    pub(crate) writes: AtomicUsize,
    /// The bytes of records that the stream has, and keeps back because of a hold.
    pub(crate) set_aside: AtomicUsize,
    /// The offset of a record that gets a transaction to itself.
    pub(super) slow: Option<i64>,
}

impl Tenure {
    pub(crate) fn new(assignment: Assignment, role: Role, slow: Option<i64>) -> Arc<Self> {
        Arc::new(Self {
            assignment,
            role,
            writes: AtomicUsize::new(0),
            set_aside: AtomicUsize::new(0),
            slow,
        })
    }

    pub(super) fn bytes_aside(&self) -> usize {
        self.set_aside.load(Ordering::Relaxed)
    }

    /// Whether there is a hold, or the stream has yet to catch up after one.
    pub(super) fn is_held_back(&self) -> bool {
        self.assignment.is_held() || self.bytes_aside() > 0
    }

    pub(super) fn is_busy(&self) -> bool {
        // In this order: a nack starts its write before its message stops counting as started.
        let busy = self.assignment.is_busy() || self.writes.load(Ordering::SeqCst) > 0;
        busy && !self.assignment.is_cancelled()
    }
}

/// Records of one chunk that are to be handed out.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) tenure: Arc<Tenure>,
    pub(crate) chunk: Arc<Chunk>,
    pub(crate) slots: Arc<Slots>,
    pub(crate) indices: Range<usize>,
    /// A later record was acked before this assignment, so those below this were delivered then.
    pub(crate) inherited_end: Option<i64>,
}

impl Run {
    /// Its share of the chunk's memory.
    pub(crate) fn size(&self) -> usize {
        (self.chunk.size() * self.indices.len()).div_ceil(self.chunk.entries.len())
    }

    #[inline]
    pub(crate) fn assignment(&self) -> &Assignment {
        &self.tenure.assignment
    }

    /// Takes the first `count` records off.
    pub(super) fn split_off_front(&mut self, count: usize) -> Self {
        let start = self.indices.start;
        self.indices.start += count;
        Self {
            indices: start..self.indices.start,
            ..self.clone()
        }
    }
}
