//! The input topics.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, TopicPartitionList};
use serde::{Deserialize, Serialize};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);

/// The user of each partition's first record starts with this, and appears nowhere else.
pub(crate) const HEAD: &str = "head-";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Location {
    pub(crate) user: String,
    pub(crate) timestamp: i64,
    pub(crate) latitude: f64,
    pub(crate) longitude: f64,
    pub(crate) accuracy: f64,
}

/// About 110 bytes.
pub(crate) fn location(user: &str, number: u64) -> String {
    let (latitude, longitude) = (number * 7919 % 1_000_000, number * 104_729 % 1_000_000);
    format!(
        r#"{{"user":"{user}","timestamp":{},"latitude":48.{latitude:06},"longitude":11.{longitude:06},"accuracy":{}.5}}"#,
        1_700_000_000_000 + number,
        10 + number % 50
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Data {
    /// 8 partitions, and 100,000 users drawn at random.
    Plain,
    TenTimesTheKeys,
    TenTimesThePartitions,
    HalfOnOneKey,
    TenKilobytes,
    Zstd,
    BatchesOfOne,
}

/// A topic of one kind of data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) data: Data,
    pub(crate) smoke: bool,
}

impl Input {
    /// Enough for several tenths of a second at the highest rate, and little enough to stay in the
    /// page cache.
    pub(crate) fn records(self) -> u64 {
        match self.data {
            _ if self.smoke => 400,
            Data::Plain => 40_000_000,
            Data::TenKilobytes => 250_000,
            Data::BatchesOfOne => 2_400_000,
            Data::Zstd => 24_000_000,
            _ => 12_000_000,
        }
    }

    /// How many records of a further pass go untimed. It is more than any side has in flight, so
    /// that filling a queue never counts as work done.
    pub(crate) fn ramp(self) -> u64 {
        self.records() / 20
    }

    /// How many unconfirmed records a hand-written relay allows itself.
    pub(crate) fn sends_in_flight(self) -> usize {
        if self.data == Data::TenKilobytes {
            5_000
        } else {
            50_000
        }
    }

    pub(crate) fn partitions(self) -> i32 {
        match self.data {
            Data::TenTimesThePartitions => 80,
            _ => 8,
        }
    }

    pub(crate) fn topic(self) -> String {
        format!("bench-{:?}-{}", self.data, self.records())
    }

    /// Creates and fills the topic, unless an earlier run on this broker has.
    pub(crate) async fn load(self) -> Result<()> {
        let topic = self.topic();
        if create_topic(&topic, self.partitions()).await? {
            eprintln!("loading {topic}");
            self.fill(&topic)?;
        }
        let held = written(&topic, self.partitions())?;
        ensure!(
            held == self.records(),
            "{topic} holds {held} records: delete it"
        );
        Ok(())
    }

    fn fill(self, topic: &str) -> Result<()> {
        let mut config = kafka_config()?;
        config
            .set("partitioner", "murmur2_random")
            .set("linger.ms", "50");
        match self.data {
            Data::Zstd => config.set("compression.type", "zstd"),
            Data::BatchesOfOne => config.set("batch.num.messages", "1").set("acks", "1"),
            _ => config.set("enable.idempotence", "true"),
        };
        let producer: ThreadedProducer<DefaultProducerContext> = config.create()?;
        let mut random = fastrand::Rng::with_seed(1);
        let padding = " ".repeat(if self.data == Data::TenKilobytes {
            9_890
        } else {
            0
        });
        for number in 0..self.records() {
            let head = i32::try_from(number)
                .ok()
                .filter(|n| *n < self.partitions());
            let user = match self.data {
                _ if head.is_some() => format!("{HEAD}{number}"),
                Data::HalfOnOneKey if random.bool() => "user-999999".to_owned(),
                Data::TenTimesTheKeys => format!("user-{:06}", random.u32(..1_000_000)),
                _ => format!("user-{:06}", random.u32(..100_000)),
            };
            let payload = location(&user, number) + &padding;
            let mut record = BaseRecord::to(topic).key(&user).payload(&payload);
            record.partition = head;
            while let Err((error, unsent)) = producer.send(record) {
                ensure!(
                    error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull),
                    error
                );
                std::thread::sleep(Duration::from_millis(2));
                record = unsent;
            }
        }
        Ok(producer.flush(TIMEOUT * 5)?)
    }
}

/// For the listener that `tests/brokers` gives TLS, which also asks for a password.
#[derive(Serialize)]
pub(crate) struct Login {
    pub(crate) ca: String,
    pub(crate) user: &'static str,
    pub(crate) password: &'static str,
}

impl Login {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            ca: crate::env("ALO_KAFKA_CA")?,
            user: "alo",
            password: "test-only",
        })
    }
}

pub(crate) fn kafka_config() -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", crate::env("ALO_KAFKA")?);
    Ok(config)
}

fn admin() -> Result<AdminClient<DefaultClientContext>> {
    Ok(kafka_config()?.create()?)
}

/// Returns whether the topic is new, once each of its partitions has a leader.
pub(crate) async fn create_topic(name: &str, partitions: i32) -> Result<bool> {
    let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
    let created = match admin()?
        .create_topics([&topic], &AdminOptions::new())
        .await?
        .pop()
    {
        Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) => false,
        Some(Err((_, code))) => return Err(anyhow!("cannot create {name}: {code}")),
        _ => true,
    };
    let started = std::time::Instant::now();
    while let Err(error) = written(name, partitions) {
        ensure!(started.elapsed() < TIMEOUT, error);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(created)
}

pub(crate) async fn delete_topic(name: &str) -> Result<()> {
    admin()?
        .delete_topics(&[name], &AdminOptions::new())
        .await?;
    Ok(())
}

/// The sum of a topic's end offsets.
pub(crate) fn written(topic: &str, partitions: i32) -> Result<u64> {
    end_offsets(&kafka_config()?.create()?, topic, partitions)
}

/// Their sum. For a `read_committed` client, each is the last stable offset.
pub(crate) fn end_offsets(client: &BaseConsumer, topic: &str, partitions: i32) -> Result<u64> {
    let end = |partition| {
        Ok(client
            .fetch_watermarks(topic, partition, TIMEOUT)?
            .1
            .cast_unsigned())
    };
    (0..partitions).map(end).sum()
}

/// The sum of a group's commits.
pub(crate) fn committed(group: &str, input: Input) -> Result<u64> {
    let client: BaseConsumer = kafka_config()?.set("group.id", group).create()?;
    let mut asked = TopicPartitionList::new();
    asked.add_partition_range(&input.topic(), 0, input.partitions() - 1);
    let commits = client.committed_offsets(asked, TIMEOUT)?.to_topic_map();
    let offsets = commits.into_values().filter_map(|offset| offset.to_raw());
    Ok(offsets.map(|offset| offset.max(0).cast_unsigned()).sum())
}
