//! Work that takes longer than a transaction may.

use std::time::Duration;

use alo::handler::{Backoff, Breaker, with_state};
use alo::{AloStream, Control};
use alo_kafka::{KafkaSink, KafkaSource};
use alo_tests::{PATIENCE, eventually};
use tokio::time::sleep;

use super::rig::*;

const LIMIT: Duration = Duration::from_secs(2);

#[tokio::test]
#[ignore = "needs Kafka"]
async fn slow_work_does_not_abort_for_ever_in_silence() {
    side_by_side!(
        a_slow_handler_gets_a_transaction_of_its_own(),
        a_hot_key_gets_smaller_transactions(),
        an_open_breaker_waits_with_no_transaction(),
        an_input_that_is_slow_between_its_outputs_shows_in_health(),
    );
}

async fn hurried(rig: &Rig) -> (KafkaSource, KafkaSink) {
    connect(rig.job().set(TIMEOUT, LIMIT.as_millis().to_string())).await
}

async fn await_held_up(control: &Control) {
    let waits = async || (control.health().waiting_for().iter()).any(|it| it == "transaction");
    eventually(PATIENCE, "`health` names the transaction", waits).await;
}

/// Every run of it takes longer than the timeout.
async fn a_slow_handler_gets_a_transaction_of_its_own() {
    let (rig, story) = (Rig::new(1, 10).await, Story::default());
    let (source, sink) = hurried(&rig).await;
    let handle = async |n| {
        if n == 3 {
            sleep(LIMIT + LIMIT / 4).await;
        }
        anyhow::Ok(n)
    };
    let running = rig.start(story.numbers(source).process(32, handle), sink);
    running.end().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
    assert!(story.count(3) > 1);
}

/// Together they take longer than the timeout, and the first transaction takes them all.
async fn a_hot_key_gets_smaller_transactions() {
    let (rig, story) = (Rig::new(1, 45).await, Story::default());
    let (source, sink) = hurried(&rig).await;
    let handle = async |n| {
        sleep(LIMIT / 40).await;
        anyhow::Ok(n)
    };
    let stream = (story.numbers(source)).process_by_key(8, |_| Some(()), handle);
    rig.start(stream, sink).end().await.unwrap();
    assert_eq!(rig.outputs().await, strings(0..45));
    assert_eq!(rig.commits().await, [45]);
    assert!(story.lines().len() > 45);
}

/// The service goes down after three inputs.
async fn an_open_breaker_waits_with_no_transaction() {
    let (rig, story, up) = (Rig::new(1, 10).await, Story::default(), Gate::shut());
    let (source, sink) = hurried(&rig).await;
    let call = with_state(up.clone(), async |up: Gate, n: u32| {
        anyhow::ensure!(n < 3 || up.is_open(), "down");
        Ok(n)
    });
    let pause = Duration::from_millis(50);
    let breaker =
        Breaker::new("ledger").backoff(Backoff::new().first_delay(pause).max_delay(pause));
    let stream = (story.numbers(source)).process(32, breaker.protect(|_| true, call));
    let running = rig.start(stream, sink);

    // What came before the outage is committed, and holds no reader up.
    rig.await_commits(&[3]).await;
    story.await_count(3, 2).await;
    assert_eq!(sorted(rig.outputs().await), strings(0..3));
    await_held_up(&running.control).await;
    // On a slow machine, one abort may still be on its way.
    let before = story.count(3);
    sleep(2 * LIMIT).await;
    assert!(story.count(3) <= before + 1, "{:?}", story.lines());

    up.open();
    running.end().await.unwrap();
    rig.assert_exact(0..10, &[]).await;
}

/// Its first output begins the transaction, so it cannot end until the handler is faster.
async fn an_input_that_is_slow_between_its_outputs_shows_in_health() {
    let (rig, story, gate) = (Rig::new(1, 1).await, Story::default(), Gate::shut());
    let (source, sink) = hurried(&rig).await;
    let handle = with_state(gate.clone(), async |gate: Gate, half: String| {
        if half == "0b" {
            gate.pass().await;
        }
        anyhow::Ok(half)
    });
    let stream = story.numbers(source).flat_map(halves).process(32, handle);
    let running = rig.start(stream, sink);
    story.await_count(0, 3).await;
    await_held_up(&running.control).await;
    assert_eq!(rig.witness.read(&rig.out).await, []);

    gate.open();
    running.end().await.unwrap();
    rig.assert_exact(halves(0), &[]).await;
}
