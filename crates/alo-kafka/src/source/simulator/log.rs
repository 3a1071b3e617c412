//! Topics and their logs, and what can happen to those.

use std::sync::Arc;

use crate::client::{Layout, PartitionId, Position, TopicId};

/// A record, or with no `id` a transaction's marker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub(super) offset: i64,
    pub(super) epoch: i32,
    pub(super) id: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Log {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) entries: Vec<Entry>,
    pub(super) epoch: i32,
    /// Each later epoch than the first that still has a place in the log, and where it began.
    elections: Vec<(i32, i64)>,
    /// No cut goes below this. A reset to the end leaves a position with no epoch to find one by.
    pub(super) floor: i64,
    pub(super) offline: bool,
}

impl Log {
    pub(super) fn append(&mut self, id: Option<usize>) {
        let (offset, epoch) = (self.end, self.epoch);
        self.entries.push(Entry { offset, epoch, id });
        self.end += 1;
    }

    /// A new leader has the log up to `end`, which may be less than the old one had.
    pub(super) fn elect(&mut self, end: i64) {
        self.entries.retain(|entry| entry.offset < end);
        self.elections.retain(|(_, began)| *began < end);
        (self.epoch, self.end) = (self.epoch + 1, end);
        self.elections.push((self.epoch, end));
    }

    pub(super) fn trim(&mut self, start: i64) {
        self.entries.retain(|entry| entry.offset >= start);
        self.start = start;
    }

    /// `None` for an epoch that the log has not reached.
    pub(super) fn end_of(&self, epoch: i32) -> Option<i64> {
        let next = self.elections.iter().find(|(next, _)| *next > epoch);
        let end = next.map_or(self.end, |(_, began)| self.start.max(*began));
        (epoch <= self.epoch).then_some(end)
    }

    /// The latest of the log's epochs that is no later than this one.
    pub(super) fn latest_up_to(&self, epoch: i32) -> i32 {
        let found = self.elections.iter().rfind(|(it, _)| *it <= epoch);
        found.map_or(0, |(epoch, _)| *epoch)
    }

    pub(super) fn first_position(&self) -> Position {
        let begun = self.elections.iter().rfind(|(_, at)| *at <= self.start);
        Position::new(self.start, begun.map_or(0, |(epoch, _)| *epoch))
    }

    pub(super) fn last_position(&self) -> Position {
        Position::new(self.end, self.epoch)
    }
}

#[derive(Debug)]
pub(super) struct Topic {
    pub(super) name: Arc<str>,
    pub(super) id: TopicId,
    pub(super) logs: Vec<Log>,
    /// Whether another had its name before.
    pub(super) is_replacement: bool,
    /// How many partitions it had when a member first committed for it.
    pub(super) begun_with: Option<i32>,
}

impl Topic {
    pub(super) fn new(name: Arc<str>, uuid: u128, partitions: usize) -> Self {
        Self {
            name,
            id: TopicId { cluster: 1, uuid },
            logs: (0..partitions).map(|_| Log::default()).collect(),
            is_replacement: false,
            begun_with: None,
        }
    }

    pub(super) fn count(&self) -> i32 {
        self.logs.len() as i32
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        (0..self.count()).map(|index| PartitionId::new(Arc::clone(&self.name), index))
    }

    pub(super) fn layout(&self) -> Layout {
        let online = (0..).zip(&self.logs).filter(|(_, log)| !log.offline);
        Layout {
            replicas: 1,
            id: Some(self.id),
            partitions: self.count(),
            leaders: online.map(|(index, _)| (index, 1)).collect(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Topics(pub(super) Vec<Topic>);

impl Topics {
    pub(super) fn get(&self, name: &str) -> &Topic {
        self.0.iter().find(|topic| *topic.name == *name).unwrap()
    }

    pub(super) fn get_mut(&mut self, name: &str) -> &mut Topic {
        let topic = self.0.iter_mut().find(|topic| *topic.name == *name);
        topic.unwrap()
    }

    pub(super) fn log(&self, id: &PartitionId) -> Option<&Log> {
        self.get(&id.topic).logs.get(id.index as usize)
    }
}
