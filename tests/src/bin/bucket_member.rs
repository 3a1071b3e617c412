//! A member of a bucket for tests to stop and kill: `bucket_member BROKERS TOPIC BUCKET`.
//!
//! It prints `did PARTITION OFFSET` for each record, and `holds [PARTITIONS]` when those change.

use std::time::Duration;

use alo::{AloStream, Control};
use alo_kafka::{Buckets, Kafka, Record};
use anyhow::{Result, bail};

async fn handle(record: Record) -> Result<()> {
    // So that a kill or a rebalance finds handlers at work, which finish out of order.
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..150))).await;
    println!("did {} {}", record.partition(), record.offset());
    Ok(())
}

async fn show_partitions(control: Control) {
    let mut shown = None;
    loop {
        let assignments = control.assignments().into_iter();
        let held: Vec<_> = assignments.filter_map(|a| a.partition().index()).collect();
        if shown.as_ref() != Some(&held) {
            println!("holds {held:?}");
            shown = Some(held);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, topic, bucket] = &args[..] else {
        bail!("usage: bucket_member BROKERS TOPIC BUCKET");
    };
    let kafka = Kafka::new(brokers)
        .set("session.timeout.ms", "3000")
        .set("heartbeat.interval.ms", "200")
        .set("topic.metadata.refresh.interval.ms", "500");
    let source = (kafka.source(topic))
        .bucket(topic, Buckets::parse("Platinum, Gold", "70, 30")?, bucket)
        .commit_interval(Duration::from_millis(50));
    let pipeline = source.connect().await?.process(64, handle).run();
    tokio::spawn(show_partitions(pipeline.control()));
    Ok(pipeline.until(alo::shutdown_signal()).await?)
}
