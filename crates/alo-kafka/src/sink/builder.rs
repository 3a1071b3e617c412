use std::sync::Arc;

use alo::Error;

use super::KafkaSink;
use super::intake::Intake;
use super::reports::Reports;
use super::shared::{Enlisted, Shared};
use super::squeeze::Squeezer;
use super::writer::Writer;
use crate::background::{self, Doorbell};
use crate::buckets::Router;
use crate::client::rdkafka::{Client, Producer};
use crate::cluster::REFRESH_INTERVAL;
use crate::config::ClientConfig;
use crate::{BucketRouting, Kafka};

pub(super) const DEFAULTS: &[(&str, &str)] = &[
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
        self.connect_writer().await.map(KafkaSink::direct)
    }

    pub(crate) async fn connect_writer(self) -> Result<Writer, Error> {
        background::unblock(|| self.connect_blocking()).await
    }

    pub(crate) fn connect_blocking(self) -> Result<Writer, Error> {
        let config = self.kafka.config.producer(DEFAULTS)?;
        self.start(config, None).map(|(writer, _)| writer)
    }

    pub(super) fn start(
        self,
        config: ClientConfig,
        enlisted: Option<Enlisted>,
    ) -> Result<(Writer, Arc<Client>), Error> {
        let kafka = self.kafka;
        let doorbell = Arc::new(Doorbell::default());
        let (producer, sender) =
            Producer::new(&config, &doorbell).map_err(|failure| kafka.client_error(&failure))?;
        kafka.reach(producer.client(), || producer.next_event(|_, _| {}))?;

        let (mut routers, mut bucketed) = (Vec::new(), Vec::new());
        let topics = Vec::from_iter(self.bucketed.iter().map(|(topic, _)| topic));
        let counts = kafka.require_topics(producer.client(), &topics)?;
        for ((topic, routing), count) in self.bucketed.into_iter().zip(counts) {
            routers.push(Router::new(routing, count)?);
            bucketed.push((topic, count.into()));
        }
        let (limits, intake) = (sender.limits, Intake::new(sender));
        let shared = Arc::new(Shared::new(kafka, doorbell, intake, bucketed, enlisted));
        let client = Arc::clone(producer.client());
        let reports = Reports::new(producer, Squeezer::new(config), &shared);
        background::spawn("alo-kafka-sink", || reports.run())?;
        Ok((Writer::new(shared, limits, routers), client))
    }
}
