//! Books each payment as two entries, exactly once, from one Kafka topic to another.
//!
//! `{"id": 7, "from": "a", "to": "b", "cents": 120}` becomes `{"id": 7, "account": "a", "cents": -120}`
//! and its opposite. A `read_committed` reader finds both entries or a dead letter, and never a part.
//!
//! With no arguments it runs on an in-process cluster that it feeds itself. That cluster forgets a
//! transaction's offsets and hides no aborted record, so it shows only the happy path.

use alo::{Alo, AloStream, Message};
use alo_examples::{InProcessCluster, lossy};
use alo_kafka::{Kafka, Outgoing, Point};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Parser)]
#[command(about = "Books each payment as two entries, exactly once")]
struct Args {
    /// The Kafka cluster. Without it, an in-process one is started and fed.
    #[arg(long, value_name = "HOST:PORT", requires_all = ["group", "from", "to"])]
    brokers: Option<String>,
    /// The consumer group. Several instances can run with the same arguments.
    #[arg(long, requires = "brokers")]
    group: Option<String>,
    /// The topic of payments: JSON with id, from, to and cents. Bad input goes to TOPIC-dlq, which
    /// is created if it is missing.
    #[arg(long, value_name = "TOPIC", requires = "brokers")]
    from: Option<String>,
    /// The topic of entries, which must exist. Read it with isolation.level=read_committed.
    #[arg(long, value_name = "TOPIC", requires = "brokers")]
    to: Option<String>,
    /// End once all that the topic held at the start is done.
    #[arg(long)]
    until_caught_up: bool,
}

#[derive(Deserialize)]
struct Payment {
    /// A number or a string. It is copied as text, so that no digit of a long one is lost.
    id: Box<RawValue>,
    from: String,
    to: String,
    /// A negative amount goes the other way, as a refund does.
    cents: i64,
}

impl Payment {
    fn parse(json: &RawValue) -> Result<Self> {
        // serde would also take an array, and guess from the order who pays whom.
        ensure!(json.get().starts_with('{'), "a payment is a JSON object");
        let payment: Self = serde_json::from_str(json.get()).context("not a payment")?;
        let starts_an_id = |first| matches!(first, '"' | '-' | '0'..='9');
        ensure!(
            payment.id.get().starts_with(starts_an_id),
            "the id is neither a number nor a string"
        );
        Ok(payment)
    }
}

#[derive(Serialize)]
struct Entry {
    id: Box<RawValue>,
    account: String,
    cents: i64,
}

/// A real service would await its checks here. Whatever it does outside Kafka can happen twice.
async fn book(payment: Payment) -> Result<[Entry; 2]> {
    let debit = payment.cents.checked_neg();
    let debit = debit.ok_or_else(|| alo::permanent("the opposite of the amount overflows"))?;
    let entry = |account, cents| Entry {
        id: payment.id.clone(),
        account,
        cents,
    };
    Ok([entry(payment.from, debit), entry(payment.to, payment.cents)])
}

/// Only a payment's own fault makes a dead letter. Any other, such as a topic that was deleted or
/// may not be written to, ends the program and leaves the payment where it is.
fn blame(error: alo::Error) -> alo::BoxError {
    match error.is_permanent() {
        true => error.into(),
        false => alo::fatal(error).into(),
    }
}

async fn pay(
    brokers: &str,
    group: &str,
    from: &str,
    to: &str,
    until_caught_up: bool,
) -> Result<()> {
    let dlq = format!("{from}-dlq");
    ensure!(
        to != from && to != dlq,
        "--to must be neither `{from}` nor `{dlq}`"
    );
    // The partitions of an instance that is killed move on after its session has timed out.
    let kafka = Kafka::new(brokers).set("session.timeout.ms", "10000");
    // A sink finds that a topic is missing only when it writes. A reader finds it as it connects.
    drop(kafka.reader().topic(to).from(Point::End).connect().await?);

    let mut source = (kafka.source(group).topic(from))
        .dead_letter(dlq)
        .create_topics();
    if until_caught_up {
        source = source.until_caught_up();
    }
    let (source, sink) = source.connect_transactional().await?;
    source
        .on_nack(|_, error| async { Err(blame(error)) })
        .json::<Box<RawValue>>()
        .try_map(|json| Payment::parse(&json).map_err(alo::permanent))
        .process_by_key(256, |payment| Some(payment.from.clone()), book)
        .flat_map(|entries| entries)
        .try_map(|entry| Outgoing::to(to).key(entry.account.clone()).json(&entry))
        .forward(sink)
        .until(alo::shutdown_signal())
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let (Some(brokers), Some(group), Some(from), Some(to)) =
        (&args.brokers, &args.group, &args.from, &args.to)
    else {
        return demonstrate().await;
    };
    pay(brokers, group, from, to, args.until_caught_up).await
}

async fn demonstrate() -> Result<()> {
    let (from, to) = ("payments", "entries");
    let cluster = InProcessCluster::start(&[(from, 2), (to, 1), ("payments-dlq", 1)])?;
    let brokers = cluster.brokers();
    let kafka = Kafka::new(&brokers);

    let payments = [
        r#"{"id": 1, "from": "ann", "to": "bob", "cents": 120}"#,
        r#"{"id": 2, "from": "bob", "to": "cat", "cents": 45}"#,
        r#"{"id": 3, "from": "cat", "to": "ann", "cents": 300}"#,
    ];
    let payments =
        payments.map(|json| Alo::with_callbacks(json, || {}, |e| eprintln!("not produced: {e}")));
    alo::from_stream(futures::stream::iter(payments))
        .map(|json| Outgoing::to(from).payload(json))
        .forward(kafka.sink().connect().await?)
        .await?;

    pay(&brokers, "ledger", from, to, true).await?;

    // This cluster leaves the checksum out of a transaction's marker.
    let kafka = kafka.set("check.crcs", "false");
    (kafka.reader().topic(to).until(Point::End).connect().await?)
        .filter_map(|record| lossy(record.payload()))
        .map(|entry| println!("{entry}"))
        .run()
        .await?;
    Ok(())
}
