//! Kafka's side of the suite.

use std::collections::BTreeMap;

use alo_tests::{KafkaWitness, PATIENCE, PrivateKafka, Stored, eventually};
use bytes::Buf;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use tokio::sync::OnceCell;

use crate::history::{Attempt, Sent, Testimony, Time};
use crate::java::Reading;
use crate::lane::{Lane, OUTPUTS, Pipeline};
use crate::proxy::Proxy;
use crate::stage::Broker;
use crate::transactions::{self, Transactions};

/// Divides evenly among two, three or four members, so that every assignor can balance a group.
const PARTITIONS: i32 = 12;

pub(crate) struct Cluster {
    producer: FutureProducer,
    proxy: Proxy,
    kafka: PrivateKafka,
    nodes: usize,
    reading: OnceCell<Reading>,
}

impl Cluster {
    pub(crate) async fn up(nodes: usize) -> Self {
        Self::with_settings(nodes, &[]).await
    }

    pub(crate) async fn with_settings(nodes: usize, settings: &[&str]) -> Self {
        let kafka = PrivateKafka::behind_proxy(nodes as i32, settings).await;
        let mut proxy = Proxy::default();
        let fronts = kafka.env("ALO_KAFKA_PROXY").split(',');
        for (front, back) in fronts.zip(kafka.env("ALO_KAFKA_BEHIND_PROXY").split(',')) {
            proxy.relay(front, back, || Box::new(|_, _| {})).await;
        }
        // Idempotence keeps the log free of duplicates and in order when a leader goes.
        let mut config = kafka.witness().client_config();
        Self {
            producer: config.set("enable.idempotence", "true").create().unwrap(),
            proxy,
            kafka,
            nodes,
            reading: OnceCell::new(),
        }
    }

    fn witness(&self) -> &KafkaWitness {
        self.kafka.witness()
    }

    async fn transactions(&self) -> Transactions {
        Transactions::read(self.witness()).await
    }

    async fn relay_testimony(&self, lane: &Lane) -> Testimony {
        let reading = self.reading.get_or_init(|| Reading::take(self.witness()));
        let mut testimony = reading.await.testimony(lane.name);
        if lane.is_transactional() {
            testimony.timed_out = self.transactions().await.timed_out(lane.name);
        }
        testimony
    }

    async fn is_replicated(&self) -> bool {
        let (producer, nodes) = (self.producer.clone(), self.nodes);
        let ask = move || {
            let metadata = producer.client().fetch_metadata(None, PATIENCE / 10);
            metadata.is_ok_and(|metadata| {
                let mut partitions = metadata.topics().iter().flat_map(|t| t.partitions());
                partitions.all(|partition| partition.isr().len() == nodes)
            })
        };
        tokio::task::spawn_blocking(ask).await.unwrap()
    }
}

impl Broker for Cluster {
    const NAME: &str = "Kafka";

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    async fn open(&self, lane: &Lane) -> String {
        let stamped = [("message.timestamp.type", "LogAppendTime")];
        let mut topics = vec![("", PARTITIONS), ("-retry", 1), ("-dead", 1)];
        if let Pipeline::Relay { .. } = lane.pipeline {
            topics.push(("-out", OUTPUTS as i32));
        }
        for (suffix, partitions) in topics {
            let topic = format!("{}{suffix}", lane.name);
            (self.witness().create_topic(&topic, partitions, &stamped)).await;
        }
        self.kafka.env("ALO_KAFKA_PROXY").to_owned()
    }

    async fn send(&self, lane: &str, messages: &[Sent]) {
        let send = |message: &Sent| {
            let (key, payload) = (message.key.to_string(), message.payload(lane));
            let record = FutureRecord::to(lane).key(&key).payload(&payload);
            let record = record.partition(message.key as i32 % PARTITIONS);
            self.producer.send_result(record).unwrap()
        };
        for confirm in messages.iter().map(send).collect::<Vec<_>>() {
            confirm.await.unwrap().unwrap();
        }
    }

    async fn members(&self, lane: &str) -> usize {
        self.witness().members(lane).await.len()
    }

    async fn in_transaction(&self, worker: &str) -> bool {
        self.transactions().await.is_open(worker)
    }

    async fn at_rest(&self, lane: &Lane, workers: usize) -> Result<(), String> {
        let (is_transactional, lane) = (lane.is_transactional(), lane.name);
        let balanced = async || {
            let members = self.witness().members(lane).await;
            let shares: Vec<_> = members.iter().map(|m| m.assignment.len()).collect();
            // One member also has the retry topic.
            let fair = PARTITIONS as usize / workers;
            let is_fair = shares.iter().all(|share| (fair..=fair + 1).contains(share));
            let total: usize = shares.iter().sum();
            match is_fair && shares.len() == workers && total == PARTITIONS as usize + 1 {
                true => Ok(()),
                false => Err(format!("{workers} workers have {shares:?} partitions")),
            }
        };
        let caught_up = async |topic: &str| match self.witness().lag(lane, topic).await {
            0 => Ok(()),
            lag => Err(format!("{topic} has a lag of {lag}")),
        };
        balanced().await?;
        // In this order, since the first topic feeds the second, where an unfinished transaction
        // hides its retries from the lag.
        caught_up(lane).await?;
        if is_transactional && let Some(worker) = self.transactions().await.unfinished(lane) {
            return Err(format!("{worker} has an unfinished transaction"));
        }
        caught_up(&format!("{lane}-retry")).await?;
        balanced().await
    }

    async fn whereabouts(&self, lane: &str) -> String {
        let ends = self.witness().end_offsets(lane).await;
        format!("the logs end at {ends:?}")
    }

    async fn restart(&self, lane: &Lane, pick: usize, crash: bool) {
        let topic = match lane.is_transactional() {
            true => transactions::LOG,
            false => lane.name,
        };
        let leaders = self.witness().leaders(topic).await;
        let node = leaders[pick % leaders.len()];
        match crash {
            true => self.kafka.kill(node).await,
            false => self.kafka.stop(node).await,
        }
        if self.nodes > 1 {
            let replaced = async || !self.witness().leaders(topic).await.contains(&node);
            eventually(PATIENCE, "new leaders", replaced).await;
        }
        self.kafka.start(node).await;
        let caught_up = async || self.is_replicated().await;
        eventually(PATIENCE * 2, "every replica to catch up", caught_up).await;
    }

    async fn testimony(&self, lane: &Lane) -> Testimony {
        if let Pipeline::Relay { .. } = lane.pipeline {
            return self.relay_testimony(lane).await;
        }
        let lane = lane.name;
        let mut commits: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for record in self.witness().read("__consumer_offsets").await {
            if let Some(commit) = Commit::parse(&record) {
                let partition = commits.entry((commit.topic, commit.partition));
                partition.or_default().push((commit.offset, commit.time));
            }
        }
        // From here on, each time is the earliest at which that offset or a higher was committed.
        for commits in commits.values_mut() {
            commits.sort();
            let mut earliest = Time::MAX;
            for (_, time) in commits.iter_mut().rev() {
                earliest = earliest.min(*time);
                *time = earliest;
            }
        }

        let mut testimony = Testimony::default();
        let id = |record: &Stored| Sent::identify(record.text().as_bytes()).1;
        let stored_at = |record: &Stored| record.timestamp.unwrap() as Time * 1000;
        for (topic, is_retry) in [(lane.to_owned(), false), (format!("{lane}-retry"), true)] {
            for record in self.witness().read(&topic).await {
                let id = id(&record);
                let commits = commits.get(&(topic.clone(), record.partition));
                let commits = commits.map_or(&[][..], Vec::as_slice);
                let passing = commits.partition_point(|(offset, _)| *offset <= record.offset);
                let settled = (commits.get(passing)).map(|c| (c.1, Attempt { id, is_retry }));
                testimony.settled.extend(settled);
                if is_retry {
                    (testimony.copied).push((stored_at(&record), Attempt::first(id)));
                }
            }
        }
        for record in self.witness().read(&format!("{lane}-dead")).await {
            (testimony.copied).push((stored_at(&record), Attempt::first(id(&record))));
            testimony.dead.push(id(&record));
        }
        testimony
    }
}

/// One of the commits that the coordinator has logged. Polling the group would miss some.
struct Commit {
    topic: String,
    partition: i32,
    offset: i64,
    time: Time,
}

impl Commit {
    /// `None` for the topic's other records, which describe groups.
    fn parse(record: &Stored) -> Option<Self> {
        let (mut key, mut value) = (record.key.as_deref()?, record.payload.as_deref()?);
        if key.get_i16() > 1 {
            return None;
        }
        let mut text = || {
            let length = key.get_u16().into();
            String::from_utf8(key.copy_to_bytes(length).into()).unwrap()
        };
        let (_group, topic) = (text(), text());
        let (version, offset, _epoch) = (value.get_i16(), value.get_i64(), value.get_i32());
        let metadata = match version {
            3 => value.get_u16().into(),
            4 => varint(&mut value) - 1,
            _ => panic!("a commit of version {version}"),
        };
        value.advance(metadata);
        Some(Self {
            topic,
            partition: key.get_i32(),
            offset,
            // The broker counts whole milliseconds, so this is the latest that it can have been.
            time: value.get_u64() * 1000 + 999,
        })
    }
}

fn varint(bytes: &mut &[u8]) -> usize {
    match bytes.get_u8() {
        last @ ..0x80 => last.into(),
        low => usize::from(low & 0x7f) | varint(bytes) << 7,
    }
}
