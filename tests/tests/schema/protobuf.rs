//! Protobuf, in both directions.

use std::collections::HashMap;

use alo::{AloStream, Message};
use alo_kafka::Outgoing;
use alo_schema::{Format, Schema, SchemaStream, Subject};
use alo_tests::TestRecord;
use serde_json::{Value, json};

use crate::support::*;

const MONEY: &str = r#"syntax = "proto3"; package NS; message Money { int64 cents = 1; }"#;

const OLD_SHOP: &str =
    r#"syntax = "proto3"; package NS; message Order { int32 id = 1; string fax = 9; }"#;

/// In a descriptor, the entry of the map comes before `Line`.
const SHOP: &str = r#"
    syntax = "proto3";
    package NS;
    import "google/protobuf/timestamp.proto";
    import "NS-money.proto";

    message Order {
        int64 id = 1;
        map<string, int32> counts = 2;
        message Line { string item_name = 1; }
        message Gift { string item_name = 1; }
        repeated Line lines = 3;
        google.protobuf.Timestamp at = 4;
        Money total = 5;
    }

    message Refund { int64 id = 1; }
"#;

#[derive(Clone, PartialEq, prost::Message)]
struct Order {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(map = "string, int32", tag = "2")]
    counts: HashMap<String, i32>,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Item>,
    #[prost(message, optional, tag = "4")]
    at: Option<Number>,
    #[prost(message, optional, tag = "5")]
    total: Option<Number>,
}

/// A `Line` or a `Gift`.
#[derive(Clone, PartialEq, prost::Message)]
struct Item {
    #[prost(string, tag = "1")]
    item_name: String,
}

/// `Money`, a `Refund`, or a `Timestamp` of whole seconds.
#[derive(Clone, PartialEq, prost::Message)]
struct Number {
    #[prost(int64, tag = "1")]
    value: i64,
}

/// Lines and gifts have the same bytes, so only their indexes tell them apart.
#[derive(Debug, PartialEq)]
enum Event {
    Order(Order),
    Line(Item),
    Gift(Item),
    Refund(Number),
}

impl Event {
    fn format(scene: &Scene) -> Format<Self> {
        (Format::protobuf()
            .named(scene.own("NS.Order"))
            .map(Self::Order))
        .or(Format::protobuf()
            .named(scene.own("NS.Order.Line"))
            .map(Self::Line))
        .or(Format::protobuf()
            .named(scene.own("NS.Order.Gift"))
            .map(Self::Gift))
        .or(Format::protobuf()
            .named(scene.own("NS.Refund"))
            .map(Self::Refund))
    }

    /// One of each, with its message's name and its JSON.
    fn samples() -> [(&'static str, Self, Value); 4] {
        let tea = json!({"item_name": "tea"});
        [
            ("NS.Order", Self::Order(order()), order_json()),
            ("NS.Order.Line", Self::Line(item()), tea.clone()),
            ("NS.Order.Gift", Self::Gift(item()), tea),
            (
                "NS.Refund",
                Self::Refund(Number { value: 8 }),
                json!({"id": "8"}),
            ),
        ]
    }

    fn encode(&self, writer: &alo_schema::Writer) -> Vec<u8> {
        let encoded = match self {
            Self::Order(order) => writer.encode_protobuf(order),
            Self::Line(item) | Self::Gift(item) => writer.encode_protobuf(item),
            Self::Refund(refund) => writer.encode_protobuf(refund),
        };
        encoded.unwrap()
    }
}

fn item() -> Item {
    let item_name = "tea".to_owned();
    Item { item_name }
}

fn order() -> Order {
    Order {
        id: 1 << 40,
        counts: [("tea".to_owned(), 2)].into(),
        lines: vec![item()],
        at: Some(Number {
            value: 1_714_564_800,
        }),
        total: Some(Number { value: -7 }),
    }
}

fn order_json() -> Value {
    json!({
        "id": "1099511627776",
        "counts": {"tea": 2},
        "lines": [{"item_name": "tea"}],
        "at": "2024-05-01T12:00:00Z",
        "total": {"cents": "-7"},
    })
}

fn shop(more: Value) -> Value {
    let codec = json!({"format": "protobuf", "schema": SHOP, "imports": {"NS-money.proto": MONEY}});
    with(&codec, more)
}

/// What `Format::generic` makes of [`Event::samples`].
fn generic_samples() -> [Value; 4] {
    let order = with(
        &order_json(),
        json!({"id": 1_i64 << 40, "total": {"cents": -7}}),
    );
    let tea = json!({"item_name": "tea"});
    [order, tea.clone(), tea, json!({"id": 8})]
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn pythons_records_are_read_and_its_schema_is_written_with() {
    let scene = Scene::new().await;
    let [topic, keyed, ours] = scene.topics(["events", "keyed", "ours"]).await;
    let old = json!({"format": "protobuf", "schema": OLD_SHOP, "strategy": "topic_record"});
    let mut steps = vec![produce(
        &topic,
        old,
        &[json!({"id": -1, "fax": "1"}), json!({})],
    )];
    steps.extend(Event::samples().map(|(name, _, value)| {
        let codec = shop(json!({"message": name, "strategy": "topic_record"}));
        produce(&topic, codec, &[value])
    }));
    let key = shop(json!({"message": "NS.Refund"}));
    let tombstone = json!({"key": key, "records": [{"key": {"id": 5}}]});
    steps.push(with(&produce(&keyed, shop(json!({})), &[]), tombstone));
    scene.python(steps).await;

    let events = scene.read(&topic, Event::format(&scene)).await;
    let old = [-1, 0].map(|id| {
        Event::Order(Order {
            id,
            ..Order::default()
        })
    });
    assert_eq!(events[..2], old);
    assert_eq!(events[2..], Event::samples().map(|(_, event, _)| event));
    let generic = scene.read(&topic, Format::generic()).await;
    assert_eq!(
        generic[..2],
        [json!({"id": -1, "fax": "1"}), json!({"id": 0, "fax": ""})]
    );
    assert_eq!(generic[2..], generic_samples());

    let records = (scene.source(&keyed).await)
        .decode_key(&scene.registry, Format::<Number>::protobuf())
        .decode_record(&scene.registry, Format::<Order>::protobuf());
    let records = collect(records).await.into_iter();
    let found = Vec::from_iter(records.map(|it| (it.record.key, it.value)));
    assert_eq!(found, [(Some(Number { value: 5 }), None)]);

    let mut payloads = Vec::new();
    for (name, event, _) in Event::samples() {
        let latest = scene.latest(&format!("{topic}-{name}")).await;
        let schema = latest.message(scene.own(name));
        payloads.push(event.encode(&scene.look_up(Subject::topic_record(&topic), &schema).await));
    }
    let pythons = scene.source(&topic).await;
    let pythons = collect(pythons.map(|record| record.payload().unwrap().to_vec())).await;
    assert_eq!(payloads, pythons[2..]);

    scene
        .write([Outgoing::to(&ours).payload(payloads.remove(0))])
        .await;
    let steps = ["stock", "none"].map(|client| consume(&ours, shop(json!({"client": client}))));
    assert_eq!(scene.python(steps).await, vec![only(&order_json()); 2]);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn python_reads_what_we_write() {
    let scene = Scene::new().await;
    let [money, schema] = [MONEY, SHOP].map(|text| Schema::protobuf(scene.own(text)));
    let import = scene.own("NS-money.proto");
    let schema = schema.reference(&import, &import, money);
    let (mut records, mut steps, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let mut read_by_python = |topic: &str, payload: Vec<u8>, codec: Value, value: &Value| {
        records.push(Outgoing::to(topic).payload(payload));
        for client in ["aided", "none"] {
            steps.push(consume(
                topic,
                shop(with(&codec, json!({"client": client}))),
            ));
            expected.push(only(value));
        }
    };
    for (strategy, topic, subject) in scene.strategies().await {
        let payload = scene
            .register(subject, &schema)
            .await
            .encode_protobuf(&order());
        read_by_python(
            &topic,
            payload.unwrap(),
            json!({"strategy": strategy}),
            &order_json(),
        );
    }
    let [all, topics @ ..] = scene
        .topics(["all", "order", "line", "gift", "refund"])
        .await;
    let mut payloads = Vec::new();
    for (topic, (name, event, value)) in topics.iter().zip(Event::samples()) {
        let schema = schema.clone().message(scene.own(name));
        let payload = event.encode(&scene.register(Subject::record(), &schema).await);
        read_by_python(topic, payload.clone(), json!({"message": name}), &value);
        payloads.push(payload);
    }
    // Java's serializer counts the messages that the text declares.
    let indexes: [&[u8]; 4] = [&[0], &[4, 0, 0], &[4, 0, 2], &[2, 2]];
    for (payload, indexes) in payloads.iter().zip(indexes) {
        assert_eq!(&payload[5..][..indexes.len()], indexes);
    }
    records.extend(
        payloads
            .into_iter()
            .map(|it| Outgoing::to(&all).payload(it)),
    );
    scene.write(records).await;

    let names = [
        "NS-a-value",
        "NS-c-NS.Order",
        "NS-money.proto",
        "NS.Order",
        "NS.Order.Gift",
        "NS.Order.Line",
        "NS.Refund",
    ];
    steps.push(versions(&names));
    expected.push(json!(names.map(|_| 1)));
    assert_eq!(scene.python(steps).await, expected);
    let events = scene.read(&all, Event::format(&scene)).await;
    assert_eq!(events, Event::samples().map(|(_, event, _)| event));
    assert_eq!(scene.read(&all, Format::generic()).await, generic_samples());
}

/// Some registries turn a descriptor into such a text, and the records still have the descriptor's
/// indexes.
#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn a_map_entry_that_the_text_spells_out_has_an_index() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["spelt"]).await;
    let text = r#"
        syntax = "proto3";
        package NS;
        message Order {
            repeated .NS.Order.CountsEntry counts = 2;
            message CountsEntry { option map_entry = true; string key = 1; int32 value = 2; }
            message Line { string item_name = 1; }
        }
    "#;
    let schema = Schema::protobuf(scene.own(text)).message(scene.own("NS.Order.Line"));
    let writer = scene.register(Subject::topic(&topic), &schema).await;
    let line = framed(writer.id(), b"\x04\x00\x02\x0a\x03tea");
    assert_eq!(writer.encode_protobuf(&item()).unwrap(), line);
    let order = framed(writer.id(), b"\x00\x12\x07\x0a\x03tea\x10\x02");
    scene
        .witness
        .produce(&topic, [line, order].map(TestRecord::new))
        .await;

    assert_eq!(
        scene.read(&topic, Event::format(&scene)).await[0],
        Event::Line(item())
    );
    let expected = [json!({"item_name": "tea"}), json!({"counts": {"tea": 2}})];
    assert_eq!(scene.read(&topic, Format::generic()).await, expected);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn imports_that_confluents_serializers_never_register_are_known() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["built-in"]).await;
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval \
                  latlng localized_text money month phone_number postal_address quaternion \
                  timeofday";
    let import = |name| format!(r#"import "google/type/{name}.proto";"#);
    let google = String::from_iter(google.split(' ').map(import));
    let schema = format!(
        r#"syntax = "proto3"; package NS; {google}
        import "confluent/meta.proto";
        import "confluent/type/decimal.proto";
        message Bill {{
            google.type.Date due = 1 [(confluent.field_meta).tags = "PII"];
            google.type.Money total = 2;
            google.type.DayOfWeek day = 3;
            confluent.type.Decimal rate = 4;
        }}"#
    );
    let imports = json!({
        "confluent/meta.proto": r#"syntax = "proto3"; package confluent;
            import "google/protobuf/descriptor.proto";
            message Meta { repeated string tags = 3; }
            extend google.protobuf.FieldOptions { Meta field_meta = 1088; }"#,
        "confluent/type/decimal.proto": r#"syntax = "proto3"; package confluent.type;
            message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"#,
    });
    let bill = [json!({
        "due": {"year": 2024, "month": 5, "day": 1},
        "total": {"currency_code": "EUR", "units": 3, "nanos": 4},
        "day": "SUNDAY",
        "rate": {"value": "AQ==", "precision": 2, "scale": 1},
    })];
    let codec = json!({"format": "protobuf", "schema": schema, "imports": imports});
    let imported = versions(&["google/type/date.proto", "confluent/meta.proto"]);
    let steps = [produce(&topic, codec, &bill), imported];
    assert_eq!(scene.python(steps).await[1], json!([0, 0]));
    assert_eq!(scene.read(&topic, Format::generic()).await, bill);

    // A text has its options by name, where a descriptor has them by number.
    let schema = Schema::protobuf(scene.own(&schema));
    let pythons = scene.witness.read(&topic).await.remove(0).payload.unwrap();
    let registry = alo_schema::Registry::in_memory();
    let writer = registry.register(Subject::record(), &schema).await.unwrap();
    let message = alo::testing::TestMessage::new(framed(writer.id(), &pythons[5..]));
    let read = registry.reader(Format::generic()).value(&message).await;
    assert_eq!(read.unwrap().as_slice(), bill);
}
