//! Where the acks of a source's records arrive.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Instant, SystemTime};

use alo::adapter::{Acknowledger, Assignment, Link, Nacks, Remedy, Setbacks};
use alo::{Ack, Error, Message, Outcome};

use super::machine::{Kind, Run, Slots, Tenure, Verdict};
use super::outbox::{Outbox, Purpose};
use super::policy::Policy;
use crate::Record;
use crate::background::Doorbell;
use crate::record::Chunk;
use crate::spare::Spare;

thread_local! {
    static SPARE: Spare<Tracker> = const { Spare::new() };

    /// A number that no other thread has had.
    static WRITER: NonZeroU64 = {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        NonZeroU64::MIN.saturating_add(THREADS.fetch_add(1, Ordering::Relaxed))
    };
}

/// What all the acks of one consumer share.
pub(super) struct Member {
    pub(super) link: Link,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) policy: Policy,
    /// Shared by all of a source's consumers.
    pub(super) nacks: Arc<Nacks>,
    pub(super) outbox: Outbox,
}

impl Member {
    pub(super) fn new(
        link: Link,
        doorbell: Arc<Doorbell>,
        policy: Policy,
        nacks: Arc<Nacks>,
    ) -> Arc<Self> {
        Arc::new(Self {
            outbox: Outbox::new(link.clone(), Arc::clone(&doorbell)),
            link,
            doorbell,
            policy,
            nacks,
        })
    }
}

/// The acknowledger of one run of records. A record's token is its index in the chunk.
///
/// The alignment keeps the fields, which any thread reads, off the cache line of the `Arc`'s count.
#[repr(align(64))]
pub(super) struct Tracker {
    /// These two are the tenure's, copied because operators ask for them for each record.
    assignment: Assignment,
    is_retry: bool,
    /// Whether acks must be counted for `fail_above`.
    is_guarded: bool,
    member: Arc<Member>,
    tenure: Arc<Tenure>,
    slots: Arc<Slots>,
    /// The records, kept only if a nack may have to write one.
    chunk: Option<Arc<Chunk>>,
    inherited_end: Option<i64>,
    /// In transactions, whether each record from the one at `first` on has an output.
    written: Box<[AtomicBool]>,
    first: usize,
    has_setbacks: bool,
}

impl Tracker {
    /// On the thread that reads the source, where most acks are made.
    pub(super) fn new(member: &Arc<Member>, run: &Run) -> Arc<Self> {
        let on_nack = &member.policy.on_nack;
        run.slots.offer_to(WRITER.with(|writer| *writer));
        let setbacks = run.assignment().setbacks();
        let marks = setbacks.map_or(0..0, |_| run.indices.clone());
        Arc::new(Self {
            written: marks.map(|_| AtomicBool::new(false)).collect(),
            first: run.indices.start,
            has_setbacks: setbacks.is_some_and(|all| !all.is_empty()),
            assignment: run.tenure.assignment.clone(),
            is_retry: !run.tenure.role.is_main(),
            is_guarded: on_nack.fail_above.is_some(),
            member: Arc::clone(member),
            tenure: Arc::clone(&run.tenure),
            slots: Arc::clone(&run.slots),
            chunk: on_nack.copies().then(|| Arc::clone(&run.chunk)),
            inherited_end: run.inherited_end,
        })
    }

    #[inline]
    pub(super) fn ack_of(self: &Arc<Self>, index: usize) -> Ack {
        let shared = SPARE.try_with(|spare| spare.share(self));
        Ack::new(shared.unwrap_or_else(|_| Arc::clone(self)), index as u64)
    }

    /// The error of a record that has failed before, after it had outputs.
    pub(super) fn setback(&self, index: usize) -> Option<Error> {
        let all = self.assignment.setbacks().filter(|_| self.has_setbacks)?;
        all.find(self.position(index as u64), Setbacks::POLICY)
    }

    pub(super) fn forget_spare() {
        let _ = SPARE.try_with(Spare::clear);
    }

    #[inline]
    fn count_ack(&self) {
        if self.is_guarded {
            let was_retried = self.tenure.role.kind == Kind::Retry;
            self.member.nacks.acked(was_retried);
        }
    }

    #[cold]
    fn released(&self, index: usize) {
        // At once, so that the key's later records cannot overtake this one. It wakes the driver.
        self.tenure.assignment.revoke();
        self.slots.settle(index, Verdict::Released);
    }

    #[cold]
    fn nacked(&self, index: usize, error: Error) {
        let Self { member, tenure, .. } = self;
        let record = self.chunk.as_ref().map(|chunk| Record::new(chunk, index));
        let failed = record.as_ref().map_or(0, Record::failed_attempts);
        let remedy = member.policy.on_nack.decide(failed, &error);
        let mark = self.written.get(index - self.first);
        if mark.is_some_and(|is_written| is_written.load(Ordering::Acquire))
            && let Some(setbacks) = self.assignment.setbacks()
        {
            // Also if it is cancelled: a broker's refusal aborts the transaction by itself.
            setbacks.note(self.position(index as u64), Setbacks::POLICY, error.clone());
            if remedy != Remedy::Fail {
                return self.released(index);
            }
        }
        if tenure.assignment.is_cancelled() {
            return self.slots.settle(index, Verdict::Released);
        }
        if let Err(error) = member.nacks.admit(remedy, failed, &error, Instant::now()) {
            return self.fail(index, error);
        }
        let (role, now) = (&tenure.role, SystemTime::now());
        match record.and_then(|record| member.policy.failed(&record, role, remedy, &error, now)) {
            Some(copy) => {
                let purpose = Purpose::Nack(remedy, Arc::clone(&member.nacks));
                member
                    .outbox
                    .post(tenure, &self.slots, index, copy, purpose);
            }
            None if remedy == Remedy::Skip => {
                member.nacks.count(remedy);
                self.slots.settle(index, Verdict::Done);
            }
            None => self.fail(index, error),
        }
    }

    fn fail(&self, index: usize, error: Error) {
        self.member.link.fail(error);
        self.slots.settle(index, Verdict::Failed);
    }
}

impl Acknowledger for Tracker {
    #[inline]
    fn settle(&self, token: u64, outcome: Outcome) {
        match outcome {
            Outcome::Acked => {
                self.count_ack();
                self.slots.settle(token as usize, Verdict::Done);
            }
            Outcome::Nacked(error) => self.nacked(token as usize, error),
            Outcome::Released => self.released(token as usize),
        }
    }

    fn settle_fatal(&self, token: u64, error: Error) {
        self.nacked(token as usize, error);
    }

    fn mark_written(&self, token: u64) {
        if let Some(mark) = self.written.get(token as usize - self.first) {
            mark.store(true, Ordering::Release);
        }
    }

    fn ack_by_value(self: Arc<Self>, token: u64) {
        self.count_ack();
        self.slots
            .finish(token as usize, WRITER.with(|writer| *writer));
        // It may keep its chunk alive.
        if self.chunk.as_ref().is_none_or(|chunk| chunk.may_be_spare()) {
            let _ = SPARE.try_with(|spare| spare.give_back(self));
        }
    }

    #[inline]
    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }

    fn position(&self, token: u64) -> u64 {
        self.slots.offset(token as usize).cast_unsigned()
    }

    #[inline]
    fn is_retry(&self, _: u64) -> bool {
        self.is_retry
    }

    #[inline]
    fn is_redelivered(&self, token: u64) -> bool {
        (self.inherited_end).is_some_and(|end| self.slots.offset(token as usize) < end)
    }
}
