//! After an abort, every partition is read again from its commit.

use alo::{Alo, AloStream};
use alo_kafka::Outgoing;
use alo_tests::TestRecord;
use futures::SinkExt;

use super::rig::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_abort_repeats_inputs_and_no_output() {
    side_by_side!(
        a_release_aborts_and_stale_messages_write_nothing(),
        until_caught_up_outlasts_the_abort_of_its_last_transaction(),
        inputs_that_transactions_wrote(),
    );
}

async fn a_release_aborts_and_stale_messages_write_nothing() {
    let rig = Rig::new(2, 6).await;
    let (mut source, mut sink) = connect(unhurried(rig.source())).await;
    let output = |it: Alo<_>| it.map(|record| Outgoing::copy(&record, &rig.out));
    let mut first = take(&mut source, 6).await;
    first.sort_by_key(|it| text(it.value()));
    let (stale, released) = (first.pop().unwrap(), first.pop().unwrap());
    for message in first {
        soon(sink.send(output(message))).await.unwrap();
    }
    released.release();

    // The next transaction has begun when the other partition's message comes to the sink.
    let again = take(&mut source, 1).await.remove(0);
    soon(sink.send(output(stale))).await.unwrap();
    soon(sink.send(output(again))).await.unwrap();
    for _ in 1..6 {
        let again = take(&mut source, 1).await.remove(0);
        soon(sink.send(output(again))).await.unwrap();
    }
    close(source, Vec::new()).await;
    rig.assert_exact(0..6, &[]).await;
    assert_eq!(sorted(rig.written().await), sorted((0..4).chain(0..6)));
}

/// Every record has been handed out well before the last one fails.
async fn until_caught_up_outlasts_the_abort_of_its_last_transaction() {
    let (rig, gate) = (Rig::new(2, 10).await, Gate::shut());
    let (source, sink) = connect(rig.job()).await;
    let handle = alo::handler::with_state(gate.clone(), async |gate: Gate, half: String| {
        if half == "9b" {
            gate.pass().await;
            anyhow::bail!("declined");
        }
        Ok(half)
    });
    let stream = source.map(number).flat_map(halves).process(32, handle);
    let running = rig.start(stream, sink);
    rig.await_written(["9a"]).await;
    gate.open();
    running.end().await.unwrap();
    rig.assert_exact((0..9).flat_map(halves), &[9]).await;
}

/// As in a chain of such pipelines: the input has aborted records, and ends with a marker.
async fn inputs_that_transactions_wrote() {
    let rig = Rig::new(1, 0).await;
    let writer = rig.witness.transaction().await;
    for (inputs, commits) in [(0..3, true), (3..6, false), (6..9, true), (9..12, false)] {
        let records = strings(inputs).into_iter().map(TestRecord::new);
        writer.produce(&rig.topic, records).await;
        writer.begin_again(commits).await;
    }
    rig.await_end(&[16]).await;

    let (source, sink) = connect(rig.job()).await;
    let check = |half: String| match &*half {
        "7b" => Err("declined"),
        _ => Ok(half),
    };
    let stream = source.map(number).flat_map(halves).try_map(check);
    rig.start(stream, sink).end().await.unwrap();
    let expected = [0, 1, 2, 6, 8].into_iter().flat_map(halves);
    rig.assert_exact(expected, &[7]).await;
}
