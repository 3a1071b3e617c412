//! One partition that is read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use alo::Error;
use alo::adapter::{Assignment, Supply};

use super::context::{Command, Context, failure};
use super::extent::Extent;
use super::tally::Tally;
use crate::client::{Code, Failure, PartitionId, Position, Request, TopicId};
use crate::record::ChunkWriter;
use crate::source::{self, Run, Slots, Tenure};

/// A partition that is held back is paused at this many bytes, and resumed at half of it.
const MAX_WAITING_BYTES: usize = 1 << 20;

/// How long work that has started may go on after a release.
const GRACE: Duration = Duration::from_secs(10);

/// A record that is always released must not make its partition spin.
const MIN_TENURE: Duration = Duration::from_millis(100);

/// A client that refuses to seek for this long has given up on the partition.
const SEEK_PATIENCE: Duration = Duration::from_secs(30);

/// Where a partition is read from, and how far.
pub(crate) struct Start {
    pub(crate) partition: PartitionId,
    pub(crate) position: Position,
    pub(crate) extent: Extent,
    /// Whether no record of the partition is passed over.
    pub(crate) is_from_start: bool,
    /// How far the log could be read when this was looked up.
    pub(crate) end: i64,
}

pub(super) struct Lane {
    pub(super) id: PartitionId,
    topic: Option<TopicId>,
    extent: Extent,
    /// After all that has been read.
    position: Position,
    /// Whether the client is at the position. What comes from it otherwise is thrown away.
    is_flowing: bool,
    refused_since: Option<Instant>,
    tenure: Arc<Tenure>,
    tenure_began: Instant,
    /// When the assignment was found to have ended, until there is a new one.
    rewinding_since: Option<Instant>,
    tally: Tally,
    /// Read while the partition was held back.
    waiting: VecDeque<Run>,
    /// How far the log could be read when its leader was last asked.
    stable_end: i64,
    /// As of the last fetch.
    pub(super) high_watermark: Option<i64>,
    /// Where the log ended when the client last had no more, unless a record has come since.
    drained_at: Option<i64>,
}

impl Lane {
    pub(super) fn new(start: Start, topic: Option<TopicId>, cx: &Context) -> Self {
        let id = start.partition;
        let name = alo::Partition::of_topic(crate::SYSTEM, Arc::clone(&id.topic), id.index);
        let assignment = cx.link.assign(name);
        if start.is_from_start {
            assignment.set_from_start();
        }
        let mut lane = Self {
            id,
            topic,
            extent: start.extent,
            position: start.position,
            is_flowing: false,
            refused_since: None,
            tenure: source::plain_tenure(assignment),
            tenure_began: cx.now,
            rewinding_since: None,
            tally: Tally::default(),
            waiting: VecDeque::new(),
            stable_end: start.end,
            high_watermark: None,
            drained_at: None,
        };
        lane.report(false, cx.now);
        lane
    }

    fn assignment(&self) -> &Assignment {
        &self.tenure.assignment
    }

    /// Whether every record that is wanted has been read.
    pub(super) fn is_read(&self) -> bool {
        self.extent.is_over(self.position.offset)
    }

    pub(super) fn has_reached(&self, offset: i64) -> bool {
        self.position.offset >= offset || self.is_read()
    }

    pub(super) fn is_handed_out(&self) -> bool {
        self.is_read() && self.tally.is_handed_out() && self.assignment().is_current()
    }

    pub(super) fn is_rewinding(&self) -> bool {
        self.rewinding_since.is_some()
    }

    pub(super) fn pending(&self) -> u64 {
        self.tally.counts().0
    }

    /// The first offset that is wanted, or may be, and is not acked.
    pub(super) fn left_at(&self) -> Option<i64> {
        let unread = (!self.is_read()).then_some(self.position);
        let first = self.tally.first_unfinished().or(unread);
        first.map(|position| position.offset)
    }

    fn bytes_aside(&self) -> usize {
        self.tenure.set_aside.load(Ordering::Relaxed)
    }

    fn is_held_back(&self) -> bool {
        self.assignment().is_held() || self.bytes_aside() > 0
    }

    /// Rewinds, hands over what has waited, and has the client fetch or not, as is due.
    pub(super) fn advance(&mut self, cx: &mut Context) {
        if !self.assignment().is_current() {
            self.rewind(cx);
        }
        while cx.room > 0
            && !self.is_held_back()
            && let Some(run) = self.waiting.pop_front()
        {
            cx.room = cx.room.saturating_sub(run.size());
            cx.commands.push_back(Command::Deliver(run));
        }
        let waiting = self.waiting.iter().map(Run::size).sum::<usize>() + self.bytes_aside();
        if self.is_read() || self.is_rewinding() || waiting >= MAX_WAITING_BYTES {
            self.pause(cx);
        } else if !self.is_flowing && waiting < MAX_WAITING_BYTES / 2 {
            cx.request(Request::Seek(self.id.clone(), self.topic, self.position));
            cx.wake_soon();
        }
    }

    fn pause(&mut self, cx: &mut Context) {
        if std::mem::take(&mut self.is_flowing) {
            cx.request(Request::Pause(self.id.clone()));
        }
    }

    /// Once work that has started is over, reading begins again at the first record not acked.
    fn rewind(&mut self, cx: &mut Context) {
        let since = *self.rewinding_since.get_or_insert(cx.now);
        self.waiting.clear();
        self.pause(cx);
        let is_at_work = self.assignment().is_busy() && cx.since(since) < GRACE;
        if is_at_work || cx.since(self.tenure_began) < MIN_TENURE {
            return cx.wake_soon();
        }
        self.close();
        if let Some(first) = std::mem::take(&mut self.tally).first_unfinished() {
            self.position = first;
            self.extent.rewind();
        }
        tracing::debug!(partition = %self.id, to = self.position.offset, "rewinding");
        self.tenure = source::plain_tenure(cx.link.assign(self.assignment().partition().clone()));
        (self.tenure_began, self.rewinding_since, self.drained_at) = (cx.now, None, None);
    }

    /// A message that is kept keeps its assignment alive, and `health` would go on counting it.
    pub(super) fn close(&self) {
        self.assignment().cancel();
        self.assignment().report(|it| *it = Default::default());
    }

    pub(super) fn lose_place(&mut self) {
        self.is_flowing = false;
    }

    pub(super) fn sought(
        &mut self,
        result: Result<(), Failure>,
        cx: &Context,
    ) -> Result<(), Error> {
        let Err(refusal) = result else {
            (self.is_flowing, self.refused_since) = (true, None);
            return Ok(());
        };
        match cx.since(*self.refused_since.get_or_insert(cx.now)) < SEEK_PATIENCE {
            true => Ok(()),
            false => Err(self.unreadable(&refusal)),
        }
    }

    pub(super) fn unreadable(&self, cause: &Failure) -> Error {
        let (partition, offset) = (&self.id, self.position.offset);
        let what = format!("cannot read {partition} from offset {offset} on");
        if !matches!(cause.code, Code::AutoOffsetReset | Code::LogTruncation) {
            return failure(format!("{what}: {cause}"));
        }
        // The user has not chosen that setting, and cannot change it.
        let cause = cause
            .text
            .trim_end_matches(", and `auto.offset.reset` is `error`");
        failure(format!(
            "{what}: records were deleted before they were read, or the log was cut back: {cause}"
        ))
    }

    /// Moves on over what the client has given: `count` records from `first` on, and before `next`.
    fn pass(
        &mut self,
        first: i64,
        count: usize,
        next: Position,
        cx: &mut Context,
    ) -> Result<(), Error> {
        if first < self.position.offset {
            return Err(self.cut_back(first));
        }
        if next.offset.abs_diff(self.position.offset) > count as u64 {
            cx.commands.push_back(Command::Gap);
        }
        self.position = next;
        Ok(())
    }

    fn cut_back(&self, to: i64) -> Error {
        let cause = format!("it now ends at offset {to}");
        self.unreadable(&Failure::new(Code::LogTruncation, cause))
    }

    pub(super) fn take_records(
        &mut self,
        records: ChunkWriter,
        epoch: i32,
        cx: &mut Context,
    ) -> Result<(), Error> {
        let offsets = records.first_offset().zip(records.last_offset());
        let Some((first, last)) = offsets.filter(|_| self.is_flowing) else {
            return Ok(());
        };
        let next = Position::new(last.saturating_add(1), epoch);
        self.pass(first, records.len(), next, cx)?;
        let mut chunk = records.finish(self.assignment().partition().clone(), false);
        let extent = &mut self.extent;
        (chunk.entries).retain(|entry| extent.admits(entry.offset, entry.timestamp));
        if self.drained_at.take().is_some() {
            self.assignment().set_supply(Supply::Backlog);
        }
        if !chunk.entries.is_empty() {
            let slots = Arc::new(Slots::new(chunk.entries.iter().map(|it| it.offset), epoch));
            self.tally.add(Arc::clone(&slots));
            self.offer(
                Run {
                    tenure: Arc::clone(&self.tenure),
                    indices: 0..chunk.entries.len(),
                    chunk: Arc::new(chunk),
                    slots,
                    inherited_end: None,
                },
                cx,
            );
        }
        if self.is_read() {
            self.pause(cx);
        }
        Ok(())
    }

    fn offer(&mut self, run: Run, cx: &mut Context) {
        if self.waiting.is_empty() && !self.is_held_back() {
            cx.commands.push_back(Command::Deliver(run));
        } else {
            self.waiting.push_back(run);
        }
    }

    pub(super) fn reach_end(
        &mut self,
        offset: i64,
        epoch: Option<i32>,
        high_watermark: Option<i64>,
        cx: &mut Context,
    ) -> Result<(), Error> {
        if !self.is_flowing {
            return Ok(());
        }
        // The last record's epoch may have ended in a gap, and would then show a false cut.
        let same = (offset == self.position.offset).then_some(self.position.epoch);
        let epoch = epoch.or(same).unwrap_or(Position::NO_EPOCH);
        self.pass(offset, 0, Position::new(offset, epoch), cx)?;
        self.drained_at = Some(high_watermark.unwrap_or(offset).max(offset));
        // Under steady traffic, the next record comes before the next report.
        self.report_supply(true);
        Ok(())
    }

    /// A fetch has the later word on it, unless the reader is stalled and makes none.
    fn end(&self) -> i64 {
        self.stable_end.max(self.high_watermark.unwrap_or(0))
    }

    /// The leader says that the log can be read up to `end`.
    pub(super) fn measured(&mut self, end: i64) -> Result<(), Error> {
        self.stable_end = end;
        // A cut beyond the position troubles no fetch, and the stop might never be reached.
        match self.extent.stop().is_some_and(|stop| end < stop) && !self.is_read() {
            true => Err(self.cut_back(end)),
            false => Ok(()),
        }
    }

    /// `is_live` is whether the client is being read, and hears from the brokers: if not, there
    /// may be more than it has shown.
    fn report_supply(&self, is_live: bool) {
        let is_at_end = is_live && self.drained_at.is_some_and(|then| self.end() <= then);
        let is_drained = (self.is_read() || is_at_end) && self.waiting.is_empty();
        self.assignment()
            .set_supply(match is_drained && !self.is_rewinding() {
                true => Supply::Drained,
                false => Supply::Backlog,
            });
    }

    /// Updates the figures for `health` and windows.
    pub(super) fn report(&mut self, is_live: bool, now: Instant) {
        self.tally.sample(now);
        self.report_supply(is_live);
        self.report_progress();
    }

    pub(super) fn report_progress(&self) {
        let last = self.extent.likely_stop().unwrap_or(self.end());
        let unread = last
            .saturating_sub(self.position.offset)
            .max(0)
            .cast_unsigned();
        let (pending, unfinished) = self.tally.counts();
        self.assignment().report(|progress| {
            progress.pending = pending;
            progress.lag = Some(unfinished + if self.is_read() { 0 } else { unread });
            progress.oldest_unsettled = self.tally.oldest_pending_since().map(Into::into);
        });
    }
}
