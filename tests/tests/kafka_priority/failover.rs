use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use alo::{Alo, AloStream, Rate};
use alo_kafka::Outgoing;
use alo_tests::{Child, PATIENCE, eventually};

use crate::support::*;

/// The processes that serve one bucket.
struct Members<'a> {
    scene: &'a Scene,
    bucket: &'static str,
    running: Vec<Child>,
    gone: Vec<Child>,
}

impl<'a> Members<'a> {
    fn of(scene: &'a Scene, bucket: &'static str) -> Self {
        let (running, gone) = Default::default();
        Self {
            scene,
            bucket,
            running,
            gone,
        }
    }

    fn join(&mut self) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bucket_member"));
        command.args([self.scene.witness.brokers(), &self.scene.topic, self.bucket]);
        self.running.push(Child::spawn(&mut command));
    }

    async fn leave(&mut self) {
        let mut member = self.running.remove(0);
        member.terminate();
        assert!(member.wait().await.success());
        self.gone.push(member);
    }

    async fn kill(&mut self) {
        let mut member = self.running.remove(0);
        member.kill().await;
        self.gone.push(member);
    }

    /// Waits until each of `partitions` has one owner, and the shares differ by at most one.
    async fn share(&self, partitions: Range<i32>) {
        let holds = |member: &Child| -> Vec<i32> {
            let lines = member.stdout();
            let last = lines.iter().rev().find_map(|l| l.strip_prefix("holds "));
            serde_json::from_str(last.unwrap_or("[]")).unwrap()
        };
        let what = format!("{} shares {partitions:?} evenly", self.bucket);
        eventually(PATIENCE, &what, async || {
            let mut shares: Vec<_> = self.running.iter().map(holds).collect();
            shares.sort_by_key(Vec::len);
            let mut all = shares.concat();
            all.sort();
            let spread = shares[shares.len() - 1].len() - shares[0].len();
            all.into_iter().eq(partitions.clone()) && spread <= 1 && !shares[0].is_empty()
        })
        .await;
    }

    fn handled(&self) -> BTreeSet<(i32, i64)> {
        let lines = (self.running.iter().chain(&self.gone)).flat_map(Child::stdout);
        let place = |line: String| {
            let (partition, offset) = line.strip_prefix("did ")?.split_once(' ')?;
            Some((partition.parse().unwrap(), offset.parse().unwrap()))
        };
        lines.filter_map(place).collect()
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn members_join_leave_and_die_and_the_topic_grows_with_nothing_lost() {
    let scene = Scene::new().await;
    let topic = scene.topic.clone();
    let order = move |n: usize| {
        let record = Outgoing::to(&topic).key(["Platinum", "Gold"][n % 2]);
        Alo::with_callbacks(
            record,
            || {},
            |error| assert!(error.is_released(), "{error}"),
        )
    };
    let sink = scene.kafka.sink().buckets(&scene.topic, tiers());
    let producer = alo::from_stream(futures::stream::iter((0..).map(order)))
        .throttle(Rate::per_second(300.0))
        .forward(sink.connect().await.unwrap());
    let (producing, producer) = (producer.control(), tokio::spawn(producer));

    let (mut platinum, mut gold) = (Members::of(&scene, "Platinum"), Members::of(&scene, "Gold"));
    platinum.join();
    gold.join();
    tokio::join!(platinum.share(0..4), gold.share(4..6));
    platinum.join();
    platinum.join();
    gold.join();
    tokio::join!(platinum.share(0..4), gold.share(4..6));
    tokio::join!(platinum.leave(), gold.kill());
    tokio::join!(platinum.share(0..4), gold.share(4..6));

    let moving = async || {
        [
            scene.commit_of("Gold", 4).await,
            scene.commit_of("Gold", 5).await,
        ]
    };
    eventually(PATIENCE, "Gold's commits", async || {
        !moving().await.contains(&0)
    })
    .await;
    let done_by_gold = moving().await;
    assert!(
        platinum
            .handled()
            .iter()
            .all(|(partition, _)| *partition < 4)
    );
    scene.witness.add_partitions(&scene.topic, 12).await;
    tokio::join!(platinum.share(0..8), gold.share(8..12));

    platinum.join();
    gold.join();
    gold.join();
    tokio::join!(platinum.share(0..8), gold.share(8..12));
    tokio::join!(platinum.kill(), gold.leave());
    tokio::join!(platinum.share(0..8), gold.share(8..12));

    let followed = async || !scene.witness.end_offsets(&scene.topic).await.contains(&0);
    eventually(PATIENCE, "the producer uses the new partitions", followed).await;
    producing.stop();
    producer.await.unwrap().unwrap();
    let stored = scene.witness.read(&scene.topic).await;
    let all: BTreeSet<_> = stored.iter().map(|r| (r.partition, r.offset)).collect();
    let complete = async || &platinum.handled() | &gold.handled() == all;
    eventually(PATIENCE, "every record is handled", complete).await;

    for (partition, done) in [4, 5].into_iter().zip(done_by_gold) {
        let handled = platinum.handled();
        let replayed = handled.range((partition, 0)..(partition, done));
        assert_eq!(replayed.count(), 0);
    }
    assert!(gold.handled().iter().all(|(p, _)| matches!(p, 4 | 5 | 8..)));
    for record in stored.iter().filter(|r| !matches!(r.partition, 4 | 5)) {
        let bucket = if record.partition < 8 {
            "Platinum"
        } else {
            "Gold"
        };
        assert_eq!(record.key_text(), bucket);
    }
}
