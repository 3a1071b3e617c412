//! The `peek` example's `--registry`.

use alo_schema::{Schema, Subject};
use alo_tests::{Child, TestRecord, example};
use axum::http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::*;

struct Peeked {
    succeeded: bool,
    lines: Vec<String>,
    stderr: Vec<String>,
}

impl Peeked {
    fn keys_and_values(&self) -> Vec<[Value; 2]> {
        let lines = self
            .lines
            .iter()
            .map(|it| serde_json::from_str(it).unwrap());
        Vec::from_iter(lines.map(|mut line: Value| [line["key"].take(), line["value"].take()]))
    }
}

async fn peek(scene: &Scene, topic: &str, log: &str, args: &[&str]) -> Peeked {
    let mut command = example("peek");
    command.args(["--brokers", scene.witness.brokers(), "--topic", topic]);
    let mut child = Child::spawn(command.args(args).env("RUST_LOG", log));
    Peeked {
        succeeded: child.wait().await.success(),
        lines: child.stdout(),
        stderr: child.stderr(),
    }
}

fn text(bytes: &[u8]) -> Value {
    String::from_utf8_lossy(bytes).into()
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn it_prints_what_it_can_decode_as_json_and_the_rest_as_text() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["peek"]).await;
    let count =
        r#"{"type": "record", "name": "NS.Count", "fields": [{"name": "n", "type": "long"}]}"#;
    let any = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "title": "NS.Any"}"#;
    let avro = json!({"format": "avro", "schema": count, "strategy": "record"});
    let keyed =
        json!({"key": avro, "records": [{"key": {"n": 1}, "value": {"n": 2}}, {"key": {"n": 3}}]});
    let steps = [
        with(&produce(&topic, avro, &[]), keyed),
        produce(
            &topic,
            json!({"format": "json", "schema": any}),
            &[json!({"a": ["b\n"]})],
        ),
    ];
    scene.python(steps).await;
    let id = scene
        .look_up(Subject::record(), &scene.latest("NS.Count").await)
        .await
        .id();
    let (unknown, cut_short, good) = (
        framed(i32::MAX, b"x"),
        framed(id, &[0x80]),
        framed(id, &[8]),
    );
    let records = [
        TestRecord::new(r#"{"plain": 1}"#).key([0, 1]),
        TestRecord::new(unknown.clone()).key(good.clone()),
        TestRecord::new(good.clone()).key(cut_short.clone()),
        TestRecord::new([10])
            .key("k")
            .header("__value_schema_id", framed(id, &[])),
    ];
    scene.witness.produce(&topic, records).await;

    let args = ["--registry", scene.confluent.url()];
    let (decoded, plain) = tokio::join!(
        peek(&scene, &topic, "off", &args),
        peek(&scene, &topic, "off", &[])
    );
    assert!(decoded.succeeded, "{:?}", decoded.stderr);
    let expected = [
        [json!({"n": 1}), json!({"n": 2})],
        [json!({"n": 3}), Value::Null],
        [Value::Null, json!({"a": ["b\n"]})],
        [text(&[0, 1]), json!(r#"{"plain": 1}"#)],
        [json!({"n": 4}), text(&unknown)],
        [text(&cut_short), json!({"n": 4})],
        [json!("k"), json!({"n": 5})],
    ];
    assert_eq!(decoded.keys_and_values(), expected);
    let [first, second] = &decoded.stderr[..] else {
        panic!("{:?}", decoded.stderr);
    };
    assert_mentions(
        &first,
        &[
            "warning: the value",
            &topic,
            "schema id 2147483647",
            "does not know",
        ],
    );
    assert_mentions(
        &second,
        &[
            "warning: the key",
            &format!("schema id {id}:"),
            "not valid Avro",
        ],
    );

    assert!(
        plain.succeeded && plain.stderr.is_empty(),
        "{:?}",
        plain.stderr
    );
    let stored = scene.witness.read(&topic).await;
    assert_eq!(plain.lines.len(), stored.len());
    for ((plain, decoded), record) in plain.lines.iter().zip(&decoded.lines).zip(stored) {
        let (offset, timestamp) = (record.offset, record.timestamp.unwrap());
        let start = format!(r#"{{"partition":0,"offset":{offset},"timestamp":{timestamp},"key":"#);
        let [key, value] =
            [record.key, record.payload].map(|it| it.map_or(Value::Null, |it| text(&it)));
        assert_eq!(*plain, format!(r#"{start}{key},"value":{value}}}"#));
        assert!(decoded.starts_with(&start), "{decoded}");
    }
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn it_prints_protobuf_too() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["peek"]).await;
    let schema = scene.own(r#"syntax = "proto3"; package NS; message Count { int64 n = 1; }"#);
    let writer = scene
        .register(Subject::record(), &Schema::protobuf(schema))
        .await;
    let payload = framed(writer.id(), &[0, 8, 7]);
    let records = [TestRecord::new(payload.clone()), TestRecord::new("next")];
    scene.witness.produce(&topic, records).await;

    let peeked = peek(
        &scene,
        &topic,
        "off",
        &["--registry", scene.confluent.url()],
    )
    .await;
    assert!(peeked.succeeded, "{:?}", peeked.stderr);
    let [[_, value], [_, next]] = &peeked.keys_and_values()[..] else {
        panic!("{:?}", peeked.lines);
    };
    assert_eq!(next, "next");
    assert_eq!(*value, json!({"n": 7}));
}

/// The real registry asks for no credentials, so this has a server of its own.
#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn it_signs_in_ends_when_refused_and_never_shows_a_password() {
    let basic = |password| BASE64_STANDARD.encode(format!("ann:{password}"));
    let expected = format!("Basic {}", basic("right@hush"));
    let answer = async move |headers: HeaderMap| match headers.get(AUTHORIZATION) {
        Some(given) if *given == *expected => {
            (StatusCode::OK, json!({"schema": r#""long""#}).to_string())
        }
        given => (
            StatusCode::UNAUTHORIZED,
            json!({"message": format!("not {:?}", given.map(|it| it.to_str()))}).to_string(),
        ),
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = axum::Router::new().route("/schemas/ids/1", axum::routing::get(answer));
    tokio::spawn(axum::serve(listener, server).into_future());

    let scene = Scene::new().await;
    let [topic] = scene.topics(["peek"]).await;
    let records = [b"before".to_vec(), framed(1, &[14]), b"after".to_vec()];
    scene
        .witness
        .produce(&topic, records.map(TestRecord::new))
        .await;
    let peek = async |credentials: &str, log| {
        let url = format!("http://{credentials}{address}");
        let peeked = peek(&scene, &topic, log, &["--registry", &url]).await;
        let all = peeked.lines.concat() + &peeked.stderr.concat();
        for secret in ["hush", &basic("right@hush"), &basic("wrong-hush")] {
            assert!(!all.contains(secret), "{secret} is in: {all}");
        }
        let values = Vec::from_iter(peeked.keys_and_values().into_iter().map(|[_, value]| value));
        (peeked.succeeded, json!(values), peeked.stderr.join("\n"))
    };

    let (succeeded, values, stderr) = peek("ann:right%40hush@", "trace").await;
    assert!(succeeded, "{stderr}");
    assert_eq!(values, json!(["before", 7, "after"]));
    for (credentials, log, printed, cause) in [
        (
            "ann:wrong-hush@",
            "trace",
            json!(["before"]),
            "refuses the credentials",
        ),
        ("", "off", json!(["before"]), "no credentials are set"),
        (
            "ann:hush hush@hush:x@[",
            "off",
            json!([]),
            "expected one like",
        ),
    ] {
        let (succeeded, values, stderr) = peek(credentials, log).await;
        assert_eq!((succeeded, values), (false, printed), "{stderr}");
        assert_mentions(&stderr, &[cause]);
    }
}
