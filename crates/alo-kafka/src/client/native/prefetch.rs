//! What has been fetched and not read. It belongs to the driver's thread.

use std::collections::VecDeque;
use std::iter::Sum;
use std::ops::Add;

use super::batch::Span;
use crate::client::{Failure, Fetched, PartitionId, Position};

/// About how much one read goes through.
const READ_BYTES: usize = 1 << 20;

/// About what an item takes beside its batches.
const ITEM_BYTES: usize = 256;

pub(super) enum Item {
    Batches(Box<Span>, Load),
    End {
        at: Position,
        knows_epoch: bool,
        high_watermark: Option<i64>,
    },
    /// Nothing follows it.
    Trouble(Failure),
}

/// Batches as they came, before decompression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) bytes: usize,
    pub(super) records: usize,
}

#[derive(Default)]
pub(super) struct Prefetch {
    /// Sorted.
    queues: Vec<Queue>,
    turn: usize,
}

struct Queue {
    partition: PartitionId,
    /// The topic's id, and the position that the items follow on from: after all that was read.
    /// `None` once some have been thrown away.
    place: Option<(u128, Position)>,
    items: VecDeque<Item>,
    is_paused: bool,
}

impl Prefetch {
    fn find(&self, partition: &PartitionId) -> Result<usize, usize> {
        self.queues
            .binary_search_by(|it| it.partition.cmp(partition))
    }

    /// Returns whether the partition is there already, and so keeps its items.
    pub(super) fn seek(&mut self, partition: &PartitionId, topic_id: u128, to: Position) -> bool {
        let new = Queue {
            partition: partition.clone(),
            place: Some((topic_id, to)),
            items: VecDeque::new(),
            is_paused: false,
        };
        match self.find(partition) {
            Ok(at) if self.queues[at].place == new.place => {
                self.queues[at].is_paused = false;
                return true;
            }
            Ok(at) => self.queues[at] = new,
            Err(at) => self.queues.insert(at, new),
        }
        false
    }

    pub(super) fn pause(&mut self, partition: &PartitionId) {
        if let Ok(at) = self.find(partition) {
            self.queues[at].is_paused = true;
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&PartitionId) -> bool) {
        self.queues.retain(|queue| keep(&queue.partition));
    }

    pub(super) fn push(&mut self, partition: &PartitionId, item: Item) {
        if let Ok(at) = self.find(partition)
            && self.queues[at].place.is_some()
        {
            self.queues[at].items.push_back(item);
        }
    }

    /// Paused partitions keep their items up to `max_bytes` in all. The others are fetched anew.
    pub(super) fn trim_paused(&mut self, mut max_bytes: usize) {
        for queue in self.queues.iter_mut().filter(|queue| queue.is_paused) {
            let inflater = match queue.items.front() {
                Some(Item::Batches(span, _)) => span.inflater_bytes(),
                _ => 0,
            };
            match max_bytes.checked_sub(queue.load().bytes + inflater) {
                Some(rest) => max_bytes = rest,
                None => queue.abandon(),
            }
        }
    }

    /// What a paused partition has must not keep the others from being fetched.
    pub(super) fn unread(&self) -> Load {
        let flowing = self.queues.iter().filter(|queue| !queue.is_paused);
        flowing.map(Queue::load).sum()
    }

    /// The partitions take turns, a whole item each, so that only one has a decompressor at work.
    /// Returns whether it has stopped short of the end.
    pub(super) fn read(&mut self, into: &mut Vec<(PartitionId, Fetched)>) -> bool {
        let (mut budget, mut passed) = (READ_BYTES, 0);
        while budget > 0 && passed < self.queues.len() {
            self.turn %= self.queues.len();
            let queue = &mut self.queues[self.turn];
            if queue.is_paused || queue.items.is_empty() {
                (self.turn, passed) = (self.turn + 1, passed + 1);
                continue;
            }
            let (fetched, is_finished) = queue.read(&mut budget);
            into.extend(fetched.map(|fetched| (queue.partition.clone(), fetched)));
            (self.turn, passed) = (self.turn + usize::from(is_finished), 0);
        }
        budget == 0
    }
}

impl Queue {
    fn load(&self) -> Load {
        self.items.iter().map(Item::load).sum()
    }

    fn abandon(&mut self) {
        (self.place, self.items) = (None, VecDeque::new());
    }

    /// Returns also whether that was all of the first item.
    fn read(&mut self, budget: &mut usize) -> (Option<Fetched>, bool) {
        let (read, is_finished) = match &mut self.items[0] {
            Item::Batches(span, _) => (records(span, budget), span.is_finished()),
            &mut Item::End {
                at,
                knows_epoch,
                high_watermark,
            } => {
                let end = Fetched::End {
                    offset: at.offset,
                    epoch: knows_epoch.then_some(at.epoch),
                    high_watermark,
                };
                (Ok(Some((end, at))), true)
            }
            Item::Trouble(failure) => (Err(failure.clone()), true),
        };
        if is_finished {
            self.items.pop_front();
            *budget = budget.saturating_sub(ITEM_BYTES);
        }
        match read {
            Ok(None) => (None, is_finished),
            Ok(Some((fetched, after))) => {
                self.place = self.place.map(|(topic_id, _)| (topic_id, after));
                (Some(fetched), is_finished)
            }
            Err(failure) => {
                // What comes after would look like a gap, and be committed past.
                self.abandon();
                (Some(Fetched::Trouble(failure)), true)
            }
        }
    }
}

/// With the position after them.
fn records(span: &mut Span, budget: &mut usize) -> Result<Option<(Fetched, Position)>, Failure> {
    Ok(span.next_chunk(budget)?.and_then(|(records, epoch)| {
        // The smallest records take six times as much in a chunk as in a batch.
        *budget = budget.saturating_sub(records.size() - records.bytes());
        let after = Position::new(records.last_offset()? + 1, epoch);
        Some((Fetched::Records { records, epoch }, after))
    }))
}

impl Item {
    pub(super) fn load(&self) -> Load {
        match self {
            Self::Batches(_, load) => *load,
            Self::End { .. } | Self::Trouble(_) => Load::of(0, 0),
        }
    }
}

impl Load {
    /// Of one item.
    pub(super) fn of(bytes: usize, records: usize) -> Self {
        let bytes = bytes + ITEM_BYTES;
        Self { bytes, records }
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            records: self.records.saturating_add(other.records),
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
