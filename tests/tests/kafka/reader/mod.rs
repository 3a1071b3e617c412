//! The reader with no group.

mod faults;
mod flow;
mod peek;
mod ranges;

use std::time::{Duration, SystemTime};

use alo::{Alo, AloStream, Error};
use alo_kafka::{KafkaReader, ReaderBuilder, Record};
use alo_tests::TestRecord;

use crate::support::*;

/// The tests' timestamps count from here, so that retention leaves their records alone.
fn base() -> i64 {
    static BASE: std::sync::LazyLock<i64> =
        std::sync::LazyLock::new(|| (jiff::Timestamp::now().as_second() - 3600) * 1000);
    *BASE
}

fn at(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis((base() + millis).cast_unsigned())
}

/// A record whose payload is its time.
fn stamped(partition: i32, millis: i64) -> TestRecord {
    let record = TestRecord::new(millis.to_string()).partition(partition);
    record.timestamp(base() + millis)
}

fn reader(scene: &Scene) -> ReaderBuilder {
    scene.kafka().reader().topic(&scene.topic)
}

/// All that a reader with an end gives, by partition. Each partition's order is as it came.
async fn try_read(reader: ReaderBuilder) -> Result<Vec<Record>, Error> {
    let mut records = Vec::new();
    let reader = reader.connect().await?;
    soon(reader.map(|record| records.push(record)).run()).await?;
    records.sort_by_key(Record::partition);
    Ok(records)
}

async fn read(reader: ReaderBuilder) -> Vec<Record> {
    try_read(reader).await.unwrap()
}

async fn next(reader: &mut KafkaReader) -> Alo<Record> {
    soon(reader.recv()).await.unwrap().expect("a record")
}

/// Acks the next `count` records, and gives them.
async fn ack_next(reader: &mut KafkaReader, count: usize) -> Vec<Record> {
    let mut records = Vec::new();
    while records.len() < count {
        let message = next(reader).await;
        records.push(message.value().clone());
        message.ack();
    }
    records
}

/// Acks what comes until the reader fails.
async fn failure(reader: KafkaReader) -> Error {
    soon(reader.map(drop).run()).await.unwrap_err()
}
