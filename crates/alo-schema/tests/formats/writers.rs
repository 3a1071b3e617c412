//! Subjects, look-ups, and the bytes before a body.

use crate::support::*;

async fn refusal(registry: &Registry, subject: Subject, schema: &Schema) -> String {
    let error = registry.look_up(subject, schema).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

#[tokio::test]
async fn each_strategy_names_its_subject() {
    let registry = Registry::in_memory();
    let proto = Schema::protobuf("syntax = \"proto3\"; package shop; message Order {}");
    let json = Schema::json(r#"{"title": "shop.Order"}"#);
    for schema in [avro(&record("shop.Order", json!([]))), proto, json] {
        for (subject, expected) in [
            (Subject::topic("t"), "t-value"),
            (Subject::topic_key("t"), "t-key"),
            (Subject::record(), "shop.Order"),
            (Subject::topic_record("t"), "t-shop.Order"),
            (Subject::named("n"), "n"),
        ] {
            assert_eq!(
                registry.register(subject, &schema).await.unwrap().subject(),
                expected
            );
        }
    }
    let nameless = refusal(&registry, Subject::record(), &Schema::json("{}")).await;
    assert!(nameless.contains("`title`"), "{nameless}");
}

#[tokio::test]
async fn a_look_up_finds_what_was_registered_and_registers_nothing() {
    let (registry, orders) = (Registry::in_memory(), || Subject::topic("orders"));
    let [old, new] = ["\"int\"", "\"long\""].map(Schema::avro);
    assert_eq!(register(&registry, &old).id(), 1);
    for _ in 0..2 {
        let error = refusal(&registry, orders(), &new).await;
        assert!(
            error.contains("orders-value") && error.contains("`Registry::register`"),
            "{error}"
        );
    }
    assert_eq!(register(&registry, &new).id(), 2);
    assert_eq!(registry.look_up(orders(), &old).await.unwrap().id(), 1);
    let latest = registry.latest("orders-value").await.unwrap();
    let writer = registry.look_up(orders(), &latest).await.unwrap();
    assert_eq!(writer.encode(&3).unwrap(), [0, 0, 0, 0, 2, 6]);
    assert_eq!(
        registry.latest("none").await.unwrap_err().kind(),
        ErrorKind::Config
    );
}

#[tokio::test]
async fn an_invalid_schema_is_refused_with_the_cause() {
    let registry = Registry::in_memory();
    for (schema, cause) in [
        (Schema::avro("{"), "not JSON"),
        (Schema::avro("\"shop.Money\""), "shop.Money"),
        (Schema::json("{,"), "line 1"),
        (Schema::protobuf("message {"), ":1:9"),
        (
            Schema::protobuf("message A {}").message("B"),
            "no message `B`",
        ),
        (Schema::protobuf(""), "no message"),
    ] {
        let error = refusal(&registry, Subject::topic("t"), &schema).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_schema_that_was_saved_on_windows_is_the_same() {
    let writer = register(
        &Registry::in_memory(),
        &Schema::avro("\u{feff}\"long\"\r\n"),
    );
    assert_eq!(writer.encode(&3).unwrap(), [0, 0, 0, 0, 1, 6]);
}

#[test]
fn a_protobuf_prefix_has_the_place_of_its_message() {
    let registry = Registry::in_memory();
    let file =
        Schema::protobuf("syntax = \"proto3\"; package p; message A {} message B { message C {} }");
    for (name, indexes) in [("p.A", &[0][..]), ("p.B", &[2, 2]), ("p.B.C", &[4, 2, 0])] {
        let writer = register(&registry, &file.clone().message(name));
        assert_eq!(
            writer.encode_protobuf(&()).unwrap(),
            [&[0, 0, 0, 0, 1], indexes].concat()
        );
        assert_permanent(writer.encode(&1), "use `encode_protobuf`");
    }
    assert_permanent(
        register(&registry, &Schema::json("{}")).encode_protobuf(&()),
        "use `encode`",
    );
}
