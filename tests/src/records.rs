//! Writing records to Kafka and reading them back.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, Message, Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::{BorrowedMessage, Header, Headers},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext},
};

use crate::{KafkaWitness, PATIENCE, blocking, eventually, kafka::REQUEST, unique};

/// A record to produce. The default has no key and no payload.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TestRecord {
    key: Option<Vec<u8>>,
    payload: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
    partition: Option<i32>,
    timestamp: Option<i64>,
}

impl TestRecord {
    /// A record with this payload.
    pub fn new(payload: impl Into<Vec<u8>>) -> Self {
        Self {
            payload: Some(payload.into()),
            ..Self::default()
        }
    }

    /// A record with this key and no payload.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self::default().key(key)
    }

    /// Sets the key, which picks the partition as Java's producer does.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.to_owned(), Some(value.into())));
        self
    }

    /// Adds a header with no value.
    pub fn null_header(mut self, name: &str) -> Self {
        self.headers.push((name.to_owned(), None));
        self
    }

    /// Sets the partition.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since 1970.
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }
}

/// A record as the broker holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Stored {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Stored {
    fn copy(message: &BorrowedMessage<'_>) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(Vec::from),
            payload: message.payload().map(Vec::from),
            headers: headers
                .map(|header| (header.key.to_owned(), header.value.map(Vec::from)))
                .collect(),
        }
    }

    /// The payload, which must be text.
    pub fn text(&self) -> &str {
        str::from_utf8(self.payload.as_deref().expect("a payload")).expect("a UTF-8 payload")
    }

    /// The key, which must be text.
    pub fn key_text(&self) -> &str {
        str::from_utf8(self.key.as_deref().expect("a key")).expect("a UTF-8 key")
    }

    /// The last header of this name, which must be text.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().rfind(|(key, _)| key == name)?;
        Some(str::from_utf8(value.as_deref()?).expect("a UTF-8 header"))
    }
}

impl KafkaWitness {
    /// Writes records in order, and returns once the broker has confirmed them all.
    pub async fn produce(&self, topic: &str, records: impl IntoIterator<Item = TestRecord>) {
        self.produce_with(topic, &[], records).await;
    }

    /// As [`produce`](Self::produce), with producer settings such as `compression.type`.
    pub async fn produce_with(
        &self,
        topic: &str,
        settings: &[(&str, &str)],
        records: impl IntoIterator<Item = TestRecord>,
    ) {
        let producer = Arc::new(self.producer(settings));
        send(producer, topic, records.into_iter().collect()).await;
    }

    /// Begins a transaction.
    pub async fn transaction(&self) -> Transaction {
        self.transaction_with(&[]).await
    }

    /// As [`transaction`](Self::transaction), with producer settings.
    pub async fn transaction_with(&self, settings: &[(&str, &str)]) -> Transaction {
        let producer =
            self.producer(&[&[("transactional.id", &*unique("witness"))], settings].concat());
        blocking(move || {
            producer.init_transactions(PATIENCE).expect("a producer id");
            producer.begin_transaction().expect("a transaction");
            Transaction(Arc::new(producer))
        })
        .await
    }

    fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer<Reports> {
        let mut config = self.client_config();
        // Idempotence would cost each of these short-lived producers half a second. One request
        // at a time keeps the order.
        config
            .set("max.in.flight", "1")
            .set("partitioner", "murmur2_random")
            .set("sticky.partitioning.linger.ms", "0");
        for (key, value) in settings {
            config.set(*key, *value);
        }
        let producer = config.create_with_context(Reports::default());
        producer.expect("a producer")
    }

    /// Every committed record of a topic, by partition and then by offset.
    pub async fn read(&self, topic: &str) -> Vec<Stored> {
        self.read_as("read_committed", topic).await
    }

    /// As [`read`](Self::read), with the records of aborted and open transactions.
    pub async fn read_uncommitted(&self, topic: &str) -> Vec<Stored> {
        self.read_as("read_uncommitted", topic).await
    }

    /// As [`read`](Self::read), once no transaction is open on the topic. One that has just ended
    /// counts as open until the broker has written its markers.
    pub async fn read_settled(&self, topic: &str) -> Vec<Stored> {
        let mut config = self.client_config();
        let config = config.set("isolation.level", "read_uncommitted");
        let client: Arc<BaseConsumer> = Arc::new(config.create().expect("a consumer"));
        let is_settled = async || {
            let (stable, client) = (self.end_offsets(topic).await, Arc::clone(&client));
            let partitions = 0..stable.len() as i32;
            let ends = self.ask("high watermarks", topic, move |_, topic| {
                let end = |partition| Ok(client.fetch_watermarks(topic, partition, REQUEST)?.1);
                partitions.clone().map(end).collect::<Result<Vec<_>, _>>()
            });
            ends.await == stable
        };
        eventually(PATIENCE, "no transaction is open", is_settled).await;
        blocking(|| drop(client)).await;
        self.read(topic).await
    }

    async fn read_as(&self, isolation: &str, topic: &str) -> Vec<Stored> {
        let mut unread = TopicPartitionList::new();
        for partition in 0..self.leaders(topic).await.len() as i32 {
            let added = unread.add_partition_offset(topic, partition, Offset::Beginning);
            added.expect("a valid offset");
        }
        let consumer: BaseConsumer = self
            .client_config()
            .set("group.id", unique("witness"))
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("isolation.level", isolation)
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .create()
            .expect("a consumer");
        blocking(move || {
            consumer.assign(&unread).expect("an assignment");
            let mut ended = vec![false; unread.count()];
            let (mut records, mut progress, mut last_error) = (Vec::new(), Instant::now(), None);
            while ended.contains(&false) {
                match consumer.poll(Duration::from_millis(100)) {
                    Some(Ok(message)) => {
                        records.push(Stored::copy(&message));
                        progress = Instant::now();
                    }
                    Some(Err(KafkaError::PartitionEOF(at))) => ended[at as usize] = true,
                    Some(Err(error)) => last_error = Some(error),
                    None => {}
                }
                let stalled = progress.elapsed() > PATIENCE;
                assert!(!stalled, "reading {unread:?} stalled: {last_error:?}");
            }
            records.sort_by_key(|record| (record.partition, record.offset));
            records
        })
        .await
    }
}

/// An open transaction.
pub struct Transaction(Arc<BaseProducer<Reports>>);

impl Transaction {
    /// Writes records to the log as part of this transaction.
    pub async fn produce(&self, topic: &str, records: impl IntoIterator<Item = TestRecord>) {
        send(self.0.clone(), topic, records.into_iter().collect()).await;
    }

    /// Adds an offset of a group that has no members. It is pending until the transaction ends.
    pub async fn offset(&self, on: &KafkaWitness, group: &str, topic: &str, at: (i32, i64)) {
        let mut list = TopicPartitionList::new();
        let added = list.add_partition_offset(topic, at.0, Offset::Offset(at.1));
        added.expect("a valid offset");
        let (producer, outsider) = (self.0.clone(), on.outsider(group).expect("a consumer"));
        blocking(move || {
            let group = outsider.group_metadata().expect("the group's name");
            let sent = producer.send_offsets_to_transaction(&list, &group, PATIENCE);
            sent.expect("the offset is pending");
        })
        .await;
    }

    /// Commits or aborts, and begins the same producer's next transaction.
    pub async fn begin_again(&self, commit: bool) {
        let ending = Self(self.0.clone());
        if commit {
            ending.commit().await
        } else {
            ending.abort().await
        }
        self.0.begin_transaction().expect("a transaction");
    }

    /// Commits. The broker writes the markers a moment later.
    pub async fn commit(self) {
        blocking(move || self.0.commit_transaction(PATIENCE).expect("a commit")).await;
    }

    /// Aborts. The broker writes the markers a moment later.
    pub async fn abort(self) {
        blocking(move || self.0.abort_transaction(PATIENCE).expect("an abort")).await;
    }
}

impl std::fmt::Debug for Transaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Reports {
    failure: Mutex<Option<KafkaError>>,
}

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            *self.failure.lock().unwrap() = Some(error.clone());
        }
    }
}

async fn send(producer: Arc<BaseProducer<Reports>>, topic: &str, records: Vec<TestRecord>) {
    let topic = topic.to_owned();
    blocking(move || {
        for record in &records {
            let mut outgoing = BaseRecord::<[u8], [u8]>::to(&topic);
            outgoing.key = record.key.as_deref();
            outgoing.payload = record.payload.as_deref();
            outgoing.partition = record.partition;
            outgoing.timestamp = record.timestamp;
            for (key, value) in &record.headers {
                let headers = outgoing.headers.take().unwrap_or_default();
                let value = value.as_deref();
                outgoing.headers = Some(headers.insert(Header { key, value }));
            }
            while let Err((error, unsent)) = producer.send(outgoing) {
                let full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
                assert!(full, "producing to {topic}: {error}");
                producer.poll(Duration::from_millis(10));
                outgoing = unsent;
            }
        }
        producer.flush(PATIENCE).expect("every record is confirmed");
        let failure = producer.context().failure.lock().unwrap().take();
        assert_eq!(failure, None, "producing to {topic}");
    })
    .await;
}
