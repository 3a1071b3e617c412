use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use alo::testing::Collector;
use alo::{AloStream, ErrorKind, Message, Pick, State};
use alo_kafka::{Kafka, headers};
use alo_tests::{Committed, PATIENCE, TestRecord, eventually, soon, unique};

use crate::support::*;

fn due_in(wait: Duration) -> String {
    let due = SystemTime::UNIX_EPOCH.elapsed().unwrap() + wait;
    due.as_millis().to_string()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_nacked_record_comes_back_through_the_retry_topic_when_it_is_due() {
    let scene = Scene::new(1, &["-retry"]).await;
    scene.produce(&["a!!"]).await;
    let worker = Worker::start(scene.source().retry([MOMENT; 3]), as_marked).await;
    worker.await_attempts(3).await;
    let attempts = worker.stop().await;

    assert_eq!(story(&attempts), [("a!!", 0), ("a!!", 1), ("a!!", 2)]);
    let stored = scene.kafka.read(&scene.name("-retry")).await;
    assert_eq!(stored.len(), 2);
    for (n, stored) in stored.iter().enumerate() {
        assert_eq!(stored.header("alo-attempts"), Some(&*(n + 1).to_string()));
        assert_eq!(stored.header("alo-group"), Some(&*scene.topic));
        let due = stored.header("alo-due").unwrap().parse().unwrap();
        let due = SystemTime::UNIX_EPOCH + Duration::from_millis(due);
        assert!(attempts[n].at + MOMENT <= due && due <= attempts[n + 1].at);
    }
    assert_eq!((scene.lag("").await, scene.lag("-retry").await), (0, 0));
    assert!(counter("alo_retried_total") >= 2);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn after_the_last_retry_the_pipeline_fails_and_keeps_the_record() {
    let scene = Scene::new(1, &["-again"]).await;
    scene.produce(&["a"]).await;
    let source = (scene.source().retry([MOMENT])).retry_topic(scene.name("-again"));
    let mut worker = Worker::start(source, fail).await;

    let error = worker.end().await.unwrap_err().to_string();
    let expected = "-again, partition 0, offset 0: the bank is down";
    assert!(error.ends_with(expected), "{error}");
    assert_eq!((scene.lag("").await, scene.lag("-again").await), (0, 1));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_retry_that_cannot_be_written_fails_the_pipeline_and_stays_uncommitted() {
    let scene = Scene::new(1, &[]).await;
    let (retry, tiny) = (scene.name("-retry"), [("max.message.bytes", "100")]);
    scene.kafka.create_topic(&retry, 1, &tiny).await;
    scene.produce(&["a", "b!", "c"]).await;
    let source = scene.source().retry([MOMENT]);
    let mut worker = Worker::start(source, as_marked).await;

    let error = worker.end().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Sink);
    let text = error.to_string();
    assert!(text.contains("offset 1") && text.contains(&retry), "{text}");
    assert_eq!(scene.lag("").await, 2);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_group_passes_over_the_retries_of_another() {
    let scene = Scene::new(1, &["-retry"]).await;
    scene.produce(&["a!"]).await;
    let other = scene.source_in(&unique("other")).retry([HOUR]);
    let other = Worker::start(other, fail).await;
    let written = async || scene.count("-retry").await == 1;
    eventually(PATIENCE, "the other group's retry", written).await;
    other.stop().await;

    let worker = Worker::start(scene.source().retry([MOMENT]), as_marked).await;
    scene.committed(&["", "-retry"]).await;
    assert_eq!(story(&worker.stop().await), [("a!", 0), ("a!", 1)]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn retries_that_are_not_due_delay_neither_the_main_topic_nor_a_stop() {
    let scene = Scene::new(1, &["-retry"]).await;
    // More than the source and its client hold, so that they would block the rest if they could.
    let failing = format!("!{}", "x".repeat(50_000));
    scene.produce(&[&*failing; 600]).await;
    let worker = Worker::start(scene.source().retry([HOUR]), as_marked).await;
    scene.committed(&[""]).await;
    worker.await_lag(10).await;

    scene.produce(&["later"]).await;
    scene.committed(&[""]).await;
    let attempts = worker.stop().await;
    assert_eq!(story(&attempts[600..]), [("later", 0)]);
    assert_eq!(scene.lag("-retry").await, 600);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn more_retries_than_the_source_holds_all_come_once_and_none_early() {
    let scene = Scene::new(1, &["-retry"]).await;
    // Each batch is due later than the last, so the partition is paused and resumed for each.
    let record = |n: u32| {
        let wait = Duration::from_secs(2) + MOMENT * (n / 1000);
        TestRecord::new(format!("{n:2000}")).header(headers::DUE, due_in(wait))
    };
    let retry = scene.name("-retry");
    scene.kafka.produce(&retry, (0..5000).map(record)).await;
    let worker = Worker::start(scene.source().retry([MOMENT]), succeed).await;
    scene.committed(&["-retry"]).await;

    let attempts = worker.stop().await;
    assert!(attempts.iter().map(|a| a.record.offset()).eq(0..5000));
    for Attempt { record, at } in attempts {
        let due = str::from_utf8(record.header(headers::DUE).unwrap()).unwrap();
        assert!(at >= SystemTime::UNIX_EPOCH + Duration::from_millis(due.parse().unwrap()));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_short_delay_does_not_wait_behind_a_long_one() {
    let scene = Scene::new(1, &["-retry-200ms", "-retry-3600s"]).await;
    scene.produce(&["long!!"]).await;
    let worker = Worker::start(scene.source().retry([MOMENT, HOUR]), as_marked).await;
    scene.committed(&["", "-retry-200ms"]).await;
    scene.produce(&["short!"]).await;
    worker.await_attempts(4).await;

    let expected = [("long!!", 0), ("long!!", 1), ("short!", 0), ("short!", 1)];
    assert_eq!(story(&worker.stop().await), expected);
    assert_eq!(scene.lag("-retry-3600s").await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_group_that_starts_at_the_latest_record_still_reads_all_its_retries() {
    let scene = Scene::new(1, &["-retry"]).await;
    scene.produce(&["old"]).await;
    // As if another member had written it before this one had found the topic's end.
    let retry = TestRecord::new("a")
        .header(headers::GROUP, &*scene.topic)
        .header(headers::ATTEMPTS, "1");
    scene.kafka.produce(&scene.name("-retry"), [retry]).await;
    let source = (scene.source().retry([MOMENT])).set("auto.offset.reset", "latest");
    let worker = Worker::start(source, succeed).await;
    scene.committed(&["-retry"]).await;
    assert_eq!(story(&worker.stop().await), [("a", 1)]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_due_time_that_no_delay_explains_is_kept_and_reported() {
    let scene = Scene::new(1, &["-retry"]).await;
    let retry = scene.name("-retry");
    let records = [
        TestRecord::new("garbled").header(headers::DUE, [0xff, 0]),
        TestRecord::new("far off").header(headers::DUE, due_in(HOUR)),
    ];
    scene.kafka.produce(&retry, records).await;
    let worker = Worker::start(scene.source().retry([MOMENT]), succeed).await;
    let reported = async || warned(&["due later than", &retry]);
    eventually(PATIENCE, "a warning", reported).await;
    worker.await_attempts(1).await;
    assert_eq!(story(&worker.stop().await), [("garbled", 0)]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_retry_does_not_supersede_a_newer_record_in_compact() {
    let scene = Scene::new(1, &["-retry"]).await;
    scene.produce(&["newer"]).await;
    let (source, out) = (scene.source().retry([MOMENT]), Collector::new());
    let pipeline = (source.connect().await.unwrap())
        .compact(HOUR, |_| Some("one key"), |_, _| Pick::Right)
        .map(|record| (text(&record).to_owned(), record.failed_attempts()))
        .forward(out.clone());
    let (control, task) = (pipeline.control(), tokio::spawn(pipeline));
    eventually(PATIENCE, "one is held", async || {
        control.health().pending() == 1
    })
    .await;

    let older = TestRecord::new("older").header(headers::ATTEMPTS, "1");
    scene.kafka.produce(&scene.name("-retry"), [older]).await;
    scene.committed(&["-retry"]).await;
    control.stop();
    task.await.unwrap().unwrap();
    assert_eq!(out.values(), [("older".into(), 1), ("newer".into(), 0)]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_released_record_is_delivered_again_and_never_retried() {
    let scene = Scene::new(1, &["-retry", "-dlq"]).await;
    scene.produce(&["a"]).await;
    let source = (scene.source().retry([MOMENT])).dead_letter(scene.name("-dlq"));
    let mut source = source.connect().await.unwrap();
    for _ in 0..2 {
        let message = soon(source.recv()).await.unwrap().unwrap();
        assert_eq!(message.value().topic(), scene.topic);
        message.release();
    }
    let control = source.control();
    drop(source);
    control.closed().await.unwrap();
    assert_eq!(scene.count("-retry").await + scene.count("-dlq").await, 0);
    assert_eq!(scene.lag("").await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_pattern_leaves_the_retry_and_dead_letter_topics_their_jobs() {
    let scene = Scene::new(1, &["-b", "-retry", "-dlq"]).await;
    scene.produce(&["a"]).await;
    let b = scene.name("-b");
    scene.kafka.produce(&b, [TestRecord::new("b")]).await;
    let source = (Kafka::new(scene.kafka.brokers()).source(&scene.topic))
        .pattern(scene.name(".*"))
        .retry([MOMENT])
        .retry_topic(scene.name("-retry"))
        .dead_letter(scene.name("-dlq"));
    let worker = Worker::start(source, fail).await;
    scene.committed(&["", "-b", "-retry"]).await;
    assert_eq!(worker.stop().await.len(), 4);

    let dead = scene.kafka.read(&scene.name("-dlq")).await;
    let origins = dead.iter().map(|d| d.header("alo-origin-topic").unwrap());
    assert_eq!(BTreeSet::from_iter(origins), [&*scene.topic, &*b].into());
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_paused_source_keeps_its_place_in_the_group_and_runs_no_retry() {
    let scene = Scene::new(1, &["-retry"]).await;
    let source = scene.source().retry([MOMENT]);
    let worker = Worker::start(source, succeed).await;
    worker.control.pause();
    let paused = async || worker.control.health().state() == State::Paused;
    eventually(PATIENCE, "it has joined", paused).await;
    let members = scene.kafka.members(&scene.topic).await;

    let retry = [TestRecord::new("a")];
    scene.kafka.produce(&scene.name("-retry"), retry).await;
    worker.await_lag(1).await;
    assert_eq!(story(&worker.attempts()), []);
    worker.control.resume();
    worker.await_attempts(1).await;
    assert_eq!(scene.kafka.members(&scene.topic).await, members);
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_missing_destination_or_a_policy_that_cannot_work_fails_connect() {
    let scene = Scene::new(1, &[]).await;
    let (source, rate) = (|| scene.source(), alo::Rate::per_second(1.0));
    let cases = [
        (source().retry([MOMENT]), "-retry` does not exist"),
        (source().retry([MOMENT, HOUR]), "-retry-3600s` do not exist"),
        (source().dead_letter(scene.name("-dlq")), "-dlq` does not"),
        (source().quota(rate, rate), "-shaping` does not exist"),
        (source().dead_letter(&scene.topic), "has two jobs"),
        (source().retry([HOUR]).retry_topic(&scene.topic), "two jobs"),
        (
            source().retry([HOUR]).retry_topic("a").dead_letter("a"),
            "two jobs",
        ),
        (source().retry_topic("a"), "without the delays of `retry`"),
        (source().retry(std::iter::repeat(HOUR)), "at most 10,000"),
        (
            source().pattern("a.*").retry([HOUR]),
            "needs a `retry_topic`",
        ),
        (
            source().quota(alo::Rate::per_second(-1.0), rate),
            "zero or more",
        ),
    ];
    let checks = cases.map(async |(source, cause)| {
        let error = source.connect().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_commit_outside_the_retry_topic_skips_no_retry_with_a_reset_to_latest() {
    let scene = Scene::new(1, &["-retry"]).await;
    let (group, retries) = (&*scene.topic, scene.name("-retry"));
    let retry = TestRecord::new("a").header(headers::GROUP, group);
    scene.kafka.produce(&retries, [retry]).await;
    let (offset, metadata) = (1000, String::new());
    (scene
        .kafka
        .commit(group, &retries, 0, Committed { offset, metadata }))
    .await;

    let source = (scene.source().retry([MOMENT])).set("auto.offset.reset", "latest");
    let worker = Worker::start(source, succeed).await;
    assert_eq!(story(&worker.await_attempts(1).await), [("a", 0)]);
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_retry_that_is_not_due_holds_no_window_open() {
    let scene = Scene::new(1, &["-retry"]).await;
    let retry = TestRecord::new("later").header(headers::DUE, due_in(HOUR));
    scene.kafka.produce(&scene.name("-retry"), [retry]).await;
    scene.produce(&["now"]).await;
    let source = scene.source().retry([HOUR]).connect().await.unwrap();
    let windows = source.window(Duration::from_secs(1));
    let mut windows = windows.time(|_| SystemTime::UNIX_EPOCH).collect();
    let window = soon(windows.recv()).await.unwrap().unwrap();
    assert_eq!(window.value().count(), 1);
    window.ack();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_burst_of_retries_fits_a_topic_with_a_low_size_limit() {
    let scene = Scene::new(1, &[]).await;
    let limit = [("max.message.bytes", "20000")];
    (scene.kafka.create_topic(&scene.name("-retry"), 1, &limit)).await;
    scene.produce(&[&*"x".repeat(1000); 200]).await;
    let source = scene.source().retry([HOUR]).set("linger.ms", "500");
    let worker = Worker::start(source, fail).await;
    scene.committed(&[""]).await;
    assert_eq!(scene.count("-retry").await, 200);
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_retry_topic_cannot_be_the_shaping_topic() {
    let kafka = Kafka::new(alo_tests::KafkaWitness::shared().brokers());
    let source = kafka.source("g").topic("t").retry([MOMENT]);
    let source = source.quota(alo::Rate::unlimited(), alo::Rate::unlimited());
    let error = source.shaping_topic("t-retry").connect().await.unwrap_err();
    assert!(
        error.to_string().contains("`t-retry` has two jobs"),
        "{error}"
    );
}
