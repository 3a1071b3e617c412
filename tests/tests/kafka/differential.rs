//! The same topics, read with the native fetcher, with librdkafka's and with Java's consumer.
//!
//! Each partition has one writer and one codec, and all follow one script.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use alo::Message;
use alo_kafka::{Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually, unique};
use futures::future::join_all;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::*;

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const PARTITIONS: i32 = 2 * CODECS.len() as i32;

/// A record that is this much later than its segment's first begins a new one.
const SEGMENT_MS: i64 = 1_200_000;

/// How Java's consumer prints it, and how the script says it.
const NULL: &str = "null";

/// Producer 0 has no transactions.
#[derive(Clone, Copy)]
enum Step {
    /// A producer, a label that says what becomes of the records, and their number.
    Send(usize, &'static str, usize),
    Commit(usize),
    Abort(usize),
}

const SCRIPT: [Step; 17] = [
    Step::Send(0, "plain", 90),
    Step::Send(1, "committed", 10),
    Step::Send(2, "aborted", 10),
    Step::Send(0, "between", 3),
    Step::Send(1, "committed-too", 10),
    Step::Commit(1),
    Step::Send(1, "aborted-after-a-commit", 10),
    Step::Send(2, "aborted-too", 10),
    Step::Abort(2),
    Step::Send(2, "committed-after-an-abort", 10),
    Step::Abort(1),
    Step::Commit(2),
    Step::Send(0, "large", 3),
    Step::Send(0, "rolls", 1),
    Step::Send(1, "open", 5),
    Step::Send(0, "open-before-it", 5),
    Step::Send(2, "open-too", 5),
];

/// Key, payload, and then the headers' names and values.
fn fields(label: &str, n: usize, is_compacted: bool) -> Vec<String> {
    let key = match n % 9 {
        0 if !is_compacted => NULL.to_owned(),
        1 => String::new(),
        // The others are overwritten, which leaves gaps and empties whole batches.
        2 if label == "plain" => format!("only-{n}"),
        shared => format!("clé-{shared}"),
    };
    let payload = match n % 7 {
        _ if label == "large" => format!("{label}{n} ").repeat(20_000),
        3 => NULL.to_owned(),
        4 => String::new(),
        _ => format!("{label}{n}"),
    };
    let headers = ["label", label, "twice", "", "twice", NULL, "", "é"];
    let headers = headers[..n % 5 * 2].iter().map(|text| text.to_string());
    [key, payload].into_iter().chain(headers).collect()
}

struct Topics {
    /// Plain, with the broker's timestamps, and compacted.
    scenes: [Scene; 3],
    began: i64,
}

impl Topics {
    async fn create() -> Self {
        let roll = SEGMENT_MS.to_string();
        let compacted = [
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0"),
            ("segment.ms", &roll),
        ];
        let topic = |settings| Scene::on(KafkaWitness::shared(), PARTITIONS, settings);
        let appended = [("message.timestamp.type", "LogAppendTime")];
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Self {
            scenes: tokio::join!(topic(&[]), topic(&appended), topic(&compacted)).into(),
            began: now.as_millis() as i64,
        }
    }

    /// Each record's topic, timestamp and fields.
    fn records(&self, label: &str, count: usize) -> Vec<(&str, i64, Vec<String>)> {
        let began = self.began + if label == "rolls" { 2 * SEGMENT_MS } else { 0 };
        let mut records = Vec::new();
        for (kind, scene) in self.scenes.iter().enumerate() {
            let time = |n: usize| began + (n as i64 * 7919) % 20_000 - 10_000;
            records
                .extend((0..count).map(|n| (&*scene.topic, time(n), fields(label, n, kind == 2))));
        }
        records
    }

    async fn write_with_java(&self) {
        let mut script = String::new();
        for (partition, codec) in CODECS.iter().enumerate() {
            for (who, id) in [String::new(), unique("java"), unique("java")]
                .iter()
                .enumerate()
            {
                writeln!(script, "open\t{codec}{who}\t{codec}\t{id}").unwrap();
            }
            for step in SCRIPT {
                let (who, verbs) = match step {
                    Step::Commit(who) => (who, "commit begin"),
                    Step::Abort(who) => (who, "abort begin"),
                    Step::Send(who, label, count) => {
                        for (topic, time, fields) in self.records(label, count) {
                            let record = format!("{partition}\t{time}\t{}", fields.join("\t"));
                            writeln!(script, "send\t{codec}{who}\t{topic}\t{record}").unwrap();
                        }
                        (who, "flush")
                    }
                };
                (verbs.split(' '))
                    .for_each(|verb| writeln!(script, "{verb}\t{codec}{who}").unwrap());
            }
        }
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kafka/Write.java");
        self.scenes[0].witness.java(source, script).await;
    }

    async fn write_with_librdkafka(&self, partition: i32) {
        let witness = &self.scenes[0].witness;
        let settings = [
            (
                "compression.type",
                CODECS[partition as usize % CODECS.len()],
            ),
            ("transaction.timeout.ms", "900000"),
        ];
        let transactions = join_all([1, 2].map(|_| witness.transaction_with(&settings))).await;
        for step in SCRIPT {
            match step {
                Step::Commit(who) => transactions[who - 1].begin_again(true).await,
                Step::Abort(who) => transactions[who - 1].begin_again(false).await,
                Step::Send(who, label, count) => {
                    let all = self.records(label, count);
                    let send = all.chunks(count).map(async |of| {
                        let records = of
                            .iter()
                            .map(|(_, time, fields)| test_record(*time, fields));
                        let records = records.map(|record| record.partition(partition));
                        match who {
                            0 => witness.produce_with(of[0].0, &settings[..1], records).await,
                            _ => transactions[who - 1].produce(of[0].0, records).await,
                        }
                    });
                    join_all(send).await;
                }
            }
        }
    }
}

fn test_record(time: i64, fields: &[String]) -> TestRecord {
    let given = |at: usize| Some(&*fields[at]).filter(|text| *text != NULL);
    let mut record = given(1).map(TestRecord::new).unwrap_or_default();
    record = given(0).into_iter().fold(record, TestRecord::key);
    let header = |record: TestRecord, at: usize| match given(at + 1) {
        Some(value) => record.header(&fields[at], value),
        None => record.null_header(&fields[at]),
    };
    (2..fields.len())
        .step_by(2)
        .fold(record.timestamp(time), header)
}

/// The fields of the records that a reader of one partition should see.
fn visible(is_compacted: bool) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for step in SCRIPT {
        if let Step::Send(_, label, count) = step
            && !label.starts_with("aborted")
            && !label.starts_with("open")
        {
            all.extend((0..count).map(|n| fields(label, n, is_compacted)));
        }
    }
    // The last is in the active segment, which the cleaner does not look at.
    let cleaned = &all[..all.len() - 1];
    let latest: HashMap<_, _> = (0..).zip(cleaned).map(|(at, it)| (&it[0], at)).collect();
    let stays = |at: &usize| !is_compacted || *at == cleaned.len() || latest[&all[*at][0]] == *at;
    (0..all.len())
        .filter(stays)
        .map(|at| all[at].clone())
        .collect()
}

fn fields_of(record: &Record) -> Vec<String> {
    let show = |it: Option<&[u8]>| it.map_or(NULL, |it| str::from_utf8(it).unwrap()).to_owned();
    let headers = record.all_headers();
    let headers = headers.flat_map(|(name, value)| [name.to_owned(), show(value.as_deref())]);
    let own = [record.key(), record.payload()].map(show);
    own.into_iter().chain(headers).collect()
}

/// As Java's consumer prints them, without the type of the timestamp.
fn lines(records: &[Record]) -> Vec<String> {
    let line = |record: &Record| {
        let (fields, time) = (fields_of(record), record.timestamp().unwrap());
        let headers = Vec::from_iter(fields[2..].chunks(2).map(|pair| pair.join(":")));
        let headers = Some(headers.join(",")).filter(|all| !all.is_empty());
        let (headers, own) = (
            headers.unwrap_or("NO_HEADERS".into()),
            fields[..2].join("\t"),
        );
        let (partition, offset) = place(record);
        format!("{time}\tPartition:{partition}\tOffset:{offset}\t{headers}\t{own}")
    };
    let mut lines: Vec<_> = records.iter().map(line).collect();
    lines.sort();
    lines
}

async fn read_with_java(scene: &Scene, count: usize) -> Vec<String> {
    let (topic, mut args) = (&scene.topic, "--from-beginning".to_owned());
    write!(
        args,
        " --isolation-level read_committed --topic {topic} --max-messages {count}"
    )
    .unwrap();
    for field in ["timestamp", "partition", "offset", "headers", "key"] {
        write!(args, " --formatter-property print.{field}=true").unwrap();
    }
    let args: Vec<_> = args.split(' ').collect();
    let output = (scene.witness)
        .tool("consumer.ConsoleConsumer", &args, "")
        .await;
    let lines = output.lines().filter_map(|line| line.split_once("Time:"));
    let mut lines: Vec<_> = lines.map(|(_, line)| line.to_owned()).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_same(ours: &[String], theirs: &[String], what: &str) {
    let short = |(a, b): (&String, &String)| format!("{a:.200} is not {b:.200}");
    let first = ours.iter().zip(theirs).find(|(a, b)| a != b).map(short);
    assert_eq!((first, ours.len()), (None, theirs.len()), "{what}");
}

/// A new group, which has committed this offset in each partition.
async fn group_at(scene: &Scene, offset: i64) -> SourceBuilder {
    let (scene, mut list) = (scene.regrouped(), TopicPartitionList::new());
    list.add_partition_range(&scene.topic, 0, PARTITIONS - 1);
    list.set_all_offsets(Offset::Offset(offset)).unwrap();
    let mut config = scene.witness.client_config();
    let consumer: BaseConsumer = config.set("group.id", &scene.group).create().unwrap();
    let commit = move || consumer.commit(&list, CommitMode::Sync);
    tokio::task::spawn_blocking(commit).await.unwrap().unwrap();
    scene.source()
}

async fn compare(scene: &Scene, is_compacted: bool) {
    let expected = visible(is_compacted);
    let count = expected.len() * PARTITIONS as usize;
    let is_final = async || scene.witness.read(&scene.topic).await.len() == count;
    eventually(PATIENCE * 2, "the markers and the cleaning", is_final).await;

    let mut native = read_all(scene.regrouped().source().set(FETCHER, "native")).await;
    native.sort_by_key(Record::partition);
    for partition in native.chunk_by(|a, b| a.partition() == b.partition()) {
        let is_as_written = partition.iter().map(fields_of).eq(expected.iter().cloned());
        assert!(is_as_written, "partition {}", partition[0].partition());
    }
    assert_same(&lines(&native), &read_with_java(scene, count).await, "Java");

    let tiny = [
        ("max.partition.fetch.bytes", "700"),
        ("fetch.max.bytes", "2000"),
    ];
    let tiny = [&tiny[..], &[("message.max.bytes", "2000")]].concat();
    let uncommitted = [("isolation.level", "read_uncommitted")];
    // 45 is inside a batch, and 105 inside an aborted transaction.
    for (from, settings) in [(0, &[][..]), (45, &tiny), (105, &tiny), (0, &uncommitted)] {
        let read = async |fetcher| {
            let source = group_at(scene, from).await.set(FETCHER, fetcher);
            let set = |source: SourceBuilder, &(key, value)| source.set(key, value);
            lines(&read_all(settings.iter().fold(source, set)).await)
        };
        let (ours, theirs) = tokio::join!(read("native"), read("librdkafka"));
        assert_same(&ours, &theirs, &format!("from {from} with {settings:?}"));
        assert_eq!(ours.len() > count, settings == uncommitted);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn three_readers_agree_on_all_that_two_writers_wrote() {
    let topics = Topics::create().await;
    let ours = (PARTITIONS / 2..PARTITIONS).map(|it| topics.write_with_librdkafka(it));
    tokio::join!(topics.write_with_java(), join_all(ours));
    let [plain, appended, compacted] = &topics.scenes;
    tokio::join!(
        compare(plain, false),
        compare(appended, false),
        compare(compacted, true)
    );
}
