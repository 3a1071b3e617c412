//! What the registry refuses, and records that cannot be read.

use alo::{AloStream, ErrorKind};
use alo_schema::{Format, Schema, SchemaStream, Subject};
use alo_tests::{TestRecord, unique};
use serde_json::{Value, json};

use crate::support::*;

const COUNT: &str =
    r#"{"type": "record", "name": "NS.Count", "fields": [{"name": "n", "type": "long"}]}"#;

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn only_what_is_asked_for_and_compatible_is_registered() {
    let scene = Scene::new().await;
    let (registry, name) = (&scene.registry, scene.own("NS-strict"));
    let subject = || Subject::named(&name);
    let version = |more: &str| Schema::avro(scene.own(COUNT).replace("}]", &format!("}}{more}]")));
    let first = version("");
    let compatible = version(r#", {"name": "unit", "type": "string", "default": ""}"#);
    let incompatible = version(r#", {"name": "unit", "type": "string"}"#);
    let id = scene.register(subject(), &first).await.id();
    assert_eq!(scene.look_up(subject(), &first).await.id(), id);

    let absent = scene.own("NS-absent");
    let counts = Schema::avro(scene.own(r#"{"type": "array", "items": "NS.Count"}"#));
    let counts = counts.reference(scene.own("NS.Count"), &absent, first.clone());
    let unregistered = [
        (subject(), &compatible, &name),
        (Subject::named(&absent), &first, &absent),
        (subject(), &counts, &absent),
    ];
    for (subject, schema, at_fault) in unregistered {
        let error = soon(registry.look_up(subject, schema)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert_mentions(&error, &[at_fault, "`Registry::register`"]);
    }
    let error = soon(registry.latest(&absent)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");

    let require = json!({"op": "require", "subject": name, "compatibility": "BACKWARD"});
    let steps = [versions(&[&name, &absent]), require];
    assert_eq!(scene.python(steps).await[0], json!([1, 0]));
    let error = soon(registry.register(subject(), &incompatible))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    assert_mentions(&error, &[&name, "incompatible with an earlier version"]);
    assert_eq!(scene.latest(&name).await.text(), first.text());
    assert_ne!(scene.register(subject(), &compatible).await.id(), id);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn an_id_that_stands_for_other_references_is_not_written_with() {
    let scene = Scene::new().await;
    let [inner, outer] = ["NS.Count", "NS-counts"].map(|name| scene.own(name));
    let counts = Schema::avro(scene.own(r#"{"type": "array", "items": "NS.Count"}"#));
    let [old, new] =
        ["long", "double"].map(|of| Schema::avro(scene.own(COUNT).replace("long", of)));
    let with = |count| counts.clone().reference(&inner, &inner, count);
    scene.register(Subject::named(&outer), &with(old)).await;
    scene.register(Subject::named(&inner), &new).await;
    let writer = soon(scene.registry.look_up(Subject::named(&outer), &with(new))).await;
    assert_mentions(&writer.unwrap_err(), &["not with version 2", &inner]);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn an_odd_subject_is_written_with_and_referred_to() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["odd"]).await;
    let [inner, outer] = ["NS a/b c%", "NS é?#+%2F"].map(|name| scene.own(name));
    let counts = Schema::avro(scene.own(r#"{"type": "array", "items": "NS.Count"}"#));
    let counts = counts.reference(
        scene.own("NS.Count"),
        &inner,
        Schema::avro(scene.own(COUNT)),
    );
    let id = scene.register(Subject::named(&outer), &counts).await.id();
    let writer = scene
        .look_up(Subject::named(&outer), &scene.latest(&outer).await)
        .await;
    assert_eq!(writer.id(), id);

    let value = json!([{"n": 1}]);
    let record = alo_kafka::Outgoing::to(&topic).payload(writer.encode(&value).unwrap());
    scene.write([record]).await;
    assert_eq!(scene.read(&topic, Format::generic()).await, [value]);
    let found = scene.python([versions(&[&inner, &outer])]).await;
    assert_eq!(found, [json!([1, 1])]);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn bad_records_become_dead_letters_and_those_around_them_are_committed() {
    let scene = Scene::new().await;
    let [topic, dead] = scene.topics(["counts", "dead"]).await;
    let schema = Schema::avro(scene.own(COUNT));
    let writer = scene.register(Subject::topic(&topic), &schema).await;
    let good = |n: i64| writer.encode(&json!({"n": n})).unwrap();
    let bad = [
        (i32::MAX, &[2][..], "does not know"),
        (writer.id(), &[0x80], "not valid Avro"),
        (0, &[2], "does not know"),
        (-1, &[2], "does not know"),
    ];
    let around = bad
        .iter()
        .zip(1..)
        .flat_map(|((id, body, _), n)| [framed(*id, body), good(n)]);
    let records = [good(0)].into_iter().chain(around).map(TestRecord::new);
    scene.witness.produce(&topic, records).await;

    let group = unique("schema");
    let source = scene.source_in(&group, &topic).dead_letter(&dead).connect();
    let counts = source
        .await
        .unwrap()
        .decode(&scene.registry, Format::<Value>::avro());
    assert_eq!(
        collect(counts).await,
        [0, 1, 2, 3, 4].map(|n| json!({"n": n}))
    );
    assert_eq!(scene.witness.committed(&group, &topic).await[&0].offset, 9);
    let letters = scene.witness.read(&dead).await;
    assert_eq!(letters.len(), bad.len());
    for (id, body, cause) in bad {
        let payload = Some(framed(id, body));
        let letter = letters.iter().find(|it| it.payload == payload).unwrap();
        assert_mentions(
            &letter.header("alo-error").unwrap(),
            &[&format!("schema id {id}:"), cause],
        );
    }
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn plain_json_says_which_crate_reads_a_framed_record() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["plain"]).await;
    let text = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "title": "NS.Any"}"#;
    let writer = scene
        .register(Subject::topic(&topic), &Schema::json(scene.own(text)))
        .await;
    let record = TestRecord::new(writer.encode(&json!({"n": 1})).unwrap());
    scene.witness.produce(&topic, [record]).await;

    let values = scene.source(&topic).await.json::<Value>();
    let error = soon(values.map(drop).run()).await.unwrap_err();
    assert_mentions(
        &error,
        &["alo-schema", &format!("schema id {}", writer.id())],
    );
}
