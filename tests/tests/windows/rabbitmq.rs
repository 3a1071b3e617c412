//! Each message is its own time, in seconds.

use std::time::Duration;

use alo::window::{Epoch, Window};
use alo::{AloStream, ErrorKind};
use alo_rabbitmq::{RabbitMq, SourceBuilder};
use alo_tests::{RabbitWitness, soon};

async fn sums(source: SourceBuilder) -> impl AloStream<Value = Window<u64>> {
    (source.connect().await.unwrap().json::<u64>())
        .window(Duration::from_secs(100))
        .try_time(|second| Epoch::Seconds.time(*second as i64))
        .fold(
            || 0,
            |sum, second| *sum += second,
            |sum, other| *sum += other,
        )
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_prefetch_too_small_is_an_error_and_a_larger_one_then_gets_every_window() {
    let witness = RabbitWitness::shared().await;
    let queue = witness.queue("quorum").await;
    witness.fill(&queue, 0..1_000).await;
    let source = || {
        RabbitMq::new(witness.uri())
            .source(&queue)
            .until_caught_up()
    };

    let windows = sums(source().prefetch(50)).await;
    let error = soon(windows.map(drop).run()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Capacity);
    let text = format!("the prefetch of queue {queue} is too small for `window`: all 50 ");
    assert!(error.to_string().contains(&text), "{error}");
    witness.await_ready(&queue, 1_000).await;

    let mut counts = Vec::new();
    let windows = sums(source().prefetch(110))
        .await
        .map(|window| counts.push(window.count()));
    soon(windows.run()).await.unwrap();
    assert_eq!((counts, witness.ready(&queue).await), (vec![100; 10], 0));
    witness.delete(&queue).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn the_events_of_a_requeued_window_are_not_late_when_they_come_again() {
    let witness = RabbitWitness::shared().await;
    let queue = witness.queue("quorum").await;
    witness.fill(&queue, 0..300).await;
    let source = RabbitMq::new(witness.uri()).source(&queue).requeue_nacks();
    let windows = sums(source.prefetch(1_000)).await;

    let (control, mut failed, mut total) = (windows.control(), false, 0);
    let windows = windows.try_map(|window| {
        if !std::mem::replace(&mut failed, true) {
            return Err("the first attempt fails");
        }
        total += window.value();
        if total == (0..300).sum::<u64>() {
            control.stop();
        }
        Ok(())
    });
    soon(windows.run()).await.unwrap();
    assert_eq!((total, witness.ready(&queue).await), ((0..300).sum(), 0));
    witness.delete(&queue).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs RabbitMQ"]
async fn a_busy_queue_whose_messages_are_all_filtered_out_holds_no_window_open() {
    let witness = RabbitWitness::shared().await;
    let (events, busy) = (
        witness.queue("classic").await,
        witness.queue("classic").await,
    );
    let source = RabbitMq::new(witness.uri()).source(&events).queue(&busy);
    // Windows so long that only the next event closes one.
    let mut windows = (source.connect().await.unwrap())
        .filter(|delivery| delivery.queue() == events)
        .json::<i64>()
        .window(Duration::from_secs(1000))
        .try_time(|second| Epoch::Seconds.time(*second))
        .fold(|| (), |_, _| (), |_, _| ());
    let noise = async {
        loop {
            witness.fill(&busy, [0]).await;
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    let in_step = async {
        witness.fill(&events, [0]).await;
        for step in 1..=20 {
            witness.fill(&events, [step * 1000 + 100]).await;
            let result = windows.recv().await.unwrap().unwrap();
            assert_eq!(result.value().count(), 1);
            result.ack();
        }
    };
    tokio::select! {
        ended = soon(in_step) => ended,
        _ = noise => {}
    }
}
