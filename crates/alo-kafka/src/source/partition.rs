//! The driver's state for one assigned partition.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use alo::adapter::Supply;

use super::done_ranges::{self, Anchor};
use super::handoff::Run;
use super::ledger::{Commit, Ledger};
use super::policy::{Kind, Role};
use super::subscription::Start;
use super::tracker::{Member, Tenure, Tracker};
use crate::SYSTEM;
use crate::ffi::{Consumer, Failure, Position};

/// A partition whose records cannot be handed out yet is paused at this many bytes of them.
const MAX_WAITING_BYTES: usize = 1 << 20;

/// A record that is always released must not make its partition spin.
const MIN_TENURE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Reading,
    /// Work that has started may finish, and then reading starts again at the commit, or at `to`
    /// if the log itself went back. What is fetched meanwhile is thrown away.
    Rewinding {
        since: Instant,
        to: Option<i64>,
    },
    /// Being revoked or closed.
    Leaving,
}

pub(super) struct Partition {
    pub(super) name: alo::Partition,
    pub(super) phase: Phase,
    pub(super) tenure: Arc<Tenure>,
    pub(super) ledger: Ledger<Arc<Tracker>>,
    /// Read, but held back, not yet due, or over the shaping rate.
    pub(super) waiting: VecDeque<Run>,
    /// What the group has, and what is on its way there.
    pub(super) committed: Position,
    pub(super) committing: Option<Position>,
    /// Whether the client has returned anything for it. Before that it cannot be sought.
    pub(super) fetching: bool,
    /// The high watermark when the end was last reached, unless a record has come since.
    pub(super) drained_at: Option<i64>,
    paused: bool,
    since: Instant,
    /// By these times, the records below these offsets had been handed out.
    handed_out: VecDeque<(i64, Instant)>,
}

impl Partition {
    pub(super) fn new(member: &Arc<Member>, role: Role, start: Start, remember_acks: bool) -> Self {
        let Start { committed, resume } = start;
        let name = alo::Partition::of_topic(SYSTEM, &*resume.topic, resume.partition);
        let anchor = Anchor {
            topic: &resume.topic,
            partition: resume.partition,
            offset: resume.offset,
        };
        let done = remember_acks.then(|| done_ranges::decode(anchor, &resume.metadata));
        let commit = (resume.offset >= 0).then(|| Commit {
            offset: resume.offset,
            epoch: resume.epoch,
            done: done.flatten().unwrap_or_default(),
        });
        Self {
            tenure: new_tenure(member, &name, role),
            name,
            phase: Phase::Reading,
            ledger: Ledger::new(commit),
            waiting: VecDeque::new(),
            committed,
            committing: None,
            fetching: false,
            drained_at: None,
            paused: false,
            since: Instant::now(),
            handed_out: VecDeque::new(),
        }
    }

    fn key(&self) -> (&str, i32) {
        (self.name.name(), self.name.index().unwrap_or_default())
    }

    pub(super) fn at(&self, offset: i64) -> Position {
        let (topic, index) = self.key();
        Position::new(topic, index, offset)
    }

    pub(super) fn has_delivered(&self, end: i64) -> bool {
        self.tenure.assignment.is_current() && self.ledger.delivered().is_some_and(|at| at >= end)
    }

    /// Nothing new starts on its records from now on.
    pub(super) fn retire(&mut self, phase: Phase) {
        self.tenure.assignment.revoke();
        self.waiting.clear();
        self.phase = phase;
    }

    /// The commit to make, unless the group has it already.
    pub(super) fn uncommitted(&self, metadata_bytes: usize) -> Option<Position> {
        let commit = self.ledger.commit(metadata_bytes / 2)?;
        let mut position = self.at(commit.offset);
        let anchor = Anchor {
            topic: &position.topic,
            partition: position.partition,
            offset: commit.offset,
        };
        position.metadata = done_ranges::encode(anchor, &commit.done, metadata_bytes);
        position.epoch = commit.epoch;
        let known = &self.committed;
        // Metadata that another client left is no reason to commit.
        let same_ranges = position.metadata == known.metadata || metadata_bytes == 0;
        (position.offset != known.offset || !same_ranges).then_some(position)
    }

    /// Moves a rewind on. Returns whether one is still waiting.
    pub(super) fn rewind(
        &mut self,
        consumer: &Consumer,
        grace: Duration,
        remember_acks: bool,
    ) -> Result<bool, Failure> {
        if self.phase == Phase::Reading && self.tenure.released.load(Ordering::SeqCst) {
            let (since, to) = (Instant::now(), None);
            self.retire(Phase::Rewinding { since, to });
        }
        let Phase::Rewinding { since, to } = self.phase else {
            return Ok(false);
        };
        if self.tenure.is_busy() && since.elapsed() < grace || self.since.elapsed() < MIN_TENURE {
            return Ok(true);
        }
        self.tenure.assignment.cancel();
        let ranges = if remember_acks { usize::MAX } else { 0 };
        let mut start = self.ledger.commit(ranges);
        if let Some(to) = to {
            let offset = start.map_or(to, |start| start.offset.min(to));
            start = Some(Commit {
                offset,
                epoch: -1,
                done: Vec::new(),
            });
        }
        tracing::debug!(partition = %self.name, ?start, "rewinding");
        self.clear_figures();
        self.tenure = new_tenure(&self.tenure.member, &self.name, self.tenure.role.clone());
        self.ledger = Ledger::new(start);
        (self.phase, self.since, self.drained_at) = (Phase::Reading, Instant::now(), None);
        self.handed_out.clear();
        self.set_paused(consumer, false)?;
        self.seek_to_position(consumer)?;
        Ok(false)
    }

    /// After a pause, ours or the one that the client makes for each rebalance, the client resumes
    /// at its own idea of the position. After a rewind that is too far on, and the records between
    /// would look like a gap and be committed past.
    pub(super) fn seek_to_position(&self, consumer: &Consumer) -> Result<(), Failure> {
        match self.ledger.position() {
            Some(position) if self.fetching => consumer.seek(self.at(position)),
            _ => Ok(()),
        }
    }

    pub(super) fn set_paused(&mut self, consumer: &Consumer, paused: bool) -> Result<(), Failure> {
        if std::mem::replace(&mut self.paused, paused) == paused {
            return Ok(());
        }
        consumer.set_paused(self.at(Position::NO_OFFSET), paused)
    }

    /// Keeps what waits bounded, by pausing this partition and no other.
    pub(super) fn limit_waiting(&mut self, consumer: &Consumer) -> Result<(), Failure> {
        let bytes: usize = self.waiting.iter().map(Run::size).sum();
        if self.paused && bytes < MAX_WAITING_BYTES / 2 && self.phase == Phase::Reading {
            self.set_paused(consumer, false)?;
            self.seek_to_position(consumer)
        } else {
            self.set_paused(consumer, self.paused || bytes >= MAX_WAITING_BYTES)
        }
    }

    /// Updates the figures for `health` and windows. `flowing` is whether the client's records
    /// are being read: if not, there may be more than it has shown.
    pub(super) fn report(&mut self, consumer: &Consumer, flowing: bool, last_report: Instant) {
        self.ledger.tidy();
        let (topic, index) = self.key();
        let high = consumer.client().high_watermark(topic, index);
        let drained = self
            .drained_at
            .is_some_and(|then| high.is_none_or(|now| now <= then));
        let assignment = self.tenure.assignment.clone();
        // Retries that are not due must not hold windows open for their whole delay.
        let drained = match self.waiting.is_empty() {
            true => drained,
            false => self.tenure.role.kind == Kind::Retry && !assignment.is_held(),
        };
        assignment.set_supply(match drained && flowing {
            true => Supply::Drained,
            false => Supply::Backlog,
        });
        let unread = high
            .zip(self.ledger.position())
            .map(|(high, at)| (high - at).max(0));
        let oldest = self.oldest_pending_since(last_report);
        assignment.report(|progress| {
            progress.pending = self.ledger.pending();
            progress.lag = unread.map(|unread| unread.cast_unsigned() + self.ledger.unfinished());
            progress.committed = u64::try_from(self.committed.offset).ok();
            progress.oldest_unsettled = oldest.map(Into::into);
        });
    }

    /// A message that is kept keeps its assignment alive, and `health` would go on counting it.
    pub(super) fn clear_figures(&self) {
        (self.tenure.assignment).report(|progress| *progress = Default::default());
    }

    /// Worked out from samples, which spares the stream a clock reading for each record.
    fn oldest_pending_since(&mut self, last_report: Instant) -> Option<Instant> {
        let (delivered, samples) = (self.ledger.delivered()?, &mut self.handed_out);
        if samples.back().is_none_or(|(below, _)| *below < delivered) {
            match samples.len() {
                // Behind a stuck record, the newest samples merge and ages err on the high side.
                1024.. => samples.back_mut()?.0 = delivered,
                _ => samples.push_back((delivered, last_report)),
            }
        }
        let oldest = self.ledger.oldest_pending();
        let settled = oldest.unwrap_or(delivered);
        while samples
            .pop_front_if(|(below, _)| *below <= settled)
            .is_some()
        {}
        oldest.map(|_| samples.front().map_or(last_report, |(_, at)| *at))
    }
}

fn new_tenure(member: &Arc<Member>, name: &alo::Partition, role: Role) -> Arc<Tenure> {
    Arc::new(Tenure {
        member: Arc::clone(member),
        assignment: member.link.assign(name.clone()),
        role,
        released: AtomicBool::new(false),
        writes: AtomicUsize::new(0),
    })
}

/// The assigned partitions, sorted by topic and number.
#[derive(Default)]
pub(super) struct Partitions(pub(super) Vec<Partition>);

impl Partitions {
    fn search(&self, topic: &str, index: i32) -> Result<usize, usize> {
        self.0
            .binary_search_by(|held| held.key().cmp(&(topic, index)))
    }

    pub(super) fn get(&self, topic: &str, index: i32) -> Option<&Partition> {
        self.search(topic, index).ok().map(|at| &self.0[at])
    }

    pub(super) fn get_mut(&mut self, topic: &str, index: i32) -> Option<&mut Partition> {
        self.search(topic, index).ok().map(|at| &mut self.0[at])
    }

    pub(super) fn insert(&mut self, partition: Partition) {
        let (topic, index) = partition.key();
        match self.search(topic, index) {
            Ok(at) => std::mem::replace(&mut self.0[at], partition)
                .tenure
                .assignment
                .cancel(),
            Err(at) => self.0.insert(at, partition),
        }
    }

    pub(super) fn leaving(&self) -> impl Iterator<Item = &Partition> {
        self.0.iter().filter(|held| held.phase == Phase::Leaving)
    }
}
