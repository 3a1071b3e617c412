/// Where and when Kafka has written a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
}

impl Receipt {
    /// A receipt for a test's [stand-in](alo::testing::Collector::producer) to give.
    pub fn new(partition: i32, offset: i64, timestamp: Option<i64>) -> Self {
        Self {
            partition,
            offset,
            timestamp,
        }
    }

    /// The partition that has the record.
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// The record's offset. It is -1 in the rare case that the broker's answer was lost, and a
    /// later one shows only that the record was written.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The record's timestamp, in milliseconds since 1970. In a topic with `LogAppendTime` it is
    /// the broker's.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }
}
