//! The forms of `decode`, and topics with several types.

use alo::testing::Collector;
use alo::{Decoded, Message};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Id {
    id: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Refund {
    #[prost(int64, tag = "1")]
    id: i64,
}

fn with_id(name: &str) -> Value {
    record(name, json!([["id", "long"]]))
}

fn message(writer: &Writer, value: &impl Serialize) -> TestMessage {
    TestMessage::new(writer.encode(value).unwrap())
}

async fn collect<S: AloStream<Value: Clone + Send + 'static>>(stream: S) -> Vec<S::Value> {
    let collector = Collector::new();
    stream.forward(collector.clone()).await.unwrap();
    collector.values()
}

#[tokio::test]
async fn only_the_record_form_takes_a_tombstone() {
    let Written { registry, writer } = Written::with(&with_id("Order"));
    let messages = [message(&writer, &Id { id: 1 }), TestMessage::tombstone()];
    let source = || Topic::of(messages.clone()).source();

    let decoded = collect(source().decode_record(&registry, Format::avro())).await;
    let expected = messages.iter().cloned().zip([Some(Id { id: 1 }), None]);
    assert_eq!(
        decoded,
        Vec::from_iter(expected.map(|(record, value)| Decoded { record, value }))
    );

    let kept = source()
        .skip_nacks()
        .decode_with_record(&registry, Format::<Id>::avro());
    let kept = collect(kept.map(|it| (it.record, it.value))).await;
    assert_eq!(kept, [(messages[0].clone(), Id { id: 1 })]);

    let plain = source()
        .decode(&registry, Format::<Id>::avro())
        .map(drop)
        .run()
        .await;
    assert_permanent(plain, "use `decode_record`");
}

#[tokio::test]
async fn a_key_is_decoded_and_then_the_payload() {
    let Written { registry, writer } = Written::with(&json!("long"));
    let keyed = message(&writer, &2).with_key(writer.encode(&1).unwrap());
    let topic = Topic::of([keyed.with_header("h", "v"), message(&writer, &3)]);
    let pairs = (topic.source().decode_key(&registry, Format::<i64>::avro()))
        .decode_with_record(&registry, Format::<i64>::avro())
        .map(|it| (it.record.key, it.value, it.record.header("h").is_some()));
    assert_eq!(collect(pairs).await, [(Some(1), 2, true), (None, 3, false)]);
}

#[tokio::test]
async fn each_bad_message_is_nacked_and_the_rest_go_on_in_order() {
    let Written { registry, writer } = Written::with(&json!("long"));
    let json = register(&registry, &Schema::json("{}"));
    let bad = [
        (vec![], "it is empty"),
        (vec![0, 0, 0], "only 3 of a prefix's 5 bytes"),
        (b"{}".to_vec(), "plain JSON"),
        (vec![7; 9], "the byte 0x07"),
        (
            vec![0, 0, 0, 0, 9, 2],
            "schema id 9: the registry does not know",
        ),
        (
            vec![0, 0, 0, 0, 1],
            "schema id 1: the payload is not valid Avro for `i64`",
        ),
        (
            json.encode(&1).unwrap(),
            "schema id 2: the record is JSON, and not Avro",
        ),
    ];
    let with_good = |((payload, _), n): (&(Vec<u8>, _), i64)| {
        [TestMessage::new(payload.clone()), message(&writer, &n)]
    };
    let topic = Topic::of(bad.iter().zip(0..).flat_map(with_good));
    let numbers = (topic.source().skip_nacks()).decode(&registry, Format::<i64>::avro());
    assert_eq!(collect(numbers).await, Vec::from_iter(0..7));
    assert_eq!(topic.errors().len(), bad.len());
    for (error, (_, cause)) in topic.errors().into_iter().zip(bad) {
        assert_permanent(Err::<(), _>(error), cause);
    }
}

#[tokio::test]
async fn a_panic_while_decoding_nacks_its_message() {
    let Written { registry, writer } = Written::with(&json!("long"));
    let topic = Topic::of([0, 2].map(|n| message(&writer, &n)));
    let halves = Format::avro().map(|n: i64| 4 / n);
    assert_eq!(
        collect(topic.source().skip_nacks().decode(&registry, halves)).await,
        [2]
    );
    assert_eq!(topic.errors()[0].kind(), ErrorKind::Panic);
}

#[tokio::test]
async fn a_topic_can_have_several_types_in_several_languages() {
    let registry = Registry::in_memory();
    let proto = r#"syntax = "proto3"; package shop; message Other { int64 id = 1; }
                   message Refund { int64 id = 1; }"#;
    let proto = |name| register(&registry, &Schema::protobuf(proto).message(name));
    let proto = |name, id| TestMessage::new(proto(name).encode_protobuf(&Refund { id }).unwrap());
    let serde = |schema, id| message(&register(&registry, &schema), &Id { id });
    let topic = Topic::of([
        serde(avro(&with_id("shop.Created")), 1),
        serde(avro(&with_id("shop.Paid")), 2),
        serde(Schema::json(r#"{"title": "Shipped"}"#), 3),
        proto("shop.Refund", 4),
        proto("shop.Other", 5),
    ]);
    let tagged = |tag| move |it: Id| format!("{tag} {}", it.id);
    let paid = Format::avro_as(&avro(&with_id("shop.Paid"))).unwrap();
    let known = (paid.map(tagged("paid")))
        .or(Format::avro().named("shop.Created").map(tagged("created")))
        .or(Format::json().named("Shipped").map(tagged("shipped")))
        .or(Format::protobuf()
            .named("shop.Refund")
            .map(|it: Refund| format!("refund {}", it.id)));

    let last = registry
        .reader(known.clone())
        .value(&topic.remaining()[4])
        .await;
    assert_permanent(
        last,
        "the record is a `shop.Other`, and not a `shop.Refund`",
    );
    let all = known.or(Format::generic().map(|value| value.to_string()));
    let expected = [
        "created 1",
        "paid 2",
        "shipped 3",
        "refund 4",
        r#"{"id":5}"#,
    ];
    assert_eq!(
        collect(topic.source().decode(&registry, all)).await,
        expected
    );
}

#[tokio::test]
async fn the_name_of_a_union_of_references_is_that_of_its_branch() {
    let registry = Registry::in_memory();
    let id = || ("shop.Id", "id", avro(&with_id("shop.Id")));
    let event = |name| {
        let (reference, subject, schema) = id();
        avro(&record(name, json!([["of", "Id"]]))).reference(reference, subject, schema)
    };
    let union = Schema::avro(r#"["shop.Created", "shop.Paid"]"#)
        .reference("shop.Created", "created", event("shop.Created"))
        .reference("shop.Paid", "paid", event("shop.Paid"));
    #[derive(Serialize)]
    enum Event {
        Paid { of: Id },
        Created { of: Id },
    }
    let writer = register(&registry, &union);
    let events = [
        Event::Paid { of: Id { id: 1 } },
        Event::Created { of: Id { id: 2 } },
    ];
    let topic = Topic::of(events.map(|event| message(&writer, &event)));

    let id_of = |sign| move |event: Value| sign * event["of"]["id"].as_i64().unwrap();
    let created = Format::avro_as(&event("shop.Created")).unwrap();
    let both = (created.map(id_of(1))).or(Format::avro().named("shop.Paid").map(id_of(-1)));
    assert_eq!(
        collect(topic.source().decode(&registry, both)).await,
        [-1, 2]
    );
}
