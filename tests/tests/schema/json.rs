//! JSON Schema, in both directions.

use alo_kafka::Outgoing;
use alo_schema::{Format, Schema, SchemaStream, Subject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Order {
    id: i64,
    total: Option<Money>,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
struct Money {
    cents: i64,
}

fn object(title: &str, properties: Value) -> String {
    let draft = "http://json-schema.org/draft-07/schema#";
    json!({"$schema": draft, "title": title, "type": "object", "properties": properties})
        .to_string()
}

fn money_schema() -> String {
    object("NS.Money", json!({"cents": {"type": "integer"}}))
}

fn order_schema() -> String {
    object(
        "NS.Order",
        json!({"id": {"type": "integer"}, "total": {"$ref": "money.json"}}),
    )
}

fn codec(schema: String) -> Value {
    json!({"format": "json", "schema": schema})
}

fn order(id: i64, cents: Option<i64>) -> Order {
    let total = cents.map(|cents| Money { cents });
    Order { id, total }
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn pythons_records_are_read_and_its_schema_is_written_with() {
    #[derive(Debug, PartialEq)]
    enum Event {
        Order(Order),
        Money(Money),
    }
    let scene = Scene::new().await;
    let [topic, keyed, ours] = scene.topics(["events", "keyed", "ours"]).await;
    let old = codec(object(
        "NS.Order",
        json!({"id": {"type": "integer"}, "fax": {"type": "string"}}),
    ));
    let references = json!([{"name": "money.json", "subject": "NS.Money", "version": 1}]);
    let new = with(&codec(order_schema()), json!({"references": references}));
    let money = codec(money_schema());
    let values = [
        (&old, json!({"id": 1, "fax": "Zoë"})),
        (&money, json!({"cents": 2})),
        (&new, json!({"id": 3, "total": {"cents": 4}})),
    ];
    let steps = values.iter().map(|(codec, value)| {
        let codec = with(codec, json!({"strategy": "record"}));
        produce(&topic, codec, std::slice::from_ref(value))
    });
    let tombstone = json!({"key": money, "records": [{"key": {"cents": 5}}]});
    let tombstone = with(&produce(&keyed, old.clone(), &[]), tombstone);
    scene.python(steps.chain([tombstone])).await;

    let events = (Format::json()
        .named(scene.own("NS.Money"))
        .map(Event::Money))
    .or(Format::json()
        .named(scene.own("NS.Order"))
        .map(Event::Order));
    let expected = [
        Event::Order(order(1, None)),
        Event::Money(Money { cents: 2 }),
        Event::Order(order(3, Some(4))),
    ];
    assert_eq!(scene.read(&topic, events).await, expected);
    let generic = scene.read(&topic, Format::generic()).await;
    assert_eq!(generic, values.map(|(_, value)| value));

    let records = (scene.source(&keyed).await)
        .decode_key(&scene.registry, Format::<Money>::json())
        .decode_record(&scene.registry, Format::<Order>::json());
    let records = collect(records).await.into_iter();
    let found = Vec::from_iter(records.map(|it| (it.record.key, it.value)));
    assert_eq!(found, [(Some(Money { cents: 5 }), None)]);

    let latest = scene.latest("NS.Order").await;
    let writer = scene.look_up(Subject::record(), &latest).await;
    let payload = writer.encode(&order(6, Some(7))).unwrap();
    scene.write([Outgoing::to(&ours).payload(payload)]).await;
    let read = scene
        .python([consume(&ours, json!({"format": "json"}))])
        .await;
    assert_eq!(read, [only(&json!({"id": 6, "total": {"cents": 7}}))]);
}

#[tokio::test]
#[ignore = "needs Kafka and a schema registry"]
async fn python_reads_what_we_write() {
    let scene = Scene::new().await;
    let [money, schema] = [money_schema(), order_schema()].map(|it| Schema::json(scene.own(&it)));
    let schema = schema.reference("money.json", scene.own("NS.Money"), money);
    let (mut records, mut steps) = (Vec::new(), Vec::new());
    for (strategy, topic, subject) in scene.strategies().await {
        let writer = scene.register(subject, &schema).await;
        records.push(Outgoing::to(&topic).payload(writer.encode(&order(1, Some(2))).unwrap()));
        steps.push(consume(
            &topic,
            json!({"format": "json", "strategy": strategy}),
        ));
    }
    scene.write(records).await;

    steps.push(versions(&[
        "NS-a-value",
        "NS-c-NS.Order",
        "NS.Money",
        "NS.Order",
    ]));
    let read = scene.python(steps).await;
    assert_eq!(
        read[..3],
        vec![only(&json!({"id": 1, "total": {"cents": 2}})); 3]
    );
    assert_eq!(read[3], json!([1, 1, 1, 1]));
}
