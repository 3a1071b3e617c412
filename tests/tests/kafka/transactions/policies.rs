//! Retries, dead letters and shaping, for inputs that have no outputs yet.

use std::time::Duration;

use alo::{AloStream, Message, Rate};
use alo_kafka::{Record, SourceBuilder};
use alo_tests::{PATIENCE, TestRecord, eventually};

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_sources_own_writes_are_in_the_transaction() {
    side_by_side!(
        they_are_aborted_and_committed_with_the_outputs(),
        nacks_cause_no_abort(),
        a_retry_that_is_not_due_holds_no_commit_up(),
        shaped_records_have_their_outputs_once(),
        a_large_input_gets_its_dead_letter(),
    );
}

fn retrying(source: SourceBuilder, delay: Duration) -> SourceBuilder {
    source.retry([delay]).create_topics()
}

async fn they_are_aborted_and_committed_with_the_outputs() {
    let rig = Rig::new(1, 0).await;
    let input = |(text, key)| TestRecord::new(text).key(key);
    let inputs = [
        ("retry", "a"),
        ("held", "b"),
        ("shaping", "b"),
        ("dead", "c"),
    ];
    rig.witness.produce(&rig.topic, inputs.map(input)).await;
    let side = |name| format!("{}-{name}", rig.topic);
    let topics = [side("retry"), rig.dead.clone(), side("shaping")];

    let source = retrying(unhurried(rig.source()), NEVER).dead_letter(&rig.dead);
    let source = source.quota(Rate::per_second(1e-4).with_burst(1), Rate::per_second(0.0));
    let round = async |times: usize| {
        let (mut source, _sink) = connect(source.clone()).await;
        let [retry, held, dead] = take(&mut source, 3).await.try_into().unwrap();
        retry.nack("busy");
        dead.nack(alo::permanent("declined"));
        for topic in &topics {
            let written = async || rig.witness.read_uncommitted(topic).await.len() == times;
            eventually(PATIENCE, topic, written).await;
            assert_eq!(rig.witness.read(topic).await, []);
        }
        (source, held)
    };

    let (source, held) = round(1).await;
    close(source, vec![held]).await;
    assert_eq!(rig.commits().await, [0]);

    let (source, held) = round(2).await;
    held.ack();
    close(source, Vec::new()).await;
    assert_eq!(rig.commits().await, [4]);
    for (topic, text) in topics.iter().zip(["retry", "dead", "shaping"]) {
        assert_eq!(payloads(&rig.witness.read_settled(topic).await), [text]);
    }
}

/// 3 succeeds at its retry, and 5 never does.
async fn nacks_cause_no_abort() {
    let (rig, story) = (Rig::new(2, 10).await, Story::default());
    let source = retrying(rig.source(), Duration::from_millis(100)).dead_letter(&rig.dead);
    let ((source, sink), runs) = (connect(source).await, story.clone());
    let check = move |record: Record| {
        runs.note(text(&record));
        match (record.failed_attempts(), number(record)) {
            (0, 3) | (_, 5) => Err("declined"),
            (_, n) => Ok(n),
        }
    };
    let running = rig.start(source.try_map(check), sink);
    story.await_count(3, 2).await;
    story.await_count(5, 2).await;
    rig.await_commits(&[5, 5]).await;
    running.stop().await.unwrap();

    rig.assert_exact(except(0..10, &[5]), &[5]).await;
    assert_eq!(sorted(story.lines()), sorted((0..10).chain([3, 5])));
    assert_eq!(rig.written().await.len(), 9);
}

async fn a_retry_that_is_not_due_holds_no_commit_up() {
    let rig = Rig::new(1, 5).await;
    let (source, sink) = connect(retrying(rig.source(), NEVER)).await;
    let check = |n| if n == 2 { Err("busy") } else { Ok(n) };
    let running = rig.start(source.map(number).try_map(check), sink);
    rig.await_commits(&[5]).await;
    let retries = format!("{}-retry", rig.topic);
    assert_eq!(payloads(&rig.witness.read_settled(&retries).await), ["2"]);
    for end in [10, 15] {
        rig.add(end - 5..end).await;
        rig.await_commits(&[end.into()]).await;
    }
    running.stop().await.unwrap();

    rig.assert_exact(except(0..15, &[2]), &[]).await;
    let commits = rig.witness.committed(&rig.group, &retries).await;
    assert!(commits.values().all(|it| it.offset == 0), "{commits:?}");
}

async fn shaped_records_have_their_outputs_once() {
    let rig = Rig::new(1, 0).await;
    let input = |text| TestRecord::new(text).key("flood");
    let inputs = strings(0..50).into_iter().map(input);
    rig.witness.produce(&rig.topic, inputs).await;
    let (per_key, shaping) = (Rate::per_second(1e-4), Rate::per_second(200.0));
    let source = rig.source().quota(per_key.with_burst(5), shaping);
    let running = rig.relay(source.create_topics()).await;
    rig.await_written(0..50).await;
    running.stop().await.unwrap();

    rig.assert_exact(0..50, &[]).await;
    let shaping = format!("{}-shaping", rig.topic);
    let shaped = rig.witness.read_settled(&shaping).await;
    assert_eq!(payloads(&shaped), strings(5..50));
}

/// Its producer compressed it, so it is far above what the topics take.
async fn a_large_input_gets_its_dead_letter() {
    let (rig, large) = (Rig::new(1, 2).await, "x".repeat(5_000_000));
    let settings = [
        ("compression.type", "gzip"),
        ("message.max.bytes", "10000000"),
    ];
    let record = [TestRecord::new(&*large)];
    (rig.witness.produce_with(&rig.topic, &settings, record)).await;
    rig.add(2..4).await;

    let (source, sink) = connect(rig.job()).await;
    let stream = source.try_map(|record| text(&record).parse::<u32>());
    rig.start(stream, sink).end().await.unwrap();
    assert_eq!(rig.outputs().await, strings(0..4));
    assert!(payloads(&rig.witness.read_settled(&rig.dead).await) == [large]);
    assert_eq!(rig.commits().await, [5]);
}
