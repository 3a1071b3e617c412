//! What has become of each record of one chunk. Acks write here from any thread, without a lock.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A verdict takes two bits, so that one atomic write both records and counts it.
const PER_WORD: usize = 32;
const LOW_BITS: u64 = 0x5555_5555_5555_5555;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Not handed out, or not settled.
    Open = 0b00,
    Done = 0b01,
    Released = 0b10,
    /// Nacked, and not made good by a retry, a dead letter or a skip.
    Failed = 0b11,
}

#[derive(Debug)]
pub(crate) struct Slots {
    first: i64,
    /// Every offset, if compaction, transactions or skipping left gaps.
    sparse: Option<Box<[i64]>>,
    pub(crate) epoch: i32,
    len: usize,
    verdicts: Box<[Word]>,
    /// The one writer that may use each word's `own` half, or 0.
    owner: AtomicU64,
    handed_out: HandedOut,
}

/// A verdict is in one half or the other. The owner's needs no atomic read-modify-write.
#[derive(Debug, Default)]
struct Word {
    own: AtomicU64,
    shared: AtomicU64,
}

impl Word {
    fn load(&self) -> u64 {
        self.own.load(Acquire) | self.shared.load(Acquire)
    }
}

/// Written by the stream alone, and on a cache line that acks on other threads do not read.
#[derive(Debug, Default)]
#[repr(align(64))]
struct HandedOut(AtomicUsize);

impl Slots {
    /// `offsets` must rise, and not be empty.
    pub(crate) fn new(offsets: impl ExactSizeIterator<Item = i64> + Clone, epoch: i32) -> Self {
        let first = offsets.clone().next().unwrap_or_default();
        let dense = offsets.clone().zip(first..).all(|(is, due)| is == due);
        let len = offsets.len();
        Self {
            first,
            epoch,
            len,
            verdicts: (0..len.div_ceil(PER_WORD))
                .map(|_| Word::default())
                .collect(),
            owner: AtomicU64::new(0),
            sparse: (!dense).then(|| offsets.collect()),
            handed_out: HandedOut::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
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
        self.handed_out.0.store(index + 1, Release);
    }

    pub(crate) fn handed_out(&self) -> usize {
        self.handed_out.0.load(Acquire)
    }

    /// Called once for each record that was handed out.
    #[inline]
    pub(crate) fn settle(&self, index: usize, verdict: Verdict) {
        let bits = (verdict as u64) << shift(index);
        self.verdicts[index / PER_WORD]
            .shared
            .fetch_or(bits, AcqRel);
    }

    /// The first to ask is the owner for good. No two calls with one `writer` may overlap.
    pub(crate) fn offer_to(&self, writer: NonZeroU64) {
        let _ = self
            .owner
            .compare_exchange(0, writer.get(), Relaxed, Relaxed);
    }

    /// As [`settle`](Self::settle) with [`Verdict::Done`], and quicker for the owner.
    #[inline]
    pub(crate) fn finish(&self, index: usize, writer: NonZeroU64) {
        if self.owner.load(Relaxed) != writer.get() {
            return self.settle(index, Verdict::Done);
        }
        let own = &self.verdicts[index / PER_WORD].own;
        own.store(
            own.load(Relaxed) | (Verdict::Done as u64) << shift(index),
            Release,
        );
    }

    pub(crate) fn verdicts(&self) -> impl Iterator<Item = (i64, Verdict)> {
        (0..self.len).map(|index| {
            let word = self.verdicts[index / PER_WORD].load();
            let verdict = match (word >> shift(index)) & 0b11 {
                0b00 => Verdict::Open,
                0b01 => Verdict::Done,
                0b10 => Verdict::Released,
                _ => Verdict::Failed,
            };
            (self.offset(index), verdict)
        })
    }

    pub(crate) fn unfinished(&self) -> usize {
        self.len - self.count(|low, high| low & !high)
    }

    /// Handed out and not settled.
    pub(crate) fn pending(&self) -> usize {
        let settled = self.count(|low, high| low | high);
        self.handed_out().saturating_sub(settled)
    }

    /// How many verdicts pass `test`, which gets the low and the high bits of a word of them.
    fn count(&self, test: impl Fn(u64, u64) -> u64) -> usize {
        let words = self.verdicts.iter().map(Word::load);
        let passed = words.map(|word| test(word, word >> 1) & LOW_BITS);
        passed.map(|bits| bits.count_ones() as usize).sum()
    }
}

#[inline]
fn shift(index: usize) -> usize {
    2 * (index % PER_WORD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_keep_their_places_and_are_counted_across_words() {
        const LEN: usize = 2 * PER_WORD + 3;
        let slots = Slots::new((0..LEN).map(|index| 100 + index as i64), 0);
        let kinds = [
            Verdict::Done,
            Verdict::Released,
            Verdict::Open,
            Verdict::Failed,
            Verdict::Done,
        ];
        let given: Vec<_> = (100..).zip(kinds.into_iter().cycle()).take(LEN).collect();
        slots.hand_out(LEN - 1);
        for (index, (_, verdict)) in given.iter().enumerate() {
            let writer = NonZeroU64::new(1 + index as u64 % 2).unwrap();
            slots.offer_to(writer);
            match verdict {
                Verdict::Open => {}
                Verdict::Done => slots.finish(index, writer),
                other => slots.settle(index, *other),
            }
        }
        let count = |kind| given.iter().filter(|(_, verdict)| *verdict == kind).count();
        assert_eq!(slots.verdicts().collect::<Vec<_>>(), given);
        assert_eq!(slots.pending(), count(Verdict::Open));
        assert_eq!(slots.unfinished(), LEN - count(Verdict::Done));
    }
}
