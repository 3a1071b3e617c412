//! The baselines: at-least-once loops as a careful user would write them with `rdkafka`.
//!
//! They keep their offsets in an array and commit once a second, which is faster than storing each
//! one in the client.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::{Job, Pass, Work};
use crate::data::{Location, kafka_config};
use crate::meter::Meter;

pub(super) fn consumer(job: &Job, group: &str, topic: &str) -> Result<StreamConsumer> {
    let mut config = ClientConfig::new();
    for (key, value) in job.security()? {
        config.set(key, value);
    }
    let consumer: StreamConsumer = config
        .set("bootstrap.servers", job.brokers()?)
        .set("group.id", group)
        .set("auto.offset.reset", "earliest")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    consumer.subscribe(&[topic])?;
    Ok(consumer)
}

pub(super) async fn run(pass: &Pass<'_>, meter: &Meter) -> Result<()> {
    let (work, input) = (pass.job.work, pass.job.input);
    let topic = input.topic();
    let producer = matches!(work, Work::Relay | Work::RelayJson)
        .then(producer)
        .transpose()?;
    let consumer = consumer(&pass.job, &pass.group, &topic)?;
    let mut progress = Progress {
        consumer: &consumer,
        topic,
        next: vec![0; input.partitions() as usize],
        committed_at: Instant::now(),
    };
    let window = input.sends_in_flight();
    let mut in_flight = VecDeque::new();
    while meter.wants_more() {
        let record = consumer.recv().await?;
        let (place, payload) = (
            (record.partition(), record.offset()),
            record.payload().unwrap_or_default(),
        );
        meter.tick();
        let sent = match (work, &producer) {
            (Work::Read, _) => {
                black_box((payload.len() % 2 == 0).then_some(payload.len()));
                None
            }
            (Work::Decode, _) => {
                black_box(decode(payload)?);
                None
            }
            (Work::Relay, Some(producer)) => Some(send(
                producer,
                pass,
                record.key().unwrap_or_default(),
                payload,
            )?),
            (Work::RelayJson, Some(producer)) => {
                let location = decode(payload)?;
                Some(send(
                    producer,
                    pass,
                    location.user.as_bytes(),
                    &serde_json::to_vec(&location)?,
                )?)
            }
            _ => bail!("{work:?} has no hand-written Kafka loop"),
        };
        match sent {
            None => progress.done(place)?,
            Some(report) => in_flight.push_back((place, report)),
        }
        if in_flight.len() >= window
            && let Some((place, report)) = in_flight.pop_front()
        {
            report.await?.map_err(|(error, _)| error)?;
            progress.done(place)?;
        }
    }
    for (place, report) in in_flight {
        report.await?.map_err(|(error, _)| error)?;
        progress.done(place)?;
    }
    progress.commit(CommitMode::Sync)
}

/// The way that alo's codec takes, since it is faster than `from_slice`.
fn decode(payload: &[u8]) -> Result<Location> {
    Ok(serde_json::from_str(str::from_utf8(payload)?)?)
}

fn producer() -> Result<FutureProducer> {
    let mut config = kafka_config()?;
    config.set("enable.idempotence", "true").set("acks", "all");
    Ok(config.set("partitioner", "murmur2_random").create()?)
}

fn send(
    producer: &FutureProducer,
    pass: &Pass<'_>,
    key: &[u8],
    payload: &[u8],
) -> Result<DeliveryFuture> {
    let record = FutureRecord::to(pass.output).key(key).payload(payload);
    producer
        .send_result(record)
        .map_err(|(error, _)| anyhow!(error))
}

struct Progress<'a> {
    consumer: &'a StreamConsumer,
    topic: String,
    next: Vec<i64>,
    committed_at: Instant,
}

impl Progress<'_> {
    #[inline]
    fn done(&mut self, (partition, offset): (i32, i64)) -> Result<()> {
        self.next[partition as usize] = offset + 1;
        if offset % 1024 == 0 && self.committed_at.elapsed() >= Duration::from_secs(1) {
            self.commit(CommitMode::Async)?;
        }
        Ok(())
    }

    fn commit(&mut self, mode: CommitMode) -> Result<()> {
        self.committed_at = Instant::now();
        let mut offsets = TopicPartitionList::new();
        for (partition, next) in (0..).zip(&self.next) {
            offsets.add_partition_offset(&self.topic, partition, Offset::Offset(*next))?;
        }
        Ok(self.consumer.commit(&offsets, mode)?)
    }
}
