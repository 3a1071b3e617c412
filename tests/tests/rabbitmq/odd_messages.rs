//! Messages that other clients can publish and ours cannot.

use alo::ErrorKind;
use alo_rabbitmq::{Queue, Topology, Value, headers};
use alo_tests::unique;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::proxy::rewriting;
use super::*;

/// Stands in a property or a header name for what lapin would not send.
const MARK: &str = "<!>";

async fn publish(queue: &str, properties: BasicProperties, in_place_of_mark: &'static [u8; 3]) {
    let uri = rewriting(MARK.as_bytes(), in_place_of_mark).await;
    let publisher = RabbitWitness::at(&uri).await;
    (publisher.publish(queue, [("7".to_owned(), properties)])).await;
}

fn with_header(name: &str, value: AMQPValue) -> BasicProperties {
    let mut table = FieldTable::default();
    table.insert(name.into(), value);
    BasicProperties::default().with_headers(table)
}

async fn dead_letter(properties: BasicProperties) -> Delivery {
    let (witness, rabbit, queue) = filled("quorum", 0).await;
    let dead = witness.queue("quorum").await;
    publish(&queue, properties, b"a\0b").await;
    let source = rabbit.source(&queue).dead_letter(&dead).until_caught_up();
    let failing = (source.connect().await.unwrap()).try_map(|_| Err::<(), _>("e".repeat(1000)));
    soon(failing.run()).await.unwrap();

    let mut letters = rabbit.source(&dead).connect().await.unwrap();
    let (letter, ack) = next(&mut letters).await.into_parts();
    ack.ack();
    stop(letters).await;
    assert_eq!((number(&letter), witness.ready(&queue).await), (7, 0));
    letter
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_nul_in_a_property_or_header_name_does_not_prevent_a_dead_letter() {
    let properties = with_header(MARK, AMQPValue::LongInt(12)).with_correlation_id(MARK.into());
    let letter = dead_letter(properties.with_message_id("id".into())).await;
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
    let big = vec![0; (128 << 10) - 1600];
    let letter = dead_letter(with_header("big", AMQPValue::ByteArray(big.clone().into()))).await;
    assert_eq!(letter.header("big"), Some(&*big));
    assert_eq!(letter.header(headers::ATTEMPTS), Some(&b"1"[..]));
    assert_eq!(letter.header(headers::ERROR), None);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_property_that_is_not_utf_8_is_named_until_the_broker_dead_letters_the_message() {
    let (witness, rabbit) = shared().await;
    let (queue, dead) = (unique("quorum"), unique("dead"));
    let limited = Queue::quorum(&queue).argument("x-delivery-limit", 1);
    let rabbit = rabbit.topology(Topology::new().queue(limited.broker_dead_letter(&dead)));
    rabbit.declare().await.unwrap();
    let properties = BasicProperties::default().with_correlation_id(MARK.into());
    publish(&queue, properties, b"\xff\xfe\xfd").await;

    let source = rabbit.source(&queue).connect().await.unwrap();
    let error = soon(source.map(drop).run()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Source);
    assert!(error.to_string().contains("not UTF-8"), "{error}");
    eventually(PATIENCE, "a dead letter", async || {
        let source = rabbit.source(&queue).until_caught_up().connect().await;
        let _ = soon(source.unwrap().map(drop).run()).await;
        witness.ready(&dead).await == 1
    })
    .await;
}
