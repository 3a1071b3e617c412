//! A model of librdkafka's fetcher, with the habits that make it dangerous.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::cluster::{Cluster, Safeguard};
use super::log::Entry;
use crate::client::{Code, Event, Failure, Fetched, PartitionId, Position, TopicId};
use crate::record::ChunkWriter;
use crate::source::machine::Reset;

/// How many entries are fetched ahead, over all partitions.
const PREFETCH: usize = 24;

enum Item {
    Entry(Entry),
    End(i64),
    Trouble(Failure),
}

struct Cursor {
    starts_at: Duration,
    /// The topic that it was started in.
    topic: TopicId,
    next: Position,
    /// After the last entry that was read, unless there has been a seek since.
    read: Option<Position>,
    must_validate: bool,
    is_paused: bool,
    /// After an error under `auto.offset.reset=error`.
    has_given_up: bool,
    ended_at: Option<i64>,
}

#[derive(Default)]
pub(super) struct Fetcher {
    cursors: BTreeMap<PartitionId, Cursor>,
    queue: VecDeque<(PartitionId, Item)>,
    ids: BTreeMap<Arc<str>, TopicId>,
    /// The highest seen. A leader with a lower one counts as outdated.
    pub(super) leader_epochs: BTreeMap<PartitionId, i32>,
    is_rebalancing: bool,
}

impl Fetcher {
    /// It validates nothing.
    pub(super) fn assign(&mut self, id: PartitionId, at: Option<Position>, cluster: &mut Cluster) {
        let cursor = Cursor {
            starts_at: cluster.arrival(),
            topic: cluster.topics.get(&id.topic).id,
            next: at.unwrap_or(Position::new(0, Position::NO_EPOCH)),
            read: None,
            must_validate: false,
            is_paused: at.is_none_or(|at| at.offset > 0),
            has_given_up: false,
            ended_at: None,
        };
        self.cursors.insert(id, cursor);
    }

    pub(super) fn unassign(&mut self, revoked: &[PartitionId]) {
        for id in revoked {
            assert!(self.cursors.remove(id).is_some(), "{id} was never taken");
        }
    }

    /// A rebalance pauses all partitions, and they resume wherever the client pleases.
    pub(super) fn set_rebalancing(&mut self, is_rebalancing: bool) {
        self.is_rebalancing = is_rebalancing;
        self.queue.clear();
    }

    pub(super) fn seek(&mut self, id: &PartitionId, to: Position, cluster: &Cluster) -> bool {
        let cursor = self.cursors.get_mut(id);
        let Some(cursor) = cursor.filter(|it| it.starts_at <= cluster.now && !it.has_given_up)
        else {
            return false;
        };
        (cursor.next, cursor.read, cursor.ended_at) = (to, None, None);
        (cursor.must_validate, cursor.is_paused) = (true, false);
        if cluster.without == Some(Safeguard::Epochs) {
            cursor.next.epoch = Position::NO_EPOCH;
        }
        self.queue.retain(|(of, _)| of != id);
        true
    }

    pub(super) fn give_up(&mut self, id: &PartitionId) {
        if let Some(cursor) = self.cursors.get_mut(id) {
            cursor.has_given_up = true;
        }
    }

    pub(super) fn pause(&mut self, id: &PartitionId) {
        self.cursors.get_mut(id).unwrap().is_paused = true;
        self.queue.retain(|(of, _)| of != id);
    }

    pub(super) fn fetch(
        &mut self,
        reset: Reset,
        cluster: &mut Cluster,
        events: &mut VecDeque<Event>,
    ) {
        if self.is_rebalancing {
            return;
        }
        let mut ids: Vec<_> = self.cursors.keys().cloned().collect();
        cluster.rng.shuffle(&mut ids);
        for id in ids {
            let topic = cluster.topics.get(&id.topic).id;
            let before = self.ids.insert(Arc::clone(&id.topic), topic);
            if before.is_some_and(|before| before != topic) && cluster.clients_notice {
                events.push_back(Event::TopicReplaced(Arc::clone(&id.topic)));
            }
            if self.validate(&id, reset, cluster) && self.queue.len() < PREFETCH {
                self.fetch_from(&id, reset, cluster);
            }
        }
    }

    /// Returns whether the partition can be fetched from.
    fn validate(&mut self, id: &PartitionId, reset: Reset, cluster: &mut Cluster) -> bool {
        let cursor = self.cursors.get_mut(id).unwrap();
        let Some(log) = cluster.topics.log(id).filter(|log| !log.offline) else {
            return false;
        };
        let known = self.leader_epochs.entry(id.clone()).or_insert(log.epoch);
        if log.epoch < *known || cluster.now < cursor.starts_at || cursor.has_given_up {
            return false;
        }
        let has_new_leader = std::mem::replace(known, log.epoch) < log.epoch;
        let is_due = std::mem::take(&mut cursor.must_validate) || has_new_leader;
        if is_due && cursor.next.epoch >= 0 && cursor.next.offset > 0 {
            match log.end_of(cursor.next.epoch) {
                Some(end) if end >= cursor.next.offset => {}
                Some(end) if reset != Reset::Error => {
                    (cursor.next.offset, cursor.read, cursor.ended_at) = (end, None, None);
                    self.queue.retain(|(of, _)| of != id);
                }
                _ => self.reset(id, reset, cluster),
            }
        }
        let cursor = &self.cursors[id];
        !cursor.is_paused && !cursor.has_given_up
    }

    fn reset(&mut self, id: &PartitionId, reset: Reset, cluster: &mut Cluster) {
        let cursor = self.cursors.get_mut(id).unwrap();
        let topic = cluster.topics.get(&id.topic);
        let log = &topic.logs[id.index as usize];
        match reset {
            Reset::Earliest => cursor.next = Position::new(log.start, Position::NO_EPOCH),
            Reset::Latest => {
                // Only retention is an excuse.
                let is_excused = cursor.topic == topic.id && cursor.next.offset < log.start;
                cursor.next = log.last_position();
                if is_excused {
                    cluster.excuse(id);
                }
            }
            Reset::Error => {
                cursor.has_given_up = true;
                let failure = Failure::new(Code::AutoOffsetReset, "auto.offset.reset");
                self.queue.push_back((id.clone(), Item::Trouble(failure)));
            }
        }
    }

    fn fetch_from(&mut self, id: &PartitionId, reset: Reset, cluster: &mut Cluster) {
        let (count, cursor) = (cluster.rng.usize(1..12), self.cursors.get_mut(id).unwrap());
        let log = cluster.topics.log(id).unwrap();
        if !(log.start..=log.end).contains(&cursor.next.offset) {
            return self.reset(id, reset, cluster);
        }
        let from = log
            .entries
            .partition_point(|e| e.offset < cursor.next.offset);
        for entry in log.entries[from..].iter().take(count) {
            cursor.next = Position::new(entry.offset + 1, entry.epoch);
            self.queue.push_back((id.clone(), Item::Entry(*entry)));
        }
        if cursor.next.offset == log.end && cursor.ended_at.replace(log.end) != Some(log.end) {
            self.queue.push_back((id.clone(), Item::End(log.end)));
        }
    }

    pub(super) fn read(
        &mut self,
        count: usize,
        record_bytes: usize,
    ) -> Vec<(PartitionId, Fetched)> {
        let mut read: Vec<(PartitionId, Fetched)> = Vec::new();
        for (id, item) in self.queue.drain(..count.min(self.queue.len())) {
            let fetched = match item {
                Item::Trouble(failure) => Fetched::Trouble(failure),
                Item::End(offset) => Fetched::End {
                    offset,
                    epoch: None,
                    high_watermark: Some(offset),
                },
                Item::Entry(entry) => {
                    let after = Position::new(entry.offset + 1, entry.epoch);
                    self.cursors.get_mut(&id).unwrap().read = Some(after);
                    let Some(record) = entry.id else { continue };
                    let is_continued = |(of, last): &mut (PartitionId, Fetched)| {
                        matches!(last, Fetched::Records { records, epoch }
                            if *of == id && *epoch == entry.epoch && records.len() == 1
                                && records.first_offset() < Some(entry.offset))
                    };
                    let mut records = match read.pop_if(is_continued) {
                        Some((_, Fetched::Records { records, .. })) => records,
                        _ => ChunkWriter::with_capacity(2, 0),
                    };
                    let (key, payload) = (record.to_le_bytes(), vec![0; record_bytes]);
                    records.record(entry.offset, 0, Some(&key), Some(&payload));
                    let epoch = entry.epoch;
                    Fetched::Records { records, epoch }
                }
            };
            read.push((id, fetched));
        }
        read.retain_mut(|(id, fetched)| {
            let (Fetched::End { offset, epoch, .. }, Some(at)) = (fetched, self.cursors[id].read)
            else {
                return true;
            };
            *epoch = (at.offset == *offset).then_some(at.epoch);
            at.offset <= *offset
        });
        read
    }
}
