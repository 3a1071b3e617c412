//! Acks beyond the commit, kept in its metadata.

use alo::{Alo, AloStream};
use alo_kafka::{Record, SourceBuilder};
use alo_tests::{Child, Committed, PATIENCE, eventually};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::support::*;

/// What lies between the stamp of a topic with few partitions and the checksum.
fn after_the_stamp(metadata: &str) -> Vec<u8> {
    let text = metadata.strip_prefix("alo2:").unwrap_or_default();
    let bytes = BASE64_STANDARD_NO_PAD.decode(text).unwrap();
    let between = bytes.get(22..bytes.len().saturating_sub(4));
    between.unwrap_or_default().to_vec()
}

/// Reads `count` records, acks those at the offsets that `done` picks, and closes.
pub(crate) async fn ack_some(source: SourceBuilder, count: usize, done: impl Fn(i64) -> bool) {
    let mut source = source.connect().await.unwrap();
    let messages = take(&mut source, count).await.into_iter();
    let (acked, unsettled): (Vec<_>, _) = messages.partition(|m| done(m.value().offset()));
    acked.into_iter().for_each(Alo::ack);
    close(source, unsettled).await;
}

/// Of `count` records whose odd offsets were acked, checks that the next start skips the lowest of
/// those and nothing else. Returns how many it skips.
pub(crate) async fn skipped_odd_offsets(scene: &Scene, count: i64) -> i64 {
    let replayed = offsets(&read_all(scene.source().remember_acks()).await);
    let skipped = count - replayed.len() as i64;
    let expected = (0..count).filter(|offset| offset % 2 == 0 || *offset > 2 * skipped);
    assert!(replayed.into_iter().eq(expected));
    assert_eq!(scene.commits().await, [count]);
    skipped
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn one_stuck_record_among_100_000_is_all_that_a_kill_replays() {
    let scene = Scene::new(1, 100_000).await;
    let args = ["--remember-acks", "--stall-at=10", "--concurrency=64"];
    // A static member's successor need not wait for its session to time out.
    let mut reader = Child::spawn(scene.reader(&args).env("KAFKA_GROUP_INSTANCE_ID", "one"));
    // The epoch, and the numbers 1 and 99,989.
    let is_saved = async || after_the_stamp(&scene.metadata().await) == [1, 1, 0x95, 0x8d, 6];
    eventually(PATIENCE, "11..100000 is saved", is_saved).await;
    reader.kill().await;
    assert_eq!(scene.commits().await, [10]);

    let source = scene.source().set("group.instance.id", "one");
    assert_eq!(offsets(&read_all(source.remember_acks()).await), [10]);
    assert_eq!(scene.commits().await, [100_000]);
    assert_eq!(after_the_stamp(&scene.metadata().await), [0; 0]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn acks_are_neither_saved_nor_skipped_unless_that_is_asked_for() {
    let scene = Scene::new(1, 5).await;
    ack_some(scene.source(), 5, |offset| offset != 1).await;
    assert_eq!(after_the_stamp(&scene.metadata().await), [0; 0]);
    ack_some(scene.source().remember_acks(), 4, |offset| offset != 1).await;
    assert_ne!(after_the_stamp(&scene.metadata().await), [0; 0]);
    assert_eq!(offsets(&read_all(scene.source()).await), [1, 2, 3, 4]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn nothing_above_a_nack_is_remembered() {
    let scene = Scene::new(1, 8).await;
    let mut source = scene.source().remember_acks().connect().await.unwrap();
    let mut messages = take(&mut source, 8).await;
    let (nacked, released) = (messages.remove(5), messages.remove(1));
    messages.into_iter().for_each(Alo::ack);
    nacked.nack("no");
    released.release();
    soon(source.control().closed()).await.unwrap_err();
    let replayed = read_all(scene.source().remember_acks()).await;
    assert_eq!(offsets(&replayed), [1, 5, 6, 7]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_next_owner_skips_what_was_acked() {
    under_each_protocol(async |protocol| {
        let (scene, seen) = (Scene::new(2, 5).await, Seen::default());
        let source = || protocol.source(&scene).remember_acks();
        let mut first = source().commit_interval(NEVER).connect().await.unwrap();
        let is_stuck = |message: &Alo<Record>| message.value().offset() == 1;
        let (stuck, done) = take(&mut first, 10).await.into_iter().partition(is_stuck);
        Vec::into_iter(done).for_each(Alo::ack);

        let second = seen.member(source()).await;
        seen.await_len(1).await;
        close(first, stuck).await;
        scene.await_commits(&[5, 5]).await;
        assert_eq!(seen.sorted(), [(0, 1), (1, 1)]);
        stop(&second).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_lowest_ranges_that_fit_the_brokers_default_cap_are_kept() {
    let scene = Scene::new(1, 10_000).await;
    ack_some(scene.source().remember_acks(), 10_000, |at| at % 2 == 1).await;
    assert_eq!(scene.metadata().await.len(), 4095);
    assert_eq!(skipped_odd_offsets(&scene, 10_000).await, 1520);
}

/// The metadata of a commit at `offset` of partition 0. Each of the numbers is below 128.
pub(crate) fn version_1(topic: &str, offset: i64, numbers: &[u8]) -> String {
    let covered = [topic.as_bytes(), &[0; 4], &offset.to_le_bytes(), numbers].concat();
    let bytes = [numbers, &crc32fast::hash(&covered).to_le_bytes()].concat();
    format!("alo1:{}", BASE64_STANDARD_NO_PAD.encode(bytes))
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn acks_that_were_saved_in_version_1_are_skipped_and_saved_again() {
    let scene = Scene::new(1, 5).await;
    let Scene { group, topic, .. } = &scene;
    // At offset 1, with 2 and 3 done.
    let (offset, metadata) = (1, version_1(topic, 1, &[1, 2]));
    let commit = Committed { offset, metadata };
    scene.witness.commit(group, topic, 0, commit).await;

    ack_some(scene.source().remember_acks(), 2, |_| false).await;
    assert!(scene.metadata().await.starts_with("alo2:"));
    assert_eq!(
        offsets(&read_all(scene.source().remember_acks()).await),
        [1, 4]
    );
}

async fn commit_bytes_that_are_not_text(scene: &Scene, offset: i64) {
    let mut config = scene.witness.client_config();
    let consumer: BaseConsumer = config.set("group.id", &scene.group).create().unwrap();
    let mut list = TopicPartitionList::new();
    let mut element = list.add_partition(&scene.topic, 0);
    element.set_offset(Offset::Offset(offset)).unwrap();
    element.set_metadata("alo1:....");
    // SAFETY: the list has one element, whose metadata is nine bytes of its own.
    unsafe { (*(*list.ptr()).elems).metadata.add(5).write_bytes(0xff, 4) };
    let commit = move || consumer.commit(&list, CommitMode::Sync);
    tokio::task::spawn_blocking(commit).await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn foreign_damaged_and_misplaced_metadata_only_means_replay() {
    let topic = Scene::new(1, 5).await;
    ack_some(topic.source().remember_acks(), 5, |offset| offset != 1).await;
    let good = topic.metadata().await;
    let replay = async |offset, metadata: Option<String>| {
        let scene = topic.regrouped();
        let Scene { group, topic, .. } = &scene;
        match metadata.map(|metadata| Committed { offset, metadata }) {
            Some(commit) => scene.witness.commit(group, topic, 0, commit).await,
            None => commit_bytes_that_are_not_text(&scene, offset).await,
        }
        offsets(&read_all(scene.source().remember_acks()).await)
    };
    let (intact, misplaced, damaged, foreign, binary) = tokio::join!(
        replay(1, Some(good.clone())),
        replay(0, Some(good.clone())),
        replay(1, Some(good.replace("alo2:A", "alo2:B"))),
        replay(1, Some(r#"{"owner":"streams"}"#.into())),
        replay(1, None),
    );
    assert_eq!(intact, [1]);
    assert_eq!(misplaced, [0, 1, 2, 3, 4]);
    assert_eq!([damaged, foreign, binary], [[1, 2, 3, 4]; 3]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_record_below_remembered_acks_is_known_to_be_redelivered() {
    let scene = Scene::new(1, 4).await;
    ack_some(scene.source().remember_acks(), 4, |offset| offset % 2 == 0).await;
    let mut source = scene.source().remember_acks().connect().await.unwrap();
    let messages = take(&mut source, 2).await;
    let seen = messages
        .iter()
        .map(|m| (m.value().offset(), m.as_ack().is_redelivered()));
    assert!(seen.eq([(1, true), (3, false)]));
    close(source, messages).await;
}
