//! Where the acks of a source's records arrive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use alo::adapter::{Acknowledger, Assignment, Link};
use alo::{Error, Outcome};

use super::policy::{Action, Policy, Role};
use super::reroute::Outbox;
use super::slots::{Slots, Verdict};
use crate::background::Doorbell;
use crate::record::Chunk;
use crate::{Record, SYSTEM};

/// What all the acks of one consumer share.
pub(super) struct Member {
    pub(super) link: Link,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) policy: Policy,
    pub(super) outbox: Outbox,
}

/// One assignment of one partition.
pub(super) struct Tenure {
    pub(super) member: Arc<Member>,
    pub(super) assignment: Assignment,
    pub(super) role: Role,
    /// Set by a release, for the driver to seek back.
    pub(super) released: AtomicBool,
    /// Retry, dead-letter and shaping writes that are not confirmed. A revoke waits for them.
    pub(super) writes: AtomicUsize,
}

impl Tenure {
    pub(super) fn is_busy(&self) -> bool {
        // In this order: a nack starts its write before its message stops counting as started.
        let busy = self.assignment.is_busy() || self.writes.load(Ordering::SeqCst) > 0;
        busy && !self.assignment.is_cancelled()
    }
}

/// The acknowledger of one chunk. A record's token is its index.
pub(super) struct Tracker {
    pub(super) tenure: Arc<Tenure>,
    /// Shared with the writes that are under way.
    pub(super) slots: Arc<Slots>,
    /// The records, kept only if a nack may have to write one.
    pub(super) chunk: Option<Arc<Chunk>>,
    /// A later record was acked before this assignment, so those below this were delivered then.
    pub(super) inherited_end: Option<i64>,
}

impl AsRef<Slots> for Tracker {
    fn as_ref(&self) -> &Slots {
        &self.slots
    }
}

impl Tracker {
    #[cold]
    fn released(&self, index: usize) {
        let tenure = &*self.tenure;
        if tenure.assignment.is_current() {
            // At once, so that the key's later records cannot overtake this one.
            tenure.assignment.revoke();
            tenure.released.store(true, Ordering::SeqCst);
            tenure.member.doorbell.ring();
        }
        self.slots.settle(index, Verdict::Released);
    }

    #[cold]
    fn nacked(&self, index: usize, error: Error) {
        let tenure = &*self.tenure;
        if tenure.assignment.is_cancelled() {
            return self.slots.settle(index, Verdict::Released);
        }
        let record = self.chunk.as_ref().map(|chunk| Record::new(chunk, index));
        match (tenure.member.policy).on_nack(record.as_ref(), &tenure.role, &error) {
            Action::Write(write) => Outbox::post(&self.tenure, &self.slots, index, write),
            Action::Skip => {
                tracing::warn!(%error, "skipping a record that failed");
                metrics::counter!("alo_skipped_total", "system" => SYSTEM).increment(1);
                self.slots.settle(index, Verdict::Done);
            }
            Action::Fail => {
                tenure.member.link.fail(error);
                self.slots.settle(index, Verdict::Failed);
            }
        }
    }
}

impl Acknowledger for Tracker {
    #[inline]
    fn settle(&self, token: u64, outcome: Outcome) {
        match outcome {
            Outcome::Acked => self.slots.settle(token as usize, Verdict::Done),
            Outcome::Nacked(error) => self.nacked(token as usize, error),
            Outcome::Released => self.released(token as usize),
        }
    }

    #[inline]
    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.tenure.assignment)
    }

    fn position(&self, token: u64) -> u64 {
        self.slots.offset(token as usize).cast_unsigned()
    }

    #[inline]
    fn is_retry(&self, _: u64) -> bool {
        !self.tenure.role.is_main()
    }

    #[inline]
    fn is_redelivered(&self, token: u64) -> bool {
        (self.inherited_end).is_some_and(|end| self.slots.offset(token as usize) < end)
    }
}
