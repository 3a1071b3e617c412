//! What going on with a receipt costs: `cargo bench -p alo-benches --bench outbox [ROWS]`.
//!
//! An outbox of 2,000 rows on 4 keys is written with `forward` and with `publish`, to the brokers in
//! `ALO_KAFKA` and `ALO_AMQP`. Each run has a client that has just connected, and ends when that
//! has closed. The two ways take turns, and the median of each is printed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use alo::{Alo, AloStream, Error, Producer};
use alo_kafka::Kafka;
use alo_rabbitmq::{Queue, RabbitMq, Topology};
use anyhow::{Context, Result, ensure};
use futures::Sink;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};

const KEYS: u64 = 4;
const ROUNDS: usize = 15;

/// How long the pipeline takes that `run` makes of the rows, all of which it must ack.
async fn time<P>(rows: u64, run: impl FnOnce(Rows) -> P) -> Result<Duration>
where
    P: Future<Output = Result<(), Error>>,
{
    let acked = Arc::new(AtomicU64::new(0));
    let row = |id| {
        let acked = Arc::clone(&acked);
        Alo::with_callbacks(id, move || _ = acked.fetch_add(1, Relaxed), drop)
    };
    let outbox: Vec<_> = (0..rows).map(row).collect();
    let began = Instant::now();
    run(futures::stream::iter(outbox)).await?;
    let took = began.elapsed();
    ensure!(acked.load(Relaxed) == rows, "some rows were not written");
    Ok(took)
}

type Rows = futures::stream::Iter<std::vec::IntoIter<Alo<u64>>>;

async fn compare<M, R: Send + 'static, K: Sink<Alo<M>, Error = Error>>(
    system: &str,
    rows: u64,
    outgoing: impl Fn(u64) -> M,
    sink: impl AsyncFn() -> Result<K, Error>,
    producer: impl AsyncFn() -> Result<Producer<M, R>, Error>,
) -> Result<()> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        let sink = sink().await?;
        times[0].push(time(rows, |rows| rows.map(&outgoing).forward(sink)).await?);
        let producer = producer().await?;
        let publish = |rows: Rows| rows.publish(producer, |id| outgoing(*id)).map(drop).run();
        times[1].push(time(rows, publish).await?);
    }
    let [forward, publish] = times.map(|mut times| {
        times.sort();
        times[ROUNDS / 2]
    });
    let ratio = publish.div_duration_f64(forward);
    println!("{system}, {rows} rows: forward {forward:.1?}, publish {publish:.1?}, {ratio:.2}x");
    Ok(())
}

fn payload(id: u64) -> String {
    format!(
        r#"{{"id":{id},"event":"order.paid","cents":{}}}"#,
        id % 9973
    )
}

async fn on_kafka(brokers: &str, topic: &str, rows: u64) -> Result<()> {
    let mut config = rdkafka::ClientConfig::new();
    let admin: AdminClient<_> = config.set("bootstrap.servers", brokers).create()?;
    let new = NewTopic::new(topic, KEYS as i32, TopicReplication::Fixed(-1));
    admin.create_topics([&new], &AdminOptions::new()).await?;
    let kafka = Kafka::new(brokers);
    let outgoing = |id: u64| {
        let record = alo_kafka::Outgoing::to(topic).key((id % KEYS).to_string());
        record.payload(payload(id))
    };
    let sink = async || kafka.sink().connect().await;
    let producer = async || kafka.producer().connect().await;
    let compared = compare("Kafka", rows, outgoing, sink, producer).await;
    admin.delete_topics(&[topic], &AdminOptions::new()).await?;
    compared
}

async fn on_rabbitmq(uri: &str, queue: &str, rows: u64) -> Result<()> {
    let rabbit = RabbitMq::new(uri).topology(Topology::new().queue(Queue::quorum(queue)));
    let outgoing = |id| alo_rabbitmq::Outgoing::to_queue(queue).payload(payload(id));
    let sink = async || rabbit.sink().connect().await;
    let producer = async || rabbit.producer().connect().await;
    let compared = compare("RabbitMQ", rows, outgoing, sink, producer).await;
    let connection = lapin::Connection::connect(uri, Default::default()).await?;
    let channel = connection.create_channel().await?;
    (channel.queue_delete(queue.into(), Default::default())).await?;
    compared
}

#[tokio::main]
async fn main() -> Result<()> {
    let broker = |name| std::env::var(name).with_context(|| format!("{name} must name a broker"));
    let (kafka, amqp) = (broker("ALO_KAFKA")?, broker("ALO_AMQP")?);
    let rows = std::env::args().skip(1).find(|arg| arg != "--bench");
    let rows = rows.map_or(Ok(2000), |rows| rows.parse().context("ROWS is no number"))?;
    let name = format!("bench-outbox-{}", fastrand::u32(..));
    on_kafka(&kafka, &name, rows).await?;
    on_rabbitmq(&amqp, &name, rows).await
}
