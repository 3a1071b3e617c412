//! A group that is told at which time to begin.

use std::time::{Duration, SystemTime};

use alo::AloStream;
use alo_kafka::Point;
use alo_tests::{KafkaWitness, TestRecord};

use crate::support::*;

fn at(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

async fn write(scene: &Scene, partition: i32, times: &[i64]) {
    let record = |time: &i64| TestRecord::new(time.to_string()).timestamp(*time);
    let records = times.iter().map(|time| record(time).partition(partition));
    scene.witness.produce(&scene.topic, records).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_new_group_begins_at_the_time_and_then_goes_by_its_commits() {
    for reset in ["earliest", "latest", "error"] {
        let scene = Scene::new(3, 0).await;
        write(&scene, 0, &[1000, 1999, 2000, 1500, 3000]).await;
        write(&scene, 1, &[1000, 1001]).await;
        let source = |millis| scene.source().set(RESET, reset).start_at(at(millis));
        assert_eq!(
            texts(&read_all(source(2000)).await),
            ["2000", "1500", "3000"]
        );
        assert_eq!(scene.commits().await, [5, 2, 0]);

        // A partition that was empty has its commit, and one that is added is read whole.
        scene.witness.add_partitions(&scene.topic, 4).await;
        for partition in 1..4 {
            write(&scene, partition, &[10]).await;
        }
        let mut read = Vec::from_iter(read_all(source(9000)).await.iter().map(place));
        read.sort_unstable();
        assert_eq!(read, [(1, 2), (2, 0), (3, 0)]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_time_before_1970_is_the_start_and_an_open_transaction_is_not_passed() {
    let scene = Scene::new(1, 2).await;
    let early = scene.regrouped().source();
    let early = early.start_at(SystemTime::UNIX_EPOCH - Duration::from_secs(1));
    assert_eq!(offsets(&read_all(early).await), [0, 1]);

    let open = scene.witness.transaction().await;
    open.produce(&scene.topic, [TestRecord::new("held")]).await;
    let late = || scene.source().start_at(at(u64::MAX / 4));
    assert_eq!(read_all(late()).await.len(), 0);
    open.commit().await;
    scene.await_end(&[4]).await;
    assert_eq!(texts(&read_all(late()).await), ["held"]);
}

/// The broker searches only the first segment that has had such a timestamp, and finds nothing.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_time_whose_first_record_was_deleted_skips_none_of_the_later_ones() {
    let scene = Scene::on(KafkaWitness::shared(), 1, &[("segment.bytes", "1048576")]).await;
    for (time, bytes) in [(5000, 700_000), (1000, 1), (3000, 700_000), (4000, 1)] {
        let record = TestRecord::new(vec![0; bytes]).timestamp(time);
        scene.witness.produce(&scene.topic, [record]).await;
    }
    scene.witness.trim(&scene.topic, 0, 1).await;

    let from_group = read_all(scene.source().start_at(at(2000))).await;
    assert_eq!(offsets(&from_group), [1, 2, 3]);
    let (reader, mut read) = (scene.kafka().reader().topic(&scene.topic), Vec::new());
    let reader = reader.from(at(2000)).until(Point::End).connect().await;
    let pipeline = reader
        .unwrap()
        .map(|record| read.push(record.offset()))
        .run();
    soon(pipeline).await.unwrap();
    assert_eq!(read, [2, 3]);
}
