//! Moves a RabbitMQ queue into a Kafka topic, or with `--reverse` a topic into a queue.
//!
//! Payloads and headers cross with each message. Kafka's headers are bytes, so AMQP's numbers
//! become decimal text and its tables JSON, and an array stands for a repeated header. A record's
//! key is the routing key, or else travels in the header `kafka-key`.

use alo::{AloStream, Message};
use alo_kafka::{Kafka, Record};
use alo_rabbitmq::{Delivery, RabbitMq, Table, Value};
use anyhow::Result;
use bytes::Bytes;
use clap::Parser;
use serde_json::json;

const KEY_HEADER: &str = "kafka-key";

#[derive(Parser)]
#[command(about = "Moves messages between a RabbitMQ queue and a Kafka topic")]
struct Args {
    /// The RabbitMQ broker, such as amqp://guest:guest@localhost.
    #[arg(long, value_name = "URI")]
    amqp: String,
    /// The queue, which must exist.
    #[arg(long)]
    queue: String,
    /// The Kafka cluster.
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    /// The topic, which must exist.
    #[arg(long)]
    topic: String,
    /// Move the topic into the queue.
    #[arg(long)]
    reverse: bool,
    /// The consumer group that reads the topic [default: bridge-QUEUE].
    #[arg(long, requires = "reverse")]
    group: Option<String>,
    /// End once there is nothing left to move.
    #[arg(long)]
    until_caught_up: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let rabbit = RabbitMq::new(&args.amqp).connection_name("bridge");
    let kafka = Kafka::new(&args.brokers);
    match args.reverse {
        false => queue_to_topic(&args, rabbit, kafka).await,
        true => topic_to_queue(&args, kafka, rabbit).await,
    }
}

async fn queue_to_topic(args: &Args, rabbit: RabbitMq, kafka: Kafka) -> Result<()> {
    let sink = kafka.sink().connect().await?;
    let mut source = rabbit.source(&args.queue);
    if args.until_caught_up {
        source = source.until_caught_up();
    }
    (source.connect().await?)
        .map(|delivery| to_record(&delivery, &args.topic))
        .forward(sink)
        .until(alo::shutdown_signal())
        .await?;
    Ok(())
}

async fn topic_to_queue(args: &Args, kafka: Kafka, rabbit: RabbitMq) -> Result<()> {
    let sink = rabbit.sink().connect().await?;
    let group = (args.group.clone()).unwrap_or_else(|| format!("bridge-{}", args.queue));
    // The successor of a bridge that was killed waits for this long.
    let source = kafka.source(group).set("session.timeout.ms", "6000");
    let mut source = source.topic(&args.topic);
    if args.until_caught_up {
        source = source.until_caught_up();
    }
    (source.connect().await?)
        .map(|record| to_message(&record, &args.queue))
        .forward(sink)
        .until(alo::shutdown_signal())
        .await?;
    Ok(())
}

fn to_record(delivery: &Delivery, topic: &str) -> alo_kafka::Outgoing {
    let mut record = alo_kafka::Outgoing::to(topic)
        .key(delivery.routing_key().to_owned())
        .payload(delivery.payload_bytes());
    for (name, value) in delivery.properties().headers() {
        record = match (name.as_str(), value) {
            (KEY_HEADER, key) => record.key(to_bytes(key)),
            // A quorum queue's own count of redeliveries.
            ("x-delivery-count", _) => record,
            (_, Value::Array(values)) => (values.iter()).fold(record, |record, value| {
                record.append_header(name, to_bytes(value))
            }),
            _ => record.header(name, to_bytes(value)),
        };
    }
    record
}

fn to_bytes(value: &Value) -> Bytes {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => bytes.clone(),
        Value::Void => Bytes::new(),
        other => to_json(other).to_string().into(),
    }
}

fn to_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Bool(b) => json!(b),
        Value::F32(x) => json!(x),
        Value::F64(x) => json!(x),
        Value::Timestamp(seconds) => json!(seconds),
        Value::Decimal { scale, value } => json!(f64::from(*value) / 10f64.powi((*scale).into())),
        Value::Text(bytes) | Value::Bytes(bytes) => json!(String::from_utf8_lossy(bytes)),
        Value::Array(values) => values.iter().map(to_json).collect(),
        Value::Table(table) => (table.iter().map(|(name, v)| (name, to_json(v)))).collect(),
        integer => json!(integer.as_i64()),
    }
}

fn to_message(record: &Record, queue: &str) -> alo_rabbitmq::Outgoing {
    let to_value = |bytes: Bytes| match str::from_utf8(&bytes) {
        Ok(_) => Value::Text(bytes),
        Err(_) => Value::Bytes(bytes),
    };
    let mut headers = Table::new();
    for (name, value) in record.all_headers() {
        let value = value.map_or(Value::Void, to_value);
        let value = match headers.remove(name) {
            None => value,
            Some(Value::Array(earlier)) => Value::Array([earlier, vec![value]].concat()),
            Some(earlier) => Value::Array(vec![earlier, value]),
        };
        headers.insert(name.to_owned(), value);
    }
    if let Some(key) = record.key().filter(|key| *key != queue.as_bytes()) {
        headers.insert(KEY_HEADER.to_owned(), to_value(Bytes::copy_from_slice(key)));
    }
    let payload = record.payload_bytes().unwrap_or_default();
    let message = alo_rabbitmq::Outgoing::to_queue(queue).payload(payload);
    (headers.into_iter()).fold(message, |message, (name, value)| {
        message.header(name, value)
    })
}
