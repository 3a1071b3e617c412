use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alo::{Alo, AloStream, Control, Error};
use alo_kafka::{Buckets, Kafka, Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually, soon};
use tokio::task::JoinHandle;

/// Of 6 partitions Platinum has 0 to 3, and of 12 it has 0 to 7.
pub(crate) fn tiers() -> Buckets {
    Buckets::parse("Platinum, Gold", "70%, 30%").unwrap()
}

/// A topic of 6 partitions, whose name is also its group's.
pub(crate) struct Scene {
    pub(crate) witness: KafkaWitness,
    pub(crate) kafka: Kafka,
    pub(crate) topic: String,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        let witness = KafkaWitness::shared();
        let kafka = Kafka::new(witness.brokers())
            .set("heartbeat.interval.ms", "200")
            .set("topic.metadata.refresh.interval.ms", "500");
        Self {
            topic: witness.topic("priority", 6).await,
            witness,
            kafka,
        }
    }

    pub(crate) fn source(&self, bucket: &str) -> SourceBuilder {
        (self.kafka.source(&self.topic))
            .bucket(&self.topic, tiers(), bucket)
            .commit_interval(Duration::from_millis(50))
    }

    pub(crate) fn group(&self, bucket: &str) -> String {
        format!("{}.{bucket}", self.topic)
    }

    /// Writes `each` records to each of these partitions.
    pub(crate) async fn fill(&self, topic: &str, partitions: Range<i32>, each: usize) {
        let records = partitions.flat_map(|p| vec![TestRecord::new("").partition(p); each]);
        self.witness.produce(topic, records).await;
    }

    /// The bucket's commit on a partition, or 0.
    pub(crate) async fn commit_of(&self, bucket: &str, partition: i32) -> i64 {
        let commits = (self.witness.committed(&self.group(bucket), &self.topic)).await;
        commits.get(&partition).map_or(0, |commit| commit.offset)
    }
}

/// A running pipeline that notes what it handles.
pub(crate) struct Reader {
    control: Control,
    records: Arc<Mutex<Vec<Record>>>,
    task: JoinHandle<Result<(), Error>>,
}

impl Reader {
    pub(crate) async fn start(source: SourceBuilder) -> Self {
        let records = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&records);
        let source = source.connect().await.unwrap();
        let pipeline = source.map(move |r| noted.lock().unwrap().push(r)).run();
        Self {
            control: pipeline.control(),
            records,
            task: tokio::spawn(pipeline),
        }
    }

    /// The partitions and offsets handled of a topic, sorted.
    pub(crate) fn handled(&self, topic: &str) -> Vec<(i32, i64)> {
        let records = self.records.lock().unwrap();
        let of_topic = records.iter().filter(|record| record.topic() == topic);
        let mut places: Vec<_> = of_topic.map(|r| (r.partition(), r.offset())).collect();
        places.sort();
        places
    }

    /// Waits until it holds `count` partitions of a topic.
    pub(crate) async fn await_holding(&self, topic: &str, count: usize) {
        eventually(PATIENCE, &format!("{count} partitions"), async || {
            let held = self.control.assignments();
            held.iter()
                .filter(|a| a.partition().name() == topic)
                .count()
                == count
        })
        .await;
    }

    pub(crate) async fn end(&mut self) {
        soon(&mut self.task).await.unwrap().unwrap();
    }

    pub(crate) async fn stop(&mut self) {
        self.control.stop();
        self.end().await;
    }
}

/// Every partition with every offset.
pub(crate) fn places(partitions: Range<i32>, offsets: Range<i64>) -> Vec<(i32, i64)> {
    let all = partitions.flat_map(|p| offsets.clone().map(move |offset| (p, offset)));
    all.collect()
}

pub(crate) async fn next<S: AloStream + Unpin>(source: &mut S) -> Alo<S::Value> {
    soon(source.recv()).await.unwrap().expect("a message")
}
