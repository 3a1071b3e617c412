//! Members that join and leave while transactions are open.

use std::time::Duration;

use alo::handler::with_state;
use alo::{AloStream, ErrorKind};
use alo_tests::{PATIENCE, eventually};
use tokio::time::sleep;

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn members_join_and_leave_with_work_in_flight() {
    under_each_protocol(async |protocol| {
        let (rig, fed) = (Rig::new(6, 0).await, Gate::shut());
        let join = async || {
            let story = Story::default();
            let (source, sink) = connect(protocol.source(&rig)).await;
            let handle = async |n| {
                sleep(Duration::from_millis(fastrand::u64(20..120))).await;
                anyhow::Ok(n)
            };
            let stream = (story.numbers(source)).process_by_key(64, |n| Some(n % 60), handle);
            let running = rig.start(stream.flat_map(halves), sink);
            let works = async || !story.lines().is_empty();
            eventually(PATIENCE, "the member has work", works).await;
            running
        };
        let feed = async {
            let mut count = 0;
            while !fed.is_open() {
                rig.add(count..count + 30).await;
                count += 30;
                sleep(Duration::from_millis(50)).await;
            }
            count
        };
        let churn = async {
            let (first, second) = (join().await, join().await);
            leave(first).await;
            let third = join().await;
            leave(second).await;
            fed.open();
            third
        };
        let (count, last) = tokio::join!(feed, churn);
        rig.await_commits(&[i64::from(count / 6); 6]).await;
        last.stop().await.unwrap();
        rig.assert_exact((0..count).flat_map(halves), &[]).await;
    })
    .await;
}

/// A last commit that meets a new generation of the group is refused, and its work is repeated.
async fn leave(member: Running) {
    if let Err(error) = member.stop().await {
        assert_eq!(error.kind(), ErrorKind::Commit, "{error}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_revoke_commits_or_aborts_before_the_partition_moves() {
    side_by_side!(
        under_each_protocol(finished_work_is_committed),
        under_each_protocol(work_that_outlasts_the_grace_is_aborted),
    );
}

/// The partition that the first member keeps is then committed in a later generation.
async fn finished_work_is_committed(protocol: Protocol) {
    let rig = Rig::new(2, 10).await;
    let source = unhurried(protocol.source(&rig)).revoke_grace(NEVER);
    let first = rig.relay(source.clone()).await;
    rig.await_written(0..10).await;
    let second = rig.relay(source).await;
    await_partitions(&second.control, 1).await;
    assert_eq!(rig.commits().await, [5, 5]);

    rig.add(10..20).await;
    rig.await_written(10..20).await;
    first.stop().await.unwrap();
    await_partitions(&second.control, 2).await;
    second.stop().await.unwrap();
    rig.assert_exact(0..20, &[]).await;
}

/// The broker would let the first member overwrite the commit of the partition that it gave up.
async fn work_that_outlasts_the_grace_is_aborted(protocol: Protocol) {
    let (rig, gate) = (Rig::new(2, 10).await, Gate::shut());
    let source = protocol.source(&rig).set(TIMEOUT, "800000");
    let hasty = source.clone().revoke_grace(Duration::from_millis(100));
    let (hasty, sink) = connect(hasty).await;
    let handle = with_state(gate.clone(), async |gate: Gate, half: String| {
        if half.ends_with('b') {
            gate.pass().await;
        }
        anyhow::Ok(half)
    });
    let first = rig.start(hasty.map(number).flat_map(halves).process(32, handle), sink);
    let has_output = async || !rig.written().await.is_empty();
    eventually(PATIENCE, "a transaction is open", has_output).await;

    let (source, sink) = connect(source).await;
    let second = rig.start(source.map(number).flat_map(halves), sink);
    let has_moved = async || rig.commits().await.contains(&5);
    eventually(PATIENCE, "the second member has committed", has_moved).await;
    gate.open();
    rig.add(10..20).await;
    rig.await_commits(&[10, 10]).await;
    first.stop().await.unwrap();
    assert_eq!(rig.commits().await, [10, 10]);
    second.stop().await.unwrap();
    rig.assert_exact((0..20).flat_map(halves), &[]).await;
}
