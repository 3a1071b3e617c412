use std::time::{Duration, SystemTime};

use alo::adapter::LastResort;
use alo::{BoxError, Error, Live, Rate};

use super::connect::{self, Choices};
use super::hooks::{self, Assigned, Hooks, Revoked};
use super::machine::{Bucket, Options};
use super::policy::Policy;
use super::stream::KafkaSource;
use crate::{Buckets, Kafka, KafkaSink, background};

/// How a group shares partitions among its members, under the classic group protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assignor {
    /// Each topic in contiguous ranges. A rebalance revokes every partition.
    Range,
    /// All partitions dealt out in turn. A rebalance revokes every partition.
    RoundRobin,
    /// As few moves as balance allows. A rebalance revokes only the partitions that move.
    CooperativeSticky,
}

/// See [`Kafka::source`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceBuilder(Choices);

impl SourceBuilder {
    pub(crate) fn new(kafka: Kafka, group: String) -> Self {
        Self(Choices {
            kafka,
            topics: Vec::new(),
            pattern: None,
            bucket: None,
            policy: Policy {
                group,
                ..Policy::default()
            },
            quota: None,
            until_caught_up: false,
            creates_side_topics: false,
            start_time: None,
            hooks: Hooks::default(),
            has_interval: false,
            options: Options {
                remember_acks: false,
                revoke_grace: Duration::from_secs(10),
                commit_interval: Duration::from_secs(1),
            },
        })
    }

    /// Reads this topic, besides any others. It must exist.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        self.topics([topic])
    }

    /// Reads these topics, besides any others. They must exist.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Reads every topic whose whole name matches this regular expression, also those created
    /// later. Kafka's internal topics and this source's dead-letter topic never match.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.0.pattern = Some(pattern.into());
        self
    }

    /// Reads only the partitions of one priority bucket of `topic`, shared with the other members
    /// that serve that bucket, in the group `<group>.<bucket>`.
    ///
    /// Any other topics are shared with the members of all buckets, in the group itself.
    pub fn bucket(
        mut self,
        topic: impl Into<String>,
        buckets: Buckets,
        name: impl Into<String>,
    ) -> Self {
        let (topic, name) = (topic.into(), name.into());
        self.0.bucket = Some(Bucket {
            topic,
            buckets,
            name,
        });
        self
    }

    /// Sets `partition.assignment.strategy`. With a [`bucket`](Self::bucket), it applies to the
    /// other topics.
    pub fn assignor(self, assignor: Assignor) -> Self {
        let strategy = match assignor {
            Assignor::Range => "range",
            Assignor::RoundRobin => "roundrobin",
            Assignor::CooperativeSticky => "cooperative-sticky",
        };
        self.set("partition.assignment.strategy", strategy)
    }

    /// Sets a librdkafka setting for this source alone.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.0.kafka = self.0.kafka.set(key, value);
        self
    }

    /// Where the group is new to a topic, begins each partition at its first record with a
    /// timestamp of `time` or later, or at its end if it has none. This takes the place of
    /// `auto.offset.reset` there. A partition that has a commit goes on from it.
    ///
    /// After compaction or deletion, a broker can fail to find such a record. If it shows that
    /// there is one, which takes Kafka 3.0, the partition begins at its start, with a warning.
    pub fn start_at(mut self, time: SystemTime) -> Self {
        self.0.start_time = Some(time);
        self
    }

    /// Calls `hook` for each partition that the group gives, to load the state that is kept for it.
    /// None of the partition's records is handed out before the hook has ended, and the others are
    /// read meanwhile. An error fails the pipeline, and a revoke cancels the hook.
    ///
    /// Hooks run as tasks of the runtime that calls `connect`, one at a time for each partition.
    /// A second call replaces the hook.
    pub fn on_assign<F, E>(mut self, hook: impl Fn(Assigned) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.0.hooks.assign = hooks::boxed(hook);
        self
    }

    /// Calls `hook` for each partition that the source gives up, in a rebalance or at its end:
    /// after the work that has started, and before the commit.
    ///
    /// Both must end within [`revoke_grace`](Self::revoke_grace), whose last quarter is kept for
    /// the hook. If it fails or is cancelled, that commit is not made. An error also fails the
    /// pipeline.
    pub fn on_revoke<F, E>(mut self, hook: impl Fn(Revoked) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.0.hooks.revoke = hooks::boxed(hook);
        self
    }

    /// Ends the stream once every partition has been delivered by this member, or committed by the
    /// group, up to the end that it had when the source connected.
    pub fn until_caught_up(mut self) -> Self {
        self.0.until_caught_up = true;
        self
    }

    /// Saves the offsets that are acked beyond the commit in its metadata, and skips them after a
    /// restart or a rebalance, so that one stuck record does not make all after it repeat.
    ///
    /// A key's older record may then be replayed without its newer one. That is safe if each key's
    /// records are acked in order, or if handling one late does no harm.
    pub fn remember_acks(mut self) -> Self {
        self.0.options.remember_acks = true;
        self
    }

    /// How long work that has started may go on when its partition is revoked: 10 s by default.
    pub fn revoke_grace(mut self, grace: Duration) -> Self {
        self.0.options.revoke_grace = grace;
        self
    }

    /// How often finished work is committed, besides at a revoke and at the end: 1 s by default,
    /// and 500 ms [in transactions](Self::connect_transactional).
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.0.has_interval = true;
        self.0.options.commit_interval = interval;
        self
    }

    /// Writes a nacked record to a retry topic, and delivers it again after the next of `delays`.
    /// This gives up key order.
    ///
    /// The topic is `<topic>-retry`. With several different delays each has its own, such as
    /// `<topic>-retry-500ms` and `<topic>-retry-60s`. After the last retry, or at once for a
    /// [permanent](Error::is_permanent) error, the record is dead-lettered or skipped if one of
    /// those is set, and otherwise the pipeline fails.
    pub fn retry(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.0.policy.on_nack.set_delays(delays);
        self
    }

    /// Names the retry topic, in place of `<topic>-retry`.
    pub fn retry_topic(mut self, topic: impl Into<String>) -> Self {
        self.0.policy.retry_topic = Some(topic.into());
        self
    }

    /// Writes a nacked record that will not be retried to `topic`, and goes on.
    pub fn dead_letter(mut self, topic: impl Into<String>) -> Self {
        self.0.policy.on_nack.dead_letter = Some(topic.into());
        self
    }

    /// Logs and counts a nacked record that will not be retried or dead-lettered, and commits past it.
    pub fn skip_nacks(mut self) -> Self {
        self.0.policy.on_nack.last_resort = LastResort::Skip;
        self
    }

    /// Fails the pipeline when the records that are dead-lettered or skipped exceed `share` of all
    /// that this source finishes, such as 0.05, by more than `burst`. The record that does so stays
    /// where it is, and the error is [fatal](Error::is_fatal).
    ///
    /// A record counts once, however often it is retried. After any healthy run, `burst` records in
    /// a row can be given up, and the next fails the pipeline.
    pub fn fail_above(mut self, share: f64, burst: u32) -> Self {
        self.0.policy.on_nack.fail_above = Some((share, burst));
        self
    }

    /// Moves the records of a key that comes faster than `per_key` to `<topic>-shaping`, and reads
    /// that at no more than `shaping`, so that other keys keep their latency. This gives up the
    /// order of the keys that are moved.
    pub fn quota(mut self, per_key: impl Into<Live<Rate>>, shaping: impl Into<Live<Rate>>) -> Self {
        self.0.quota = Some((per_key.into(), shaping.into()));
        self.0.policy.shapes = true;
        self
    }

    /// Names the shaping topic, in place of `<topic>-shaping`.
    pub fn shaping_topic(mut self, topic: impl Into<String>) -> Self {
        self.0.policy.shaping_topic = Some(topic.into());
        self
    }

    /// Has `connect` create those of this source's retry, shaping and dead-letter topics that are
    /// missing, with the partitions, replicas and size limit of the topics that it reads. A
    /// dead-letter topic keeps its records for good.
    ///
    /// To give one other settings, declare it in a [`Topology`](crate::Topology).
    pub fn create_topics(mut self) -> Self {
        self.0.creates_side_topics = true;
        self
    }

    /// Checks the settings and the topics, and starts to join the group.
    ///
    /// # Errors
    /// For a bad setting, an unreachable cluster, refused credentials, or missing topics, be they
    /// ones to read or retry, shaping or dead-letter topics. The error names them all.
    pub async fn connect(mut self) -> Result<KafkaSource, Error> {
        self.0.hooks.runtime = tokio::runtime::Handle::try_current().ok();
        background::unblock(move || connect::connect(&self.0)).await
    }

    /// As [`connect`](Self::connect), with a sink whose records are committed in one transaction
    /// with the source's offsets, retries and dead letters. A `read_committed` reader then finds
    /// each input's outputs exactly once. A handler can still run more than once for an input.
    ///
    /// The source's settings are the sink's too. `transactional.id` is unique to this source by
    /// default, and `transaction.timeout.ms` is 10 s.
    ///
    /// `window`, `publish` and merging with another source fail the pipeline before it reads a
    /// record.
    ///
    /// ```no_run
    /// use alo::AloStream;
    /// use alo_kafka::{Kafka, Outgoing};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), alo::Error> {
    /// let kafka = Kafka::new("localhost:9092");
    /// let (source, sink) = kafka.source("mirror").topic("orders").connect_transactional().await?;
    /// source.map(|record| Outgoing::copy(&record, "copies")).forward(sink).await
    /// # }
    /// ```
    ///
    /// # Errors
    /// Those of `connect`. Also for `remember_acks`, a `bucket` or `isolation.level=read_uncommitted`,
    /// and if the cluster does not let it begin transactions.
    pub async fn connect_transactional(mut self) -> Result<(KafkaSource, KafkaSink), Error> {
        self.0.hooks.runtime = tokio::runtime::Handle::try_current().ok();
        background::unblock(move || connect::connect_transactional(self.0)).await
    }
}
