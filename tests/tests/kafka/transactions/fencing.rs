//! Two runs that claim one `transactional.id`, or one place in the group.

use alo::AloStream;

use super::rig::*;
use crate::support::*;

const INSTANCE: &str = "group.instance.id";

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_later_run_wins_and_the_earlier_fails() {
    side_by_side!(
        a_twin_fences_an_open_transaction(),
        a_twin_fences_an_idle_source(),
        a_static_member_fences_its_earlier_run(Protocol::Cooperative),
        a_static_member_fences_its_earlier_run(Protocol::Consumer),
        a_member_that_has_lost_its_place_commits_nothing(),
    );
}

async fn a_twin_fences_an_open_transaction() {
    let rig = Rig::new(2, 10).await;
    let source = Protocol::Cooperative.source(&rig).set(ID, &rig.group);
    let first = rig.relay(unhurried(source.clone())).await;
    rig.await_written(0..10).await;

    let twin = rig.relay(source).await;
    let error = first.end().await.unwrap_err();
    assert_mentions(&error, &[ID, &rig.group, "fenced"]);
    rig.await_commits(&[5, 5]).await;
    twin.stop().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}

/// The twin is of another group, so the first learns of it only when it next writes.
async fn a_twin_fences_an_idle_source() {
    let rig = Rig::new(1, 5).await;
    let first = rig.relay(rig.source().set(ID, &rig.group)).await;
    rig.await_commits(&[5]).await;

    let (twin, _sink) = connect(rig.regrouped().source().set(ID, &rig.group)).await;
    rig.add(5..10).await;
    let error = first.end().await.unwrap_err();
    assert_mentions(&error, &[ID, &rig.group, "fenced"]);
    assert_eq!(rig.outputs().await, strings(0..5));
    assert_eq!(rig.commits().await, [5]);
    close(twin, Vec::new()).await;
}

/// Under the consumer protocol the earlier run stays in the group, so only the shared
/// `transactional.id` can have ended its transaction.
async fn a_static_member_fences_its_earlier_run(protocol: Protocol) {
    let rig = Rig::new(1, 10).await;
    let source = protocol.source(&rig).set(INSTANCE, "one");
    let (earlier, gate) = rig.hold_open(source.clone()).await;

    let (source, sink) = connect(source).await;
    assert_eq!(rig.outputs().await, NOTHING);
    gate.open();
    assert_mentions(&earlier.stop().await.unwrap_err(), &["fenced"]);
    let later = rig.start(source.map(number), sink);
    rig.await_commits(&[10]).await;
    later.stop().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}

/// Its producer is not fenced, and the broker would commit its outputs without offsets.
async fn a_member_that_has_lost_its_place_commits_nothing() {
    let rig = Rig::new(1, 10).await;
    let source = Protocol::Eager.source(&rig).set(INSTANCE, "one");
    let own_id = format!("{}-other", rig.group);
    let earlier = rig.relay(unhurried(source.clone()).set(ID, own_id)).await;
    rig.await_written(0..10).await;

    let later = rig.relay(source).await;
    assert_mentions(&earlier.end().await.unwrap_err(), &["fenced"]);
    rig.await_commits(&[10]).await;
    later.stop().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}
