//! The producer, and `publish` through it.

use std::time::SystemTime;

use alo::testing::{Collector, Topic};
use alo::{AloStream, ErrorKind};
use alo_kafka::{BucketRouting, Buckets, Fallback, Outgoing, Producer, ProducerBuilder, Receipt};
use alo_tests::{KafkaWitness, PATIENCE, Stored, eventually, unique};
use futures::future::{join_all, try_join_all};

use crate::support::*;

async fn producer(scene: &Scene, settings: &[(&str, &str)]) -> Producer {
    let set = |builder: ProducerBuilder, (key, value): &(&str, &str)| builder.set(key, value);
    let builder = settings.iter().fold(scene.kafka().producer(), set);
    builder.connect().await.unwrap()
}

async fn topic_with(setting: (&str, &str)) -> Scene {
    Scene::on(KafkaWitness::shared(), 1, &[setting]).await
}

fn numbered(scene: &Scene, n: usize) -> Outgoing {
    let record = Outgoing::to(&scene.topic).key((n % 4).to_string());
    record.payload(n.to_string())
}

fn number(record: &Stored) -> usize {
    record.text().parse().unwrap()
}

async fn numbers(scene: &Scene) -> Vec<usize> {
    let stored = scene.witness.read(&scene.topic).await;
    stored.iter().map(number).collect()
}

/// Where the records are, in the order of their numbers.
async fn true_receipts(scene: &Scene) -> Vec<Receipt> {
    let mut stored = scene.witness.read(&scene.topic).await;
    stored.sort_by_key(number);
    let receipt = |it: &Stored| Receipt::new(it.partition, it.offset, it.timestamp);
    stored.iter().map(receipt).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_receipt_says_where_its_record_is_also_under_load() {
    let scene = Scene::new(3, 0).await;
    let producer = producer(&scene, &[]).await;
    let record = |n| match n % 500 {
        0 => numbered(&scene, n).partition(2).timestamp(1234),
        _ => numbered(&scene, n),
    };
    let sends = (0..3000).map(|n| producer.send(record(n)));
    let receipts = soon(try_join_all(sends)).await.unwrap();
    assert_eq!(receipts, true_receipts(&scene).await);
    let first = receipts[0];
    assert_eq!((first.partition(), first.timestamp()), (2, Some(1234)));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn under_log_append_time_the_receipt_has_the_brokers_timestamp() {
    let scene = topic_with(("message.timestamp.type", "LogAppendTime")).await;
    let (producer, before) = (
        producer(&scene, &[]).await,
        SystemTime::UNIX_EPOCH.elapsed(),
    );
    let sends = (0..3).map(|n| producer.send(numbered(&scene, n).timestamp(1234)));
    let receipts = soon(try_join_all(sends)).await.unwrap();
    assert_eq!(receipts, true_receipts(&scene).await);
    assert!(receipts[2].timestamp() >= Some(before.unwrap().as_millis() as i64));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_keep_the_order_of_the_calls_through_a_full_queue_whichever_is_awaited_first() {
    let scene = Scene::new(1, 0).await;
    let settings = [("queue.buffering.max.messages", "7"), ("linger.ms", "0")];
    let producer = producer(&scene, &settings).await;
    let send = |n| producer.clone().send(numbered(&scene, n));
    let sends: Vec<_> = (0..300).map(send).collect();
    for (offset, send) in sends.into_iter().enumerate().rev() {
        assert_eq!(soon(send).await.unwrap().offset(), offset as i64);
    }
    assert!(numbers(&scene).await.into_iter().eq(0..300));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn closing_flushes_sends_whose_futures_were_dropped_and_says_which_failed() {
    let scene = Scene::new(1, 0).await;
    let producer = producer(&scene, &[("linger.ms", "200000")]).await;
    drop(producer.send(numbered(&scene, 0)));
    drop(producer.send(numbered(&scene, 1).partition(9)));
    drop(producer.send(numbered(&scene, 2)));
    let error = soon(producer.close()).await.unwrap_err();
    assert_mentions(
        &error,
        &["1 send failed", &scene.topic, "Unknown partition"],
    );
    assert_eq!(numbers(&scene).await, [0, 2]);
    let late = soon(producer.send(numbered(&scene, 3))).await;
    assert_mentions(&late.unwrap_err(), &["closed"]);
}

#[test]
#[ignore = "needs Kafka"]
fn what_was_sent_is_written_after_the_last_clone_and_its_runtime_are_gone() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let (scene, send) = runtime().block_on(async {
        let scene = Scene::new(1, 0).await;
        let producer = producer(&scene, &[("linger.ms", "200000")]).await;
        drop(producer.send(numbered(&scene, 0)));
        let send = producer.send(numbered(&scene, 1));
        (scene, send)
    });
    runtime().block_on(async {
        assert_eq!(soon(send).await.unwrap().offset(), 1);
        assert_eq!(numbers(&scene).await, [0, 1]);
    });
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_bad_record_fails_its_own_send_and_the_producer_goes_on() {
    let scene = topic_with(("max.message.bytes", "1000")).await;
    let settings = [
        ("topic.metadata.propagation.max.ms", "500"),
        ("queue.buffering.max.kbytes", "100"),
    ];
    let producer = producer(&scene, &settings).await;
    let sized = |bytes| Outgoing::to(&scene.topic).payload(vec![0; bytes]);
    let bad = [
        (sized(5000), "too large", true),
        (sized(2_000_000), "too large", true),
        (sized(200_000), "Queue full", true),
        (sized(1).partition(9), "Unknown partition", false),
        (Outgoing::to(unique("missing")), "Unknown topic", false),
        (Outgoing::to("a\0b"), "no name for a topic", true),
    ];
    for (n, (record, cause, is_permanent)) in bad.into_iter().enumerate() {
        let error = soon(producer.send(record)).await.unwrap_err();
        assert_mentions(&error, &[cause]);
        let found = (error.kind(), error.is_permanent());
        assert_eq!(found, (ErrorKind::Sink, is_permanent), "{error}");
        let receipt = soon(producer.send(numbered(&scene, n))).await;
        assert_eq!(receipt.unwrap().offset(), n as i64);
    }
    soon(producer.close()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_refused_batch_fails_only_its_own_sends_which_may_be_made_again() {
    let (scene, other) = tokio::join!(topic_with(("cleanup.policy", "compact")), Scene::new(1, 0));
    let in_pairs = [("linger.ms", "60000"), ("batch.num.messages", "2")];
    let producer = producer(&scene, &in_pairs).await;
    let keyless = Outgoing::to(&scene.topic).payload("no key");
    let refused = [numbered(&scene, 0), keyless].map(|record| producer.send(record));
    let unrelated = [0, 1].map(|n| producer.send(numbered(&other, n)));
    for result in soon(join_all(refused)).await {
        let error = result.unwrap_err();
        assert_mentions(&error, &[&scene.topic, "whole batch"]);
        assert!(!error.is_permanent());
    }
    soon(try_join_all(unrelated)).await.unwrap();
    let again = [0, 1].map(|n| producer.send(numbered(&scene, n)));
    soon(try_join_all(again)).await.unwrap();
    assert_eq!(numbers(&scene).await, [0, 1]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_client_that_has_failed_for_good_is_replaced() {
    let scene = topic_with(("max.message.bytes", "1000")).await;
    // This makes any refusal fatal to the client.
    let producer = producer(&scene, &[("enable.gapless.guarantee", "true")]).await;
    let large = Outgoing::to(&scene.topic).payload(vec![0; 5000]);
    let error = soon(producer.send(large)).await.unwrap_err();
    assert_mentions(&error, &["the Kafka producer failed"]);
    let receipt = soon(producer.send(numbered(&scene, 0))).await;
    assert_eq!(receipt.unwrap().offset(), 0);
    soon(producer.close()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn keys_go_to_their_buckets_and_a_discarded_record_is_an_error() {
    let scene = Scene::new(2, 0).await;
    let buckets = Buckets::builder().bucket("Gold", 50).bucket("Rest", 50);
    let routing = BucketRouting::new(buckets.build().unwrap()).fallback(Fallback::Discard);
    let builder = scene.kafka().producer().buckets(&scene.topic, routing);
    let producer = builder.connect().await.unwrap();
    let send = |key| soon(producer.send(Outgoing::to(&scene.topic).key(key)));
    for (key, partition) in [("Gold-1", 0), ("Rest-1", 1), ("Gold-2", 0)] {
        assert_eq!(send(key).await.unwrap().partition(), partition);
    }
    assert_mentions(&send("Tin").await.unwrap_err(), &["names no bucket"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn publish_goes_on_with_each_value_and_its_receipt_in_order() {
    let (scene, rows, sent) = (Scene::new(3, 0).await, Topic::of(0..2000), Collector::new());
    let producer = producer(&scene, &[("queue.buffering.max.messages", "400")]).await;
    let published = rows.source().publish(producer, |n| numbered(&scene, *n));
    soon(published.forward(sent.clone())).await.unwrap();
    let expected: Vec<_> = (0..).zip(true_receipts(&scene).await).collect();
    assert_eq!((expected.len(), rows.acked().len()), (2000, 2000));
    assert_eq!(sent.values(), expected);
    let mut by_place = expected;
    by_place.sort_by_key(|(_, receipt)| (receipt.partition(), receipt.offset()));
    assert!(by_place.is_sorted_by_key(|(n, receipt)| (receipt.partition(), *n)));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_commit_never_passes_a_record_whose_publish_failed() {
    let (from, to) = tokio::join!(Scene::new(1, 6), topic_with(("max.message.bytes", "1000")));
    let source = from.source().connect().await.unwrap();
    let producer = producer(&to, &[("batch.num.messages", "1")]).await;
    let relay = source.publish(producer, |record| {
        let bytes = if record.offset() == 6 { 5000 } else { 1 };
        Outgoing::to(&to.topic).payload(vec![0; bytes])
    });
    let (result, ()) = tokio::join!(soon(relay.map(drop).run()), async {
        from.await_commits(&[6]).await;
        from.fill(4, 1).await;
    });
    let cause = [&from.topic, "offset 6", &to.topic, "too large"];
    assert_mentions(&result.unwrap_err(), &cause);
    assert_eq!(from.commits().await, [6]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_refused_batch_fails_the_pipeline_skips_nothing_and_leaves_the_producer_usable() {
    let (scene, rows) = (
        topic_with(("cleanup.policy", "compact")).await,
        Topic::of(0..2),
    );
    let in_pairs = [("linger.ms", "60000"), ("batch.num.messages", "2")];
    let producer = producer(&scene, &in_pairs).await;
    let source = rows.source().skip_nacks();
    let published = source.publish(producer.clone(), |n| match n {
        1 => Outgoing::to(&scene.topic).payload("no key"),
        _ => numbered(&scene, *n),
    });
    let error = soon(published.map(drop).run()).await.unwrap_err();
    assert_mentions(&error, &[&scene.topic, "whole batch"]);
    assert_eq!((rows.nacked(), rows.remaining()), (vec![], vec![0, 1]));

    let again = rows.source().publish(producer, |n| numbered(&scene, *n));
    soon(again.map(drop).run()).await.unwrap();
    assert_eq!(numbers(&scene).await, [0, 1]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_message_that_is_revoked_while_the_queue_is_full_is_never_written() {
    let (scene, rows) = (Scene::new(1, 0).await, Topic::new());
    let settings = [
        ("queue.buffering.max.messages", "2"),
        ("batch.num.messages", "2"),
        ("linger.ms", "60000"),
        ("queue.buffering.max.kbytes", "1"),
    ];
    let producer = producer(&scene, &settings).await;
    // It lingers until a second record fills its batch, and a large one finds no room beside it.
    let first = producer.send(numbered(&scene, 0));
    rows.send(1);
    let large = numbered(&scene, 1).header("ballast", vec![0; 2000]);
    let published = rows
        .source()
        .publish(producer.clone(), move |_| large.clone());
    let control = published.control();
    tokio::spawn(published.map(drop).run());
    let is_read = async || control.health().pending() == 1;
    eventually(PATIENCE, "the message is read", is_read).await;
    rows.revoke(0);
    eventually(PATIENCE, "its release", async || rows.released() == [1]).await;
    soon(try_join_all([first, producer.send(numbered(&scene, 2))]))
        .await
        .unwrap();
    stop(&control).await;
    assert_eq!(numbers(&scene).await, [0, 2]);
}
