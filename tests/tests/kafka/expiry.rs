//! Commits that are older than the broker's `offsets.retention.minutes`.

use std::time::Duration;

use alo_tests::{Child, Committed, PATIENCE, PrivateKafka, eventually};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_idle_partition_keeps_its_commit_through_a_stop_and_a_kill() {
    let settings = [
        "offsets.retention.minutes=1",
        "offsets.retention.check.interval.ms=500",
        "auto.create.topics.enable=true",
    ];
    let cluster = PrivateKafka::with_settings(1, &settings).await;
    let stopped = Scene::on(cluster.witness().clone(), 1, &[]).await;
    let killed = stopped.regrouped();
    stopped.fill(5, 1).await;
    let seen = Seen::default();
    let member = seen.member(Protocol::Consumer.source(&stopped)).await;
    let mut reader = Child::spawn(&mut Protocol::Consumer.reader(&killed, &[]));
    stopped.await_commits(&[5]).await;
    killed.await_commits(&[5]).await;

    // The commits of groups with no member tell the broker's time: each goes a minute later.
    let set_alarm = async || {
        let (alarm, offset, metadata) = (stopped.regrouped(), 1, String::new());
        let Scene { group, topic, .. } = &alarm;
        let commit = Committed { offset, metadata };
        alarm.witness.commit(group, topic, 0, commit).await;
        alarm
    };
    let expires = async |alarm: Scene| {
        let is_gone = async || alarm.commits().await == [0];
        eventually(PATIENCE * 2, "a commit expires", is_gone).await;
    };
    let idle_for_a_minute = set_alarm().await;
    tokio::time::sleep(Duration::from_secs(12)).await;
    let groups_are_empty = set_alarm().await;

    // The broker has nothing else to do meanwhile.
    crate::topology::a_broker_creates_a_topic_only_for_a_client_that_allows_it(&stopped).await;
    expires(idle_for_a_minute).await;
    stop(&member).await;
    reader.kill().await;
    expires(groups_are_empty).await;
    assert_eq!(killed.member_ids().await, [""; 0]);
    assert_eq!(
        (stopped.commits().await, killed.commits().await),
        (vec![5], vec![5])
    );
}
