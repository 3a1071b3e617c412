//! Bounds on what a registry or a message can make the client hold.

use std::time::Duration;

use crate::support::*;

/// A JSON Schema of two bytes that refers to these subjects, each under an empty name.
fn referring(subjects: &[&str]) -> Reply {
    let link = |subject| json!({"name": "", "subject": subject, "version": 1});
    let links = Vec::from_iter(subjects.iter().map(link));
    Reply::ok(json!({"schema": "{}", "schemaType": "JSON", "references": links}))
}

fn version(subject: &str) -> String {
    format!("GET /subjects/{subject}/versions/1?deleted=true")
}

async fn read_json(builder: RegistryBuilder) -> Result<Option<Value>, Error> {
    let reader = builder.build().unwrap().reader(Format::generic());
    in_time(reader.value(&TestMessage::new(framed(1, b"7")))).await
}

#[track_caller]
fn assert_nacks<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.is_permanent() && !error.is_fatal(), "{error}");
    assert_says(&error, "schema id 1:");
    assert_says(&error, cause);
}

#[tokio::test]
async fn a_schema_may_be_as_large_as_the_limit_and_is_not_downloaded_twice_if_larger() {
    let mock = Mock::new();
    let limited = |bytes| mock.builder().max_schema_bytes(bytes).build().unwrap();
    assert_eq!(read(&limited(LONG.len()), 1).await.unwrap(), 7);
    let registry = limited(LONG.len() - 1);
    for _ in 0..2 {
        assert_nacks(read(&registry, 1).await, "`max_schema_bytes`, which is 5");
    }
    assert_eq!(mock.ids(), [1, 1]);
}

#[tokio::test]
async fn references_count_towards_the_size() {
    let mock = Mock::new();
    mock.schema(1, referring(&["a"]));
    mock.route(version("a"), referring(&[]));
    let limited = |bytes| read_json(mock.builder().max_schema_bytes(bytes));
    assert_eq!(limited(5).await.unwrap(), Some(json!(7)));
    assert_nacks(limited(4).await, "`max_schema_bytes`");
}

#[tokio::test]
async fn an_endless_body_is_not_read_to_its_end() {
    let mock = Mock::new();
    let registry = mock.builder().max_schema_bytes(1000).build().unwrap();
    let schema = Reply::new(200, r#"{"schema": ""#);
    mock.schema(1, schema.ending(Ending::Endless));
    assert_nacks(read(&registry, 1).await, "`max_schema_bytes`");
    mock.schema(2, Reply::error(401, "No").ending(Ending::Endless));
    assert_says(read(&registry, 2).await.unwrap_err(), "401");
}

#[tokio::test]
async fn references_are_followed_as_deep_as_the_limit() {
    let mock = Mock::new();
    mock.schema(1, referring(&["1"]));
    for depth in 1..64 {
        let next = referring(&[&(depth + 1).to_string()]);
        mock.route(version(&depth.to_string()), next);
    }
    mock.route(version("64"), referring(&[]));
    let limited = |depth| read_json(mock.builder().max_reference_depth(depth));
    assert_eq!(limited(64).await.unwrap(), Some(json!(7)));
    assert_nacks(limited(63).await, "`max_reference_depth`, which is 63");
    assert_nacks(limited(0).await, "`max_reference_depth`, which is 0");
}

#[tokio::test]
async fn a_cycle_of_references_ends() {
    let mock = Mock::new();
    mock.schema(1, referring(&["a"]));
    mock.route(version("a"), referring(&["b", "b"]));
    mock.route(version("b"), referring(&["a", "a"]));
    assert_nacks(read_json(mock.builder()).await, "`max_reference_depth`");
    assert_eq!(mock.lines().len(), 33);
}

#[tokio::test]
async fn the_foot_of_a_diamond_is_fetched_once() {
    let record = |name: &str, parts: &[&str]| {
        let field = |part: &&str| json!({"name": part.to_lowercase(), "type": part});
        let link = |part: &&str| json!({"name": part, "subject": part, "version": 1});
        let fields = match parts {
            [] => vec![field(&"long")],
            _ => parts.iter().map(field).collect(),
        };
        let schema = json!({"type": "record", "name": name, "fields": fields}).to_string();
        let links = Vec::from_iter(parts.iter().map(link));
        Reply::ok(json!({"schema": schema, "references": links}))
    };
    let mock = Mock::new();
    mock.schema(1, record("Top", &["Left", "Right"]));
    mock.route(version("Left"), record("Left", &["Foot"]));
    mock.route(version("Right"), record("Right", &["Foot"]));
    mock.route(version("Foot"), record("Foot", &[]));
    let reader = mock.registry().reader(Format::generic());
    let value = reader.value(&TestMessage::new(framed(1, &[2, 4]))).await;
    let expected = json!({"left": {"foot": {"long": 1}}, "right": {"foot": {"long": 2}}});
    assert_eq!(value.unwrap(), Some(expected));
    assert_eq!(mock.lines()[1..], ["Left", "Foot", "Right"].map(version));
}

#[tokio::test]
async fn the_depth_counts_through_a_reference_that_was_fetched_before() {
    let mock = Mock::new();
    mock.schema(1, referring(&["a", "b", "c"]));
    mock.route(version("a"), referring(&[]));
    mock.route(version("b"), referring(&["a"]));
    mock.route(version("c"), referring(&["b"]));
    let limited = |depth| read_json(mock.builder().max_reference_depth(depth));
    assert_eq!(limited(3).await.unwrap(), Some(json!(7)));
    assert_nacks(limited(2).await, "`max_reference_depth`, which is 2");
}

#[tokio::test]
async fn there_may_be_two_thousand_references() {
    let mock = Mock::new();
    mock.route(version("a"), referring(&[]));
    mock.schema(1, referring(&["a"; 2_000]));
    assert_eq!(read_json(mock.builder()).await.unwrap(), Some(json!(7)));
    mock.schema(1, referring(&["a"; 2_001]));
    assert_nacks(read_json(mock.builder()).await, "more than 2000 references");
}

#[tokio::test]
async fn a_missing_reference_is_named_and_a_wrong_url_is_not_taken_for_one() {
    let mock = Mock::new();
    mock.schema(1, referring(&["a/b"]));
    mock.route(version("a%2Fb"), Reply::error(40402, "Version not found"));
    let cause = "version 1 of the subject \"a/b\": the registry does not have it: Version not";
    assert_nacks(read_json(mock.builder()).await, cause);
    mock.route(version("a%2Fb"), Reply::new(404, "<html>"));
    assert!(read_json(mock.builder()).await.unwrap_err().is_fatal());
}

#[tokio::test]
async fn a_payload_over_the_limit_is_nacked() {
    let mock = Mock::new();
    let registry = mock.builder().max_payload_bytes(2).build().unwrap();
    let reader = registry.reader(Format::<i64>::avro());
    let over = framed(1, &[0x80, 0x80, 1]);
    let message = TestMessage::new(framed(1, &[0x80, 1])).with_key(over.clone());
    assert_eq!(reader.value(&message).await.unwrap(), Some(64));
    assert_nacks(reader.key(&message).await, "the key is over");
    let cause = "the payload is over `max_payload_bytes`, which is 2";
    assert_nacks(reader.value(&TestMessage::new(over)).await, cause);
}

#[tokio::test]
async fn impossible_settings_are_named() {
    let mock = Mock::new();
    let new = || mock.builder();
    for (builder, setting) in [
        (new().request_timeout(Duration::ZERO), "`request_timeout`"),
        (new().max_cached_schemas(0), "`max_cached_schemas`"),
        (new().max_schema_bytes(0), "`max_schema_bytes`"),
        (new().max_payload_bytes(0), "`max_payload_bytes`"),
        (new().max_reference_depth(65), "`max_reference_depth`"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert_says(error, setting);
    }
}

#[tokio::test]
async fn the_largest_settings_work() {
    let builder = (Mock::new().builder().request_timeout(Duration::MAX))
        .max_cached_schemas(usize::MAX)
        .max_schema_bytes(usize::MAX)
        .max_payload_bytes(usize::MAX);
    assert_eq!(read(&builder.build().unwrap(), 1).await.unwrap(), 7);
}
