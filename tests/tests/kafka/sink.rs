//! Writing, and what a write does to its message.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use alo::{Alo, AloStream, Error, ErrorKind, Message};
use alo_kafka::{KafkaSink, Outgoing, Record};
use alo_tests::{KafkaWitness, PATIENCE, Stored, TestRecord, eventually, unique};
use futures::{FutureExt, SinkExt};

use crate::support::*;

/// How messages ended, in the order in which they did.
#[derive(Clone, Default)]
struct Outcomes(Arc<Mutex<Vec<Result<(), Error>>>>);

impl Outcomes {
    fn message(&self, record: Outgoing) -> Alo<Outgoing> {
        let (acked, nacked) = (self.clone(), self.clone());
        Alo::with_callbacks(
            record,
            move || acked.0.lock().unwrap().push(Ok(())),
            move |error| nacked.0.lock().unwrap().push(Err(error)),
        )
    }

    fn all(&self) -> Vec<Result<(), Error>> {
        self.0.lock().unwrap().clone()
    }

    async fn await_len(&self, count: usize) -> Vec<Result<(), Error>> {
        let settled = async || self.all().len() == count;
        eventually(PATIENCE, "the messages are settled", settled).await;
        self.all()
    }
}

/// Writes records that must all be acked.
pub(crate) async fn write(sink: KafkaSink, records: impl IntoIterator<Item = Outgoing>) {
    let outcomes = Outcomes::default();
    let messages: Vec<_> = records.into_iter().map(|r| outcomes.message(r)).collect();
    let count = messages.len();
    let pipeline = alo::from_stream(futures::stream::iter(messages)).forward(sink);
    soon(pipeline).await.unwrap();
    assert_eq!(outcomes.all().len(), count);
    outcomes.all().into_iter().for_each(Result::unwrap);
}

async fn sink(scene: &Scene, settings: &[(&str, &str)]) -> KafkaSink {
    let set = |sink: alo_kafka::SinkBuilder, (key, value): &(&str, &str)| sink.set(key, value);
    let builder = settings.iter().fold(scene.kafka().sink(), set);
    builder.connect().await.unwrap()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_relay_keeps_null_and_empty_parts_apart() {
    let (from, to) = (Scene::new(1, 0).await, Scene::new(2, 0).await);
    let headed = TestRecord::new(*b"\0\xff").key("k").header("a", "1");
    let records = [
        TestRecord::default(),
        TestRecord::new("").key(""),
        TestRecord::tombstone("k"),
        headed.null_header("a").header("", "").timestamp(1234),
    ];
    from.witness.produce(&from.topic, records).await;
    let copy = |record: Record| {
        let copy = Outgoing::copy(&record, &to.topic).partition(1);
        copy.timestamp(record.timestamp().unwrap())
    };
    let source = from.source().until_caught_up().connect().await.unwrap();
    let relay = source.map(copy).forward(sink(&to, &[]).await);
    soon(relay).await.unwrap();

    let mut expected = from.witness.read(&from.topic).await;
    expected.iter_mut().for_each(|record| record.partition = 1);
    assert_eq!(to.witness.read(&to.topic).await, expected);
    assert_eq!(from.commits().await, [4]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn keys_go_where_javas_producer_puts_them_and_writes_are_idempotent() {
    let (ours, javas) = (Scene::new(7, 0).await, Scene::new(7, 0).await);
    let keys = (0..300).map(|n| format!("{}{n}", "ü".repeat(n % 5)));
    let keys: Vec<_> = keys.chain([String::new()]).collect();
    let record = |key: &String| Outgoing::to(&ours.topic).key(key.clone()).payload("v");
    write(sink(&ours, &[]).await, keys.iter().map(record)).await;

    let lines: String = keys.iter().map(|key| format!("{key}\tv\n")).collect();
    let produce = ["--topic", &javas.topic, "--reader-property=parse.key=true"];
    let describe = [
        "describe-producers",
        "--topic",
        &ours.topic,
        "--partition=0",
    ];
    let (_, producers) = tokio::join!(
        javas.witness.tool("ConsoleProducer", &produce, lines),
        ours.witness.tool("TransactionsCommand", &describe, ""),
    );
    let placed = async |scene: &Scene| -> BTreeMap<_, _> {
        let records = scene.witness.read(&scene.topic).await.into_iter();
        records.map(|r| (r.key.unwrap(), r.partition)).collect()
    };
    assert_eq!(placed(&ours).await.len(), keys.len());
    assert_eq!(placed(&ours).await, placed(&javas).await);
    // A heading and one producer id, which only an idempotent producer has.
    assert_eq!(producers.lines().count(), 2, "{producers}");
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn each_keys_records_keep_their_order_through_a_queue_that_is_often_full() {
    let scene = Scene::new(4, 0).await;
    let settings = [("queue.buffering.max.messages", "500"), ("linger.ms", "1")];
    let record = |n: i32| {
        let record = Outgoing::to(&scene.topic).key((n % 50).to_string());
        record.payload(n.to_string())
    };
    write(sink(&scene, &settings).await, (0..20_000).map(record)).await;

    let mut stored = scene.witness.read(&scene.topic).await;
    stored.sort_by_key(|record| record.key_text().parse::<i32>().unwrap());
    let number = |record: &Stored| record.text().parse::<i32>().unwrap();
    let expected = (0..50).flat_map(|key| (key..20_000).step_by(50));
    assert!(stored.iter().map(number).eq(expected));
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_full_queue_pushes_back_and_a_dropped_sink_releases_what_is_unconfirmed() {
    let (scene, outcomes) = (Scene::new(1, 0).await, Outcomes::default());
    let settings = [
        ("queue.buffering.max.messages", "10"),
        ("linger.ms", "200000"),
    ];
    let mut sink = sink(&scene, &settings).await;
    // Ten fit, and the sink keeps the one that did not.
    for _ in 0..11 {
        let message = outcomes.message(Outgoing::to(&scene.topic).payload("v"));
        sink.feed(message).now_or_never().unwrap().unwrap();
    }
    let ready = std::future::poll_fn(|cx| sink.poll_ready_unpin(cx));
    assert!(ready.now_or_never().is_none());
    assert!(outcomes.all().is_empty(), "nothing is confirmed yet");

    drop(sink);
    for outcome in outcomes.await_len(11).await {
        assert!(outcome.unwrap_err().is_released());
    }
    assert_eq!(scene.witness.end_offsets(&scene.topic).await, [0]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_confirmation_acks_with_nobody_polling_the_sink() {
    let (scene, outcomes) = (Scene::new(1, 0).await, Outcomes::default());
    let mut sink = sink(&scene, &[]).await;
    let message = outcomes.message(Outgoing::to(&scene.topic).payload("v"));
    sink.feed(message).await.unwrap();
    outcomes.await_len(1).await.remove(0).unwrap();
    assert_eq!(scene.witness.end_offsets(&scene.topic).await, [1]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_write_that_fails_nacks_its_message_and_the_sink_goes_on() {
    let scene = Scene::on(KafkaWitness::shared(), 1, &[("max.message.bytes", "1000")]).await;
    let mut sink = sink(&scene, &[("topic.metadata.propagation.max.ms", "500")]).await;
    let sized = |bytes| Outgoing::to(&scene.topic).payload(vec![0; bytes]);
    for (record, cause, permanent) in [
        (sized(5000), "too large", true),
        (sized(2_000_000), "too large", true),
        (sized(1).partition(9), "Unknown partition", false),
        (Outgoing::to(unique("missing")), "Unknown topic", false),
        (Outgoing::to("no spaces"), "topic", true),
        (Outgoing::to(""), "topic", true),
    ] {
        let (outcomes, topic) = (Outcomes::default(), format!("`{}`", record.topic()));
        soon(sink.send(outcomes.message(record))).await.unwrap();
        let error = outcomes.all().remove(0).unwrap_err();
        assert_mentions(&error, &[&topic, cause]);
        let found = (error.kind(), error.is_permanent());
        assert_eq!(found, (ErrorKind::Sink, permanent), "{error}");
    }
    write(sink, [sized(10)]).await;
    assert_eq!(scene.witness.end_offsets(&scene.topic).await, [1]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_commit_stops_at_a_record_whose_write_failed() {
    let from = Scene::new(1, 10).await;
    let to = Scene::on(KafkaWitness::shared(), 1, &[("max.message.bytes", "1000")]).await;
    let source = from.source().connect().await.unwrap();
    let relay = source.map(|record| {
        let bytes = if record.offset() == 6 { 5000 } else { 1 };
        Outgoing::to(&to.topic).payload(vec![0; bytes])
    });
    let sink = sink(&to, &[("batch.num.messages", "1")]).await;
    let error = soon(relay.forward(sink)).await.unwrap_err();
    assert_mentions(&error, &[&from.topic, "offset 6", &to.topic, "too large"]);
    assert_eq!(from.commits().await, [6]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_good_record_is_not_skipped_for_the_batch_that_it_was_in() {
    for (setting, remedy) in [
        (("max.message.bytes", "1000"), "`batch.size`"),
        (("cleanup.policy", "compact"), "`batch.num.messages=1`"),
    ] {
        let from = Scene::new(1, 10).await;
        let to = Scene::on(KafkaWitness::shared(), 1, &[setting]).await;
        let source = from.source().skip_nacks().connect().await.unwrap();
        let relay = source.map(|record| match record.offset() {
            6 => Outgoing::to(&to.topic).payload("no key"),
            _ => Outgoing::to(&to.topic).key("k").payload(vec![0; 500]),
        });
        let one_batch = [("linger.ms", "1000")];
        let result = soon(relay.forward(sink(&to, &one_batch).await)).await;
        assert_mentions(&result.unwrap_err(), &[&to.topic, remedy]);
        assert!(from.commits().await[0] <= 0);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn all_four_codecs_are_written_and_read() {
    let payload = "alo ".repeat(25_000);
    let round_trip = async |codec, other| {
        // The record fits only if it is compressed, and the broker stores it in the other codec.
        let settings = [("max.message.bytes", "20000"), ("compression.type", other)];
        let scene = Scene::on(KafkaWitness::shared(), 1, &settings).await;
        let record = Outgoing::to(&scene.topic).payload(payload.clone());
        write(sink(&scene, &[("compression.type", codec)]).await, [record]).await;
        let records = read_all(scene.source()).await;
        assert!(records[0].payload() == Some(payload.as_bytes()), "{codec}");
    };
    tokio::join!(
        round_trip("gzip", "snappy"),
        round_trip("snappy", "lz4"),
        round_trip("lz4", "zstd"),
        round_trip("zstd", "gzip"),
    );
}

/// Every 97th record of the first half has something that the sink cannot send in a batch.
fn varied(topic: &str, n: usize) -> Outgoing {
    let record = Outgoing::to(topic).payload(n.to_string());
    let keyed = record.clone().key("k".repeat(n % 40));
    match n % (97 * 5) {
        _ if n >= 20_000 => keyed,
        0 => keyed.header("h", n.to_string()),
        97 => keyed.timestamp(1234),
        194 => keyed.partition(6),
        291 => keyed.payload(format!("{n:<5000}")),
        388 => record,
        _ => keyed,
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn under_load_every_record_keeps_its_parts_its_partition_and_its_place() {
    for partitioner in ["murmur2_random", "fnv1a_random"] {
        let scenes = [Scene::new(7, 0).await, Scene::new(7, 0).await];
        let mut sink = sink(&scenes[0], &[("partitioner", partitioner)]).await;
        // One at a time, these show where the client's own partitioner puts each key.
        let (outcomes, samples) = (Outcomes::default(), Scene::new(7, 0).await);
        for len in 0..40 {
            let record = Outgoing::to(&samples.topic).key("k".repeat(len));
            soon(sink.send(outcomes.message(record))).await.unwrap();
        }
        let samples = samples.witness.read(&samples.topic).await.into_iter();
        let placed: BTreeMap<_, _> = samples.map(|r| (r.key.unwrap(), r.partition)).collect();

        let scene_of = |n: usize| n / 1500 % 2;
        let records = (0..40_000).map(|n| varied(&scenes[scene_of(n)].topic, n));
        write(sink, records).await;

        for (index, scene) in scenes.iter().enumerate() {
            let mut stored = scene.witness.read(&scene.topic).await;
            let number = |record: &Stored| record.text().trim().parse::<usize>().unwrap();
            stored.sort_by_key(|record| (record.partition, record.offset));
            assert!(stored.is_sorted_by_key(|record| (record.partition, number(record))));
            stored.sort_by_key(number);
            let expected = (0..40_000).filter(|n| scene_of(*n) == index);
            assert!(stored.iter().map(number).eq(expected));
            for record in &stored {
                let (n, partition) = (number(record), record.partition);
                let sent = varied(&scene.topic, n);
                assert_eq!(record.key.as_deref(), sent.key_bytes().as_deref());
                assert_eq!(record.payload.as_deref(), sent.payload_bytes().as_deref());
                assert_eq!(record.headers.len(), sent.all_headers().count());
                assert_eq!(
                    record.timestamp == Some(1234),
                    sent == sent.clone().timestamp(1234)
                );
                if sent == sent.clone().partition(6) {
                    assert_eq!(partition, 6);
                } else if let Some(key) = &record.key {
                    assert_eq!(partition, placed[key], "{partitioner}, record {n}");
                }
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn under_load_each_message_is_settled_with_nobody_polling_the_sink() {
    let (scene, outcomes) = (Scene::new(2, 0).await, Outcomes::default());
    let settings = [
        ("linger.ms", "200"),
        ("topic.metadata.propagation.max.ms", "500"),
    ];
    let mut sink = sink(&scene, &settings).await;
    let missing = unique("missing");
    for n in 0..3000 {
        let topic = match n % 1000 {
            500 => &missing,
            999 => "a\0b",
            _ => &scene.topic,
        };
        let message = outcomes.message(Outgoing::to(topic).key(n.to_string()));
        soon(sink.feed(message)).await.unwrap();
    }
    let errors = outcomes
        .await_len(3000)
        .await
        .into_iter()
        .filter_map(Result::err);
    let mut permanent: Vec<_> = errors
        .map(|e| (e.is_released(), e.is_permanent()))
        .collect();
    permanent.sort();
    assert_eq!(
        permanent,
        [[(false, false); 3], [(false, true); 3]].concat()
    );
    let written: i64 = scene.witness.end_offsets(&scene.topic).await.iter().sum();
    assert_eq!(written, 2994);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_queue_is_bounded_wherever_in_a_record_the_bytes_are() {
    let scene = Scene::new(1, 0).await;
    let (empty, bytes) = (Outgoing::to(&scene.topic), vec![0; 1024]);
    for record in [
        empty.clone().payload(bytes.clone()),
        empty.clone().key(bytes.clone()),
        empty.header("h", bytes),
    ] {
        let settings = [
            ("queue.buffering.max.kbytes", "500"),
            ("linger.ms", "200000"),
        ];
        let (mut sink, outcomes) = (sink(&scene, &settings).await, Outcomes::default());
        let mut taken = 0;
        while std::future::poll_fn(|cx| sink.poll_ready_unpin(cx))
            .now_or_never()
            .is_some()
        {
            sink.start_send_unpin(outcomes.message(record.clone()))
                .unwrap();
            taken += 1;
            assert!(taken <= 501, "the sink does not push back");
        }
        assert!(taken > 450, "it took only {taken}");

        drop(sink);
        for outcome in outcomes.await_len(taken).await {
            assert!(outcome.unwrap_err().is_released());
        }
    }
    assert_eq!(scene.witness.end_offsets(&scene.topic).await, [0]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn under_load_nothing_overtakes_a_record_that_the_client_refuses() {
    // The records after it are staged too, or the first of them is sent by itself.
    for has_headers in [false, true] {
        let (scene, topic) = (Scene::new(1, 0).await, alo::testing::Topic::new());
        (0..400).for_each(|n| topic.send(n));
        let record = |n: usize| match Outgoing::to(if n == 300 { "a\0b" } else { &scene.topic }) {
            record if n > 300 && has_headers => record.header("h", "v"),
            record => record,
        };
        let sink = sink(&scene, &[("linger.ms", "500")]).await;
        let failed = soon(topic.source().map(record).forward(sink)).await;
        assert_eq!(failed.unwrap_err().kind(), ErrorKind::Sink);
        assert_eq!(scene.witness.end_offsets(&scene.topic).await, [300]);
    }
}
