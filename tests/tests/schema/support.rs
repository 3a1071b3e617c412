//! Names of a test's own, and the two sides' ways of writing and reading.

use alo::{Alo, AloStream};
use alo_kafka::{Kafka, KafkaSource, Outgoing, SourceBuilder};
use alo_schema::{Format, Registry, Schema, SchemaStream, Subject, Writer};
use alo_tests::{Confluent, KafkaWitness, PATIENCE, unique};
pub(crate) use alo_tests::{assert_mentions, soon};
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// Apicurio's database can give two registrations at once the same id, and one of them then fails.
static REGISTERING: Mutex<()> = Mutex::const_new(());

/// The registry gives one text one id, whatever its subject, so each test has a namespace. The word
/// `NS` in a schema or a step stands for it.
pub(crate) struct Scene {
    pub(crate) witness: KafkaWitness,
    pub(crate) confluent: &'static Confluent,
    pub(crate) registry: Registry,
    namespace: String,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        let confluent = Confluent::shared().await;
        Self {
            witness: KafkaWitness::shared(),
            confluent,
            registry: Registry::new(confluent.url()).unwrap(),
            namespace: unique("shop").replace('-', "_"),
        }
    }

    pub(crate) fn own(&self, text: &str) -> String {
        text.replace("NS", &self.namespace)
    }

    /// Creates topics of one partition, whose names begin with the namespace.
    pub(crate) async fn topics<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        let topics = names.map(|name| format!("{}-{name}", self.namespace));
        let create = topics
            .iter()
            .map(|it| self.witness.create_topic(it, 1, &[]));
        futures::future::join_all(create).await;
        topics
    }

    pub(crate) async fn python(&self, steps: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let own = |step: Value| serde_json::from_str(&self.own(&step.to_string())).unwrap();
        let steps: Vec<Value> = steps.into_iter().map(own).collect();
        let only_reads = |step: &Value| step["op"] == "consume" || step["op"] == "versions";
        let _turn = match steps.iter().all(only_reads) {
            true => None,
            false => Some(REGISTERING.lock().await),
        };
        self.confluent.run(steps).await
    }

    pub(crate) async fn latest(&self, subject: &str) -> Schema {
        soon(self.registry.latest(&self.own(subject)))
            .await
            .unwrap()
    }

    pub(crate) async fn look_up(&self, subject: Subject, schema: &Schema) -> Writer {
        soon(self.registry.look_up(subject, schema)).await.unwrap()
    }

    pub(crate) async fn register(&self, subject: Subject, schema: &Schema) -> Writer {
        let _turn = REGISTERING.lock().await;
        soon(self.registry.register(subject, schema)).await.unwrap()
    }

    fn kafka(&self) -> Kafka {
        Kafka::new(self.witness.brokers()).connect_timeout(PATIENCE)
    }

    /// It ends at the topic's present end.
    pub(crate) fn source_in(&self, group: &str, topic: &str) -> SourceBuilder {
        self.kafka().source(group).topic(topic).until_caught_up()
    }

    pub(crate) async fn source(&self, topic: &str) -> KafkaSource {
        let source = self.source_in(&unique("schema"), topic);
        source.connect().await.unwrap()
    }

    pub(crate) async fn read<T: 'static>(&self, topic: &str, format: Format<T>) -> Vec<T> {
        collect(self.source(topic).await.decode(&self.registry, format)).await
    }

    pub(crate) async fn write(&self, records: impl IntoIterator<Item = Outgoing>) {
        let message = |record| Alo::with_callbacks(record, || (), |error| panic!("{error}"));
        let messages = futures::stream::iter(Vec::from_iter(records.into_iter().map(message)));
        let sink = self.kafka().sink().connect().await.unwrap();
        soon(alo::from_stream(messages).forward(sink))
            .await
            .unwrap();
    }

    /// For each strategy: Python's name for it, a new topic, and our subject.
    pub(crate) async fn strategies(&self) -> [(&'static str, String, Subject); 3] {
        let [a, b, c] = self.topics(["a", "b", "c"]).await;
        [
            ("topic", a.clone(), Subject::topic(a)),
            ("record", b, Subject::record()),
            ("topic_record", c.clone(), Subject::topic_record(c)),
        ]
    }
}

pub(crate) async fn collect<S: AloStream>(stream: S) -> Vec<S::Value> {
    let mut values = Vec::new();
    let pipeline = stream.map(|value| values.push(value)).run();
    soon(pipeline).await.unwrap();
    values
}

/// Python's step that writes values with no keys.
pub(crate) fn produce(topic: &str, codec: Value, values: &[Value]) -> Value {
    let records = Vec::from_iter(values.iter().map(|value| json!({"value": value})));
    json!({"op": "produce", "topic": topic, "value": codec, "records": records})
}

/// Python's step that reads a topic's first record.
pub(crate) fn consume(topic: &str, codec: Value) -> Value {
    json!({"op": "consume", "topic": topic, "value": codec, "count": 1})
}

/// The result of [`consume`].
pub(crate) fn only(value: &Value) -> Value {
    json!([{"key": null, "value": value}])
}

/// Python's step that counts each subject's versions. Apicurio's list of all subjects will not do,
/// since it ends after 1,000.
pub(crate) fn versions(subjects: &[&str]) -> Value {
    json!({"op": "versions", "subjects": subjects})
}

/// `object` with more fields.
pub(crate) fn with(object: &Value, more: Value) -> Value {
    let fields = [object, &more].map(|it| it.as_object().unwrap().clone());
    fields.into_iter().flatten().collect()
}

pub(crate) fn framed(id: i32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}
