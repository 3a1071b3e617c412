//! When outputs and offsets are committed, and where the next run begins.

use alo::AloStream;
use alo_tests::{PATIENCE, TestRecord, eventually};

use super::rig::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn outputs_and_offsets_are_committed_together() {
    side_by_side!(
        nothing_shows_before_the_commit_that_a_stop_makes(),
        a_second_run_writes_nothing(),
        offsets_are_committed_without_outputs(),
        a_successor_waits_for_pending_offsets(true),
        a_successor_waits_for_pending_offsets(false),
        settings_for_java_work(),
    );
}

async fn nothing_shows_before_the_commit_that_a_stop_makes() {
    let rig = Rig::new(2, 10).await;
    let (running, gate) = rig.hold_open(rig.source()).await;
    assert_eq!(rig.witness.read(&rig.out).await, []);
    assert_eq!(rig.commits().await, [0, 0]);

    gate.open();
    rig.await_written([9]).await;
    running.stop().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}

/// With every default.
async fn a_second_run_writes_nothing() {
    let rig = Rig::new(2, 10).await;
    let source = rig.kafka().source(&rig.group).topic(&rig.topic);
    let source = source.until_caught_up();
    rig.relay(source.clone()).await.end().await.unwrap();
    rig.assert_exact(0..10, &[]).await;

    let before = rig.written().await;
    rig.relay(source).await.end().await.unwrap();
    assert_eq!(rig.written().await, before);
    assert_eq!(rig.commits().await, [5, 5]);
}

async fn offsets_are_committed_without_outputs() {
    let rig = Rig::new(1, 10).await;
    let (source, sink) = connect(rig.source()).await;
    let running = rig.start(source.map(number).filter(|_| false), sink);
    rig.await_commits(&[10]).await;
    running.stop().await.unwrap();
    assert_eq!(rig.written().await, NOTHING);
}

/// The last owner is gone, and has left a transaction with the first six inputs.
async fn a_successor_waits_for_pending_offsets(commits: bool) {
    let rig = Rig::new(1, 10).await;
    let left = rig.witness.transaction().await;
    let outputs = strings(0..6).into_iter().map(TestRecord::new);
    left.produce(&rig.out, outputs).await;
    (left.offset(&rig.witness, &rig.group, &rig.topic, (0, 6))).await;

    let running = rig.relay(rig.source()).await;
    eventually(PATIENCE, "the successor has the partition", async || {
        let members = rig.witness.members(&rig.group).await;
        members.iter().any(|it| !it.assignment.is_empty())
    })
    .await;
    assert_eq!(rig.written().await, strings(0..6));
    match commits {
        true => left.commit().await,
        false => left.abort().await,
    }
    rig.await_commits(&[10]).await;
    running.stop().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}

/// Several are longer than the transaction's timeout, which librdkafka would refuse.
async fn settings_for_java_work() {
    let rig = Rig::new(1, 10).await;
    let settings = [
        ("acks", "all"),
        ("compression.type", "lz4"),
        ("delivery.timeout.ms", "120000"),
        ("enable.idempotence", "true"),
        ("isolation.level", "read_committed"),
        ("linger.ms", "20"),
        ("max.in.flight.requests.per.connection", "5"),
        ("max.request.size", "1048576"),
        ("request.timeout.ms", "30000"),
        ("retries", "2147483647"),
        ("socket.timeout.ms", "60000"),
        (TIMEOUT, "10000"),
        (ID, &rig.group),
    ];
    let source = (settings.iter()).fold(rig.job(), |source, (key, value)| source.set(key, value));
    rig.relay(source).await.end().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}
