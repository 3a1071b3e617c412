use std::time::Duration;

use alo::{AloStream, Message};
use alo_kafka::Assignor;
use alo_tests::{Committed, PATIENCE, eventually, soon};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_bucket_reads_and_commits_only_its_partitions() {
    let scene = Scene::new().await;
    scene.fill(&scene.topic, 0..6, 5).await;
    for (bucket, partitions) in [("Gold", 4..6), ("Platinum", 0..4)] {
        // A bucket needs the classic protocol, whatever the rest of the program uses.
        let source = scene.source(bucket).set("group.protocol", "consumer");
        let mut reader = Reader::start(source.until_caught_up()).await;
        reader.end().await;
        assert_eq!(
            reader.handled(&scene.topic),
            places(partitions.clone(), 0..5)
        );
        let commits = (scene.witness.committed(&scene.group(bucket), &scene.topic)).await;
        assert!(commits.into_keys().eq(partitions));
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn other_topics_are_shared_by_all_buckets_and_read_once() {
    for assignor in [Assignor::Range, Assignor::CooperativeSticky] {
        let scene = Scene::new().await;
        let other = scene.witness.topic("other", 6).await;
        let mut readers = Vec::new();
        for bucket in ["Platinum", "Platinum", "Gold"] {
            let source = scene.source(bucket).topic(&other).assignor(assignor);
            readers.push(Reader::start(source).await);
        }
        for reader in &readers {
            reader.await_holding(&other, 2).await;
        }
        for reader in &readers {
            reader.await_holding(&scene.topic, 2).await;
        }
        for topic in [&other, &scene.topic] {
            scene.fill(topic, 0..6, 10).await;
            let all = || readers.iter().flat_map(|reader| reader.handled(topic));
            eventually(PATIENCE, "all are read", async || all().count() >= 60).await;
        }
        futures::future::join_all(readers.iter_mut().map(Reader::stop)).await;

        for topic in [&other, &scene.topic] {
            let mut all: Vec<_> = readers.iter().flat_map(|r| r.handled(topic)).collect();
            all.sort();
            assert_eq!(all, places(0..6, 0..10));
        }
        assert_eq!(scene.witness.lag(&scene.topic, &other).await, 0);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_partition_starts_at_the_highest_commit_of_any_bucket() {
    let scene = Scene::new().await;
    scene.witness.add_partitions(&scene.topic, 12).await;
    scene.fill(&scene.topic, 3..7, 10).await;
    let commits = [
        ("Gold", 3, 10),
        ("Gold", 4, 7),
        ("Platinum", 4, 2),
        ("Gold", 5, 2),
        ("Platinum", 5, 8),
    ];
    for (bucket, partition, offset) in commits {
        let (group, metadata) = (scene.group(bucket), String::new());
        let commit = Committed { offset, metadata };
        (scene
            .witness
            .commit(&group, &scene.topic, partition, commit))
        .await;
    }
    let mut reader = Reader::start(scene.source("Platinum").until_caught_up()).await;
    reader.end().await;
    let expected = [
        places(4..5, 7..10),
        places(5..6, 8..10),
        places(6..7, 0..10),
    ];
    assert_eq!(reader.handled(&scene.topic), expected.concat());
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_left_unfinished_by_the_old_bucket_is_read_by_the_new_one() {
    let scene = Scene::new().await;
    scene.fill(&scene.topic, 4..5, 10).await;
    let mut platinum = Reader::start(scene.source("Platinum")).await;
    platinum.await_holding(&scene.topic, 4).await;
    let mut gold = scene.source("Gold").connect().await.unwrap();
    let mut unfinished = Vec::new();
    for offset in 0..10 {
        match (offset, next(&mut gold).await) {
            (6, message) => unfinished.push(message),
            (_, message) => message.ack(),
        }
    }
    let committed = async || scene.commit_of("Gold", 4).await == 6;
    eventually(PATIENCE, "Gold's commit", committed).await;

    scene.witness.add_partitions(&scene.topic, 12).await;
    scene.fill(&scene.topic, 7..9, 1).await;
    let expected = [places(4..5, 6..10), places(7..8, 0..1)].concat();
    let read = async || platinum.handled(&scene.topic).len() >= expected.len();
    eventually(PATIENCE, "Platinum takes over", read).await;
    platinum.stop().await;
    assert_eq!(platinum.handled(&scene.topic), expected);
    let first = next(&mut gold).await;
    assert_eq!(first.value().partition(), 8);

    unfinished
        .into_iter()
        .chain([first])
        .for_each(alo::Alo::ack);
    let control = gold.control();
    drop(gold);
    control.closed().await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_buckets_retries_go_through_the_common_group() {
    let scene = Scene::new().await;
    let retry = format!("{}-retry", scene.topic);
    scene.witness.create_topic(&retry, 1, &[]).await;
    scene.fill(&scene.topic, 4..5, 1).await;
    let source = scene.source("Gold").retry([Duration::from_millis(100)]);
    let mut source = source.connect().await.unwrap();
    next(&mut source).await.nack("the bank is down");
    let again = next(&mut source).await;
    assert_eq!(again.value().failed_attempts(), 1);
    again.ack();

    let control = source.control();
    drop(source);
    control.closed().await.unwrap();
    assert_eq!(scene.commit_of("Gold", 4).await, 1);
    assert_eq!(scene.witness.lag(&scene.topic, &retry).await, 0);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_failure_in_another_topic_ends_the_whole_source() {
    let scene = Scene::new().await;
    let other = scene.witness.topic("other", 1).await;
    scene.fill(&other, 0..1, 1).await;
    let source = scene.source("Gold").topic(&other).connect().await.unwrap();
    let pipeline = source.try_map(|_| Err::<(), _>("the bank is down")).run();
    let result = soon(pipeline).await;
    assert!(result.unwrap_err().to_string().contains(&other));
    assert_eq!(scene.witness.lag(&scene.topic, &other).await, 1);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_bucket_is_caught_up_without_the_partitions_that_have_left_it() {
    let scene = Scene::new().await;
    scene.fill(&scene.topic, 4..6, 10).await;
    let source = scene.source("Gold").until_caught_up();
    let gold = source.connect().await.unwrap();
    let control = gold.control();
    let holds = |partition| {
        let held = control.assignments();
        held.iter()
            .any(|a| a.partition().index() == Some(partition))
    };
    scene.witness.add_partitions(&scene.topic, 12).await;
    eventually(PATIENCE, "the new range", async || holds(11)).await;
    soon(gold.map(drop).run()).await.unwrap();
}
