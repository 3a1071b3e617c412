//! One assigned partition.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::adapter::Supply;

use super::checkpoint::{Checkpoint, Format};
use super::context::Context;
use super::custody::{Custody, Terms};
use super::feed::{Continuity, Feed};
use super::figures::Figures;
use super::hook_calls::HookEnd;
use super::ledger::{Ledger, Resume};
use super::metadata::MAX_BYTES;
use super::past::Past;
use super::slots::Slots;
use super::start::Start;
use super::subscription::{Kind, Role};
use super::tenure::{Run, Tenure};
use crate::client::{Commit, PartitionId, Position, Ticket};
use crate::record::ChunkWriter;
use crate::{SYSTEM, headers};

/// A record that is always released must not make its partition spin.
const MIN_TENURE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Reading,
    /// Work that has started may finish, and then reading starts again at the commit.
    Rewinding {
        since: Instant,
    },
    /// Being revoked or closed.
    Leaving,
}

pub(super) struct Partition {
    pub(super) id: PartitionId,
    pub(super) tenure: Arc<Tenure>,
    pub(super) ledger: Ledger,
    pub(super) feed: Feed,
    pub(super) checkpoint: Checkpoint,
    /// Read, but held back, not yet due, over the shaping rate, or waiting for the start's commit.
    pub(super) waiting: VecDeque<Run>,
    custody: Custody,
    phase: Phase,
    tenure_began: Instant,
    /// Where the log now differs from what this tenure has read.
    cut: Option<Position>,
    figures: Figures,
    /// `Some` if the source is transactional.
    past: Option<Past>,
    /// No record from here on is in a transaction whose offsets have been taken.
    covered: i64,
}

fn begin_tenure(
    name: alo::Partition,
    role: Role,
    past: Option<&Past>,
    cx: &Context,
) -> Arc<Tenure> {
    let assignment = cx.assign(name);
    if let Some(past) = past {
        assignment.set_setbacks(past.setbacks.clone());
    }
    Tenure::new(assignment, role, past.and_then(|past| past.slow))
}

impl Partition {
    pub(super) fn new(start: Start, format: Format, cx: &mut Context) -> Self {
        let (id, now) = (start.partition, cx.steady());
        let name = alo::Partition::of_topic(SYSTEM, Arc::clone(&id.topic), id.index);
        let is_transactional = cx.settings.transacting.is_some();
        let past = is_transactional.then(|| Past::of(start.stamp.topic, cx.pasts.remove(&id)));
        let role = cx.settings.subscription.role(&id.topic);
        let tenure = begin_tenure(name, role, past.as_ref(), cx);
        if start.from_start {
            tenure.assignment.set_from_start();
        }
        let untouched_at = start.from_start.then_some(start.resume.position.offset);
        let mut new = Self {
            custody: Custody::begin(&id, start.resume.position.offset, cx),
            covered: start.resume.position.offset,
            past,
            id,
            tenure,
            ledger: Ledger::new(start.resume),
            feed: Feed::default(),
            checkpoint: Checkpoint::new(start.stamp, untouched_at, start.saved, now),
            waiting: VecDeque::new(),
            phase: Phase::Reading,
            tenure_began: now,
            cut: None,
            figures: Figures::new(now),
        };
        new.checkpoint.anchor_if_saved(new.commit(format).as_ref());
        new
    }

    pub(super) fn is_rewinding(&self) -> bool {
        matches!(self.phase, Phase::Rewinding { .. })
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.phase == Phase::Leaving
    }

    /// Whether its start is committed and its assign hook has ended, so that records may go out.
    pub(super) fn is_prepared(&self) -> bool {
        self.checkpoint.is_anchored() && !self.custody.is_preparing()
    }

    /// A start is committed whatever the hooks do, or a successor could skip records.
    pub(super) fn may_commit(&self) -> bool {
        !(self.custody.withholds_progress() && self.checkpoint.is_anchored())
    }

    /// Whether the open transaction may have outputs of it, and so must have its offset.
    pub(super) fn is_uncovered(&self) -> bool {
        self.past.is_some() && self.ledger.delivered() > self.covered
    }

    /// At a barrier. Returns whether `commits` say that all which it has handed out is done.
    pub(super) fn cover(&mut self, commits: &[Commit]) -> bool {
        if let Some((past, saved)) = self.past.as_ref().zip(self.checkpoint.saved_offset()) {
            past.committed(saved);
        }
        if self.is_uncovered()
            && let Some(commit) = commits.iter().find(|it| it.partition == self.id)
        {
            self.covered = commit.position.offset;
        }
        !self.is_uncovered()
    }

    /// Cancels its work and sees to its revoke hook. Returns whether there is no more to wait for.
    pub(super) fn part(&mut self, terms: Terms, cx: &mut Context) -> bool {
        self.tenure.assignment.cancel();
        let remembers = cx.settings.options.remember_acks;
        let max_bytes = if remembers { MAX_BYTES } else { 0 };
        let max_ranges = Format::Stamped { max_bytes }.max_ranges();
        let resume = || resume_at(&self.ledger, self.cut, max_ranges);
        self.custody.part(&self.id, resume, terms, cx)
    }

    pub(super) fn awaits_hook(&self, ticket: Ticket) -> bool {
        self.custody.awaits(ticket)
    }

    pub(super) fn hook_ended(&mut self, end: &HookEnd, cx: &mut Context) {
        self.custody.hook_ended(&self.id, end, cx);
    }

    /// It goes with an aborted transaction, to begin again. `is_late` says that time ran out.
    pub(super) fn suspend(mut self, is_late: bool, cx: &mut Context) {
        if let Some(mut past) = self.past.clone() {
            let straggler = self.ledger.oldest_pending().filter(|_| is_late);
            past.slow = straggler.or(past.slow);
            cx.pasts.insert(self.id.clone(), past);
        }
        self.feed.pause(&self.id, cx);
        self.end(cx);
    }

    /// Its revoke hook is called now if nothing else has seen to that.
    pub(super) fn end(mut self, cx: &mut Context) {
        self.part(Terms::lost(cx), cx);
        self.end_tenure();
        cx.has_orphans |= self.is_uncovered();
    }

    /// In transactions only what is committed counts, since an abort takes the rest back.
    pub(super) fn has_delivered(&self, end: i64) -> bool {
        // A start may lie beyond a cut, and that is known only once the client has answered. Beyond
        // an open transaction, its only answer is a high watermark.
        let offset = self.ledger.position().offset;
        let is_in_transaction = end < offset && Some(offset) <= self.figures.high_watermark;
        (self.feed.has_flowed() || is_in_transaction)
            && self.is_prepared()
            && self.tenure.assignment.is_current()
            && self.ledger.delivered() >= end
            && (self.past.is_none() || self.checkpoint.saved_offset() >= Some(end))
    }

    pub(super) fn leave(&mut self) {
        self.retire(Phase::Leaving);
    }

    /// Nothing new starts on its records from now on, unless a transaction needs them all done.
    fn retire(&mut self, phase: Phase) {
        if self.past.is_none() || phase != Phase::Leaving {
            self.tenure.assignment.revoke();
        }
        self.waiting.clear();
        self.phase = phase;
    }

    /// A message that is kept keeps its assignment alive, and `health` would go on counting it.
    fn end_tenure(&self) {
        let assignment = &self.tenure.assignment;
        assignment.cancel();
        assignment.report(|progress| *progress = Default::default());
    }

    /// What the group should have now.
    pub(super) fn commit(&self, format: Format) -> Option<Commit> {
        let resume = match self.custody.promised() {
            Some(promised) => promised.clone(),
            None => resume_at(&self.ledger, self.cut, format.max_ranges()),
        };
        self.checkpoint.commit(&self.id, resume, format)
    }

    pub(super) fn seek(&mut self, cx: &mut Context) {
        if self.phase == Phase::Reading {
            let topic = self.checkpoint.topic();
            self.feed.seek(&self.id, topic, self.ledger.position(), cx);
        }
    }

    /// Begins a rewind if the assignment has ended, be it for a release or at an operator's word,
    /// and moves one on.
    pub(super) fn rewind(&mut self, cx: &mut Context) {
        if self.phase == Phase::Reading && !self.tenure.assignment.is_current() {
            self.retire(Phase::Rewinding { since: cx.steady() });
        }
        let Phase::Rewinding { since } = self.phase else {
            return;
        };
        // It is about to go with its transaction.
        if self.is_uncovered() {
            return cx.wake_soon();
        }
        let options = cx.settings.options;
        let is_at_work = self.tenure.is_busy() && cx.since(since) < options.revoke_grace;
        if is_at_work || cx.since(self.tenure_began) < MIN_TENURE {
            self.feed.pause(&self.id, cx);
            return cx.wake_soon();
        }
        self.end_tenure();
        let max_ranges = if options.remember_acks { usize::MAX } else { 0 };
        let resume = resume_at(&self.ledger, self.cut, max_ranges);
        tracing::debug!(partition = %self.id, ?resume, "rewinding");
        let name = self.tenure.assignment.partition().clone();
        self.tenure = begin_tenure(name, self.tenure.role.clone(), self.past.as_ref(), cx);
        self.covered = resume.position.offset;
        (self.phase, self.tenure_began, self.cut) = (Phase::Reading, cx.steady(), None);
        (self.ledger, self.feed) = (Ledger::new(resume), Feed::default());
        self.figures = Figures::new(cx.steady());
    }

    /// Whether what the client has at `offset` comes next.
    fn follows(&mut self, offset: i64, epoch: Option<i32>, cx: &Context) -> bool {
        if self.phase != Phase::Reading {
            return false;
        }
        let position = self.ledger.position();
        let continuity = self.feed.judge(position, offset, epoch);
        if continuity == Continuity::WentBack {
            let (partition, from) = (&self.id, position.offset);
            tracing::warn!(%partition, from, to = offset, "the log went back: reading it again");
            // With the old epoch, so that the seek finds an earlier cut that the client has passed.
            self.cut = Some(Position::new(offset, position.epoch));
            self.checkpoint.unanchor();
            self.retire(Phase::Rewinding { since: cx.steady() });
        }
        continuity == Continuity::Follows
    }

    /// Gives those of the records that are to be handed out.
    pub(super) fn take_records(
        &mut self,
        records: ChunkWriter,
        epoch: i32,
        cx: &Context,
    ) -> Option<Run> {
        let first = records.first_offset()?;
        if !self.follows(first, Some(epoch), cx) {
            return None;
        }
        self.past.iter_mut().for_each(|it| it.read(first, epoch));
        let (tenure, ledger) = (Arc::clone(&self.tenure), &mut self.ledger);
        let name = tenure.assignment.partition().clone();
        let mut chunk = records.finish(name, tenure.role.kind == Kind::Retry);
        chunk.came_back = !tenure.role.is_main();
        let next = Position::new(chunk.entries.last()?.offset.saturating_add(1), epoch);
        ledger.enter_epoch(epoch);
        let inherited_end = ledger.inherited_end();
        if inherited_end.is_some() {
            chunk.retain(|_, entry| !ledger.was_done(entry.offset));
        }
        if !tenure.role.is_main() {
            // One for no group is ours, since handling it twice is better than never.
            let is_ours = |group: &[u8]| group == cx.settings.group.as_bytes();
            chunk.retain(|chunk, entry| chunk.header(entry, headers::GROUP).is_none_or(is_ours));
        }
        if self.figures.drained_at.take().is_some() {
            tenure.assignment.set_supply(Supply::Backlog);
        }
        if chunk.entries.is_empty() {
            ledger.read_to(next, None);
            return None;
        }
        let slots = Arc::new(Slots::new(chunk.entries.iter().map(|e| e.offset), epoch));
        ledger.read_to(next, Some(Arc::clone(&slots)));
        Some(Run {
            tenure,
            indices: 0..chunk.entries.len(),
            chunk: Arc::new(chunk),
            slots,
            inherited_end,
        })
    }

    pub(super) fn reach_end(
        &mut self,
        offset: i64,
        epoch: Option<i32>,
        high_watermark: Option<i64>,
        cx: &Context,
    ) {
        if !self.follows(offset, epoch, cx) {
            return;
        }
        if offset > self.ledger.position().offset || epoch.is_some() {
            // The last record's epoch may have ended in the gap, and would then show a false cut.
            let epoch = epoch.unwrap_or(Position::NO_EPOCH);
            self.ledger.enter_epoch(epoch);
            self.ledger.read_to(Position::new(offset, epoch), None);
        }
        self.figures.drained_at = high_watermark.max(Some(offset));
        // Under steady traffic, the next record comes before the next report.
        self.report_supply();
    }

    fn report_supply(&self) {
        let is_drained = if self.waiting.is_empty() {
            self.figures.is_drained()
        } else {
            // Retries that are not due must not hold windows open for their whole delay.
            self.tenure.role.kind == Kind::Retry
                && !self.tenure.is_held_back()
                && !self.custody.is_preparing()
        };
        let supply = if is_drained && self.figures.is_flowing {
            Supply::Drained
        } else {
            Supply::Backlog
        };
        self.tenure.assignment.set_supply(supply);
    }

    /// Updates the figures for `health` and windows. `flowing` is whether the client's records
    /// are being read: if not, there may be more than it has shown.
    pub(super) fn report(&mut self, high_watermark: Option<i64>, flowing: bool, cx: &Context) {
        self.ledger.tidy();
        self.figures.high_watermark = high_watermark;
        self.figures.is_flowing = flowing;
        self.report_supply();
        let (assignment, ledger) = (&self.tenure.assignment, &self.ledger);
        let unread = high_watermark.map(|high| (high - ledger.position().offset).max(0));
        let oldest = self.figures.oldest_pending_since(ledger, cx.steady());
        assignment.report(|progress| {
            progress.pending = ledger.pending();
            progress.lag = unread.map(|unread| unread.cast_unsigned() + ledger.unfinished());
            progress.committed = self.checkpoint.saved_offset().map(i64::cast_unsigned);
            progress.oldest_unsettled = oldest.map(Into::into);
        });
    }
}

fn resume_at(ledger: &Ledger, cut: Option<Position>, max_ranges: usize) -> Resume {
    let resume = ledger.resume_at(max_ranges);
    match cut {
        Some(cut) if cut.offset < resume.position.offset => Resume::at(cut),
        Some(_) => Resume::at(resume.position),
        None => resume,
    }
}
