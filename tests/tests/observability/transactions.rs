//! The figures of transactions. No other test in this program makes any, so they are this one's.

use std::future::ready;
use std::sync::LazyLock;
use std::time::Duration;

use alo::{Alo, AloStream};
use alo_kafka::{Kafka, KafkaSink, KafkaSource, Outgoing, Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually, soon, unique};
use futures::SinkExt;

use crate::metrics::RECORDER;
use crate::names::check_kinds_and_labels;
use crate::total;

fn figure(name: &str, label: &str) -> f64 {
    let name = format!("alo_transaction_{name}");
    total(&RECORDER.render(), &name, label)
}

/// By cause.
fn aborts() -> [f64; 4] {
    ["release", "deadline", "revoke", "commit"].map(|cause| figure("aborts_total", cause))
}

async fn next(source: &mut KafkaSource) -> Alo<Record> {
    soon(source.recv()).await.unwrap().unwrap()
}

/// Writes an output of the next record, which stays unsettled until the result is.
async fn write_part(source: &mut KafkaSource, sink: &mut KafkaSink, to: &str) -> alo::Ack {
    let (record, ack) = next(source).await.into_parts();
    let mut split = ack.split();
    let output = Alo::from_parts(Outgoing::copy(&record, to), split.child());
    let rest = split.child();
    split.finish();
    sink.send(output).await.unwrap();
    rest
}

async fn close(source: KafkaSource) -> Result<(), alo::Error> {
    let control = source.control();
    drop(source);
    control.closed().await
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn commits_and_aborts_are_counted_and_timed() {
    LazyLock::force(&RECORDER);
    let witness = KafkaWitness::shared();
    let (topic, out) = tokio::join!(witness.topic("metered", 1), witness.topic("out", 1));
    witness.produce(&topic, [TestRecord::new("order")]).await;
    let builder = |timeout_ms: &str| {
        let source = Kafka::new(witness.brokers()).source(unique("group"));
        (source.topic(&topic)).set("transaction.timeout.ms", timeout_ms)
    };
    let connect = async |source: SourceBuilder| source.connect_transactional().await.unwrap();
    let unhurried = || builder("800000").commit_interval(Duration::from_secs(400));

    // The first commit is that of the start.
    let (mut source, mut sink) = connect(unhurried()).await;
    write_part(&mut source, &mut sink, &out).await.release();
    write_part(&mut source, &mut sink, &out).await.ack();
    close(source).await.unwrap();
    assert_eq!(aborts(), [1.0, 0.0, 0.0, 0.0]);
    assert_eq!(figure("seconds_count", "aborted"), 1.0);
    assert_eq!(figure("abort_seconds_count", ""), 1.0);
    let commits = figure("commits_total", "kafka");
    assert!(commits >= 2.0, "{commits}");
    assert_eq!(figure("seconds_count", "committed"), commits);
    assert_eq!(figure("commit_seconds_count", ""), commits);
    for name in ["seconds_sum", "commit_seconds_sum", "abort_seconds_sum"] {
        assert!(figure(name, "") > 0.0, "{name}");
    }

    let failing = unhurried().on_revoke(|_| ready(Err("cannot save")));
    let (mut source, mut sink) = connect(failing).await;
    write_part(&mut source, &mut sink, &out).await.ack();
    close(source).await.unwrap_err();
    assert_eq!(aborts(), [1.0, 0.0, 1.0, 0.0]);

    let id = unique("twin");
    let (mut source, mut sink) = connect(unhurried().set("transactional.id", &id)).await;
    let held = write_part(&mut source, &mut sink, &out).await;
    let twin = witness.transaction_with(&[("transactional.id", &id)]).await;
    held.ack();
    close(source).await.unwrap_err();
    drop(twin);
    assert_eq!(aborts(), [1.0, 0.0, 1.0, 1.0]);

    let (mut source, mut sink) = connect(builder("1000")).await;
    let held = write_part(&mut source, &mut sink, &out).await;
    eventually(PATIENCE, "the deadline", async || aborts()[1] > 0.0).await;
    held.release();
    close(source).await.unwrap();
    check_kinds_and_labels(&RECORDER.render());
}
