//! Topics that are declared, created on request, or missing.

use std::collections::BTreeMap;
use std::time::Duration;

use alo::{AloStream, ErrorKind, Rate};
use alo_kafka::{Buckets, Kafka, Record, Topic, Topology};
use alo_tests::{KafkaWitness, unique};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};

use crate::support::*;

async fn settings_of(witness: &KafkaWitness, topic: &str) -> BTreeMap<String, String> {
    let admin: AdminClient<_> = witness.client_config().create().unwrap();
    let (topic, options) = (ResourceSpecifier::Topic(topic), AdminOptions::new());
    let mut found = admin.describe_configs([&topic], &options).await.unwrap();
    let entries = found.remove(0).unwrap().entries.into_iter();
    entries
        .map(|it| (it.name, it.value.unwrap_or_default()))
        .collect()
}

fn with(kafka: Kafka, topic: Topic) -> Kafka {
    kafka.topology(Topology::new().topic(topic))
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn declared_topics_are_created_once_and_never_changed() {
    let (scene, name) = (Scene::new(1, 1).await, unique("declared"));
    let topic = Topic::new(&name).partitions(3).replicas(1).compacted();
    let kafka = with(scene.kafka(), topic.set("segment.ms", "60000"));
    let (source, sink) = (kafka.source(&scene.group).topic(&name), kafka.sink());
    let (declared, source, sink) = tokio::join!(kafka.declare(), source.connect(), sink.connect());
    declared.and(sink).unwrap();
    close(source.unwrap(), Vec::new()).await;

    let otherwise = Topic::new(&name).partitions(5).set("segment.ms", "1000");
    with(scene.kafka(), otherwise).declare().await.unwrap();
    assert_eq!(scene.witness.end_offsets(&name).await, [0, 0, 0]);
    let settings = settings_of(&scene.witness, &name).await;
    assert_eq!(settings["cleanup.policy"], "compact");
    assert_eq!(settings["segment.ms"], "60000");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_declaration_that_is_refused_names_each_topic_and_cause() {
    let kafka = Kafka::new(KafkaWitness::shared().brokers());
    let (wide, odd) = (unique("declared"), unique("declared"));
    let refused = with(kafka.clone(), Topic::new(&wide).replicas(9));
    let refused = with(refused, Topic::new(&odd).set("retention", "1"));
    let error = refused.declare().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connect);
    assert_mentions(&error, &[&wide, "replication factor", &odd, "retention"]);

    let declared = with(kafka, Topic::new("twice"));
    for (topic, word) in [
        (Topic::new("a b"), "no name"),
        (Topic::new("a").partitions(0), "partitions"),
        (Topic::new("a").replicas(-1), "replicas"),
        (Topic::new("a").set("a\0", "b"), "NUL"),
        (Topic::new("twice").compacted(), "twice"),
    ] {
        let error = with(declared.clone(), topic).declare().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_mentions(&error, &[word]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn connect_names_every_missing_topic_and_creates_the_side_topics_on_request() {
    let limit = [
        ("max.message.bytes", "2000000"),
        ("retention.ms", "1000000000"),
    ];
    let scene = Scene::on(KafkaWitness::shared(), 3, &limit).await;
    scene.fill(1, 1).await;
    let side = |suffix| format!("{}-{suffix}", scene.topic);
    let (retry, shaping, dead) = (side("retry"), side("shaping"), side("dead"));
    let source = scene.source().retry([Duration::from_millis(10)]);
    let source = source
        .dead_letter(&dead)
        .quota(Rate::unlimited(), Rate::unlimited());

    let (one, other) = (unique("missing"), unique("missing"));
    let buckets = Buckets::builder().bucket("all", 100).build().unwrap();
    let worse = source.clone().topic(&one).bucket(&other, buckets, "all");
    let (error, creating) = tokio::join!(worse.clone().connect(), worse.create_topics().connect());
    let error = error.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connect);
    assert_mentions(
        &error,
        &[
            &retry,
            &shaping,
            &dead,
            &format!("`{one}`"),
            &format!("`{other}`"),
        ],
    );
    // A topic to read is never made up, and nothing is created for a source that cannot run.
    assert_mentions(&creating.unwrap_err(), &[&one, &other]);

    let unmatched = scene.kafka().source(&scene.group).pattern(&one);
    let unmatched = unmatched.dead_letter(&dead).create_topics().connect();
    assert_mentions(&unmatched.await.unwrap_err(), &["pattern", "Topology"]);

    let source = source.create_topics().connect().await.unwrap();
    let pipeline = source
        .process(1, |_: Record| async {
            anyhow::bail!("no") as anyhow::Result<()>
        })
        .run();
    let control = pipeline.control();
    tokio::spawn(pipeline);
    let are_dead = async || scene.witness.read(&dead).await.len() == 3;
    alo_tests::eventually(alo_tests::PATIENCE, "all are dead-lettered", are_dead).await;
    stop(&control).await;
    for (topic, retention) in [(retry, "1000000010"), (shaping, "1000000010"), (dead, "-1")] {
        let settings = settings_of(&scene.witness, &topic).await;
        assert_eq!(scene.witness.end_offsets(&topic).await.len(), 3);
        assert_eq!(settings["retention.ms"], retention);
        assert_eq!(settings["max.message.bytes"], "2000000");
    }
}

/// For a broker that has `auto.create.topics.enable`.
pub(crate) async fn a_broker_creates_a_topic_only_for_a_client_that_allows_it(scene: &Scene) {
    let topic = unique("implied");
    let source = scene.kafka().source(unique("implied")).topic(&topic);
    assert_mentions(&source.clone().connect().await.unwrap_err(), &[&topic]);

    // It may take the broker longer to create the topic than `connect` waits for a missing one.
    let source = source.set("allow.auto.create.topics", "true");
    let connects = async || source.clone().connect().await.ok();
    let source = alo_tests::eventually_some(alo_tests::PATIENCE, "it is created", connects).await;
    close(source, Vec::new()).await;
}
