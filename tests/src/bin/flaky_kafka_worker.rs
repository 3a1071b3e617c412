//! A worker for tests to kill: `flaky_kafka_worker BROKERS TOPIC RATE DELAY_MS`.
//!
//! A record is `ID FAILURES`. Each attempt prints `ID FAILED_ATTEMPTS MILLIS done|failed`.

use std::time::{Duration, SystemTime};

use alo::{AloStream, Decoded, Message, Rate};
use alo_kafka::{Kafka, Record};
use anyhow::{Context, Result, bail, ensure};

async fn attempt(Decoded { record, value }: Decoded<Record, String>) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let job = value.context("a tombstone")?;
    let (id, failures) = job.split_once(' ').context("no space")?;
    // So that a kill finds handlers at work, which finish out of order.
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
    let failed = record.failed_attempts();
    let succeeds = failed >= failures.parse()?;
    let verdict = if succeeds { "done" } else { "failed" };
    println!("{id} {failed} {now} {verdict}");
    ensure!(succeeds, "the dependency is down");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, topic, rate, delay] = &args[..] else {
        bail!("usage: flaky_kafka_worker BROKERS TOPIC RATE DELAY_MS");
    };
    let kafka = Kafka::new(brokers)
        .set("session.timeout.ms", "3000")
        .set("heartbeat.interval.ms", "300");
    let source = (kafka.source(topic).topic(topic))
        .commit_interval(Duration::from_millis(50))
        .retry([Duration::from_millis(delay.parse()?); 3])
        .dead_letter(format!("{topic}-dlq"));
    (source.connect().await?)
        .throttle(Rate::per_second(rate.parse()?))
        .text_record()
        .process(64, attempt)
        .run()
        .await?;
    Ok(())
}
