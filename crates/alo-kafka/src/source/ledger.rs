//! The commit rule: a partition's commit is the offset of its first record that is not done, or
//! the read position if all are.
//!
//! Only chunks with an unfinished record are kept. Offsets that were never delivered, such as
//! transaction markers and compacted records, are in no chunk and so never hold a commit back.

use std::collections::VecDeque;
use std::ops::{Deref, Range};

use super::slots::{Slots, Verdict};

/// Where reading should resume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Commit {
    pub(super) offset: i64,
    pub(super) epoch: i32,
    /// Rising ranges beyond `offset` that need not be read again.
    pub(super) done: Vec<Range<i64>>,
}

#[derive(Debug)]
pub(super) struct Ledger<C> {
    open: VecDeque<C>,
    /// The offset after the last one read, and that record's leader epoch. `None` until the first
    /// record or the end of the partition is seen, if the group has no commit.
    position: Option<(i64, i32)>,
    /// Ranges that were done before this ledger began, and are not yet read past.
    inherited: VecDeque<Range<i64>>,
}

impl<C: Deref<Target: AsRef<Slots>>> Ledger<C> {
    pub(super) fn new(start: Option<Commit>) -> Self {
        Self {
            open: VecDeque::new(),
            position: start.as_ref().map(|start| (start.offset, start.epoch)),
            inherited: start.map(|start| start.done.into()).unwrap_or_default(),
        }
    }

    pub(super) fn position(&self) -> Option<i64> {
        self.position.map(|(offset, _)| offset)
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
    pub(super) fn read_to(&mut self, next: i64, epoch: Option<i32>, chunk: Option<C>) {
        self.open.extend(chunk);
        let epoch = epoch.or(self.position.map(|(_, epoch)| epoch));
        self.position = Some((next, epoch.unwrap_or(-1)));
        while self
            .inherited
            .pop_front_if(|range| range.end <= next)
            .is_some()
        {}
    }

    /// Lets go of the chunks that are finished, wherever they are.
    pub(super) fn tidy(&mut self) {
        self.open
            .retain(|chunk| (**chunk).as_ref().unfinished() > 0);
    }

    fn chunks(&self) -> impl Iterator<Item = &Slots> {
        self.open.iter().map(|chunk| (**chunk).as_ref())
    }

    /// The commit, with at most `max_ranges` of the lowest done ranges beyond it. There are none
    /// above a failed record, so that the records after it follow it again in order.
    pub(super) fn commit(&self, max_ranges: usize) -> Option<Commit> {
        let (position, epoch) = self.position?;
        let mut unfinished = self.chunks().flat_map(|slots| {
            let left = slots.verdicts().filter(|(_, v)| *v != Verdict::Done);
            left.map(|(offset, verdict)| (offset, verdict, slots.epoch))
        });
        let first = unfinished.next();
        let (offset, epoch) = first.map_or((position, epoch), |(offset, _, epoch)| (offset, epoch));

        let mut done = Vec::new();
        let mut last = first;
        while let Some((after, verdict, _)) = last {
            if verdict == Verdict::Failed || done.len() >= max_ranges {
                return Some(Commit {
                    offset,
                    epoch,
                    done,
                });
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
        Some(Commit {
            offset,
            epoch,
            done,
        })
    }

    /// The offset below which the stream has handed out everything.
    pub(super) fn delivered(&self) -> Option<i64> {
        let mut partial = self.chunks().filter_map(|slots| {
            let next = slots.handed_out();
            (next < slots.len()).then(|| slots.offset(next))
        });
        partial.next().or(self.position())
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

    /// Read and not done.
    pub(super) fn unfinished(&self) -> u64 {
        self.chunks().map(|slots| slots.unfinished() as u64).sum()
    }
}

#[cfg(test)]
mod tests;
