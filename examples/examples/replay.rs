//! Sends the records of a dead-letter topic back to the partitions that they came from.
//!
//! It ends at what the topic held when it started, so a record that fails again is not replayed in
//! a loop. The group's commits keep a later run from sending a record twice.

use alo::{AloStream, Message};
use alo_kafka::{Kafka, Outgoing, Record, headers};
use anyhow::{Context, Result};
use clap::Parser;

#[derive(Parser)]
#[command(about = "Sends dead letters back to where they came from")]
struct Args {
    /// The Kafka cluster.
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    /// The consumer group, which remembers what has been replayed.
    #[arg(long, default_value = "replay")]
    group: String,
    /// The dead-letter topic.
    #[arg(long, value_name = "TOPIC")]
    from: String,
}

fn send_back(record: Record) -> Result<Outgoing> {
    let header = |name| {
        let text = record.header(name).and_then(|v| str::from_utf8(v).ok());
        text.with_context(|| format!("this is no dead letter: it has no `{name}` header"))
    };
    let topic = header(headers::ORIGIN_TOPIC)?;
    let partition: u16 = (header(headers::ORIGIN_PARTITION)?.parse())
        .with_context(|| format!("`{}` is no partition", headers::ORIGIN_PARTITION))?;
    let copy = Outgoing::copy(&record, topic).partition(partition.into());
    Ok((headers::ALL.iter()).fold(copy, |copy, name| copy.without_header(name)))
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let kafka = Kafka::new(&args.brokers);
    let source = kafka.source(args.group).topic(args.from).until_caught_up();
    let mut count = 0;
    (source.connect().await?)
        .try_map(send_back)
        .inspect(|_| count += 1)
        .forward(kafka.sink().connect().await?)
        .until(alo::shutdown_signal())
        .await?;
    println!("replayed {count}");
    Ok(())
}
