//! Prints a topic's records between two times, one line of JSON each, and ends.
//!
//! It joins no group, and fetches little more than it prints and the records of `--look-ahead`.

use std::time::SystemTime;

use alo::window::{Epoch, parse_time};
use alo::{AloStream, Message};
use alo_examples::{lossy, print_lines};
use alo_kafka::{Kafka, Point};
use anyhow::{Context, Result};
use clap::Parser;
use serde::Serialize;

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
}

#[derive(Serialize)]
struct Line {
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    key: Option<String>,
    value: Option<String>,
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
    print_lines(records.map(|record| Line {
        partition: record.partition(),
        offset: record.offset(),
        timestamp: record.timestamp(),
        key: lossy(record.key()),
        value: lossy(record.payload()),
    }))
    .await
}
