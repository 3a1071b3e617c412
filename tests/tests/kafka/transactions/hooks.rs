//! What the assign and revoke hooks see of transactions.

use std::future::ready;

use alo::{Alo, AloStream, State};
use alo_kafka::{Assigned, KafkaSource, Revoked};
use alo_tests::{PATIENCE, eventually};

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn hooks_follow_what_is_committed() {
    side_by_side!(
        an_abort_is_a_loss_and_a_new_assignment(),
        a_failing_revoke_hook_commits_nothing_at_a_stop(),
        under_each_protocol(a_failing_revoke_hook_commits_nothing_in_a_rebalance),
    );
}

async fn an_abort_is_a_loss_and_a_new_assignment() {
    let (rig, stories) = (Rig::new(2, 4).await, [Story::default(), Story::default()]);
    let (assigns, revokes) = (stories.clone(), stories.clone());
    let source = (rig.source())
        .on_assign(move |it: Assigned| {
            assigns[it.partition() as usize].note(format!("assigned at {}", it.offset()));
            ready(anyhow::Ok(()))
        })
        .on_revoke(move |it: Revoked| {
            let how = if it.is_lost() { "lost" } else { "revoked" };
            revokes[it.partition() as usize].note(format!("{how} at {}", it.offset()));
            ready(anyhow::Ok(()))
        });
    let (mut source, _sink) = connect(source).await;
    ack_each(&mut source, 4).await;
    rig.await_commits(&[2, 2]).await;

    rig.add([4]).await;
    take(&mut source, 1).await.remove(0).release();
    rig.add([5]).await;
    ack_each(&mut source, 2).await;
    close(source, Vec::new()).await;
    assert_eq!(rig.commits().await, [3, 3]);
    let each = [
        "assigned at 0",
        "lost at 2",
        "assigned at 2",
        "revoked at 3",
    ];
    assert_eq!(stories.map(|story| story.lines()), [each, each]);
}

/// One at a time, since none is handed out while a commit waits for an earlier one.
async fn ack_each(source: &mut KafkaSource, count: usize) {
    for _ in 0..count {
        take(source, 1).await.into_iter().for_each(Alo::ack);
    }
}

/// The other partition's hook succeeds.
async fn a_failing_revoke_hook_commits_nothing_at_a_stop() {
    let rig = Rig::new(2, 10).await;
    let source = rig.source().on_revoke(async |it: Revoked| {
        anyhow::ensure!(it.partition() == 0, "cannot save");
        Ok(())
    });
    let (running, gate) = rig.hold_open(source).await;
    running.control.stop();
    gate.open();
    assert_mentions(&running.end().await.unwrap_err(), &["cannot save"]);
    assert_eq!(rig.outputs().await, NOTHING);
    assert_eq!(rig.commits().await, [0, 0]);
}

async fn a_failing_revoke_hook_commits_nothing_in_a_rebalance(protocol: Protocol) {
    let rig = Rig::new(2, 10).await;
    let failing = protocol
        .source(&rig)
        .on_revoke(async |_| Err("cannot save"));
    let (first, gate) = rig.hold_open(failing.revoke_grace(NEVER)).await;

    let (source, sink) = connect(protocol.source(&rig)).await;
    let second = rig.start(source.map(|it| number(it) + 100), sink);
    let revoking = async || first.control.health().state() == State::Rebalancing;
    eventually(PATIENCE, "the revoke has begun", revoking).await;
    gate.open();
    assert_mentions(&first.end().await.unwrap_err(), &["cannot save"]);
    rig.await_commits(&[5, 5]).await;
    second.stop().await.unwrap();
    rig.assert_exact(100..110, &[]).await;
}
