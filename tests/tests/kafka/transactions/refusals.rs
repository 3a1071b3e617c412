//! What cannot be exact is refused, with the reason.

use std::time::Duration;

use alo::{AloStream, Error, ErrorKind};
use alo_kafka::{Buckets, KafkaSink, KafkaSource, Outgoing, SourceBuilder};
use futures::future::join_all;

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn settings_are_refused_by_connect() {
    let rig = Rig::new(2, 0).await;
    let (source, buckets) = (|| rig.source(), Buckets::parse("all", "100").unwrap());
    let bucket = (rig.kafka().source(&rig.group)).bucket(&rig.topic, buckets, "all");
    let late = source().commit_interval(Duration::from_millis(1001));
    let cases: [(SourceBuilder, &[&str]); _] = [
        (source().remember_acks(), &["`remember_acks`", "because"]),
        (bucket, &["`bucket`", "because"]),
        (
            source().set("isolation.level", "read_uncommitted"),
            &["read_uncommitted", "because"],
        ),
        (
            late.set(TIMEOUT, "2000"),
            &["`commit_interval`", "half", TIMEOUT],
        ),
        (
            source().set(TIMEOUT, "900001"),
            &["transaction.max.timeout.ms"],
        ),
        (
            source().set(TIMEOUT, "86400000"),
            &["transaction.max.timeout.ms"],
        ),
        (source().set(TIMEOUT, "soon"), &[TIMEOUT, "soon"]),
        (source().set(TIMEOUT, "5000ms"), &[TIMEOUT, "5000ms"]),
        (source().set(TIMEOUT, "-1"), &[TIMEOUT]),
        (source().set(TIMEOUT, "999"), &[TIMEOUT]),
        (source().set("acks", "1"), &["acks"]),
        (
            source().set("enable.idempotence", "false"),
            &["enable.idempotence"],
        ),
    ];
    join_all(cases.map(async |(source, words)| {
        let refusal = soon(source.connect_transactional()).await;
        let error = refusal.expect_err(words[0]);
        assert_mentions(&error, words);
    }))
    .await;
    assert_eq!(rig.member_ids().await, NOTHING);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn pipelines_are_refused_before_they_write() {
    let (rig, story) = (Rig::new(1, 10).await, Story::default());
    let scene = || rig.regrouped();
    let plain = async || scene().source().connect().await.unwrap();
    // Only once records are ready to be handed out.
    let ready = async || -> (KafkaSource, KafkaSink) {
        let (source, sink) = connect(scene().source()).await;
        await_running(&source.control()).await;
        (source, sink)
    };
    let window = async {
        let (source, sink) = ready().await;
        let windows = story.numbers(source).window(Duration::from_secs(1));
        let running = rig.start(windows.collect().map(|_| "window"), sink);
        assert_refused(running.end().await, &["`window`", "because"]);
    };
    let publish = async {
        let ((source, _sink), out) = (ready().await, rig.out.clone());
        let producer = rig.kafka().producer().connect().await.unwrap();
        let stream = (story.numbers(source)).publish(producer, move |_| Outgoing::to(&out));
        let result = soon(stream.map(drop).run()).await;
        assert_refused(result, &["`publish`", "because"]);
    };
    let merge = async {
        let ((source, sink), other) = tokio::join!(ready(), plain());
        let stream = story.numbers(source).merge(story.numbers(other));
        let result = rig.start(stream, sink).end().await;
        assert_refused(result, &["another source", "because"]);
    };
    let prioritize = async {
        let ((source, sink), other) = tokio::join!(ready(), plain());
        let stream = story.numbers(other).prioritize(story.numbers(source));
        let result = rig.start(stream, sink).end().await;
        assert_refused(result, &["another source", "because"]);
    };
    let plain_sink = async {
        let scene = scene();
        let (source, _sink) = connect(scene.source()).await;
        let sink = rig.kafka().sink().connect().await.unwrap();
        let stream = source.map(number).batch(5, NEVER).map(|it| it.len());
        let result = rig.start(stream, sink).end().await;
        assert_refused(result, &["`connect_transactional`"]);
        assert_eq!(scene.commits().await, [0]);
    };
    let other_source = async {
        let scene = scene();
        let (own, sink) = ready().await;
        let other = scene.source().connect().await.unwrap();
        let result = rig.start(other.map(number), sink).end().await;
        assert_refused(result, &["its own source"]);
        assert_eq!(scene.commits().await, [0]);
        close(own, Vec::new()).await;
    };
    side_by_side!(window, publish, merge, prioritize, plain_sink, other_source);
    assert_eq!(story.lines(), NOTHING);
    assert_eq!(rig.witness.read_uncommitted(&rig.out).await, []);
}

#[track_caller]
fn assert_refused(result: Result<(), Error>, words: &[&str]) {
    let error = result.unwrap_err();
    assert_mentions(&error, words);
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
}
