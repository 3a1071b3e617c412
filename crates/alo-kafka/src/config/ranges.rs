//! Numbers that Java takes and librdkafka does not.
//!
//! People write the largest integer for "no limit", and 0 for "as little as can be". Where
//! librdkafka's own largest or smallest value does as well, it stands in. Others are refused.

const INT: i64 = i32::MAX as i64;
const DAY: i64 = 86_400_000;

/// Each key, with the value that smaller ones are raised to, and that larger ones are lowered to.
const RANGES: &[(&str, i64, i64)] = &[
    ("auto.commit.interval.ms", 0, DAY),
    // A batch has at least one record, whatever its size.
    ("batch.size", 1, INT),
    ("fetch.max.bytes", 1000, INT - 512),
    ("fetch.min.bytes", 1, 100_000_000),
    ("max.partition.fetch.bytes", 1, 1_000_000_000),
    ("max.poll.interval.ms", 0, DAY),
    ("message.max.bytes", 0, 1_000_000_000),
    ("metadata.max.age.ms", 0, DAY),
    ("metadata.recovery.rebootstrap.trigger.ms", 0, INT),
    ("queue.buffering.max.kbytes", 0, INT),
    ("reconnect.backoff.max.ms", 0, 3_600_000),
    ("request.timeout.ms", 0, 900_000),
    ("retry.backoff.max.ms", 1, 300_000),
    ("retry.backoff.ms", 1, 300_000),
    ("socket.connection.setup.timeout.ms", 1000, INT),
    ("socket.receive.buffer.bytes", 0, 100_000_000),
    ("socket.send.buffer.bytes", 0, 100_000_000),
];

/// The value to use in place of this one, if any.
pub(super) fn fit(key: &str, value: &str) -> Option<i64> {
    let (_, least, most) = RANGES.iter().find(|(known, ..)| *known == key)?;
    let given = value.parse::<i64>().ok().filter(|given| *given >= 0)?;
    Some(given.clamp(*least, *most)).filter(|nearest| *nearest != given)
}
