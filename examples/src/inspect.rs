//! Asks a cluster what it holds, with a client of its own.

use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(10);

fn config(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config
}

fn partitions(client: &BaseConsumer, topic: &str) -> Result<std::ops::Range<i32>> {
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
    let count = metadata
        .topics()
        .first()
        .map_or(0, |t| t.partitions().len());
    Ok(0..i32::try_from(count)?)
}

/// How many partitions a topic has: none if it does not exist. It blocks.
pub fn partition_count(brokers: &str, topic: &str) -> Result<i32> {
    Ok(partitions(&config(brokers).create()?, topic)?.end)
}

/// How many records have been written to a topic. It blocks.
pub fn written(brokers: &str, topic: &str) -> Result<i64> {
    let client: BaseConsumer = config(brokers).create()?;
    let end = |partition| Ok(client.fetch_watermarks(topic, partition, TIMEOUT)?.1);
    partitions(&client, topic)?.map(end).sum()
}

/// How many of a topic's records a group has committed. It blocks.
pub fn committed(brokers: &str, group: &str, topic: &str) -> Result<i64> {
    let client: BaseConsumer = config(brokers).set("group.id", group).create()?;
    let mut asked = TopicPartitionList::new();
    for partition in partitions(&client, topic)? {
        asked.add_partition(topic, partition);
    }
    let commits = client.committed_offsets(asked, TIMEOUT)?.to_topic_map();
    let offsets = commits.into_values().map(|offset| match offset {
        Offset::Offset(offset) => offset,
        _ => 0,
    });
    Ok(offsets.sum())
}
