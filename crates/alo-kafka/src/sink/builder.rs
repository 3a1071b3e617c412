use std::sync::Arc;

use alo::Error;

use super::KafkaSink;
use super::reports::{Reports, Shared};
use crate::background::{self, Doorbell};
use crate::buckets::Router;
use crate::client::rdkafka::Producer;
use crate::cluster::REFRESH_INTERVAL;
use crate::{BucketRouting, Kafka};

const DEFAULTS: &[(&str, &str)] = &[
    // The client's own bound is 1 GiB.
    ("queue.buffering.max.kbytes", "65536"),
    // How long a record for a topic that does not exist waits before it fails.
    ("topic.metadata.propagation.max.ms", "10000"),
    REFRESH_INTERVAL,
];

/// See [`Kafka::sink`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SinkBuilder {
    kafka: Kafka,
    bucketed: Vec<(String, BucketRouting)>,
}

impl SinkBuilder {
    pub(crate) fn new(kafka: Kafka) -> Self {
        let bucketed = Vec::new();
        Self { kafka, bucketed }
    }

    /// Sets a librdkafka setting for this sink alone.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.kafka = self.kafka.set(key, value);
        self
    }

    /// Puts the records for `topic` into priority buckets by their keys, and follows the topic as
    /// it grows. Other topics, and records that pick their own partition, are untouched.
    pub fn buckets(mut self, topic: impl Into<String>, routing: impl Into<BucketRouting>) -> Self {
        let topic = topic.into();
        self.bucketed.retain(|(other, _)| *other != topic);
        self.bucketed.push((topic, routing.into()));
        self
    }

    /// Checks the settings and waits for a broker to answer.
    ///
    /// # Errors
    /// For a bad setting, an unreachable cluster or refused credentials.
    pub async fn connect(self) -> Result<KafkaSink, Error> {
        background::unblock(|| self.connect_blocking()).await
    }

    pub(crate) fn connect_blocking(self) -> Result<KafkaSink, Error> {
        let kafka = self.kafka;
        let doorbell = Arc::new(Doorbell::default());
        let (producer, sender) = Producer::new(&kafka.config.producer(DEFAULTS)?, &doorbell)
            .map_err(|failure| kafka.client_error(&failure))?;
        kafka.reach(producer.client(), || producer.next_event(|_, _| {}))?;

        let (mut routers, mut bucketed) = (Vec::new(), Vec::new());
        for (topic, routing) in self.bucketed {
            let count = kafka.partitions(producer.client(), &topic)?;
            routers.push(Router::new(routing, count)?);
            bucketed.push((topic, count.into()));
        }
        let shared = Arc::new(Shared::new(kafka, doorbell, bucketed));
        let reports = Reports::new(producer, &shared);
        background::spawn("alo-kafka-sink", || reports.run())?;
        Ok(KafkaSink {
            sender: Some(sender),
            blocked: None,
            sent: 0,
            routers,
            shared,
        })
    }
}
