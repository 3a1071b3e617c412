//! Prints a topic's records between two times, one line of JSON each, and ends.
//!
//! It joins no group, and fetches little more than it prints and the records of `--look-ahead`.
//! With `--registry`, a key or value that was written with a schema registry is printed as JSON.

use std::time::SystemTime;

use alo::window::{Epoch, parse_time};
use alo::{AloStream, Error, Message};
use alo_examples::{lossy, print_lines};
use alo_kafka::{Kafka, Point, Record};
use alo_schema::{Format, Reader, Registry};
use anyhow::{Context, Result};
use clap::Parser;
use serde::Serialize;
use serde_json::Value;

#[derive(Parser)]
#[command(
    about = "Prints a topic's records as lines of JSON",
    after_help = "A TIME is 2024-05-01T12:00:00Z (RFC 3339), milliseconds since 1970, a date such as \
                  2024-05-01 (from midnight UTC), `now`, or a while ago such as `15m ago`."
)]
struct Args {
    /// The Kafka cluster.
    #[arg(long, value_name = "HOST:PORT")]
    brokers: String,
    /// The topic.
    #[arg(long)]
    topic: String,
    /// The first time to print [default: the topic's start].
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<SystemTime>,
    /// The first time not to print [default: the topic's present end].
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<SystemTime>,
    /// A partition is left after more than this many records in a row at or after --until.
    #[arg(long, value_name = "RECORDS", default_value_t = 1000)]
    look_ahead: u64,
    /// A client setting, such as security.protocol=SSL. It can be given several times.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A schema registry, with whose schemas keys and values are printed as JSON.
    /// Put USER:PASSWORD@ before its host to sign in.
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
}

#[derive(Serialize)]
struct Line {
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<Value>,
    value: Option<Value>,
}

impl Line {
    fn as_text(record: Record) -> Self {
        Self {
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: lossy(record.key()).map(Value::String),
            value: lossy(record.payload()).map(Value::String),
        }
    }

    async fn decoded(record: Record, schemas: Reader<Value>) -> Result<Self, Error> {
        let (mut key, mut value) = (None, None);
        if is_framed(record.key(), record.header("__key_schema_id")) {
            key = or_warn(schemas.key(&record).await, "key", &record)?;
        }
        if is_framed(record.payload(), record.header("__value_schema_id")) {
            value = or_warn(schemas.value(&record).await, "value", &record)?;
        }
        let text = Self::as_text(record);
        Ok(Self {
            key: key.or(text.key),
            value: value.or(text.value),
            ..text
        })
    }
}

/// A schema's id is in a header, or in the four bytes after a leading zero.
fn is_framed(bytes: Option<&[u8]>, header: Option<&[u8]>) -> bool {
    header.is_some() || matches!(bytes, Some([0, _, _, _, _, ..]))
}

/// A bad record is often the very one that is looked for, so only the registry's refusal is an error.
fn or_warn(
    decoded: Result<Option<Value>, Error>,
    part: &str,
    record: &Record,
) -> Result<Option<Value>, Error> {
    match decoded {
        Err(error) if !error.is_fatal() => {
            let place = record.origin();
            eprintln!("warning: the {part} of {place} is printed as text: {error}");
            Ok(None)
        }
        decoded => decoded,
    }
}

fn time(text: &str) -> Result<SystemTime> {
    let text = text.trim();
    let ago = text.strip_suffix("ago").or((text == "now").then_some("0s"));
    if let Some(ago) = ago {
        let ago = humantime::parse_duration(ago.trim())?;
        return SystemTime::now().checked_sub(ago).context("too long ago");
    }
    if let Ok(midnight) = parse_time(&format!("{text}T00:00:00Z")) {
        return Ok(midnight);
    }
    if text.len() == 10 && text.bytes().all(|byte| byte.is_ascii_digit()) {
        eprintln!(
            "warning: {text} counts as milliseconds, and so is in 1970: for seconds, add 000"
        );
    }
    Ok(Epoch::Millis.parse(text)?)
}

#[tokio::main]
async fn main() -> Result<()> {
    alo_examples::init_logging();
    let args = Args::parse();
    let registry = args.registry.map(Registry::new).transpose()?;
    let mut reader = Kafka::new(&args.brokers).reader().topic(args.topic);
    for setting in &args.set {
        let (key, value) = setting.split_once('=').context("--set takes KEY=VALUE")?;
        reader = reader.set(key, value);
    }
    let records = reader
        .from(args.since.map_or(Point::Start, Point::Time))
        .until(args.until.map_or(Point::End, Point::Time))
        .look_ahead(args.look_ahead)
        .connect()
        .await?;
    let Some(registry) = registry else {
        return print_lines(records.map(Line::as_text)).await;
    };
    let schemas = registry.reader(Format::generic());
    let line = move |record| Line::decoded(record, schemas.clone());
    // With no record read ahead, a refusal cannot overtake the lines before it.
    print_lines(records.process_ordered(1, line).capacity(1)).await
}
