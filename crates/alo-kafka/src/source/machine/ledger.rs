//! The commit rule: a partition's commit is the offset of its first record that is not done, or
//! the read position if all are.
//!
//! Only chunks with an unfinished record are kept. Offsets that were never delivered, such as
//! transaction markers and compacted records, are in no chunk and so never hold a commit back.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::metadata::Done;
use super::slots::{Slots, Verdict};
use crate::client::Position;

/// Where reading should go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Resume {
    pub(super) position: Position,
    pub(super) done: Done,
}

impl Resume {
    pub(super) fn at(position: Position) -> Self {
        let done = Done::default();
        Self { position, done }
    }
}

#[derive(Debug)]
pub(super) struct Ledger {
    open: VecDeque<Arc<Slots>>,
    /// After the last offset read.
    position: Position,
    /// Ranges that were done before this ledger began, and are not yet read past.
    inherited: VecDeque<Range<i64>>,
    /// No record that is done has a higher leader epoch.
    done_epoch: i32,
}

impl Ledger {
    pub(super) fn new(start: Resume) -> Self {
        Self {
            open: VecDeque::new(),
            position: start.position,
            inherited: start.done.ranges.into(),
            done_epoch: start.done.epoch,
        }
    }

    pub(super) fn position(&self) -> Position {
        self.position
    }

    /// What is read next has this epoch. If no record that was done had one as high, the log has
    /// been cut back, and the inherited offsets are other records' now.
    pub(super) fn enter_epoch(&mut self, epoch: i32) {
        if epoch > self.done_epoch {
            self.inherited.clear();
        }
        if self.inherited.is_empty() && epoch != Position::NO_EPOCH {
            self.done_epoch = epoch;
        }
    }

    /// The end of the last inherited range, until that is read past.
    pub(super) fn inherited_end(&self) -> Option<i64> {
        self.inherited.back().map(|range| range.end)
    }

    /// Whether the record was done before this ledger began.
    pub(super) fn was_done(&self, offset: i64) -> bool {
        let candidate = self.inherited.partition_point(|range| range.end <= offset);
        (self.inherited.get(candidate)).is_some_and(|range| range.contains(&offset))
    }

    /// Everything before `next` has been read, and `chunk` has what must be done of it.
    pub(super) fn read_to(&mut self, next: Position, chunk: Option<Arc<Slots>>) {
        self.open.extend(chunk);
        self.position = next;
        while self
            .inherited
            .pop_front_if(|range| range.end <= next.offset)
            .is_some()
        {}
    }

    /// Lets go of the chunks that are finished, wherever they are.
    pub(super) fn tidy(&mut self) {
        self.open.retain(|chunk| chunk.unfinished() > 0);
    }

    fn chunks(&self) -> impl Iterator<Item = &Slots> {
        self.open.iter().map(|chunk| &**chunk)
    }

    /// The commit, with at most `max_ranges` of the lowest done ranges beyond it. There are none
    /// above a failed record, so that the records after it follow it again in order.
    pub(super) fn resume_at(&self, max_ranges: usize) -> Resume {
        let position = self.position.offset;
        let mut unfinished = self.chunks().flat_map(|slots| {
            let left = slots.verdicts().filter(|(_, v)| *v != Verdict::Done);
            left.map(|(offset, verdict)| (offset, verdict, slots.epoch))
        });
        let first = unfinished.next();
        let resume = |ranges| Resume {
            position: first.map_or(self.position, |(at, _, epoch)| Position::new(at, epoch)),
            done: Done {
                ranges,
                epoch: self.done_epoch,
            },
        };

        let mut done = Vec::new();
        let mut last = first;
        while let Some((after, verdict, _)) = last {
            if verdict == Verdict::Failed || done.len() >= max_ranges {
                return resume(done);
            }
            last = unfinished.next();
            let range = after + 1..last.map_or(position, |(next, ..)| next);
            done.extend((!range.is_empty()).then_some(range));
        }
        for range in &self.inherited {
            let start = range.start.max(position);
            match done.last_mut() {
                Some(last) if last.end == start => last.end = range.end,
                _ => done.push(start..range.end),
            }
        }
        done.truncate(max_ranges);
        resume(done)
    }

    /// The offset below which the stream has handed out everything.
    pub(super) fn delivered(&self) -> i64 {
        let mut partial = self.chunks().filter_map(|slots| {
            let next = slots.handed_out();
            (next < slots.len()).then(|| slots.offset(next))
        });
        partial.next().unwrap_or(self.position.offset)
    }

    /// The first record that was handed out and is not settled.
    pub(super) fn oldest_pending(&self) -> Option<i64> {
        let slots = self.chunks().find(|slots| slots.pending() > 0)?;
        let mut verdicts = slots.verdicts();
        verdicts.find_map(|(offset, verdict)| (verdict == Verdict::Open).then_some(offset))
    }

    pub(super) fn pending(&self) -> u64 {
        self.chunks().map(|slots| slots.pending() as u64).sum()
    }

    /// Handed out and not done.
    pub(super) fn undone(&self) -> usize {
        // In this order, since the stream may be handing more out.
        let undone = |slots: &Slots| slots.unfinished() + slots.handed_out() - slots.len();
        self.chunks().map(undone).sum()
    }

    pub(super) fn is_all_done(&self) -> bool {
        self.undone() == 0
    }

    /// Read and not done.
    pub(super) fn unfinished(&self) -> u64 {
        self.chunks().map(|slots| slots.unfinished() as u64).sum()
    }
}

#[cfg(test)]
mod tests;
