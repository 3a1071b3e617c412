use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use alo::{ErrorKind, Live, Message, Rate};
use alo_tests::{PATIENCE, TestRecord, eventually};

use crate::support::*;

/// Three records for each key, and no more within a test.
const THREE_EACH: Rate = Rate::per_second(1e-6).with_burst(3);

const NONE: Rate = Rate::per_second(0.0);

fn flood(count: u32) -> impl Iterator<Item = TestRecord> {
    (0..count).map(|n| TestRecord::new(n.to_string()).key("flood"))
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_flood_is_moved_aside_while_other_keys_pass_and_none_of_it_is_lost() {
    let scene = Scene::new(1, &["-shaping"]).await;
    let quiet = (0..10).map(|n| TestRecord::new("quiet").key(n.to_string()));
    let keyless = (0..10).map(|_| TestRecord::new("keyless"));
    let records = flood(20_000).chain(quiet).chain(keyless);
    scene.kafka.produce(&scene.topic, records).await;
    let shaping = Live::new(NONE);
    let worker = Worker::start(scene.source().quota(THREE_EACH, &shaping), succeed).await;

    scene.committed(&[""]).await;
    assert_eq!(worker.attempts().len(), 3 + 20);
    assert_eq!(scene.lag("-shaping").await, 19_997);
    assert!(counter("alo_shaped_total") >= 19_997);

    shaping.set(Rate::unlimited()).unwrap();
    scene.committed(&["-shaping"]).await;
    let attempts = worker.stop().await;
    let records = attempts.iter().map(|attempt| &attempt.record);
    let flooded = records.filter(|record| record.key() == Some(b"flood"));
    let numbers = flooded.map(|record| text(record).parse::<u32>().unwrap());
    assert!(numbers.eq(0..20_000));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_shaping_topic_is_never_read_above_its_rate_also_after_a_pause() {
    let scene = Scene::new(1, &[]).await;
    let shaping = scene.name("-slow");
    scene.kafka.create_topic(&shaping, 3, &[]).await;
    let records = flood(300)
        .zip(0..)
        .map(|(record, n)| record.partition(n % 3));
    scene.kafka.produce(&shaping, records).await;
    let rate = Live::new(NONE);
    let source = (scene.source().quota(THREE_EACH, &rate)).shaping_topic(shaping);
    let worker = Worker::start(source, succeed).await;
    worker.control.pause();
    worker.await_lag(300).await;
    rate.set(Rate::per_second(200.0)).unwrap();
    let paused = Instant::now();
    let saved_up = async || paused.elapsed() > Duration::from_millis(500);
    eventually(
        PATIENCE,
        "time in which an allowance could pile up",
        saved_up,
    )
    .await;

    let start = SystemTime::now();
    worker.control.resume();
    let attempts = worker.await_attempts(300).await;
    for (count, attempt) in attempts.iter().enumerate() {
        let allowed = 10.0 + 200.0 * attempt.at.duration_since(start).unwrap().as_secs_f64();
        assert!(count as f64 <= allowed, "{count} passed, not {allowed}");
    }
    let first = attempts[..150].iter().map(|a| a.record.partition());
    assert!(
        BTreeSet::from_iter(first).len() > 1,
        "partitions take turns"
    );
    worker.stop().await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_shaped_record_that_fails_is_retried_and_keeps_its_origin() {
    let scene = Scene::new(1, &["-shaping", "-retry", "-dlq"]).await;
    scene.kafka.produce(&scene.topic, flood(1)).await;
    let source = (scene.source().quota(NONE, Rate::unlimited()))
        .retry([MOMENT])
        .dead_letter(scene.name("-dlq"));
    let worker = Worker::start(source, fail).await;
    scene.committed(&["", "-shaping", "-retry"]).await;
    assert_eq!(story(&worker.stop().await), [("0", 0), ("0", 1)]);

    let dead = scene.kafka.read(&scene.name("-dlq")).await;
    assert_eq!(dead[0].header("alo-origin-topic"), Some(&*scene.topic));
    assert_eq!(scene.count("-shaping").await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_that_cannot_be_moved_fails_the_pipeline_and_stays_uncommitted() {
    let scene = Scene::new(1, &[]).await;
    let (shaping, tiny) = (scene.name("-shaping"), [("max.message.bytes", "100")]);
    scene.kafka.create_topic(&shaping, 1, &tiny).await;
    scene.kafka.produce(&scene.topic, flood(5)).await;
    let mut worker = Worker::start(scene.source().quota(NONE, NONE), succeed).await;
    assert_eq!(worker.end().await.unwrap_err().kind(), ErrorKind::Sink);
    assert_eq!(scene.lag("").await, 5);
}
