//! The schema's id in a header, with no prefix before the body.

use crate::refusals::fails_the_pipeline;
use crate::support::*;

const VALUE: &str = "__value_schema_id";
const KEY: &str = "__key_schema_id";

/// The version, and a GUID whose bytes count up from `first`.
fn header(first: u8, indexes: &[u8]) -> Vec<u8> {
    let guid = Vec::from_iter(first..first + 16);
    [&[1], &guid[..], indexes].concat()
}

const GUID_0: &str = "00010203-0405-0607-0809-0a0b0c0d0e0f";
const GUID_16: &str = "10111213-1415-1617-1819-1a1b1c1d1e1f";

fn route(guid: &str) -> String {
    format!("GET /schemas/guids/{guid}")
}

fn message(body: &'static [u8], header: Vec<u8>) -> TestMessage {
    TestMessage::new(body).with_header(VALUE, header)
}

#[tokio::test]
async fn avro_keys_and_values_beside_prefixed_ones() {
    let mock = Mock::new();
    mock.route(route(GUID_0), Reply::avro(LONG));
    mock.route(route(GUID_16), Reply::avro(r#""string""#));
    let keyed = |it: TestMessage| it.with_key("\x02a").with_header(KEY, header(16, &[]));
    let topic = Topic::of([
        keyed(message(&[6], header(0, &[]))),
        keyed(long(1, 4)),
        // This body begins as a prefix does.
        message(&[0], header(0, &[])),
        TestMessage::tombstone().with_header(VALUE, header(0, &[])),
    ]);
    let registry = mock.registry();
    let keys = (topic.source()).decode_key(&registry, Format::<String>::avro());
    let both = keys.decode_record(&registry, Format::<i64>::avro());
    let pairs = start(both.map(|it| json!([it.record.key, it.value]))).end();
    let expected = json!([["a", 3], ["a", 4], [null, 0], [null, null]]);
    assert_eq!(Value::from(pairs.await.unwrap()), expected);
    let lines = [&route(GUID_16), &route(GUID_0), "GET /schemas/ids/1"];
    assert_eq!(mock.lines(), lines);
}

#[tokio::test]
async fn protobuf_has_its_indexes_in_the_header() {
    let schema = r#"syntax = "proto3";
        message A { int64 a = 1; }
        message B { int64 b = 1; message C { int64 c = 1; } }"#;
    let mock = Mock::new();
    let reply = Reply::ok(json!({"schema": schema, "schemaType": "PROTOBUF"}));
    mock.route(route(GUID_0), reply);
    let reader = mock.registry().reader(Format::generic());
    let indexes: [&[u8]; 4] = [&[0], &[], &[2, 2], &[4, 2, 0]];
    for (indexes, field) in indexes.into_iter().zip(["a", "a", "b", "c"]) {
        let message = message(&[8, 5], header(0, indexes))
            .with_key(&[8, 6][..])
            .with_header(KEY, header(0, indexes));
        let value = reader.value(&message).await.unwrap();
        assert_eq!(value, Some(json!({field: 5})));
        assert_eq!(reader.key(&message).await.unwrap(), Some(json!({field: 6})));
    }
    for (indexes, cause) in [(&[4, 2][..], "malformed"), (&[2, 8], "no message at")] {
        let message = message(&[8, 5], header(0, indexes));
        let error = reader.value(&message).await.unwrap_err();
        assert!(error.is_permanent());
        assert_says(error, cause);
    }
    assert_eq!(mock.lines(), [route(GUID_0)]);
}

#[tokio::test]
async fn a_malformed_header_nacks_its_message_with_no_request() {
    let mock = Mock::new();
    let short = header(0, &[])[..16].to_vec();
    let headers = [vec![], vec![1], short, vec![2; 17], GUID_0.into()];
    let topic = Topic::of(headers.map(|header| message(&[6], header)));
    let running = start(topic.source().skip_nacks().longs(&mock.registry()));
    assert!(running.end().await.unwrap().is_empty());
    assert_eq!(topic.errors().len(), 5);
    for error in topic.errors() {
        assert!(error.is_permanent());
        assert_says(error, "the header `__value_schema_id` is not a schema id");
    }
    assert!(mock.lines().is_empty());
}

#[tokio::test]
async fn an_unknown_guid_is_the_messages_fault() {
    let reader = Mock::new().registry().reader(Format::generic());
    let message = message(&[6], header(0, &[]));
    let error = reader.value(&message).await.unwrap_err();
    assert!(error.is_permanent() && !error.is_fatal());
    assert_says(error, &format!("schema id {GUID_0}: the registry does not"));
}

#[tokio::test]
async fn a_registry_without_guids_fails_the_pipeline() {
    let mock = Mock::new();
    mock.route(route(GUID_0), Reply::error(404, "HTTP 404 Not Found"));
    let error = fails_the_pipeline(&mock.registry(), message(&[6], header(0, &[]))).await;
    let advice = format!("that it has GUIDs: a record's header has {GUID_0}");
    assert_says(error, &advice);
}
