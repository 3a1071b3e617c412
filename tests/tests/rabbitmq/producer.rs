//! The producer, replies, and `publish`.

use alo::testing::{Collector, Topic};
use alo_rabbitmq::Outgoing;
use alo_tests::unique;
use futures::future::{join_all, try_join_all};
use futures::{FutureExt, StreamExt};
use lapin::options::BasicConsumeOptions;
use lapin::{BasicProperties, Connection};

use super::proxy::{Mode, Proxy};
use super::sink::numbered;
use super::*;

on_both_kinds! {
    async fn sends_keep_the_order_of_the_calls_through_a_full_queue(kind) {
        let (witness, rabbit, queue) = filled(kind, 0).await;
        let producer = rabbit.producer().max_in_flight(7).connect().await.unwrap();
        let sends: Vec<_> = (0..100).map(|n| producer.send(numbered(&queue, n))).collect();
        for send in sends.into_iter().rev() {
            soon(send).await.unwrap();
        }
        assert_eq!(witness.take_numbers(&queue, 100).await, range(0..100));
    }

    async fn publish_goes_on_in_order_with_what_was_routed_and_nacks_the_rest(kind) {
        let (witness, rabbit, queue) = filled(kind, 0).await;
        let (rows, sent, nowhere) = (Topic::of(0..600), Collector::new(), unique("nowhere"));
        let producer = rabbit.producer().max_in_flight(50).connect().await.unwrap();
        let message = |n: &u64| numbered(if n % 3 == 1 { &nowhere } else { &queue }, *n);
        let published = rows.source().skip_nacks().publish(producer, message);
        soon(published.map(|(n, ())| n).forward(sent.clone())).await.unwrap();
        let (lost, routed): (Vec<u64>, Vec<u64>) = (0..600).partition(|n| n % 3 == 1);
        assert_eq!((rows.nacked(), sent.values()), (lost, routed.clone()));
        assert_eq!(witness.take_numbers(&queue, 400).await, routed);
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_bad_message_fails_its_own_send_and_no_other() {
    let (witness, rabbit, queue) = filled("classic", 0).await;
    let producer = rabbit.producer().connect().await.unwrap();
    let bad = [
        (Outgoing::to_queue(unique("nowhere")), "unroutable"),
        (Outgoing::to(unique("missing"), ""), "no exchange"),
        (Outgoing::to_queue("q".repeat(300)), "255 bytes"),
    ];
    for (n, (message, cause)) in (0..).zip(bad) {
        let sends = [message, numbered(&queue, n)].map(|message| producer.send(message));
        let [bad, good] = soon(join_all(sends)).await.try_into().unwrap();
        let error = bad.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        good.unwrap();
    }
    drop(producer.send(numbered(&queue, 3)));
    drop(producer.send(Outgoing::to_queue(unique("nowhere"))));
    let error = soon(producer.close()).await.unwrap_err().to_string();
    assert!(error.contains("1 send failed") && error.contains("unroutable"));
    assert_eq!(witness.take_numbers(&queue, 4).await, range(0..4));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn sends_wait_through_an_outage_and_are_then_confirmed_in_order() {
    let (witness, _, queue) = filled("classic", 0).await;
    let proxy = Proxy::start().await;
    let producer = RabbitMq::new(proxy.uri()).producer().max_in_flight(3);
    let producer = producer.connect().await.unwrap();
    proxy.set(Mode::Silent);
    tokio::task::yield_now().await;
    let mut sends = try_join_all((0..10).map(|n| producer.send(numbered(&queue, n))));
    for mode in [Mode::Down, Mode::Open] {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        assert!((&mut sends).now_or_never().is_none());
        proxy.set(mode);
    }
    soon(sends).await.unwrap();
    assert_eq!(witness.take_numbers(&queue, 10).await, range(0..10));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_reply_reaches_a_queue_or_a_direct_reply_to_with_its_correlation_id() {
    const DIRECT: &str = "amq.rabbitmq.reply-to";
    let (witness, rabbit, requests) = filled("classic", 0).await;
    let connection = Connection::connect(witness.uri(), Default::default()).await;
    let connection = connection.unwrap();
    for address in [&*witness.queue("classic").await, DIRECT] {
        let client = connection.create_channel().await.unwrap();
        let options = BasicConsumeOptions {
            no_ack: true,
            ..Default::default()
        };
        let answers = client.basic_consume(address.into(), "".into(), options, Default::default());
        let mut answers = answers.await.unwrap();
        let properties = BasicProperties::default().with_reply_to(address.into());
        let properties = properties.with_correlation_id("é7".into());
        let (exchange, key) = ("".into(), requests.as_str().into());
        let asked = client.basic_publish(exchange, key, Default::default(), b"20", properties);
        asked.await.unwrap();
        witness.await_ready(&requests, 1).await;

        let source = rabbit.source(&requests).until_caught_up().connect().await;
        let producer = rabbit.producer().connect().await.unwrap();
        let served = source.unwrap().publish(producer, |request| {
            Outgoing::reply(request).map(|reply| reply.payload((number(request) + 1).to_string()))
        });
        soon(served.map(drop).run()).await.unwrap();
        let answer = soon(answers.next()).await.unwrap().unwrap();
        let id = answer.properties.correlation_id().as_ref().unwrap();
        assert_eq!((&*answer.data, id.as_str()), (&b"21"[..], "é7"));
    }
}

#[test]
fn a_delivery_with_no_address_cannot_be_answered() {
    let request = || Delivery::builder("requests");
    for request in [
        request(),
        request().with_properties(|p| p.with_reply_to("")),
    ] {
        let error = Outgoing::reply(&request.build()).unwrap_err();
        assert!(error.is_permanent() && error.to_string().contains("no `reply_to`"));
    }
}
