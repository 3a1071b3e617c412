//! Readers and tables on a broker of their own. It is slow to start, so one serves all of these.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use alo::{AloStream, Health, State};
use alo_kafka::{Point, Table};
use alo_tests::{PATIENCE, PrivateKafka, TestRecord, eventually};

use super::*;

const RECONNECT: &str = "reconnect.backoff.max.ms";

async fn write(scene: &Scene, key: &str, value: &str) {
    let record = [TestRecord::new(value).key(key)];
    scene.witness.produce(&scene.topic, record).await;
}

fn open(cluster: &PrivateKafka, scene: &Scene) -> File {
    let segment = cluster.segment(&scene.topic);
    File::options().write(true).open(segment).unwrap()
}

async fn follow(scene: &Scene, count: usize, staleness: Duration) -> (KafkaReader, Table) {
    let mut reader = reader(scene).set(RECONNECT, "200").connect().await.unwrap();
    ack_next(&mut reader, count).await;
    let table = scene.kafka().table(&scene.topic).set(RECONNECT, "200");
    let table = table.max_staleness(staleness).connect().await.unwrap();
    soon(table.ready()).await.unwrap();
    (reader, table)
}

async fn await_state(health: impl Fn() -> Health, state: State) {
    let what = format!("the state is {state}");
    eventually(PATIENCE, &what, async || health().state() == state).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_broker_that_is_watched_damaged_killed_and_cut_back() {
    let cluster = PrivateKafka::behind_proxy(1, &[]).await;
    tokio::join!(
        super::peek::it_asks_nothing_of_groups_and_fetches_little(&cluster),
        a_damaged_batch_fails_a_reader_that_needs_it(&cluster),
    );

    let topic = || Scene::on(cluster.witness().clone(), 1, &[]);
    let (whole, cut, old) = tokio::join!(topic(), topic(), topic());
    tokio::join!(write(&whole, "a", "1"), write(&cut, "a", "1"));
    let size = open(&cluster, &cut).metadata().unwrap().len();
    write(&cut, "a", "lost").await;
    let ((mut survivor, strict), (_, lenient), (misled, misled_table)) = tokio::join!(
        follow(&whole, 1, Duration::from_secs(1)),
        follow(&whole, 1, Duration::MAX),
        follow(&cut, 2, Duration::MAX),
    );

    cluster.kill(1).await;
    open(&cluster, &cut).set_len(size).unwrap();
    open(&cluster, &old)
        .write_all_at(&old_format("old"), 0)
        .unwrap();
    let control = survivor.control();
    await_state(|| control.health(), State::Connecting).await;
    await_state(|| lenient.health(), State::Connecting).await;
    assert_eq!(*lenient.get("a").unwrap().unwrap(), "1");
    eventually(PATIENCE, "it is stale", async || strict.get("a").is_err()).await;
    assert_mentions(
        &strict.get("a").unwrap_err(),
        &[&whole.topic, "max_staleness"],
    );

    cluster.start(1).await;
    write(&whole, "a", "2").await;
    assert_eq!(texts(&ack_next(&mut survivor, 1).await), ["2"]);
    await_state(|| control.health(), State::Running).await;
    soon(strict.ready()).await.unwrap();
    let has_it = async || strict.get("a").is_ok_and(|value| *value.unwrap() == "2");
    eventually(PATIENCE, "the table answers again", has_it).await;

    cut.write(0, "new", 5).await;
    assert_mentions(&failure(misled).await, &[&cut.topic, "cut back"]);
    await_state(|| misled_table.health(), State::Failed).await;
    assert_mentions(&misled_table.get("a").unwrap_err(), &["cut back"]);

    old.write(0, "new", 2).await;
    let either = reader(&old).set(FETCHER, "auto").until(Point::End);
    assert_eq!(texts(&read(either).await), ["old", "new0", "new1"]);
}

/// A log of one record in the format of Kafka 0.10, which only librdkafka reads.
fn old_format(payload: &str) -> Vec<u8> {
    let framed = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let (version, timestamp, no_key) = ([1, 0], base().to_be_bytes(), [0xff; 4]);
    let body = [
        &version[..],
        &timestamp,
        &no_key,
        &framed(payload.as_bytes()),
    ]
    .concat();
    let checked = [&crc32fast::hash(&body).to_be_bytes()[..], &body].concat();
    [vec![0; 8], framed(&checked)].concat()
}

async fn a_damaged_batch_fails_a_reader_that_needs_it(cluster: &PrivateKafka) {
    let scene = Scene::on(cluster.witness().clone(), 1, &[]).await;
    for value in ["sound", "harmed", "sound"] {
        write(&scene, "k", value).await;
    }
    let log = fs::read(cluster.segment(&scene.topic)).unwrap();
    let place = log.windows(6).position(|bytes| bytes == b"harmed").unwrap();
    open(cluster, &scene)
        .write_all_at(b"w", place as u64)
        .unwrap();

    let error = try_read(reader(&scene).until(Point::End))
        .await
        .unwrap_err();
    assert_mentions(&error, &[&scene.topic, "partition 0", "offset 1", "CRC"]);
    let after = reader(&scene).from(Point::Offset(2)).until(Point::End);
    assert_eq!(offsets(&read(after).await), [2]);
}
