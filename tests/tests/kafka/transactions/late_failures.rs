//! An input that fails after it has an output. None of its outputs may be committed.

use std::future::ready;
use std::time::Duration;

use alo::handler::with_state;
use alo::{AloStream, Message};
use alo_kafka::{KafkaSink, Outgoing, Record, SourceBuilder, headers};
use alo_tests::{Stored, unique};

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_later_handlers_error_leaves_no_output() {
    side_by_side!(
        with_a_dead_letter(),
        with_a_retry(),
        with_skip_nacks(),
        with_on_nack(),
        with_no_policy(),
        with_an_ack_deadline(),
        while_the_other_output_is_on_its_way(),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_refused_output_leaves_only_a_dead_letter() {
    side_by_side!(
        too_large_for_the_client(),
        too_large_for_the_topic(),
        too_large_for_the_topic_of_the_others(),
        for_a_missing_topic(),
        invalid_in_a_batch_of_good_ones(),
        with_on_nack_for_each_child(),
    );
}

/// The outputs of all of the ten inputs but 3.
fn the_rest() -> impl Iterator<Item = String> {
    except(0..10, &[3]).flat_map(halves)
}

#[track_caller]
fn assert_blames(letters: &[Stored], words: &str) {
    let error = letters[0].header(headers::ERROR).unwrap();
    assert!(error.contains(words), "{error}");
}

/// `3b` fails once `3a` is in the log.
async fn decline<S>(rig: &Rig, numbers: S, sink: KafkaSink) -> Running
where
    S: AloStream<Value = u32> + Send + 'static,
{
    let gate = Gate::shut();
    let handle = with_state(gate.clone(), async |gate: Gate, half: String| {
        if half == "3b" {
            gate.pass().await;
            anyhow::bail!("declined");
        }
        Ok(half)
    });
    let running = rig.start(numbers.flat_map(halves).process(32, handle), sink);
    rig.await_written(["3a"]).await;
    gate.open();
    running
}

async fn decline_under(rig: &Rig, source: SourceBuilder) -> Result<(), alo::Error> {
    let (source, sink) = connect(source.until_caught_up()).await;
    decline(rig, source.map(number), sink).await.end().await
}

async fn with_a_dead_letter() {
    let rig = Rig::new(2, 10).await;
    decline_under(&rig, rig.job()).await.unwrap();
    assert_blames(&rig.assert_exact(the_rest(), &[3]).await, "declined");
}

/// The retry succeeds, under another number.
async fn with_a_retry() {
    let rig = Rig::new(2, 10).await;
    let source = rig.source().retry([Duration::from_millis(10)]);
    let (source, sink) = connect(source.create_topics()).await;
    let numbers = source.map(|record: Record| record.failed_attempts() * 100 + number(record));
    let running = decline(&rig, numbers, sink).await;
    let expected = Vec::from_iter(the_rest().chain(halves(103)));
    rig.await_written(halves(103)).await;
    rig.await_commits(&[5, 5]).await;
    running.stop().await.unwrap();
    rig.assert_exact(expected, &[]).await;
}

async fn with_skip_nacks() {
    let rig = Rig::new(2, 10).await;
    (decline_under(&rig, rig.source().skip_nacks()).await).unwrap();
    rig.assert_exact(the_rest(), &[]).await;
}

async fn with_on_nack() {
    let (rig, story) = (Rig::new(2, 10).await, Story::default());
    let ((source, sink), heard) = (connect(rig.job()).await, story.clone());
    let numbers = source.map(number).on_nack(move |n, error| {
        heard.note(format!("{n} {}", error.to_string().contains("declined")));
        ready(anyhow::Ok(()))
    });
    decline(&rig, numbers, sink).await.end().await.unwrap();
    rig.assert_exact(the_rest(), &[]).await;
    assert_eq!(story.lines(), ["3 true"]);
}

async fn with_no_policy() {
    let rig = Rig::new(1, 10).await;
    let error = decline_under(&rig, rig.source()).await.unwrap_err();
    assert_mentions(&error, &["declined"]);
    let done = rig.commits().await[0] as u32;
    assert!(done <= 3, "{done}");
    let outputs = sorted(rig.outputs().await);
    assert_eq!(outputs, sorted((0..done).flat_map(halves)));
}

/// It is the only input, since on a slow machine any could miss the deadline.
async fn with_an_ack_deadline() {
    let rig = Rig::new(1, 0).await;
    rig.add([3]).await;
    let (source, sink) = connect(rig.job()).await;
    let handle = async |half: String| {
        if half == "3b" {
            std::future::pending::<()>().await;
        }
        anyhow::Ok(half)
    };
    let numbers = source.map(number).ack_deadline(Duration::from_secs(1));
    let running = rig.start(numbers.flat_map(halves).process(32, handle), sink);
    running.end().await.unwrap();
    rig.assert_exact(NOTHING, &[3]).await;
}

/// Nothing waits here, so the nack comes before the sink has heard of the other output.
async fn while_the_other_output_is_on_its_way() {
    let rig = Rig::new(2, 300).await;
    let (source, sink) = connect(rig.job()).await;
    let check = |half: String| match &*half {
        "0a" | "1b" | "150a" | "151b" | "299b" => Err("declined"),
        _ => Ok(half),
    };
    let stream = source.map(number).flat_map(halves).try_map(check);
    rig.start(stream, sink).end().await.unwrap();
    let dead = [0, 1, 150, 151, 299];
    let expected = except(0..300, &dead).flat_map(halves);
    rig.assert_exact(expected, &dead).await;
}

/// Writes `refused` in place of `3b`, and gives the dead letter.
async fn refuse(rig: &Rig, source: SourceBuilder, refused: Outgoing) -> Vec<Stored> {
    let ((source, sink), out) = (connect(source).await, rig.out.clone());
    let record = move |half: String| match &*half {
        "3b" => refused.clone(),
        _ => Outgoing::to(&out).payload(half),
    };
    let stream = source.map(number).flat_map(halves).map(record);
    Running::start(stream, sink).end().await.unwrap();
    rig.assert_exact(the_rest(), &[3]).await
}

/// The client would commit the transaction without it.
async fn too_large_for_the_client() {
    let rig = Rig::new(2, 10).await;
    let refused = Outgoing::to(&rig.out).payload(vec![b'x'; 1_000_001]);
    let letters = refuse(&rig, rig.job(), refused).await;
    assert_blames(&letters, "message.max.bytes");
}

async fn too_large_for_the_topic() {
    let rig = Rig::new(2, 10).await;
    let refused = Outgoing::to(small_topic(&rig).await).payload(vec![b'x'; 2000]);
    assert_blames(&refuse(&rig, rig.job(), refused).await, "too large");
}

/// Good records are in flight behind each. The broker turns them back as out of order, which must
/// neither be blamed on them nor hold the abort up.
async fn too_large_for_the_topic_of_the_others() {
    let (mut rig, dead) = (Rig::new(1, 80).await, [20, 40, 60]);
    rig.out = small_topic(&rig).await;
    let source = rig.job().set("batch.size", "100").set("linger.ms", "0");
    let (source, sink) = connect(source).await;
    let stream = source.map(number).map(move |n| match dead.contains(&n) {
        true => "x".repeat(2000),
        false => n.to_string(),
    });
    rig.start(stream, sink).end().await.unwrap();
    let letters = rig.assert_exact(except(0..80, &dead), &dead).await;
    assert_blames(&letters, "too large");
}

async fn small_topic(rig: &Rig) -> String {
    let (name, settings) = (unique("small"), [("max.message.bytes", "1000")]);
    rig.witness.create_topic(&name, 1, &settings).await;
    name
}

async fn for_a_missing_topic() {
    let (rig, missing) = (Rig::new(2, 10).await, unique("missing"));
    let refused = Outgoing::to(&missing).payload("3b");
    let source = rig.job().set(TIMEOUT, "5000");
    assert_blames(&refuse(&rig, source, refused).await, &missing);
}

/// A compacted topic refuses a record with no key, and the whole batch with it.
async fn invalid_in_a_batch_of_good_ones() {
    let mut rig = Rig::new(1, 10).await;
    rig.out = unique("compacted");
    let (out, settings) = (rig.out.clone(), [("cleanup.policy", "compact")]);
    rig.witness.create_topic(&out, 1, &settings).await;
    let (source, sink) = connect(rig.job().set("linger.ms", "100")).await;
    let record = move |half: String| match &*half {
        "3b" => Outgoing::to(&out).payload(half),
        _ => Outgoing::to(&out).key(half.clone()).payload(half),
    };
    let stream = source.map(number).flat_map(halves).map(record);
    Running::start(stream, sink).end().await.unwrap();
    assert_blames(&rig.assert_exact(the_rest(), &[3]).await, "validate");
}

/// `5b` fails before it is written, and is heard of. The broker refuses `3b`, whose input must
/// fail as a whole, and whose sibling must not be taken for it.
async fn with_on_nack_for_each_child() {
    let (rig, story) = (Rig::new(2, 10).await, Story::default());
    let (small, out, heard) = (small_topic(&rig).await, rig.out.clone(), story.clone());
    let (source, sink) = connect(rig.job()).await;
    let stream = (source.map(number).flat_map(halves))
        .on_nack(move |half, _| {
            heard.note(half);
            ready(anyhow::Ok(()))
        })
        .try_map(move |half| match &*half {
            "5b" => Err("declined"),
            "3b" => Ok(Outgoing::to(&small).payload(vec![b'x'; 2000])),
            _ => Ok(Outgoing::to(&out).payload(half)),
        });
    Running::start(stream, sink).end().await.unwrap();
    let expected = the_rest().filter(|half| half != "5b");
    assert_blames(&rig.assert_exact(expected, &[3]).await, "too large");
    assert!(story.count("5b") > 0);
    assert_eq!(story.count("5b"), story.lines().len());
}
