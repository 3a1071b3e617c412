//! Confirms that never come.

use std::time::Duration;

use alo::ErrorKind;
use alo::testing::Topic;
use alo_tests::{PrivateRabbit, rabbitmqctl};

use super::sink::numbered;
use super::*;

const TIMEOUT: Duration = Duration::from_secs(2);

/// A queue that is not running is as a broker leaves one when it is killed just after declaring it:
/// its process is there, and does not answer.
async fn set_running(queue: &str, running: bool) {
    let verb = if running { "resume" } else { "suspend" };
    let call = format!("sys:{verb}('%2F_{queue}').");
    assert_eq!(rabbitmqctl(&["eval", &call]).await.trim(), "ok");
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_retry_that_is_never_confirmed_is_logged_and_then_an_error() {
    let log = Log::start();
    let (witness, rabbit, queue) = filled("quorum", 1).await;
    let source = rabbit.confirm_timeout(TIMEOUT).source(&queue);
    let mut source = source.retry([TIMEOUT]).connect().await.unwrap();
    let delay_queue = format!("{queue}-retry");
    set_running(&delay_queue, false).await;
    next(&mut source).await.nack("later");

    log.line_with(&["waiting for a confirm", &delay_queue])
        .await;
    let error = soon(source.map(drop).run()).await.unwrap_err();
    set_running(&delay_queue, true).await;
    let text = error.to_string();
    assert!(
        text.contains("not confirmed") && text.contains(&delay_queue),
        "{text}"
    );
    assert_eq!(witness.take_numbers(&queue, 1).await, [0]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_copy_counts_as_pending_until_it_is_confirmed() {
    let log = Log::start();
    let (witness, rabbit, queue) = filled("quorum", 1).await;
    let dead = witness.queue("quorum").await;
    let source = rabbit.source(&queue).dead_letter(&dead);
    let mut source = source.connect().await.unwrap();
    set_running(&dead, false).await;
    next(&mut source).await.nack("no");

    log.line_with(&["waiting for a confirm", &dead]).await;
    let control = source.control();
    assert_eq!(control.health().pending(), 1);
    assert!(control.health().oldest_unsettled().is_some());
    set_running(&dead, true).await;
    eventually(PATIENCE, "the confirm", async || {
        control.health().pending() == 0
    })
    .await;
    stop(source).await;
    assert_eq!(witness.ready(&queue).await, 0);
    assert!(witness.ready(&dead).await > 0);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_sink_whose_confirm_never_comes_fails_and_settles_nothing() {
    let (_witness, rabbit, queue) = filled("quorum", 0).await;
    let sink = rabbit.confirm_timeout(TIMEOUT).sink().connect().await;
    set_running(&queue, false).await;
    let topic = Topic::of([numbered(&queue, 7)]);
    let pipeline = topic.source().forward(sink.unwrap());
    let error = soon(pipeline).await.unwrap_err();
    set_running(&queue, true).await;
    assert_eq!(error.kind(), ErrorKind::Sink);
    assert!(error.to_string().contains("`confirm_timeout`"), "{error}");
    assert_eq!((topic.nacked().len(), topic.remaining().len()), (0, 1));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_confirm_that_never_comes_fails_the_send_and_the_pipeline_but_not_the_producer() {
    let (witness, rabbit, stuck) = filled("quorum", 0).await;
    let sound = witness.queue("classic").await;
    let producer = rabbit.confirm_timeout(TIMEOUT).producer().connect().await;
    let (producer, rows) = (producer.unwrap(), Topic::of([7]));
    set_running(&stuck, false).await;
    let send = producer.send(numbered(&stuck, 0));
    let source = rows.source().skip_nacks();
    let published = source.publish(producer.clone(), |n| numbered(&stuck, *n));
    let (sent, ran) = soon(futures::future::join(send, published.map(drop).run())).await;
    set_running(&stuck, true).await;
    for error in [sent.unwrap_err(), ran.unwrap_err()] {
        assert!(error.to_string().contains("`confirm_timeout`"), "{error}");
    }
    assert_eq!((rows.nacked(), rows.remaining()), (vec![], vec![7]));
    soon(producer.send(numbered(&sound, 1))).await.unwrap();
    assert_eq!(witness.take_numbers(&sound, 1).await, [1]);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_broker_that_is_killed_just_after_declaring_the_delay_queue_stalls_nothing() {
    let server = PrivateRabbit::up().await;
    let queue = RabbitWitness::at(server.uri()).await.queue("classic").await;
    let rabbit = RabbitMq::new(server.uri()).confirm_timeout(TIMEOUT);
    let source = rabbit.source(&queue).retry([Duration::ZERO]);
    let mut source = source.connect().await.unwrap();
    server.kill().await;
    server.start().await;
    let witness = RabbitWitness::at(server.uri()).await;
    witness.fill(&queue, [7]).await;
    next(&mut source).await.nack("later");

    // The queue is whole only if the broker happened to save it in time.
    match soon(source.recv()).await {
        Ok(retry) => retry.unwrap().ack(),
        Err(error) => {
            assert!(error.to_string().contains("not confirmed"), "{error}");
            drop(source);
            assert_eq!(witness.take_numbers(&queue, 1).await, [7]);
        }
    }
}
