//! Behind a stalled handler, a Kafka source's memory levels off however large the backlog is.

use std::process::Command;

use alo_tests::{Child, KafkaWitness, TestRecord, unique};

const MIB: usize = 1 << 20;
const RECORD: usize = 100_000;
const PARTITIONS: usize = 32;

/// What `process_by_key` holds by default, with the worker's limit of 16.
const DEFAULT_CAPACITY: usize = 16 + 4096;

/// The bound in `docs/kafka.md`, for one broker.
fn bound(held: usize) -> usize {
    let (prefetch, fetch, spare, reading, handoff) = (16 * MIB, 4 * MIB, 8 * MIB, MIB, 2 * MIB);
    let source = prefetch + fetch + spare + reading + handoff;
    // Code, stacks, and what the allocator keeps of freed buffers.
    let process = 32 * MIB;
    source + held * RECORD + process
}

/// A topic of records of which one part in `ratio` is noise and the rest is zeros.
async fn backlog(kafka: &KafkaWitness, records: usize, ratio: usize, codec: &str) -> String {
    let topic = unique("backlog");
    let settings = [("file.delete.delay.ms", "0")];
    (kafka.create_topic(&topic, PARTITIONS as i32, &settings)).await;
    let mut noise = vec![0; MIB];
    fastrand::fill(&mut noise);
    let record = |n: usize| {
        // Neighbours in a partition get different noise, or they would compress each other.
        let part = n / PARTITIONS % (MIB * ratio / RECORD);
        let mut payload = vec![0; RECORD];
        payload[..RECORD / ratio]
            .copy_from_slice(&noise[part * RECORD / ratio..][..RECORD / ratio]);
        TestRecord::new(payload).partition((n % PARTITIONS) as i32)
    };
    for first in (0..records).step_by(2_000) {
        let some = (first..records.min(first + 2_000)).map(record);
        let settings = [("compression.type", codec), ("linger.ms", "100")];
        kafka.produce_with(&topic, &settings, some).await;
    }
    topic
}

async fn growth(kafka: &KafkaWitness, topic: &str, held: usize) -> usize {
    let mut command = Command::new(env!("CARGO_BIN_EXE_measured_worker"));
    command.args(["stall", kafka.brokers(), topic, &held.to_string()]);
    command.args((held != DEFAULT_CAPACITY).then_some("--set-capacity"));
    let line = Child::spawn(&mut command).line_with("grew by ").await;
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn assert_within_bound(grew: usize, held: usize, ratio: usize) {
    let (mib, limit) = (grew / MIB, bound(held) / MIB);
    println!("{held} records held, compressed {ratio} to 1: {mib} MiB of at most {limit}");
    assert!((held * RECORD..=bound(held)).contains(&grew));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn memory_levels_off_before_a_backlog_of_two_gigabytes() {
    let kafka = KafkaWitness::shared();
    let topic = backlog(&kafka, 20_000, 1, "none").await;
    let (small, default) = tokio::join!(
        growth(&kafka, &topic, 64),
        growth(&kafka, &topic, DEFAULT_CAPACITY)
    );
    kafka.delete_topic(&topic).await;
    assert_within_bound(small, 64, 1);
    assert_within_bound(default, DEFAULT_CAPACITY, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn compression_multiplies_nothing() {
    let kafka = KafkaWitness::shared();
    let topic = backlog(&kafka, 6_000, 10, "lz4").await;
    let grew = growth(&kafka, &topic, 64).await;
    kafka.delete_topic(&topic).await;
    assert_within_bound(grew, 64, 10);
}

/// Writes `count` of the record, and gives the peak of a process whose handlers hold 8 of them.
async fn peak_with(record: TestRecord, count: usize, producer: &[(&str, &str)]) -> usize {
    let (kafka, topic) = (KafkaWitness::shared(), unique("backlog"));
    (kafka.create_topic(&topic, 4, &[("file.delete.delay.ms", "0")])).await;
    for _ in 0..count / 200 {
        let some = (0..200).map(|n| record.clone().partition(n % 4));
        kafka.produce_with(&topic, producer, some).await;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_measured_worker"));
    command.args(["stall", kafka.brokers(), &topic, "8", "--set-capacity"]);
    let mut worker = Child::spawn(command.args(["--run-up", "100"]));
    let line = worker.line_with("peaked at ").await;
    worker.wait().await;
    kafka.delete_topic(&topic).await;
    line.split([' ', ',']).nth(2).unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_bound_holds_wherever_in_a_record_the_bytes_are() {
    let (small, large) = (TestRecord::new("x"), vec![b'.'; RECORD]);
    // A batch of 50 MB takes a few kilobytes.
    let dense = [
        ("compression.type", "zstd"),
        ("message.max.bytes", "100000000"),
        ("batch.size", "100000000"),
        ("linger.ms", "1000"),
    ];
    let cases = [
        (
            "headers",
            small.clone().header("h", &*large),
            12_000,
            &[][..],
        ),
        ("keys", small.key(large), 3_000, &[]),
        (
            "zstd",
            TestRecord::new(vec![b'.'; 1_000_000]),
            1_000,
            &dense,
        ),
    ];
    for (what, record, count, producer) in cases {
        let peak = peak_with(record, count, producer).await;
        println!("{what}: a peak of {} MiB", peak / MIB);
        assert!(peak < 150_000_000, "{what}: {peak}");
    }
}
