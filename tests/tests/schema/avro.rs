//! Avro, in both directions.

use alo_kafka::Outgoing;
use alo_schema::{Format, Schema, SchemaStream, Subject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

const OLD_ORDER: &str = r#"{"type": "record", "name": "NS.Order", "fields": [
    {"name": "id", "type": "int"},
    {"name": "fax", "type": {"type": "array", "items": "string"}},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "due", "type": {"type": "int", "logicalType": "date"}},
    {"name": "token", "type": {"type": "string", "logicalType": "uuid"}},
    {"name": "payer", "type": "string"}
]}"#;

/// `id` is promoted, `fax` is removed, `payer` becomes a union, and two fields are added.
const ORDER: &str = r#"{"type": "record", "name": "NS.Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "note", "type": ["null", "string"], "default": null},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "due", "type": {"type": "int", "logicalType": "date"}},
    {"name": "token", "type": {"type": "string", "logicalType": "uuid"}},
    {"name": "payer", "type": ["string", "long",
        {"type": "record", "name": "Card", "fields": [{"name": "last", "type": "int"}]}]},
    {"name": "currency", "type": "string", "default": "EUR"}
]}"#;

const MONEY: &str =
    r#"{"type": "record", "name": "NS.Money", "fields": [{"name": "cents", "type": "long"}]}"#;
const LINE: &str =
    r#"{"type": "record", "name": "NS.Line", "fields": [{"name": "price", "type": "NS.Money"}]}"#;
/// It reaches `Money` both directly and through `Line`.
const INVOICE: &str = r#"{"type": "record", "name": "NS.Invoice", "fields": [
    {"name": "lines", "type": {"type": "array", "items": "NS.Line"}},
    {"name": "sum", "type": "NS.Money"}
]}"#;

const TOKEN: &str = "123e4567-e89b-12d3-a456-426614174000";

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Order {
    id: i64,
    note: Option<String>,
    total: String,
    at: String,
    due: String,
    token: String,
    payer: Payer,
    currency: String,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
enum Payer {
    String(String),
    Long(i64),
    Card { last: i32 },
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Money {
    cents: i64,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Line {
    price: Money,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Invoice {
    lines: Vec<Line>,
    sum: Money,
}

fn order(id: i64, note: Option<&str>, payer: Payer, currency: &str) -> Order {
    Order {
        id,
        note: note.map(str::to_owned),
        total: "-1.28".to_owned(),
        at: "2024-05-01T12:00:00.25Z".to_owned(),
        due: "1969-12-31".to_owned(),
        token: TOKEN.to_owned(),
        payer,
        currency: currency.to_owned(),
    }
}

/// What Python has for [`order`].
fn python_order(more: Value) -> Value {
    let logical = json!({
        "total": {"$decimal": "-1.28"},
        "at": {"$datetime": "2024-05-01T12:00:00.250000+00:00"},
        "due": {"$date": "1969-12-31"},
        "token": {"$uuid": TOKEN},
    });
    with(&logical, more)
}

fn avro(schema: &str) -> Value {
    json!({"format": "avro", "schema": schema})
}

fn reference(name: &str) -> Value {
    json!({"name": name, "subject": name, "version": 1})
}

fn invoice_codec() -> Value {
    let references = [reference("NS.Money"), reference("NS.Line")];
    with(&avro(INVOICE), json!({"references": references}))
}

fn invoice() -> Value {
    json!({"lines": [{"price": {"cents": 5}}], "sum": {"cents": -7}})
}

/// Python's steps that register what an invoice refers to.
fn register_parts() -> [Value; 2] {
    let step = json!({"op": "register", "format": "avro"});
    let money = [reference("NS.Money")];
    [
        json!({"subject": "NS.Money", "schema": MONEY}),
        json!({"subject": "NS.Line", "schema": LINE, "references": money}),
    ]
    .map(|more| with(&step, more))
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn pythons_records_are_read_across_a_change_of_schema() {
    let scene = Scene::new().await;
    let [topic] = scene.topics(["orders"]).await;
    let old = [python_order(
        json!({"id": -1, "fax": ["1", "2"], "payer": "Zoë"}),
    )];
    let new = [
        json!({"id": 1_i64 << 40, "note": "soon", "payer": {"last": 42}, "currency": "USD"}),
        json!({"id": 3, "payer": 9}),
    ];
    let steps = [
        produce(&topic, avro(OLD_ORDER), &old),
        produce(&topic, avro(ORDER), &new.map(python_order)),
        produce(&topic, avro(OLD_ORDER), &old),
    ];
    scene.python(steps).await;

    let orders = |old_currency| {
        let old = || order(-1, None, Payer::String("Zoë".to_owned()), old_currency);
        let by_card = order(1 << 40, Some("soon"), Payer::Card { last: 42 }, "USD");
        [old(), by_card, order(3, None, Payer::Long(9), "EUR"), old()]
    };
    // Only a reader's schema knows the default.
    let resolving = Format::<Order>::avro_as(&Schema::avro(scene.own(ORDER))).unwrap();
    assert_eq!(scene.read(&topic, resolving).await, orders("EUR"));
    #[derive(Deserialize)]
    struct Charge {
        id: i64,
        #[serde(default)]
        currency: String,
    }
    let charges = Format::avro().map(|charge: Charge| (charge.id, charge.currency));
    let expected = orders("").map(|order| (order.id, order.currency));
    assert_eq!(scene.read(&topic, charges).await, expected);

    let summary = r#"{"type": "record", "name": "NS.Order", "fields": [
        {"name": "number", "aliases": ["id"], "type": "double"},
        {"name": "fax", "type": {"type": "array", "items": "string"}, "default": ["none"]}
    ]}"#;
    let summary = Format::<Value>::avro_as(&Schema::avro(scene.own(summary))).unwrap();
    let expected = [
        json!({"number": 3.0, "fax": ["none"]}),
        json!({"number": -1.0, "fax": ["1", "2"]}),
    ];
    assert_eq!(scene.read(&topic, summary).await[2..], expected);

    let logical = json!({"total": "-1.28", "at": 1_714_564_800_250_i64, "due": -1, "token": TOKEN});
    let expected = [
        json!({"id": -1, "fax": ["1", "2"], "payer": "Zoë"}),
        json!({"id": 1_i64 << 40, "note": "soon", "payer": {"last": 42}, "currency": "USD"}),
    ];
    let generic = scene.read(&topic, Format::generic()).await;
    assert_eq!(generic[..2], expected.map(|more| with(&logical, more)));
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn keys_and_tombstones_pass_both_ways() {
    let scene = Scene::new().await;
    let [named, text, binary] = scene.topics(["named", "text", "binary"]).await;
    let keys = [
        (&named, MONEY, json!({"cents": 1})),
        (&text, r#""string""#, json!("Zoë")),
        // Confluent's serializers write these with no length before them.
        (&binary, r#""bytes""#, json!({"$bytes": "0200ff"})),
    ];
    let records = |key: &Value| {
        json!([
            {"key": key, "value": {"cents": 2}},
            {"key": key, "value": null},
            {"key": null, "value": {"cents": 2}},
        ])
    };
    let steps = keys.iter().map(|(topic, schema, key)| {
        let more = json!({"key": avro(schema), "records": records(key)});
        with(&produce(topic, avro(MONEY), &[]), more)
    });
    scene.python(steps).await;

    /// Reads Python's three records, and writes them again.
    async fn echo<K>(scene: &Scene, topic: &str, key: K)
    where
        K: Serialize + serde::de::DeserializeOwned + PartialEq + std::fmt::Debug + 'static,
    {
        let registry = &scene.registry;
        let records = (scene.source(topic).await)
            .decode_key(registry, Format::<K>::avro())
            .decode_record(registry, Format::<Money>::avro());
        let records = collect(records).await;
        let found = records
            .iter()
            .map(|it| (it.record.key.as_ref(), it.value.as_ref()));
        let (key, money) = (Some(&key), Some(&Money { cents: 2 }));
        let expected = [(key, money), (key, None), (None, money)];
        assert_eq!(Vec::from_iter(found), expected);

        let keys = scene.latest(&format!("{topic}-key")).await;
        let keys = scene.look_up(Subject::topic_key(topic), &keys).await;
        let values = scene.latest(&format!("{topic}-value")).await;
        let values = scene.look_up(Subject::topic(topic), &values).await;
        let keyed = || Outgoing::to(topic).key(keys.encode(&key.unwrap()).unwrap());
        let payload = values.encode(&Money { cents: 2 }).unwrap();
        let unkeyed = Outgoing::to(topic).payload(payload.clone());
        scene
            .write([keyed().payload(payload), keyed(), unkeyed])
            .await;
    }
    tokio::join!(
        echo(&scene, &named, Money { cents: 1 }),
        echo(&scene, &text, "Zoë".to_owned()),
        echo(&scene, &binary, vec![2_u8, 0, 0xff]),
    );

    let steps = keys.iter().map(|(topic, ..)| {
        let any = json!({"format": "avro"});
        with(
            &consume(topic, any.clone()),
            json!({"key": any, "count": 6}),
        )
    });
    for (read, (.., key)) in scene.python(steps).await.iter().zip(&keys) {
        assert_eq!(json!(read.as_array().unwrap()[3..]), records(key));
    }
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn several_types_that_refer_to_each_other_share_a_topic() {
    #[derive(Debug, PartialEq)]
    enum Event {
        Invoice(Invoice),
        Money(Money),
        Other(Value),
    }
    let scene = Scene::new().await;
    let [topic, ours] = scene.topics(["events", "ours"]).await;
    let step = |codec, value| {
        let codec = with(&codec, json!({"strategy": "topic_record"}));
        produce(&topic, codec, &[value])
    };
    let refund = MONEY.replace("Money", "Refund");
    let steps = [
        step(invoice_codec(), invoice()),
        step(avro(&refund), json!({"cents": 1})),
        step(avro(MONEY), json!({"cents": 2})),
    ];
    scene
        .python(register_parts().into_iter().chain(steps))
        .await;

    let events = (Format::avro()
        .named(scene.own("NS.Money"))
        .map(Event::Money))
    .or(Format::avro()
        .named(scene.own("NS.Invoice"))
        .map(Event::Invoice))
    .or(Format::generic().map(Event::Other));
    let expected = [
        Event::Invoice(serde_json::from_value(invoice()).unwrap()),
        Event::Other(json!({"cents": 1})),
        Event::Money(Money { cents: 2 }),
    ];
    assert_eq!(scene.read(&topic, events).await, expected);

    let latest = scene.latest(&format!("{topic}-NS.Invoice")).await;
    let resolving = Format::<Value>::avro_as(&latest).unwrap();
    let resolving = resolving.map(Some).or(Format::generic().map(|_| None));
    assert_eq!(
        scene.read(&topic, resolving).await,
        [Some(invoice()), None, None]
    );

    let writer = scene.look_up(Subject::topic_record(&topic), &latest).await;
    let payload = writer.encode(&invoice()).unwrap();
    scene.write([Outgoing::to(&ours).payload(payload)]).await;
    let read = scene
        .python([consume(&ours, json!({"format": "avro"}))])
        .await;
    assert_eq!(read, [only(&invoice())]);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn python_reads_what_we_write() {
    let scene = Scene::new().await;
    let (mut records, mut steps, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let schema = Schema::avro(scene.own(ORDER));
    let payers = [
        (Payer::String("Zoë".to_owned()), json!("Zoë")),
        (Payer::Long(9), json!(9)),
        (Payer::Card { last: 42 }, json!({"last": 42})),
    ];
    for ((strategy, topic, subject), payer) in scene.strategies().await.into_iter().zip(payers) {
        let writer = scene.register(subject, &schema).await;
        let payload = writer.encode(&order(1 << 40, Some("soon"), payer.0, "USD"));
        records.push(Outgoing::to(&topic).payload(payload.unwrap()));
        steps.push(consume(
            &topic,
            json!({"format": "avro", "strategy": strategy}),
        ));
        let more = json!({"id": 1_i64 << 40, "note": "soon", "payer": payer.1, "currency": "USD"});
        expected.push(only(&python_order(more)));
    }

    let [topic] = scene.topics(["invoices"]).await;
    let refer = |from: Schema, name, to| from.reference(scene.own(name), scene.own(name), to);
    let [money, line, schema] = [MONEY, LINE, INVOICE].map(|text| Schema::avro(scene.own(text)));
    let line = refer(line, "NS.Money", money.clone());
    let schema = refer(refer(schema, "NS.Money", money), "NS.Line", line);
    let writer = scene.register(Subject::topic(&topic), &schema).await;
    records.push(Outgoing::to(&topic).payload(writer.encode(&invoice()).unwrap()));
    steps.push(consume(&topic, json!({"format": "avro"})));
    expected.push(only(&invoice()));

    let names = [
        "NS-a-value",
        "NS-c-NS.Order",
        "NS-invoices-value",
        "NS.Line",
        "NS.Money",
        "NS.Order",
    ];
    steps.push(versions(&names));
    expected.push(json!(names.map(|_| 1)));
    scene.write(records).await;
    assert_eq!(scene.python(steps).await, expected);
}
