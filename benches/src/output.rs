//! What a transactional run has written. End offsets do not tell, since each marker takes one too.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Offset, TopicPartitionList};

use crate::data::{TIMEOUT, end_offsets, kafka_config};
use crate::workloads::OUTPUT_PARTITIONS;

/// How many records a `read_committed` consumer finds, and how many transactions wrote them.
///
/// The second is the markers in each partition, so it is too low if a transaction left one out.
pub(crate) fn records_and_transactions(topic: &str) -> Result<(u64, u64)> {
    let (committed, uncommitted) = (client("read_committed")?, client("read_uncommitted")?);
    let end = |client| end_offsets(client, topic, OUTPUT_PARTITIONS);
    // The broker writes a commit's markers after it has answered.
    let started = Instant::now();
    while end(&committed)? != end(&uncommitted)? {
        ensure!(started.elapsed() < TIMEOUT, "a transaction was left open");
        std::thread::sleep(Duration::from_millis(10));
    }
    let records = count(&committed, topic)?;
    let markers = end(&committed)? - records;
    Ok((records, markers / OUTPUT_PARTITIONS as u64))
}

fn client(isolation: &str) -> Result<BaseConsumer> {
    let mut config = kafka_config()?;
    config
        .set("isolation.level", isolation)
        .set("group.id", crate::unique("check"))
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.wait.max.ms", "10")
        .set("fetch.queue.backoff.ms", "10");
    Ok(config.create()?)
}

fn count(client: &BaseConsumer, topic: &str) -> Result<u64> {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_range(topic, 0, OUTPUT_PARTITIONS - 1);
    partitions.set_all_offsets(Offset::Beginning)?;
    client.assign(&partitions)?;
    let (mut records, mut ended) = (0, [false; OUTPUT_PARTITIONS as usize]);
    while ended.contains(&false) {
        match client.poll(TIMEOUT) {
            Some(Ok(_)) => records += 1,
            Some(Err(KafkaError::PartitionEOF(partition))) => ended[partition as usize] = true,
            Some(Err(error)) => return Err(error.into()),
            None => anyhow::bail!("reading {topic} stalled after {records} records"),
        }
    }
    Ok(records)
}
