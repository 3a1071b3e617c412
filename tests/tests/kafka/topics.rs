//! Which topics are read, as they come, grow and go.

use alo::{Alo, AloStream, ErrorKind};
use alo_kafka::KafkaSource;
use alo_tests::{TestRecord, unique};

use crate::support::*;

/// Acks the next record, and gives its topic and partition.
async fn next(source: &mut KafkaSource) -> (String, i32) {
    let (record, ack) = take(source, 1).await.remove(0).into_parts();
    ack.ack();
    (record.topic().to_owned(), record.partition())
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn several_topics_are_read_and_committed_apart() {
    let (one, mut other) = (Scene::new(2, 3).await, Scene::new(1, 7).await);
    other.group.clone_from(&one.group);
    let records = read_all(one.source().topics([&other.topic, &one.topic])).await;
    let from = |scene: &Scene| records.iter().filter(|r| r.topic() == scene.topic).count();
    assert_eq!((from(&one), from(&other)), (6, 7));
    assert_eq!(one.commits().await, [3, 3]);
    assert_eq!(other.commits().await, [7]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_pattern_matches_whole_names_and_follows_new_topics_and_partitions() {
    under_each_protocol(async |protocol| {
        let (scene, prefix) = (Scene::new(1, 0).await, unique("kafka"));
        let create = async |suffix: &str| {
            let topic = format!("{prefix}-{suffix}");
            scene.witness.create_topic(&topic, 1, &[]).await;
            scene.witness.produce(&topic, [TestRecord::new("v")]).await;
            topic
        };
        let (early, _) = (create("1").await, create("1-not").await);
        let source = protocol.source(&scene).pattern(format!(r"{prefix}-\d+"));
        let mut source = source.set(REFRESH, "200").connect().await.unwrap();
        assert_eq!(next(&mut source).await, (early.clone(), 0));

        let late = create("22").await;
        assert_eq!(next(&mut source).await, (late, 0));
        scene.witness.add_partitions(&early, 2).await;
        let record = TestRecord::new("v").partition(1);
        scene.witness.produce(&early, [record]).await;
        assert_eq!(next(&mut source).await, (early, 1));
        // With the topic that the scene names.
        await_partitions(&source.control(), 4).await;
        close(source, Vec::new()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn deleting_a_named_topic_fails_the_pipeline_with_its_name() {
    under_each_protocol(async |protocol| {
        let scene = Scene::new(2, 1).await;
        let mut source = protocol.source(&scene).connect().await.unwrap();
        take(&mut source, 2).await.into_iter().for_each(Alo::ack);
        scene.await_commits(&[1, 1]).await;
        scene.witness.delete_topic(&scene.topic).await;
        let error = soon(source.map(drop).run()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Source);
        assert_mentions(&error, &[&scene.topic, "deleted"]);
    })
    .await;
}
