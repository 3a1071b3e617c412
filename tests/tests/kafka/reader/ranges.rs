//! Where a reader begins and ends.

use std::time::Duration;

use alo::{AloStream, ErrorKind};
use alo_kafka::Point;
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually};

use super::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_reads_chosen_partitions_between_offsets() {
    let scene = Scene::on(KafkaWitness::shared(), 3, &[]).await;
    scene.write(0, "a", 20).await;
    scene.write(2, "c", 10).await;
    scene.witness.trim(&scene.topic, 0, 4).await;
    let (topic, some) = (&scene.topic, || scene.kafka().reader());
    let check = async |reader, first: std::ops::Range<i64>, third: std::ops::Range<i64>| {
        let expected = first.map(|at| (0, at)).chain(third.map(|at| (2, at)));
        let places = Vec::from_iter(read(reader).await.iter().map(place));
        assert_eq!(places, Vec::from_iter(expected));
    };
    // A group's settings are no reader's business.
    let all = reader(&scene).set(RESET, "latest").set("group.id", "g");
    let all = all.set("group.protocol", "consumer");
    tokio::join!(
        check(all.until(Point::End), 4..20, 0..10),
        check(reader(&scene).until(Point::Offset(12)), 4..12, 0..10),
        check(reader(&scene).until(Point::Start), 0..0, 0..0),
        check(
            reader(&scene).from(Point::End).until(Point::End),
            0..0,
            0..0
        ),
        check(some().partition(topic, 2).until(Point::End), 0..0, 0..10),
        check(
            some().offsets(topic, 0, 7..9).offsets(topic, 2, ..=3),
            7..9,
            0..4
        ),
        check(
            reader(&scene).offsets(topic, 0, 18..).until(Point::End),
            18..20,
            0..10
        ),
    );

    let refused = async |reader: ReaderBuilder, kind, words: &[&str]| {
        let error = reader.connect().await.unwrap_err();
        assert_mentions(&error, words);
        assert_eq!(error.kind(), kind);
    };
    let (config, connect) = (ErrorKind::Config, ErrorKind::Connect);
    let missing = reader(&scene).topics(["missing-1", "missing-2"]);
    tokio::join!(
        refused(some(), config, &["nothing to read"]),
        refused(some().topic("a b"), config, &["no name for a topic"]),
        refused(some().offsets(topic, 0, -1..), config, &["negative offset"]),
        refused(
            reader(&scene).from(at(2)).until(at(1)),
            config,
            &["earlier time"]
        ),
        refused(
            some().partition(topic, 3),
            connect,
            &["no partition 3", "0 to 2"]
        ),
        refused(
            some().offsets(topic, 0, 3..),
            connect,
            &["offset 3", "starts at 4"]
        ),
        refused(
            some().offsets(topic, 0, 21..),
            connect,
            &["offset 21", "up to 20"]
        ),
        refused(missing, connect, &["missing-1", "missing-2"]),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_gives_the_records_between_two_times_in_whatever_order_they_lie() {
    let scene = Scene::on(KafkaWitness::shared(), 3, &[]).await;
    // A clock that was far ahead, one that was behind, and a straggler after 1,200 later records.
    let mut times = vec![10, 900_000, 20, 100, 99, 150, 200, 199, 5, 201, 101];
    times.extend((300..1500).chain([120]));
    let records = times.iter().map(|time| stamped(0, *time));
    let records = records.chain([stamped(1, 1), stamped(1, 2)]);
    scene.witness.produce(&scene.topic, records).await;

    let between = |since, until| reader(&scene).from(at(since)).until(at(until));
    let check = async |reader, expected: &[&str]| assert_eq!(texts(&read(reader).await), expected);
    let just_after = |millis| at(millis) + Duration::from_nanos(1);
    let fractions = reader(&scene).from(just_after(100)).until(just_after(150));
    tokio::join!(
        check(between(100, 200), &["100", "150", "199", "101"]),
        check(
            between(100, 200).look_ahead(u64::MAX),
            &["100", "150", "199", "101", "120"]
        ),
        check(
            between(100, 200).look_ahead(1),
            &["100", "150", "199", "101"]
        ),
        check(between(100, 200).look_ahead(0), &[]),
        check(fractions, &["150", "101"]),
        check(reader(&scene).until(at(11)), &["10", "5", "1", "2"]),
        check(between(1499, 5_000_000_000), &["900000", "1499"]),
        check(between(900_001, 900_002), &[]),
    );
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn with_no_end_it_follows_new_records_and_partitions_from_a_time_yet_to_come() {
    let scene = Scene::on(KafkaWitness::shared(), 1, &[]).await;
    let write = async |records: [_; 2]| scene.witness.produce(&scene.topic, records).await;
    write([stamped(0, 1), stamped(0, 2)]).await;
    let from = |point| reader(&scene).set(REFRESH, "200").from(point).connect();
    let mut timed = from(Point::Time(at(50))).await.unwrap();
    let mut latest = from(Point::End).await.unwrap();

    write([stamped(0, 3), stamped(0, 50)]).await;
    assert_eq!(texts(&ack_next(&mut timed, 1).await), ["50"]);
    assert_eq!(texts(&ack_next(&mut latest, 2).await), ["3", "50"]);
    scene.witness.add_partitions(&scene.topic, 2).await;
    write([stamped(1, 4), stamped(1, 51)]).await;
    assert_eq!(texts(&ack_next(&mut timed, 1).await), ["51"]);
    assert_eq!(texts(&ack_next(&mut latest, 2).await), ["4", "51"]);
    write([stamped(0, 5), stamped(0, 52)]).await;
    assert_eq!(texts(&ack_next(&mut timed, 1).await), ["52"]);

    let control = timed.control();
    drop(timed);
    soon(control.closed()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_ends_at_markers_and_before_an_open_transaction() {
    let scene = Scene::on(KafkaWitness::shared(), 2, &[]).await;
    let transaction = scene.witness.transaction().await;
    let write = async |time| {
        transaction
            .produce(&scene.topic, [stamped(0, time), stamped(1, time)])
            .await
    };
    write(1).await;
    transaction.begin_again(true).await;
    write(2).await;
    transaction.begin_again(false).await;
    scene.await_end(&[4, 4]).await;
    transaction.produce(&scene.topic, [stamped(1, 3)]).await;
    scene.witness.produce(&scene.topic, [stamped(1, 4)]).await;

    for end in [Point::End, Point::Offset(99), Point::Time(at(99))] {
        assert_eq!(texts(&read(reader(&scene).until(end)).await), ["1", "1"]);
    }
    let mut following = reader(&scene).from(at(3)).connect().await.unwrap();
    transaction.commit().await;
    assert_eq!(texts(&ack_next(&mut following, 2).await), ["3", "4"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn it_begins_and_ends_at_offsets_that_are_compacted_away() {
    let eager = [("min.cleanable.dirty.ratio", "0"), ("segment.ms", "1")];
    let settings = [eager[0], eager[1], ("cleanup.policy", "compact")];
    let scene = Scene::on(KafkaWitness::shared(), 1, &settings).await;
    let keyed = |keys: &'static str| keys.bytes().map(|key| TestRecord::new("v").key([key]));
    scene.witness.produce(&scene.topic, keyed("xaxbxx")).await;
    eventually(PATIENCE, "the first x's are gone", async || {
        scene.witness.produce(&scene.topic, keyed("x")).await;
        scene.witness.read(&scene.topic).await[2].offset > 5
    })
    .await;
    let some = scene.kafka().reader().offsets(&scene.topic, 0, 2..5);
    assert_eq!(offsets(&read(some).await), [3]);
}
