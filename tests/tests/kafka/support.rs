//! A topic and a group of a test's own, and the steps that many tests take on them.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alo::{Alo, AloStream, Control, Message, State};
use alo_kafka::{Assignor, Kafka, KafkaSource, Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually, unique};
pub(crate) use alo_tests::{assert_mentions, soon};
use futures::FutureExt;

/// Longer than any test.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

/// How often topics and partitions are looked up.
pub(crate) const REFRESH: &str = "topic.metadata.refresh.interval.ms";

pub(crate) const RESET: &str = "auto.offset.reset";

pub(crate) const FETCHER: &str = "alo.fetcher";

/// The fetcher under test. It is forced, so that a fallback cannot pass for the native one.
pub(crate) fn fetcher() -> String {
    std::env::var("ALO_FETCHER").unwrap_or_else(|_| "native".to_owned())
}

/// A record's partition and offset.
pub(crate) type Place = (i32, i64);

pub(crate) fn place(record: &Record) -> Place {
    (record.partition(), record.offset())
}

/// Every place of `partitions` partitions that hold `each` records, in order.
pub(crate) fn places(partitions: i32, each: i64) -> Vec<Place> {
    let of = |partition| (0..each).map(move |offset| (partition, offset));
    (0..partitions).flat_map(of).collect()
}

/// The payloads that [`Scene::write`] writes.
pub(crate) fn labels(label: &str, count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{label}{n}")).collect()
}

pub(crate) fn text(record: &Record) -> String {
    String::from_utf8_lossy(record.payload().unwrap_or_default()).into()
}

pub(crate) fn texts(records: &[Record]) -> Vec<String> {
    records.iter().map(text).collect()
}

/// Acks what comes, up to and with the record whose payload is `last`, and gives the payloads.
pub(crate) async fn ack_until(source: &mut KafkaSource, last: &str) -> Vec<String> {
    let mut seen = Vec::new();
    while seen.last().is_none_or(|text| text != last) {
        let message = take(source, 1).await.remove(0);
        seen.push(text(message.value()));
        message.ack();
    }
    seen
}

#[derive(Clone)]
pub(crate) struct Scene {
    pub(crate) witness: KafkaWitness,
    pub(crate) topic: String,
    pub(crate) group: String,
    partitions: i32,
}

impl Scene {
    /// A topic with `each` records in each partition.
    pub(crate) async fn new(partitions: i32, each: i64) -> Self {
        let scene = Self::on(KafkaWitness::shared(), partitions, &[]).await;
        scene.fill(each, 10).await;
        scene
    }

    /// An empty topic with these settings.
    pub(crate) async fn on(on: KafkaWitness, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = unique("kafka");
        on.create_topic(&topic, partitions, settings).await;
        Self {
            witness: on,
            topic,
            group: unique("kafka"),
            partitions,
        }
    }

    /// The same topic, for a new group.
    pub(crate) fn regrouped(&self) -> Self {
        Self {
            group: unique("kafka"),
            ..self.clone()
        }
    }

    /// Adds `each` records of `bytes` to each partition.
    pub(crate) async fn fill(&self, each: i64, bytes: usize) {
        let record = |(partition, _)| TestRecord::new(vec![b'.'; bytes]).partition(partition);
        let records = places(self.partitions, each).into_iter().map(record);
        self.witness.produce(&self.topic, records).await;
    }

    /// Adds the records `<label>0`, `<label>1` and so on to one partition.
    pub(crate) async fn write(&self, partition: i32, label: &str, count: usize) {
        let record = |text| TestRecord::new(text).partition(partition);
        let records = labels(label, count).into_iter().map(record);
        self.witness.produce(&self.topic, records).await;
    }

    pub(crate) fn kafka(&self) -> Kafka {
        let kafka = Kafka::new(self.witness.brokers()).connect_timeout(PATIENCE);
        kafka.set(FETCHER, fetcher())
    }

    /// It commits often, so that tests do not wait.
    pub(crate) fn source(&self) -> SourceBuilder {
        let source = self.kafka().source(&self.group).topic(&self.topic);
        source.commit_interval(Duration::from_millis(50))
    }

    /// The program in `src/bin/kafka_reader.rs`.
    pub(crate) fn reader(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka_reader"));
        command.args([&self.group, &self.topic]).args(args);
        command.env_clear().env("RUST_LOG", "info");
        command.env("KAFKA_ALO_FETCHER", fetcher());
        command.env("KAFKA_BOOTSTRAP_SERVERS", self.witness.brokers());
        command
    }

    /// Each partition's committed offset, or 0.
    pub(crate) async fn commits(&self) -> Vec<i64> {
        let commits = self.witness.committed(&self.group, &self.topic).await;
        let offset = |partition| commits.get(&partition).map_or(0, |commit| commit.offset);
        (0..self.partitions).map(offset).collect()
    }

    /// The metadata of the first partition's commit.
    pub(crate) async fn metadata(&self) -> String {
        let mut commits = self.witness.committed(&self.group, &self.topic).await;
        commits.remove(&0).map_or_else(String::new, |c| c.metadata)
    }

    pub(crate) async fn await_commits(&self, expected: &[i64]) {
        let what = format!("the commits are {expected:?}");
        eventually(PATIENCE, &what, async || self.commits().await == expected).await;
    }

    pub(crate) async fn await_end(&self, expected: &[i64]) {
        let ends = async || self.witness.end_offsets(&self.topic).await == expected;
        eventually(PATIENCE, "the markers are written", ends).await;
    }

    pub(crate) async fn member_ids(&self) -> Vec<String> {
        let members = self.witness.members(&self.group).await;
        members.into_iter().map(|member| member.id).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Eager,
    Cooperative,
    Consumer,
}

impl Protocol {
    pub(crate) fn source(self, scene: &Scene) -> SourceBuilder {
        let classic = scene.source().set("heartbeat.interval.ms", "200");
        match self {
            Self::Eager => classic.assignor(Assignor::Range),
            Self::Cooperative => classic.assignor(Assignor::CooperativeSticky),
            Self::Consumer => scene.source().set("group.protocol", "consumer"),
        }
    }

    /// Its session and its poll interval both time out after 6 s.
    pub(crate) fn reader(self, scene: &Scene, args: &[&str]) -> Command {
        let mut command = scene.reader(args);
        command.env("KAFKA_MAX_POLL_INTERVAL_MS", "6000");
        let classic = |strategy| {
            vec![
                ("KAFKA_PARTITION_ASSIGNMENT_STRATEGY", strategy),
                ("KAFKA_SESSION_TIMEOUT_MS", "6000"),
                ("KAFKA_HEARTBEAT_INTERVAL_MS", "200"),
            ]
        };
        command.envs(match self {
            Self::Eager => classic("range"),
            Self::Cooperative => classic("cooperative-sticky"),
            Self::Consumer => vec![("KAFKA_GROUP_PROTOCOL", "consumer")],
        });
        command
    }
}

/// Runs `test` under the three rebalance protocols at once.
pub(crate) async fn under_each_protocol(test: impl AsyncFn(Protocol)) {
    let run = async |protocol| {
        if let Err(panic) = AssertUnwindSafe(test(protocol)).catch_unwind().await {
            eprintln!("that was under {protocol:?}");
            resume_unwind(panic);
        }
    };
    let all = [Protocol::Eager, Protocol::Cooperative, Protocol::Consumer];
    futures::future::join_all(all.map(run)).await;
}

/// The next `count` messages, unsettled.
pub(crate) async fn take(source: &mut KafkaSource, count: usize) -> Vec<Alo<Record>> {
    let mut messages = Vec::new();
    while messages.len() < count {
        match soon(source.recv()).await.unwrap() {
            Some(message) => messages.push(message),
            None => panic!("the stream ended: {:?}", source.control().end()),
        }
    }
    messages
}

/// Releases what is unsettled, and waits for the last commit.
pub(crate) async fn close(source: KafkaSource, unsettled: Vec<Alo<Record>>) {
    let control = source.control();
    drop(source);
    unsettled.into_iter().for_each(Alo::release);
    soon(control.closed()).await.unwrap();
}

/// Reads and acks until the source is caught up.
pub(crate) async fn read_all(source: SourceBuilder) -> Vec<Record> {
    let mut records = Vec::new();
    let source = source.until_caught_up().connect().await.unwrap();
    let pipeline = source.map(|record| records.push(record)).run();
    soon(pipeline).await.unwrap();
    records
}

pub(crate) fn offsets(records: &[Record]) -> Vec<i64> {
    records.iter().map(Record::offset).collect()
}

pub(crate) async fn await_partitions(control: &Control, count: usize) {
    let what = format!("the member has {count} partitions");
    let holds = async || control.assignments().len() == count;
    eventually(PATIENCE, &what, holds).await;
}

pub(crate) async fn await_running(control: &Control) {
    let running = async || control.health().state() == State::Running;
    eventually(PATIENCE, "the member is running", running).await;
}

/// The records that one or more members have handled.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<Place>>>);

impl Seen {
    pub(crate) fn note(&self, record: &Record) {
        self.0.lock().unwrap().push(place(record));
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub(crate) fn sorted(&self) -> Vec<Place> {
        let mut places = self.0.lock().unwrap().clone();
        places.sort_unstable();
        places
    }

    pub(crate) async fn await_len(&self, count: usize) {
        let what = format!("{count} records are handled");
        eventually(PATIENCE, &what, async || self.len() >= count).await;
    }

    /// Starts a member that notes and acks every record.
    pub(crate) async fn member(&self, source: SourceBuilder) -> Control {
        let (seen, source) = (self.clone(), source.connect().await.unwrap());
        let control = source.control();
        tokio::spawn(source.map(move |record| seen.note(&record)).run());
        control
    }
}

pub(crate) async fn stop(control: &Control) {
    control.stop();
    soon(control.closed()).await.unwrap();
}
