//! What has become of each record of one chunk. Acks write here from any thread, without a lock.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Not handed out, or not settled.
    Open,
    Done,
    Released,
    /// Nacked, and not made good by a retry, a dead letter or a skip.
    Failed,
}

#[derive(Debug)]
pub(crate) struct Slots {
    first: i64,
    /// Every offset, if compaction, transactions or skipping left gaps.
    sparse: Option<Box<[i64]>>,
    pub(crate) epoch: i32,
    verdicts: Box<[AtomicU8]>,
    /// Written by the stream alone.
    handed_out: AtomicUsize,
    /// Each is raised after its verdict is written, so a count never runs ahead of the verdicts.
    done: AtomicUsize,
    not_done: AtomicUsize,
}

impl Slots {
    /// `offsets` must rise, and not be empty.
    pub(crate) fn new(offsets: impl ExactSizeIterator<Item = i64> + Clone, epoch: i32) -> Self {
        let first = offsets.clone().next().unwrap_or_default();
        let dense = offsets.clone().zip(first..).all(|(is, due)| is == due);
        Self {
            first,
            epoch,
            verdicts: (0..offsets.len()).map(|_| AtomicU8::new(0)).collect(),
            sparse: (!dense).then(|| offsets.collect()),
            handed_out: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            not_done: AtomicUsize::new(0),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.verdicts.len()
    }

    pub(crate) fn offset(&self, index: usize) -> i64 {
        match &self.sparse {
            Some(offsets) => offsets[index],
            None => self.first + index as i64,
        }
    }

    /// Records are handed out in order.
    #[inline]
    pub(crate) fn hand_out(&self, index: usize) {
        self.handed_out.store(index + 1, Release);
    }

    pub(crate) fn handed_out(&self) -> usize {
        self.handed_out.load(Acquire)
    }

    /// Called once for each record that was handed out.
    #[inline]
    pub(crate) fn settle(&self, index: usize, verdict: Verdict) {
        self.verdicts[index].store(verdict as u8, Release);
        match verdict {
            Verdict::Done => self.done.fetch_add(1, AcqRel),
            _ => self.not_done.fetch_add(1, AcqRel),
        };
    }

    pub(crate) fn verdicts(&self) -> impl Iterator<Item = (i64, Verdict)> {
        let all = self.verdicts.iter().enumerate();
        all.map(|(index, verdict)| {
            let verdict = match verdict.load(Acquire) {
                0 => Verdict::Open,
                1 => Verdict::Done,
                2 => Verdict::Released,
                _ => Verdict::Failed,
            };
            (self.offset(index), verdict)
        })
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.len() - self.done.load(Acquire)
    }

    /// Handed out and not settled.
    pub(crate) fn pending(&self) -> usize {
        let settled = self.done.load(Acquire) + self.not_done.load(Acquire);
        self.handed_out().saturating_sub(settled)
    }
}
