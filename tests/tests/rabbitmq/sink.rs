//! Confirms, returns, refusals and the protocol's limits.

use alo::testing::Topic;
use alo_rabbitmq::{Exchange, Outgoing, Properties, Queue, Table, Topology, Value};
use alo_tests::unique;
use lapin::types::AMQPValue;

use super::*;

pub(crate) fn numbered(queue: &str, n: u64) -> Outgoing {
    Outgoing::to_queue(queue).payload(n.to_string())
}

/// Publishes what `make` gives for each number below `count`, and goes on after a nack.
async fn publish(rabbit: &RabbitMq, count: u64, make: impl FnMut(u64) -> Outgoing) -> Topic<u64> {
    let topic = Topic::of(0..count);
    let sink = rabbit.sink().connect().await.unwrap();
    let pipeline = topic.source().skip_nacks().map(make).forward(sink);
    soon(pipeline).await.unwrap();
    topic
}

on_both_kinds! {
    async fn exactly_the_unroutable_publishes_are_nacked(kind) {
        let (witness, rabbit, queue) = filled(kind, 0).await;
        let nowhere = unique("nowhere");
        let topic = publish(&rabbit, 3000, |n| numbered(if n % 3 == 1 { &nowhere } else { &queue }, n)).await;
        let (lost, routed): (Vec<u64>, Vec<u64>) = (0..3000).partition(|n| n % 3 == 1);
        assert_eq!((topic.nacked(), topic.acked()), (lost, routed.clone()));
        assert_eq!(witness.take_numbers(&queue, 2000).await, routed);
        let error = topic.errors()[0].to_string();
        assert!(error.contains(&format!("exchange \"\" with routing key \"{nowhere}\"")), "{error}");
    }

    async fn what_a_full_queue_refuses_is_nacked(kind) {
        let (witness, rabbit) = shared().await;
        let queue = witness.queue_with(kind, &[
            ("x-max-length", AMQPValue::LongInt(10)),
            ("x-overflow", AMQPValue::LongString("reject-publish".into())),
        ]).await;
        let topic = Topic::of(0..100);
        let sink = rabbit.sink().max_in_flight(5).connect().await.unwrap();
        soon(topic.source().skip_nacks().map(|n| numbered(&queue, n)).forward(sink)).await.unwrap();
        let acked = topic.acked();
        assert!(acked.len() < 100 && acked.len() + topic.nacked().len() == 100);
        assert_eq!(witness.take_numbers(&queue, acked.len() as u32).await, acked);
    }

    async fn every_property_and_header_type_comes_back(kind) {
        let (_witness, rabbit, queue) = filled(kind, 0).await;
        let scalars: [Value; 15] = [
            Value::Void, true.into(), (-8i8).into(), 200u8.into(), (-16i16).into(), 60_000u16.into(),
            (-32).into(), u32::MAX.into(), i64::MIN.into(), 1.5f32.into(), 2.5.into(),
            Value::Decimal { scale: 2, value: 1999 }, Value::Timestamp(1_700_000_000),
            "é".into(), vec![0u8, 255].into(),
        ];
        let table: Table = (0..).map(|n: u8| format!("h{n}")).zip(scalars.clone()).collect();
        let properties = (table.clone().into_iter())
            .fold(Properties::new(), |all, (name, value)| all.with_header(name, value))
            .with_header("array", scalars.to_vec()).with_header("table", table)
            .with_content_type("text/plain").with_content_encoding("gzip").with_correlation_id("c")
            .with_reply_to("r").with_expiration("600000").with_message_id("m").with_kind("k")
            .with_user_id("guest").with_app_id("a").with_cluster_id("x")
            .with_priority(3).with_timestamp(1_700_000_001);
        publish(&rabbit, 1, |n| numbered(&queue, n).with_properties(|_| properties.clone())).await;

        let mut source = rabbit.source(&queue).connect().await.unwrap();
        let message = next(&mut source).await;
        assert_eq!(*message.value().properties(), properties.with_persistent(true));
        message.ack();
        stop(source).await;
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_message_that_the_protocol_or_the_broker_forbids_fails_alone() {
    let (witness, rabbit, queue) = filled("classic", 0).await;
    let long = "é".repeat(200);
    let good = |n| numbered(&queue, n);
    let nested = (0..200).fold(Value::Void, |inner, _| vec![inner].into());
    let bad = [
        (Outgoing::to_queue(&long), "the routing key must be"),
        (Outgoing::to(&long, "k"), "the exchange's name must be"),
        (good(0).header(&long, 1), "name must be at most 255"),
        (good(0).header("big", vec![0u8; 200_000]), "the limit is"),
        (good(0).header("ratio", f64::NAN), "must be finite"),
        (good(0).header("deep", nested), "serialise"),
        (
            good(0).with_properties(|p| p.with_app_id(&long)),
            "`app_id`",
        ),
        (Outgoing::to(unique("missing"), "k"), "no exchange"),
        (
            good(0).with_properties(|p| p.with_user_id("ann")),
            "user_id",
        ),
        (
            good(0).with_properties(|p| p.with_expiration("soon")),
            "expiration",
        ),
        (good(0).payload(vec![0; 17 << 20]), "max size"),
    ];
    let topic = publish(&rabbit, 3 * bad.len() as u64, |n| match n % 3 {
        1 => bad[n as usize / 3].0.clone(),
        _ => good(n),
    })
    .await;

    let (failed, passed): (Vec<u64>, Vec<u64>) =
        (0..3 * bad.len() as u64).partition(|n| n % 3 == 1);
    assert_eq!((topic.nacked(), topic.acked()), (failed, passed.clone()));
    let never_written = 7;
    for (index, (error, (_, cause))) in topic.errors().iter().zip(&bad).enumerate() {
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.is_permanent(), index < never_written, "{error}");
    }
    let mut stored = sorted(
        witness
            .take_numbers(&queue, witness.ready(&queue).await)
            .await,
    );
    stored.dedup();
    assert_eq!(stored, passed);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn declared_bindings_route_and_a_retry_keeps_its_routing_key() {
    let (witness, rabbit) = shared().await;
    let (shop, by_header) = (unique("shop"), unique("headers"));
    let (orders, acme) = (unique("orders"), unique("acme"));
    let tenant = Table::from([("tenant".to_owned(), "acme".into())]);
    let topology = Topology::new()
        .exchange(Exchange::topic(&shop).argument("alternate-exchange", &*by_header))
        .exchange(Exchange::headers(&by_header))
        .queue(Queue::quorum(&orders).bind(&shop, "order.*"))
        .queue(Queue::classic(&acme).bind_with(&by_header, "", tenant));
    let rabbit = rabbit.topology(topology);

    let topic = Topic::of([
        Outgoing::to(&shop, "order.paid").payload("0"),
        Outgoing::to(&shop, "other")
            .header("tenant", "acme")
            .payload("1"),
        Outgoing::to(&shop, "other").payload("2"),
    ]);
    let sink = rabbit.sink().discard_unroutable().connect().await.unwrap();
    soon(topic.source().forward(sink)).await.unwrap();
    assert_eq!(topic.acked().len(), 3);
    assert_eq!(witness.take_numbers(&acme, 1).await, [1]);

    let source = rabbit.source(&orders).retry([std::time::Duration::ZERO]);
    let mut source = source.connect().await.unwrap();
    next(&mut source).await.nack("once");
    let (retry, ack) = next(&mut source).await.into_parts();
    assert_eq!(
        (retry.exchange(), retry.routing_key()),
        (&*shop, "order.paid")
    );
    ack.ack();
    stop(source).await;
}
