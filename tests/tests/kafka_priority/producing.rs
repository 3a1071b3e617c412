use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use alo::{Alo, AloStream};
use alo_kafka::{BucketRouting, Buckets, Fallback, Outgoing};

use crate::support::*;

/// Writes a record for each key, and gives the errors of those that were nacked.
async fn send(scene: &Scene, routing: BucketRouting, topic: &str, keys: &[String]) -> Vec<String> {
    let (nacked, nacks) = mpsc::channel();
    let messages = keys.iter().map(|key| {
        let (record, nacked) = (Outgoing::to(topic).key(key.clone()), nacked.clone());
        Alo::with_callbacks(record, || {}, move |e| nacked.send(e.to_string()).unwrap())
    });
    let sink = scene.kafka.sink().buckets(&scene.topic, routing);
    let messages = alo::from_stream(futures::stream::iter(messages));
    messages
        .forward(sink.connect().await.unwrap())
        .await
        .unwrap();
    nacks.try_iter().collect()
}

fn keys(prefix: &str, count: u32) -> Vec<String> {
    (0..count).map(|n| format!("{prefix}{n}")).collect()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn records_are_spread_evenly_over_their_bucket() {
    let scene = Scene::new().await;
    let keys = [keys("Platinum-Group01-", 40), keys("Gold-", 6)].concat();
    assert_eq!(
        send(&scene, tiers().into(), &scene.topic, &keys).await,
        [""; 0]
    );
    assert_eq!(
        scene.witness.end_offsets(&scene.topic).await,
        [10, 10, 10, 10, 3, 3]
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn by_hash_a_key_keeps_to_one_partition_of_its_bucket() {
    let scene = Scene::new().await;
    let routing = BucketRouting::new(tiers()).delimiter("|").by_key_hash();
    let keys = [keys("Platinum|", 51), keys("Platinum|", 51)].concat();
    send(&scene, routing, &scene.topic, &keys).await;

    let mut homes = BTreeMap::new();
    for record in scene.witness.read(&scene.topic).await {
        let home = homes.entry(record.key).or_insert(record.partition);
        assert_eq!(*home, record.partition);
    }
    assert_eq!(
        BTreeSet::from_iter(homes.into_values()),
        [0, 1, 2, 3].into()
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_with_no_bucket_follows_the_fallback() {
    let (scene, keys) = (Scene::new().await, keys("Tin-", 60));
    let send = async |fallback| {
        let routing = BucketRouting::new(tiers()).fallback(fallback);
        let nacks = send(&scene, routing, &scene.topic, &keys).await;
        (nacks, scene.witness.end_offsets(&scene.topic).await)
    };
    let (nacks, ends) = send(Fallback::default()).await;
    assert_eq!((nacks.len(), ends), (60, vec![0; 6]));
    assert!(nacks[0].contains("Platinum, Gold"), "{}", nacks[0]);
    assert_eq!(send(Fallback::Discard).await, (vec![], vec![0; 6]));
    let to_gold = send(Fallback::Bucket("Gold".into())).await;
    assert_eq!(to_gold, (vec![], vec![0, 0, 0, 0, 30, 30]));
    let (_, ends) = send(Fallback::Partitioner).await;
    assert!(
        ends.iter().sum::<i64>() == 120 && !ends.contains(&0),
        "{ends:?}"
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn other_topics_are_untouched() {
    let scene = Scene::new().await;
    let other = scene.witness.topic("other", 6).await;
    let keys = [keys("Gold-", 59), keys("Tin-", 1)].concat();
    assert_eq!(send(&scene, tiers().into(), &other, &keys).await, [""; 0]);
    assert!(!scene.witness.end_offsets(&other).await.contains(&0));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn too_few_partitions_or_an_unknown_bucket_fail_connect() {
    let scene = Scene::new().await;
    let thin = Buckets::parse("Platinum, Gold", "95, 5").unwrap();
    let sink = scene.kafka.sink().buckets(&scene.topic, thin.clone());
    let source = scene.source("Gold").bucket(&scene.topic, thin, "Platinum");
    for (error, cause) in [
        (sink.connect().await.unwrap_err(), "11 partitions would do"),
        (
            source.connect().await.unwrap_err(),
            "11 partitions would do",
        ),
        (
            scene.source("Tin").connect().await.unwrap_err(),
            "no bucket `Tin`",
        ),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
}
