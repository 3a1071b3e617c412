//! The brokers as the native fetcher meets them. The fetcher itself is the real one.

use std::collections::VecDeque;
use std::time::Duration;

use super::cluster::Cluster;
use super::log::Log;
use crate::client::rig::{
    Address, Batch, Brokers, Entry, Leader, Metadata, Reply, Rig, Served, TopicMetadata, Want,
};
use crate::client::{Code, Edge, Event, Fetcher, Position, Reset};

const BROKERS: [i32; 2] = [0, 1];

const OFFSET_OUT_OF_RANGE: i16 = 1;
const NOT_LEADER: i16 = 6;
const UNKNOWN_TOPIC_ID: i16 = 100;

pub(super) struct Network {
    rig: Rig,
    /// Each broker's answer that is on its way, and when it arrives.
    replies: [Option<(Duration, Reply)>; 2],
    metadata: Option<(Duration, Metadata)>,
    record_bytes: usize,
}

struct Serving<'a> {
    cluster: &'a mut Cluster,
    record_bytes: usize,
}

impl Network {
    pub(super) fn new(reset: Reset, record_bytes: usize) -> (Self, Fetcher) {
        let (rig, fetcher) = Rig::new(&[
            ("auto.offset.reset", &format!("{reset:?}").to_lowercase()),
            ("queued.min.messages", "24"),
            ("queued.max.messages.kbytes", "2000"),
        ]);
        let network = Self {
            rig,
            replies: [None, None],
            metadata: None,
            record_bytes,
        };
        (network, fetcher)
    }

    pub(super) fn force_fallback(&self) {
        self.rig.fail_to_connect(Code::Uncovered);
    }

    pub(super) fn work(&mut self, cluster: &mut Cluster, events: &mut VecDeque<Event>) {
        let (rig, now) = (&self.rig, cluster.now);
        if self.metadata.is_none() && rig.wanted_topics().is_some() {
            self.metadata = Some((cluster.arrival(), metadata(cluster)));
        }
        if let Some((_, metadata)) = self.metadata.take_if(|(due, _)| *due <= now) {
            rig.learn(metadata, now);
        }
        for (broker, slot) in BROKERS.into_iter().zip(&mut self.replies) {
            if slot.is_none() {
                let record_bytes = self.record_bytes;
                let serving = &mut Serving {
                    cluster,
                    record_bytes,
                };
                *slot = (rig.ask(broker, serving, now)).map(|reply| (cluster.arrival(), reply));
            }
            match slot.take_if(|(due, _)| *due <= now) {
                Some((_, reply)) if cluster.mishap() => rig.lose(reply, Code::Other, now),
                Some((_, reply)) => rig.receive(reply, now),
                None => {}
            }
        }
        events.extend(rig.watch(now).into_iter().map(|(_, it)| Event::Error(it)));
    }
}

/// Each election gives a partition to the other broker.
fn metadata(cluster: &Cluster) -> Metadata {
    let mut metadata = Metadata::default();
    let address = |broker| (broker, Address::new(&format!("broker-{broker}"), 1));
    metadata.brokers.extend(BROKERS.map(address));
    for topic in &cluster.topics.0 {
        let leader = |(index, log): (i32, &Log)| {
            let (broker, epoch) = (log.epoch % 2, log.epoch);
            (!log.offline).then_some((index, Leader { broker, epoch }))
        };
        let described = TopicMetadata {
            error: 0,
            id: topic.id.uuid,
            leaders: (0..).zip(&topic.logs).filter_map(leader).collect(),
        };
        metadata.topics.insert(topic.name.to_string(), described);
    }
    metadata
}

fn led_log<'a>(cluster: &'a Cluster, want: &Want) -> Result<&'a Log, i16> {
    if cluster.topics.get(&want.partition.topic).id.uuid != want.topic_id {
        return Err(UNKNOWN_TOPIC_ID);
    }
    let log = cluster.topics.log(&want.partition);
    let log = log.filter(|log| !log.offline && log.epoch == want.leader_epoch);
    log.ok_or(NOT_LEADER)
}

impl Serving<'_> {
    fn try_to_serve(&mut self, want: &Want) -> Result<Served, i16> {
        let (count, from) = (self.cluster.rng.usize(1..12), want.from);
        let log = led_log(self.cluster, want)?;
        let mut served = Served {
            high_watermark: log.end,
            end: log.end,
            ..Served::default()
        };
        if from.epoch >= 0 && from.offset >= log.start {
            let end = log.end_of(from.epoch).ok_or(OFFSET_OUT_OF_RANGE)?;
            let shared = Position::new(end, log.latest_up_to(from.epoch));
            if shared.epoch < from.epoch || end < from.offset {
                served.diverges = Some(shared);
                return Ok(served);
            }
        }
        if !(log.start..=log.end).contains(&from.offset) {
            return Err(OFFSET_OUT_OF_RANGE);
        }
        let mut batches = Vec::new();
        let unread = log.entries.iter().filter(|it| it.offset >= from.offset);
        for entry in unread.take(count) {
            let mut batch = Batch::of(entry.offset..entry.offset + 1, entry.epoch);
            batch.is_marker = entry.id.is_none();
            batch.entries[0] = Entry {
                key: entry.id.map(|id| id.to_le_bytes().to_vec()),
                payload: Some(vec![0; self.record_bytes]),
                ..Entry::at(entry.offset)
            };
            batches.append(&mut batch.bytes());
        }
        served.batches = batches.into();
        Ok(served)
    }
}

impl Brokers for Serving<'_> {
    fn serve(&mut self, want: &Want) -> Served {
        self.try_to_serve(want).unwrap_or_else(|error| Served {
            error,
            ..Served::default()
        })
    }

    fn edge(&mut self, want: &Want, edge: Edge) -> Result<Position, i16> {
        let log = led_log(self.cluster, want)?;
        let (first, last) = (log.first_position(), log.last_position());
        // Only retention is an excuse.
        if edge == Edge::End && want.from.offset < first.offset {
            self.cluster.excuse(&want.partition);
        }
        Ok(if edge == Edge::Start { first } else { last })
    }
}
