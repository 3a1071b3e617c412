//! Members with a `group.instance.id`, which keep their place in the group while they restart.

use std::time::Duration;

use alo::{AloStream, State};
use alo_kafka::SourceBuilder;
use alo_tests::{Child, TestRecord};

use crate::support::*;

fn named(source: SourceBuilder) -> SourceBuilder {
    source.set("group.instance.id", "one")
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_restart_with_one_more_topic_reads_it() {
    under_each_protocol(async |protocol| {
        let (scene, added) = (Scene::new(1, 1).await, Scene::new(1, 0).await);
        added.write(0, "added", 3).await;
        read_all(named(protocol.source(&scene))).await;
        let records = read_all(named(protocol.source(&scene)).topic(&added.topic)).await;
        assert_eq!(texts(&records), labels("added", 3));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_restart_with_a_retry_topic_reads_its_retries() {
    let scene = Scene::new(1, 0).await;
    let retries = format!("{}-retry", scene.topic);
    scene.witness.create_topic(&retries, 1, &[]).await;
    let source = || named(Protocol::Eager.source(&scene));
    scene.fill(1, 1).await;
    read_all(source()).await;

    scene.fill(1, 1).await;
    let source = source().retry([Duration::ZERO]).connect().await;
    let mut source = source.unwrap();
    take(&mut source, 1).await.remove(0).nack("once");
    // Joining again may hand the original out once more.
    loop {
        let (record, ack) = take(&mut source, 1).await.remove(0).into_parts();
        ack.ack();
        if record.topic() == retries {
            break;
        }
    }
    close(source, Vec::new()).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_restart_with_one_topic_fewer_does_not_read_it() {
    under_each_protocol(async |protocol| {
        let (scene, dropped) = (Scene::new(1, 1).await, Scene::new(1, 1).await);
        read_all(named(protocol.source(&scene)).topic(&dropped.topic)).await;
        let unwanted = [TestRecord::new("unwanted")];
        scene.witness.produce(&dropped.topic, unwanted).await;

        let mut source = named(protocol.source(&scene)).connect().await.unwrap();
        await_running(&source.control()).await;
        let members = scene.witness.members(&scene.group).await;
        assert_eq!(members[0].assignment, [(scene.topic.clone(), 0)]);
        scene.write(0, "wanted", 1).await;
        assert_eq!(ack_until(&mut source, "wanted0").await, ["wanted0"]);
        close(source, Vec::new()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_restart_after_the_topic_grew_reads_the_new_partition() {
    under_each_protocol(async |protocol| {
        let scene = Scene::new(1, 1).await;
        read_all(named(protocol.source(&scene))).await;
        scene.witness.add_partitions(&scene.topic, 2).await;
        scene.write(1, "new", 3).await;
        let records = read_all(named(protocol.source(&scene))).await;
        assert_eq!(texts(&records), labels("new", 3));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_stop_does_not_leave_and_a_restart_disturbs_no_other_member() {
    let (scene, seen) = (Scene::new(2, 0).await, Seen::default());
    let source = || Protocol::Eager.source(&scene);
    let other = seen.member(source()).await;
    await_partitions(&other, 2).await;
    let first = seen.member(named(source())).await;
    await_partitions(&first, 1).await;
    await_partitions(&other, 1).await;
    let before = other.assignments();
    stop(&first).await;
    assert_eq!(scene.member_ids().await.len(), 2);

    let second = seen.member(named(source())).await;
    await_running(&second).await;
    scene.fill(1, 1).await;
    scene.await_commits(&[1, 1]).await;
    assert_eq!(other.assignments(), before);
    stop(&other).await;
    stop(&second).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_restart_after_a_kill_waits_until_the_id_is_free() {
    let scene = Scene::new(1, 5).await;
    let mut reader = Protocol::Consumer.reader(&scene, &[]);
    let mut reader = Child::spawn(reader.env("KAFKA_GROUP_INSTANCE_ID", "one"));
    scene.await_commits(&[5]).await;
    reader.kill().await;
    scene.fill(2, 1).await;
    let records = read_all(named(Protocol::Consumer.source(&scene))).await;
    assert_eq!(offsets(&records), [5, 6]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_that_waits_for_its_id_says_so_and_can_be_stopped() {
    let scene = Scene::new(1, 0).await;
    let holder = named(Protocol::Consumer.source(&scene)).connect().await;
    let holder = holder.unwrap();
    await_partitions(&holder.control(), 1).await;
    let mut twin = Protocol::Consumer.reader(&scene, &[]);
    let mut twin = Child::spawn(twin.env("KAFKA_GROUP_INSTANCE_ID", "one"));
    twin.line_with("waiting for its session to end").await;
    twin.terminate();
    assert!(twin.wait().await.success(), "{:?}", twin.stderr());
    assert_eq!(holder.control().health().state(), State::Running);
    close(holder, Vec::new()).await;
}
