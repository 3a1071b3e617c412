//! On brokers of the tests' own. They are slow to start, so one serves several cases.

use std::time::Duration;

use alo::{Alo, AloStream, ErrorKind, State};
use alo_kafka::Outgoing;
use alo_tests::{PATIENCE, PrivateKafka, eventually};

use crate::remember::{ack_some, skipped_odd_offsets};
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_broker_that_caps_metadata_and_then_dies() {
    let cluster = PrivateKafka::with_settings(1, &["offset.metadata.max.bytes=100"]).await;
    a_low_cap_costs_ranges_and_not_the_commit(&cluster).await;
    an_outage_fails_a_stop_and_only_delays_a_running_pipeline(&cluster).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_broker_that_takes_no_metadata_still_gets_commits() {
    let cluster = PrivateKafka::with_settings(1, &["offset.metadata.max.bytes=0"]).await;
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    scene.fill(5, 1).await;
    ack_some(scene.source().remember_acks(), 5, |at| at != 2).await;
    assert_eq!(offsets(&read_all(scene.source()).await), [2, 3, 4]);
    assert_eq!(
        (scene.commits().await, scene.metadata().await),
        (vec![5], String::new())
    );
}

async fn a_low_cap_costs_ranges_and_not_the_commit(cluster: &PrivateKafka) {
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    scene.fill(1000, 1).await;
    ack_some(scene.source().remember_acks(), 1000, |at| at % 2 == 1).await;
    assert!((1..=100).contains(&scene.metadata().await.len()));
    assert!(skipped_odd_offsets(&scene, 1000).await > 0);
}

async fn an_outage_fails_a_stop_and_only_delays_a_running_pipeline(cluster: &PrivateKafka) {
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    let output = scene.witness.topic("kafka", 1).await;
    scene.fill(100, 1).await;

    let quitting = scene.regrouped().source().commit_interval(NEVER);
    let mut quitting = quitting.connect().await.unwrap();
    take(&mut quitting, 100)
        .await
        .into_iter()
        .for_each(Alo::ack);
    let reconnect = ("reconnect.backoff.max.ms", "500");
    let relay = scene.source().set(reconnect.0, reconnect.1);
    let relay = relay.connect().await.unwrap();
    let sink = scene.kafka().sink().set(reconnect.0, reconnect.1);
    let sink = sink.connect().await.unwrap();
    let control = relay.control();
    let fetched = async || control.health().lag() == Some(100);
    eventually(PATIENCE, "the records are fetched", fetched).await;
    cluster.kill(1).await;

    let to = output.clone();
    let relay = relay.map(move |r| Outgoing::to(&to).payload(r.offset().to_string()));
    tokio::spawn(relay.forward(sink));
    let stopped = quitting.map(drop).run().until(async {});
    let stopped = soon(stopped.drain_timeout(Duration::from_secs(1))).await;
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Commit);
    eventually(PATIENCE, "health shows the outage", async || {
        let health = control.health();
        (health.state(), health.pending()) == (State::Connecting, 100)
    })
    .await;

    cluster.start(1).await;
    scene.await_commits(&[100]).await;
    let running = async || control.health().state() == State::Running;
    eventually(PATIENCE, "health shows the recovery", running).await;
    stop(&control).await;
    let written = scene.witness.read(&output).await;
    let written = written.iter().map(|record| record.text().parse().unwrap());
    // A session that timed out meanwhile makes records repeat.
    assert_eq!(
        Vec::<i64>::from_iter(written.take(100)),
        Vec::from_iter(0..100)
    );
}
