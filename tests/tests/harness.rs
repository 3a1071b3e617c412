//! The other tests believe the harness, so it is checked too.

use std::{os::unix::process::ExitStatusExt, process::Command};

use alo_tests::{Child, Committed, KafkaWitness, PATIENCE, TestRecord, eventually, unique};
use rdkafka::consumer::{Consumer, StreamConsumer};

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_come_back_as_written_and_aborted_ones_do_not() {
    let kafka = KafkaWitness::shared();
    let topic = kafka.topic("harness", 1).await;
    let first = TestRecord::new("a").key("k").header("h", "v");
    kafka
        .produce(&topic, [first, TestRecord::tombstone("k")])
        .await;
    let transaction = kafka.transaction().await;
    transaction.produce(&topic, [TestRecord::new("no")]).await;
    transaction.abort().await;
    kafka.add_partitions(&topic, 2).await;
    let last = [TestRecord::new("").partition(1)];
    kafka
        .produce_with(&topic, &[("compression.type", "zstd")], last)
        .await;

    let records = kafka.read(&topic).await;
    let payloads: Vec<_> = records.iter().map(|r| r.payload.as_deref()).collect();
    assert_eq!(payloads, [Some(&b"a"[..]), None, Some(b"")]);
    assert_eq!(records[0].key_text(), "k");
    assert_eq!(records[0].header("h"), Some("v"));
    assert_eq!(records[2].partition, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn commits_and_lag_follow_what_the_java_producer_wrote() {
    let kafka = KafkaWitness::shared();
    let (topic, group) = (kafka.topic("harness", 1).await, unique("harness"));
    let args = ["--topic", &topic];
    kafka.tool("ConsoleProducer", &args, "a\nb\nc\n").await;
    assert_eq!(kafka.lag(&group, &topic).await, 3);

    let commit = Committed {
        offset: 2,
        metadata: "note".into(),
    };
    kafka.commit(&group, &topic, 0, commit.clone()).await;
    assert_eq!(kafka.committed(&group, &topic).await[&0], commit);
    assert_eq!(kafka.lag(&group, &topic).await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn members_are_seen_under_both_group_protocols() {
    let kafka = KafkaWitness::shared();
    let topic = kafka.topic("harness", 2).await;
    for protocol in ["classic", "consumer"] {
        let group = unique("harness");
        assert_eq!(kafka.members(&group).await, []);
        let consumer: StreamConsumer = kafka
            .client_config()
            .set("group.id", &group)
            .set("group.protocol", protocol)
            .create()
            .unwrap();
        consumer.subscribe(&[&topic]).unwrap();
        let all = [(topic.clone(), 0), (topic.clone(), 1)];
        let assigned = eventually(
            PATIENCE,
            "one member has it all",
            async || matches!(&kafka.members(&group).await[..], [member] if member.assignment == all),
        );
        tokio::select! {
            () = assigned => {}
            record = consumer.recv() => panic!("an empty topic gave {record:?}"),
        }
    }
}

#[tokio::test]
async fn a_child_is_heard_and_signalled() {
    let script = "echo out; echo err >&2; exec sleep 600";
    let mut child = Child::spawn(Command::new("sh").args(["-c", script]));
    child.line_with("err").await;
    child.suspend();
    child.resume();
    child.terminate();
    assert_eq!(child.wait().await.signal(), Some(libc::SIGTERM));
    assert_eq!(child.stdout(), ["out"]);
}
