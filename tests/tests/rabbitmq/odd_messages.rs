//! Messages that other clients can publish and ours cannot.

use std::time::Duration;

use alo::testing::Topic;
use alo_rabbitmq::{Exchange, Outgoing, Queue, Topology, Value, headers};
use alo_tests::unique;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::proxy::rewriting;
use super::*;

/// Stands in a property or a header name for what lapin would not send.
const MARK: &str = "<!>";

/// With this header named `big`, a message's properties fill a frame.
const FILLS_A_FRAME: usize = 131_032;

/// Publishes the number 7, with the bytes `to` wherever it has `from`.
async fn publish(queue: &str, properties: BasicProperties, from: &'static str, to: &'static [u8]) {
    let uri = rewriting(from.as_bytes(), to).await;
    let publisher = RabbitWitness::at(&uri).await;
    (publisher.publish(queue, [("7".to_owned(), properties)])).await;
}

fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    let mut table = FieldTable::default();
    table.insert(name.into(), value);
    BasicProperties::default().with_headers(table)
}

fn with_big_header(bytes: &[u8]) -> BasicProperties {
    with_header("big", AMQPValue::ByteArray(bytes.into()))
}

async fn read_all(rabbit: &RabbitMq, queue: &str) -> Vec<Delivery> {
    let source = rabbit.source(queue).until_caught_up();
    let mut all = Vec::new();
    let reading = source.connect().await.unwrap().map(|one| all.push(one));
    soon(reading.run()).await.unwrap();
    all
}

async fn dead_letter(properties: BasicProperties, in_place_of_mark: &'static [u8; 3]) -> Delivery {
    let (witness, rabbit, queue) = filled("quorum", 0).await;
    let dead = witness.queue("quorum").await;
    publish(&queue, properties, MARK, in_place_of_mark).await;
    let source = rabbit.source(&queue).retry([Duration::ZERO]);
    let source = source.dead_letter(&dead).connect().await.unwrap();
    let failing = source.try_map(|_| Err::<(), _>("e".repeat(1000)));
    let letter = failing.run().until(witness.await_ready(&dead, 1));
    soon(letter).await.unwrap();

    let [letter] = read_all(&rabbit, &dead).await.try_into().unwrap();
    assert_eq!((number(&letter), witness.ready(&queue).await), (7, 0));
    letter
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_nul_in_a_property_or_header_name_does_not_prevent_a_dead_letter() {
    let properties = with_header(MARK, AMQPValue::LongInt(12)).with_correlation_id(MARK.into());
    let letter = dead_letter(properties.with_message_id("id".into()), b"a\0b").await;
    let properties = letter.properties();
    assert_eq!(properties.message_id(), Some("id"));
    assert_eq!(
        properties.headers()[headers::ORIGIN_PROPERTIES],
        Value::Table([("correlation_id".to_owned(), "a\0b".into())].into())
    );
    assert_eq!(
        properties.headers()[headers::ORIGIN_HEADERS],
        Value::Array(vec![Value::Array(vec!["a\0b".into(), 12.into()])])
    );
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_dead_letter_with_no_room_for_its_error_goes_without() {
    let big = vec![0; (128 << 10) - 1000];
    let letter = dead_letter(with_big_header(&big), b"a\0b").await;
    assert_eq!(letter.header("big"), Some(&*big));
    assert_eq!(letter.header(headers::ATTEMPTS), Some(&b"1"[..]));
    assert_eq!(letter.header(headers::ERROR), None);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_dead_letter_with_no_room_at_all_keeps_its_own_headers() {
    let big = vec![1; FILLS_A_FRAME];
    let letter = dead_letter(with_big_header(&big), b"a\0b").await;
    assert_eq!(letter.header("big"), Some(&*big));
    assert_eq!(letter.header(headers::ORIGIN_QUEUE), None);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_redelivery_that_outgrows_a_frame_is_read_and_so_are_its_neighbours() {
    let (witness, rabbit, queue) = filled("quorum", 0).await;
    let big = vec![1; FILLS_A_FRAME];
    (witness.publish(&queue, [("0".to_owned(), with_big_header(&big))])).await;
    witness.fill(&queue, 1..101).await;
    let mut source = rabbit.source(&queue).connect().await.unwrap();
    let messages = next_few(&mut source, 101).await;
    source.control().stop();
    messages.into_iter().for_each(Alo::release);
    stop(source).await;
    witness.await_ready(&queue, 101).await;

    let all = read_all(&rabbit, &queue).await;
    assert_eq!(all.iter().map(number).collect::<Vec<_>>(), range(0..101));
    assert!(all[0].is_redelivered());
    assert_eq!(all[0].header("big"), Some(&*big));
}

on_both_kinds! {
    async fn a_binary_correlation_id_is_set_aside_and_the_queue_moves(kind) {
        const ID: &[u8; 16] = b"\xff\xfe\x00\x80binary-uuid\xc3";
        let (witness, rabbit, queue) = filled(kind, 0).await;
        let properties = BasicProperties::default().with_correlation_id("<sixteen--bytes>".into());
        publish(&queue, properties.with_reply_to("me".into()), "<sixteen--bytes>", ID).await;
        witness.fill(&queue, [8]).await;

        let [odd, plain] = read_all(&rabbit, &queue).await.try_into().unwrap();
        assert_eq!((number(&odd), number(&plain)), (7, 8));
        let properties = odd.properties();
        assert_eq!((properties.correlation_id(), properties.reply_to()), (None, Some("me")));
        assert_eq!(
            properties.headers()[headers::ORIGIN_PROPERTIES],
            Value::Table([("correlation_id".to_owned(), ID[..].into())].into())
        );
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn names_and_properties_that_are_not_utf_8_survive_a_retry_and_a_dead_letter() {
    let properties = with_header(MARK, AMQPValue::LongInt(12)).with_message_id(MARK.into());
    let letter = dead_letter(properties, b"\xff\xfe\xfd").await;
    let (all, raw) = (letter.properties().headers(), &b"\xff\xfe\xfd"[..]);
    assert_eq!(letter.header(headers::ATTEMPTS), Some(&b"2"[..]));
    assert_eq!(
        all[headers::ORIGIN_PROPERTIES],
        Value::Table([("message_id".to_owned(), raw.into())].into())
    );
    assert_eq!(
        all[headers::ORIGIN_HEADERS],
        Value::Array(vec![Value::Array(vec![raw.into(), 12.into()])])
    );
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_header_that_is_nested_a_thousand_deep_is_read() {
    let (_witness, rabbit, queue) = filled("classic", 0).await;
    let wrap = |inner: Vec<u8>| [&b"A"[..], &(inner.len() as u32).to_be_bytes(), &inner].concat();
    let nested = (0..1000).fold(b"V".to_vec(), |inner, _| wrap(inner));
    // Bytes and an array differ only in the letter of their type, which follows the name.
    publish(&queue, with_big_header(&nested), "bigx", b"bigA").await;
    let [deep] = read_all(&rabbit, &queue).await.try_into().unwrap();
    assert_eq!(number(&deep), 7);
    assert!(matches!(
        deep.properties().headers()["big"],
        Value::Array(_)
    ));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_routing_key_that_is_not_utf_8_is_shown_with_replacements() {
    let (witness, rabbit) = shared().await;
    let (exchange, queue) = (unique("fanout"), unique("classic"));
    let topology = Topology::new().exchange(Exchange::fanout(&exchange));
    let rabbit = rabbit.topology(topology.queue(Queue::classic(&queue).bind(&exchange, "")));
    rabbit.declare().await.unwrap();
    let publisher = RabbitMq::new(rewriting(MARK.as_bytes(), b"a\xffb").await);
    let message = Topic::of([Outgoing::to(exchange, MARK).payload("7")]);
    let sink = publisher.sink().connect().await.unwrap();
    soon(message.source().forward(sink)).await.unwrap();

    let [odd] = read_all(&rabbit, &queue).await.try_into().unwrap();
    assert_eq!((number(&odd), odd.routing_key()), (7, "a\u{fffd}b"));
    assert_eq!(
        odd.properties().headers()[headers::ORIGIN_PROPERTIES],
        Value::Table([("routing_key".to_owned(), b"a\xffb"[..].into())].into())
    );
    assert_eq!(witness.ready(&queue).await, 0);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_message_with_no_room_for_a_retry_is_requeued_and_outlasts_the_delivery_limit() {
    let (witness, rabbit, queue) = filled("quorum", 0).await;
    let big = vec![1; FILLS_A_FRAME];
    (witness.publish(&queue, [("7".to_owned(), with_big_header(&big))])).await;
    let source = rabbit.source(&queue).retry([Duration::ZERO]);
    let source = source
        .requeue_nacks()
        .requeue_delay(Duration::from_millis(1));
    for _ in 0..12 {
        let mut source = source.clone().connect().await.unwrap();
        next(&mut source).await.nack("again");
        let again = next(&mut source).await;
        source.control().stop();
        again.release();
        stop(source).await;
    }
    witness.await_ready(&queue, 1).await;
    let [kept] = read_all(&rabbit, &queue).await.try_into().unwrap();
    assert_eq!((number(&kept), kept.header("big")), (7, Some(&*big)));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_request_with_a_binary_correlation_id_or_address_gets_no_reply_without_it() {
    let (_witness, rabbit, queue) = filled("classic", 0).await;
    let request = |to: &str, id: &str| {
        let properties = BasicProperties::default().with_reply_to(to.into());
        properties.with_correlation_id(id.into())
    };
    publish(&queue, request("answers", MARK), MARK, b"a\xffb").await;
    publish(&queue, request("answers", MARK), MARK, b"a\0b").await;
    publish(&queue, request(MARK, "7"), MARK, b"a\xffb").await;
    let requests: [_; 3] = read_all(&rabbit, &queue).await.try_into().unwrap();
    let names = ["correlation_id", "correlation_id", "reply_to"];
    for (request, name) in requests.iter().zip(names) {
        let error = Outgoing::reply(request).unwrap_err();
        let names_it = error.to_string().contains(&format!("`{name}` is binary"));
        assert!(names_it && error.is_permanent(), "{error}");
    }
}
