//! Acks, holds and `health`, on a reader.

use std::collections::BTreeSet;
use std::time::Duration;

use alo::{AloStream, ErrorKind, Message, State};
use alo_kafka::Point;
use alo_tests::{KafkaWitness, PATIENCE, eventually};
use futures::FutureExt;

use super::*;

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_released_record_comes_again_or_fails_the_reader() {
    let scene = Scene::on(KafkaWitness::shared(), 1, &[]).await;
    let records = (0..20).map(|time| stamped(0, time));
    scene.witness.produce(&scene.topic, records).await;
    let connect = async || {
        reader(&scene)
            .until(at(6))
            .look_ahead(3)
            .connect()
            .await
            .unwrap()
    };

    let mut reader = connect().await;
    ack_next(&mut reader, 2).await;
    let third = next(&mut reader).await;
    ack_next(&mut reader, 1).await;
    third.release();
    assert_eq!(offsets(&ack_next(&mut reader, 4).await), [2, 3, 4, 5]);
    assert!(soon(reader.recv()).await.unwrap().is_none());
    soon(reader.control().closed()).await.unwrap();

    let mut reader = connect().await;
    let first = next(&mut reader).await;
    ack_next(&mut reader, 5).await;
    assert!(soon(reader.recv()).await.unwrap().is_none());
    first.release();
    let error = soon(reader.control().closed()).await.unwrap_err();
    assert_mentions(&error, &[&scene.topic, "offset 0", "will not come again"]);

    let refuse = |record: Record| {
        if record.offset() == 4 {
            Err("no")
        } else {
            Ok(())
        }
    };
    let error = soon(connect().await.try_map(refuse).run())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_mentions(&error, &[&scene.topic, "offset 4"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn among_releases_and_holds_every_record_is_acked_and_none_is_passed_over() {
    let scene = Scene::on(KafkaWitness::shared(), 3, &[]).await;
    scene.fill(2000, 1000).await;
    let mut reader = reader(&scene).connect().await.unwrap();
    let (mut random, mut left) = (fastrand::Rng::new(), BTreeSet::from_iter(places(3, 2000)));
    let (mut unsettled, mut due) = (Vec::new(), [0; 3]);
    eprintln!("the seed is {}", random.get_seed());
    while !left.is_empty() {
        let message = next(&mut reader).await;
        let (partition, offset) = place(message.value());
        assert!(offset <= std::mem::replace(&mut due[partition as usize], offset + 1));
        if random.usize(..500) == 0 {
            let holds = Vec::from_iter(reader.control().assignments().first().map(|it| it.hold()));
            tokio::spawn(tokio::time::sleep(Duration::from_millis(20)).map(|()| drop(holds)));
        }
        unsettled.push(message);
        if unsettled.len() < 50 && left.len() > 100 {
            continue;
        }
        random.shuffle(&mut unsettled);
        for message in unsettled.drain(..) {
            if random.usize(..1000) == 0 {
                message.release();
            } else {
                left.remove(&place(message.value()));
                message.ack();
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_pause_or_a_hold_loses_nothing_and_shows_in_the_lag() {
    let scene = Scene::on(KafkaWitness::shared(), 2, &[]).await;
    let small = reader(&scene).set("queued.max.messages.kbytes", "100");
    let mut reader = small.connect().await.unwrap();
    let control = reader.control();
    let shows = async |expected| {
        eventually(PATIENCE, &format!("health is {expected:?}"), async || {
            let health = control.health();
            (health.state(), health.lag(), health.pending()) == expected
        })
        .await;
    };
    shows((State::Running, Some(0), 0)).await;
    control.pause();
    // Far more than it takes in, so that no fetch can tell it the lag.
    scene.fill(150, 50_000).await;
    scene.fill(50, 1).await;
    shows((State::Paused, Some(400), 0)).await;

    let mut assignments = control.assignments().into_iter();
    let first = assignments.find(|it| it.partition().index() == Some(0));
    let hold = first.unwrap().hold();
    control.resume();
    let unsettled = next(&mut reader).await;
    let others = Vec::from_iter(ack_next(&mut reader, 199).await.iter().map(place));
    assert_eq!(others, places(2, 200)[201..]);
    shows((State::Running, Some(201), 1)).await;
    assert!(control.health().oldest_unsettled().is_some());

    unsettled.ack();
    drop(hold);
    assert_eq!(
        offsets(&ack_next(&mut reader, 200).await),
        Vec::from_iter(0..200)
    );
    shows((State::Running, Some(0), 0)).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn windows_close_over_partitions_that_have_ended_or_are_empty() {
    let scene = Scene::on(KafkaWitness::shared(), 3, &[]).await;
    let long = (0..4000).map(|time| stamped(0, time));
    let records = long.chain((0..500).map(|time| stamped(1, time)));
    scene.witness.produce(&scene.topic, records).await;
    let counts = |reader: KafkaReader| {
        let windows = reader.window(Duration::from_secs(1));
        let windows = windows.time(|record| record.first_written().time().unwrap());
        windows.collect().map(|window| window.count())
    };

    let mut all = Vec::new();
    let bounded = reader(&scene).until(at(3500)).connect().await.unwrap();
    soon(counts(bounded).map(|count| all.push(count)).run())
        .await
        .unwrap();
    assert_eq!(all, [1500, 1000, 1000, 500]);

    let following = reader(&scene).from(Point::Start).connect().await.unwrap();
    let first = soon(Box::pin(counts(following)).recv())
        .await
        .unwrap()
        .unwrap();
    assert_eq!(*first.value(), 1500);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_reader_fails_when_its_records_or_its_topic_are_taken_away() {
    let overtaken = async {
        let scene = Scene::on(KafkaWitness::shared(), 1, &[]).await;
        scene.fill(200, 50_000).await;
        let slow = reader(&scene)
            .until(Point::Offset(200))
            .connect()
            .await
            .unwrap();
        scene.witness.trim(&scene.topic, 0, 199).await;
        assert_mentions(
            &failure(slow).await,
            &[&scene.topic, "deleted before they were read"],
        );
    };
    let start = async || {
        let scene = Scene::new(1, 3).await;
        let mut reader = reader(&scene).connect().await.unwrap();
        ack_next(&mut reader, 3).await;
        (scene, reader)
    };
    let replaced = async {
        let (scene, mut reader) = start().await;
        scene.witness.recreate_topic(&scene.topic, 1).await;
        scene.write(0, "new", 10).await;
        let error = soon(reader.recv()).await.unwrap_err();
        assert_mentions(&error, &[&scene.topic, "deleted"]);
    };
    let deleted = async {
        let (scene, reader) = start().await;
        scene.witness.delete_topic(&scene.topic).await;
        assert_mentions(&failure(reader).await, &[&scene.topic, "was deleted"]);
    };
    tokio::join!(overtaken, replaced, deleted);
}
