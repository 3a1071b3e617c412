//! Sends the records of a dead-letter topic back to the partitions that they came from, or lists them.
//!
//! It ends at what the topic held when it started, so a record that fails again is not replayed in
//! a loop. The group's commits keep a later run from sending a record twice, within the limit
//! that `--matching` warns of.

use std::collections::HashMap;

use alo::{Ack, AloStream, DeadLetter, Message};
use alo_examples::{lossy, print_lines};
use alo_kafka::{Kafka, Outgoing, Point, Record, headers};
use anyhow::Result;
use clap::Parser;
use futures::SinkExt;
use serde_json::{Value, json};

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
    /// Print each dead letter as a line of JSON, replayed or not, and send and commit nothing.
    #[arg(long)]
    list: bool,
    /// Take only the dead letters whose error contains this. The others stay for a later run.
    #[arg(long, value_name = "TEXT")]
    matching: Option<String>,
}

impl Args {
    fn selects(&self, record: &Record) -> bool {
        let error = || lossy(record.header(headers::ERROR));
        (self.matching.as_ref()).is_none_or(|text| error().is_some_and(|it| it.contains(text)))
    }
}

/// A record that is no dead letter is shown too, with no origin, since a replay would stop at it.
fn describe(record: Record) -> Value {
    let letter = record.clone().into_dead_letter().ok();
    json!({
        "partition": record.partition(),
        "offset": record.offset(),
        "timestamp": record.timestamp(),
        "origin": letter.as_ref().map(|letter| letter.origin().to_string()),
        "attempts": letter.as_ref().map(DeadLetter::attempts),
        "error": lossy(record.header(headers::ERROR)),
        "key": lossy(record.key()),
        "value": lossy(record.payload()),
    })
}

async fn list(kafka: &Kafka, args: &Args) -> Result<()> {
    let reader = kafka.reader().topic(&args.from).until(Point::End);
    let records = reader.connect().await?;
    print_lines(records.filter(|record| args.selects(record)).map(describe)).await
}

/// Counts the runs of dead letters that are passed over. A commit has room for only so many.
#[derive(Default)]
struct Gaps(HashMap<i32, (usize, i64)>);

impl Gaps {
    const REMEMBERED: usize = 700;

    fn note(&mut self, record: &Record) {
        let (partition, offset) = (record.partition(), record.offset());
        let (runs, next) = self.0.entry(partition).or_insert((0, -1));
        if std::mem::replace(next, offset + 1) != offset {
            *runs += 1;
            if *runs == Self::REMEMBERED + 1 {
                eprintln!(
                    "warning: the group may not remember what is replayed from partition \
                     {partition} after offset {offset}, and each later run would send it again"
                );
            }
        }
    }
}

/// A filter would ack what it drops, and the group would commit past it. So those records are kept
/// unsettled, which holds the commit back, and the group remembers the acks beyond them.
async fn replay(kafka: &Kafka, args: &Args) -> Result<()> {
    let source = kafka.source(&args.group).topic(&args.from);
    let mut source = source.until_caught_up().remember_acks().connect().await?;
    let (control, mut sink) = (source.control(), kafka.sink().connect().await?);
    let stopper = control.clone();
    tokio::spawn(async move {
        alo::shutdown_signal().await;
        stopper.stop();
    });

    let (mut count, mut kept, mut gaps) = (0, Vec::new(), Gaps::default());
    let sending = async {
        while let Some(message) = source.recv().await? {
            if !args.selects(message.value()) {
                gaps.note(message.value());
                kept.push(message.into_parts().1);
                continue;
            }
            match message.value().clone().into_dead_letter() {
                Ok(letter) => {
                    let back = message.map(|_| Outgoing::replay(&letter));
                    sink.feed(back).await?;
                    count += 1;
                }
                Err(error) => message.nack(error),
            }
        }
        sink.close().await
    };
    tokio::select! {
        sent = sending => sent.unwrap_or_else(|error| control.fail(error)),
        // After a signal, the source gives up at its drain timeout on what is not confirmed.
        _ = control.closed() => {}
    }
    // Only now, since a release ends the work on its whole partition.
    kept.into_iter().for_each(Ack::release);
    control.closed().await?;
    println!("replayed {count}");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let kafka = Kafka::new(&args.brokers);
    match args.list {
        true => list(&kafka, &args).await,
        false => replay(&kafka, &args).await,
    }
}
