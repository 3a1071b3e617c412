//! What the fetcher makes of answers that a real broker seldom gives on request.

use std::time::Duration;

use crate::client::rig::*;
use crate::client::{Code, Edge, Fetched, Fetcher, PartitionId, Position};

const TOPIC_ID: u128 = 7;
const LEADER: i32 = 1;
const REPLICA: i32 = 2;

struct Scene {
    rig: Rig,
    fetcher: Fetcher,
    now: Duration,
}

/// Answers each partition of a fetch as it is told to, and keeps what was asked.
struct Script<F> {
    serve: F,
    asked: Vec<Want>,
}

impl<F: FnMut(&Want) -> Served> Brokers for Script<F> {
    fn serve(&mut self, want: &Want) -> Served {
        self.asked.push(want.clone());
        (self.serve)(want)
    }

    fn edge(&mut self, _: &Want, edge: Edge) -> Result<Position, i16> {
        Ok(match edge {
            Edge::Start => Position::new(50, 3),
            Edge::End | Edge::Time(_) => Position::new(500, 5),
        })
    }
}

fn partition(index: i32) -> PartitionId {
    PartitionId::new("t", index)
}

fn cluster(topic_id: u128, broker: i32, epoch: i32) -> Metadata {
    let address = |id| (id, Address::new(&format!("broker-{id}"), 1));
    let topic = TopicMetadata {
        error: 0,
        id: topic_id,
        leaders: (0..3)
            .map(|index| (index, Leader { broker, epoch }))
            .collect(),
    };
    Metadata {
        brokers: [broker, broker + 1].map(address).into(),
        topics: [("t".to_owned(), topic)].into(),
    }
}

fn batches(all: &[Batch]) -> Served {
    Served {
        end: i64::MAX,
        batches: all.iter().flat_map(Batch::bytes).collect(),
        ..Served::default()
    }
}

/// Two more records.
fn more(want: &Want) -> Served {
    let from = want.from.offset;
    batches(&[Batch::of(from..from + 2, want.leader_epoch)])
}

fn error(error: i16) -> impl Fn(&Want) -> Served {
    move |_| Served {
        error,
        ..Served::default()
    }
}

fn diverges(offset: i64, epoch: i32) -> impl Fn(&Want) -> Served {
    move |_| Served {
        diverges: Some(Position::new(offset, epoch)),
        ..Served::default()
    }
}

impl Scene {
    /// Each partition is at `at`, under a leader of epoch 5.
    fn new(partitions: i32, at: Position, settings: &[(&str, &str)]) -> Self {
        let (rig, mut fetcher) = Rig::new(settings);
        (0..partitions).for_each(|index| fetcher.seek(&partition(index), TOPIC_ID, at));
        let now = Duration::ZERO;
        rig.learn(cluster(TOPIC_ID, LEADER, 5), now);
        Self { rig, fetcher, now }
    }

    fn at_start(partitions: i32, settings: &[(&str, &str)]) -> Self {
        Self::new(partitions, Position::new(0, 5), settings)
    }

    fn ask(&self, broker: i32, serve: impl FnMut(&Want) -> Served) -> (Option<Reply>, Vec<Want>) {
        let asked = Vec::new();
        let mut script = Script { serve, asked };
        (self.rig.ask(broker, &mut script, self.now), script.asked)
    }

    /// One request and its answer, a second after the last. Gives what was fetched for.
    fn round(&mut self, broker: i32, serve: impl FnMut(&Want) -> Served) -> Vec<Want> {
        self.now += Duration::from_secs(1);
        let (reply, asked) = self.ask(broker, serve);
        (reply.into_iter()).for_each(|reply| self.rig.receive(reply, self.now));
        asked
    }

    fn offsets_asked(&mut self, broker: i32) -> Vec<i64> {
        let asked = self.round(broker, more);
        asked.iter().map(|want| want.from.offset).collect()
    }

    fn read(&mut self) -> Vec<String> {
        let show = |(partition, fetched): (PartitionId, Fetched)| match fetched {
            Fetched::Records { records, .. } => {
                let (first, last) = (records.first_offset(), records.last_offset());
                format!("{partition:?} {}-{}", first.unwrap(), last.unwrap())
            }
            Fetched::End { offset, .. } => format!("{partition:?} ends at {offset}"),
            Fetched::Trouble(failure) => format!("{:?}", failure.code),
        };
        self.fetcher.read().into_iter().map(show).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn an_answer_from_before_a_seek_or_an_election_is_dropped() {
    let mut scene = Scene::at_start(1, &[]);
    let (before_seek, _) = scene.ask(LEADER, more);
    (scene.fetcher).seek(&partition(0), TOPIC_ID, Position::new(40, 5));
    let (before_election, _) = scene.ask(LEADER, more);
    scene.rig.receive(before_seek.unwrap(), scene.now);
    scene.rig.learn(cluster(TOPIC_ID, 8, 6), scene.now);
    assert_eq!(scene.offsets_asked(8), [40]);
    scene.rig.receive(before_election.unwrap(), scene.now);
    assert_eq!(scene.read(), ["t-0 40-41"]);
}

#[test]
fn a_pause_keeps_what_was_fetched_and_holds_no_other_partition_up() {
    let mut scene = Scene::at_start(2, &[("queued.min.messages", "2")]);
    assert_eq!(scene.offsets_asked(LEADER), [0, 0]);
    assert_eq!(scene.offsets_asked(LEADER), [0; 0]);
    scene.fetcher.pause(&[partition(0)]);
    assert_eq!(scene.read(), ["t-1 0-1"]);
    assert_eq!(scene.round(LEADER, more).len(), 1);
    assert_eq!(scene.read(), ["t-1 2-3"]);
    (scene.fetcher).seek(&partition(0), TOPIC_ID, Position::new(0, 5));
    assert_eq!(scene.read(), ["t-0 0-1"]);
    assert_eq!(scene.offsets_asked(LEADER), [2, 4]);
}

#[test]
fn paused_partitions_beyond_the_bound_are_fetched_again() {
    let mut scene = Scene::at_start(3, &[("queued.max.messages.kbytes", "1")]);
    scene.round(LEADER, |_| batches(&[Batch::of(0..20, 5)]));
    scene.fetcher.pause(&[0, 1, 2].map(partition));
    for index in 0..3 {
        (scene.fetcher).seek(&partition(index), TOPIC_ID, Position::new(0, 5));
    }
    assert_eq!(scene.read(), ["t-0 0-19", "t-1 0-19"]);
    assert_eq!(scene.offsets_asked(LEADER), [0, 20, 20]);
}

#[test]
fn a_partition_that_got_nothing_is_asked_for_first() {
    let mut scene = Scene::at_start(3, &[]);
    let first_served = |_| {
        let mut has_room = true;
        let serve = |want: &Want| {
            let served = std::mem::take(&mut has_room).then(|| more(want));
            served.unwrap_or_else(|| batches(&[]))
        };
        scene.round(LEADER, serve)[0].partition.index
    };
    assert_eq!([0; 4].map(first_served), [0, 1, 2, 0]);
}

#[test]
fn nothing_follows_a_batch_that_cannot_be_read() {
    let mut scene = Scene::at_start(1, &[]);
    let miscounted = Batch::of(0..2, 5);
    scene.round(LEADER, |_| Served {
        batches: miscounted.around(1, &miscounted.records()).into(),
        ..Served::default()
    });
    scene.round(LEADER, more);
    assert_eq!(scene.read(), ["t-0 0-0", "BadMessage"]);
    scene.round(LEADER, more);
    assert_eq!(scene.read(), NOTHING);
}

#[test]
fn a_damaged_batch_hides_its_end_and_all_that_was_fetched_after_it() {
    let mut scene = Scene::at_start(1, &[("check.crcs", "true")]);
    let mut damaged = Batch::of(0..2, 5).bytes();
    // Its last offset is now 9.
    damaged[26] = 9;
    scene.round(LEADER, |_| Served {
        batches: damaged.clone().into(),
        ..Served::default()
    });
    assert_eq!(scene.offsets_asked(LEADER), [10]);
    assert_eq!(scene.read(), ["BadMessage"]);
}

#[test]
fn only_an_answers_first_batch_must_be_whole() {
    let mut scene = Scene::at_start(2, &[]);
    scene.round(LEADER, |want| Served {
        batches: more(want).batches.slice(..30),
        ..batches(&[])
    });
    assert_eq!(scene.read(), ["BadMessage"]);
    assert_eq!(scene.round(LEADER, more)[0].partition, partition(1));
}

#[test]
fn a_cut_goes_back_to_where_the_logs_may_differ() {
    let mut scene = Scene::new(1, Position::new(0, 1), &[]);
    let read = [Batch::of(0..10, 1), Batch::of(10..20, 3)];
    scene.round(LEADER, |_| batches(&read));
    assert_eq!(scene.read(), ["t-0 0-9", "t-0 10-19"]);
    scene
        .fetcher
        .seek(&partition(0), TOPIC_ID, Position::new(15, 3));
    // The leader never had epoch 3, and has records of epoch 1 at the offsets that we read in it.
    scene.round(LEADER, diverges(30, 1));
    let asked = scene.round(LEADER, diverges(4, 1));
    assert_eq!(asked[0].from, Position::new(10, 1));
    scene.round(LEADER, more);
    assert_eq!(scene.read(), ["t-0 4-5"]);
}

#[test]
fn an_epoch_that_left_no_records_is_no_cut() {
    let mut scene = Scene::new(1, Position::new(10, 4), &[("auto.offset.reset", "error")]);
    scene.round(LEADER, diverges(10, 2));
    assert_eq!(scene.offsets_asked(LEADER), [10]);
    scene.round(LEADER, diverges(11, 5));
    assert_eq!(scene.read(), ["t-0 10-11", "LogTruncation"]);
}

#[test]
fn latest_skips_to_the_end_only_when_no_cut_can_be_the_cause() {
    for (offset, epoch, goes_to) in [(10, 1, 500), (900, -1, 500), (100, 1, 50)] {
        let at = Position::new(offset, epoch);
        let mut scene = Scene::new(1, at, &[("auto.offset.reset", "latest")]);
        scene.round(LEADER, error(1));
        let next = (0..3).find_map(|_| scene.offsets_asked(LEADER).pop());
        assert_eq!(next, Some(goes_to));
    }
}

#[test]
fn a_leader_from_before_the_position_is_not_asked_for_a_long_time() {
    let mut scene = Scene::new(1, Position::new(10, 6), &[]);
    assert_eq!(scene.offsets_asked(LEADER), [0; 0]);
    let reports = scene.rig.watch(Duration::from_secs(3));
    assert!(reports[0].1.text.contains("replaced"), "{reports:?}");
    assert!(scene.rig.wanted_topics().is_some());
    (scene.rig).learn(cluster(TOPIC_ID, LEADER, 5), Duration::from_secs(31));
    assert_eq!(scene.offsets_asked(LEADER), [10]);
}

#[test]
fn a_topic_with_another_id_is_not_read_and_is_reported_at_once() {
    let mut scene = Scene::at_start(0, &[]);
    (scene.fetcher).seek(&partition(0), TOPIC_ID + 1, Position::new(0, 0));
    scene.rig.learn(cluster(TOPIC_ID, LEADER, 5), scene.now);
    assert!(scene.rig.watch(scene.now)[0].1.is_missing());
    assert_eq!(scene.offsets_asked(LEADER), [0; 0]);
}

/// As Kafka's does, it looks at the position only if it names no replica.
fn leader(serve: impl Fn(&Want) -> Served) -> impl Fn(&Want) -> Served {
    move |want| {
        if want.needs_leader {
            serve(want)
        } else {
            redirect(want)
        }
    }
}

fn redirect(_: &Want) -> Served {
    Served {
        replica: Some(REPLICA),
        ..Served::default()
    }
}

#[test]
fn a_replica_is_read_for_a_while_and_never_believed_about_the_position() {
    let mut scene = Scene::at_start(1, &[("auto.offset.reset", "error")]);
    for doubt in [&error(1) as &dyn Fn(&Want) -> Served, &diverges(0, 1)] {
        scene.round(LEADER, leader(more));
        assert_eq!(scene.round(LEADER, more), []);
        scene.round(REPLICA, more);
        scene.round(REPLICA, doubt);
        assert_eq!(scene.round(REPLICA, more), []);
        scene.round(LEADER, leader(more));
    }
    scene.round(LEADER, leader(more));
    // A broker that is behind knows nothing of the leader.
    scene.rig.learn(cluster(TOPIC_ID, REPLICA, 4), scene.now);
    scene.rig.watch(scene.now + Duration::from_mins(5));
    assert_eq!(scene.offsets_asked(LEADER), [8]);
    assert_eq!(
        scene.read(),
        ["0-1", "2-3", "4-5", "6-7", "8-9"].map(|it| format!("t-0 {it}"))
    );
}

#[test]
fn a_replica_is_not_asked_about_an_epoch_that_the_leader_has_accepted() {
    let mut scene = Scene::at_start(1, &[]);
    let idle = || leader(|_| batches(&[]));
    scene.round(LEADER, idle());
    scene.round(REPLICA, error(1));
    (0..2).for_each(|_| drop(scene.round(LEADER, idle())));
    let epochs = [0; 2].map(|_| scene.round(REPLICA, more)[0].from.epoch);
    assert_eq!(epochs, [Position::NO_EPOCH, 5]);

    for _ in 0..6 {
        scene.round(REPLICA, error(1));
        scene.round(LEADER, redirect);
    }
    assert_eq!(scene.read(), ["t-0 0-1", "t-0 2-3", "Uncovered"]);
}

#[test]
fn a_partition_that_comes_back_needs_no_lookup() {
    let mut scene = Scene::at_start(1, &[]);
    scene.round(LEADER, more);
    scene.fetcher.retain(|_| false);
    assert_eq!(scene.offsets_asked(LEADER), [0; 0]);
    scene
        .fetcher
        .seek(&partition(0), TOPIC_ID, Position::new(40, 5));
    assert_eq!(scene.fetcher.ends(vec![partition(0)])[0].1, None);
    assert_eq!(scene.offsets_asked(LEADER), [40]);
}

#[test]
fn an_end_is_given_again_when_the_log_is_cut_back_to_it() {
    let mut scene = Scene::at_start(1, &[]);
    scene.round(LEADER, error(0));
    scene.round(LEADER, more);
    scene.round(LEADER, diverges(0, 5));
    scene.round(LEADER, error(0));
    assert_eq!(scene.read(), ["t-0 ends at 0", "t-0 0-1", "t-0 ends at 0"]);
}

#[test]
fn a_refusal_that_lasts_is_left_to_librdkafka() {
    let mut scene = Scene::at_start(1, &[]);
    let is_alarmed = |seconds: &u64| {
        scene.now = Duration::from_secs(*seconds);
        let (reply, _) = scene.ask(LEADER, more);
        // One refusal, an outage, and then nothing but refusals.
        let code = if (1..40).contains(seconds) {
            Code::Other
        } else {
            Code::Authentication
        };
        scene.rig.lose(reply.unwrap(), code, scene.now);
        scene.rig.watch(scene.now);
        scene
            .fetcher
            .alarm()
            .is_some_and(|alarm| alarm.code == Code::Uncovered)
    };
    assert_eq!((0..99).find(is_alarmed), Some(70));
}

#[test]
fn a_silent_or_failing_broker_is_named_and_another_leader_looked_for() {
    let mut scene = Scene::at_start(1, &[]);
    scene.rig.wanted_topics();
    let _unanswered = scene.ask(LEADER, more);
    scene
        .fetcher
        .seek(&partition(0), TOPIC_ID, Position::new(40, 5));
    let reports = (0..20).flat_map(|at| scene.rig.watch(Duration::from_secs(at)));
    let texts: Vec<_> = reports.map(|(_, failure)| failure.text).collect();
    assert_eq!(texts, ["broker broker-1:1 does not answer"; 2]);
    assert!(scene.rig.wanted_topics().is_some());

    let mut scene = Scene::at_start(1, &[]);
    (0..3).for_each(|_| drop(scene.round(LEADER, error(i16::MAX))));
    assert!(scene.rig.watch(scene.now)[0].1.text.contains("32767"));
    assert_eq!(scene.offsets_asked(LEADER), [0]);
}

#[test]
fn the_bootstrap_addresses_outlive_every_broker() {
    let scene = Scene::at_start(1, &[]);
    for epoch in [6, 6] {
        scene.rig.learn(cluster(TOPIC_ID, 8, epoch), scene.now);
    }
    let addresses = scene.rig.addresses();
    assert_eq!(addresses, ["bootstrap:1", "broker-8:1", "broker-9:1"]);
    let scene = Scene::at_start(1, &[("metadata.recovery.strategy", "none")]);
    assert_eq!(scene.rig.addresses(), ["broker-1:1", "broker-2:1"]);
}

#[test]
fn being_refused_from_the_first_is_left_to_librdkafka() {
    let scene = Scene::at_start(1, &[]);
    (0..10).for_each(|_| scene.rig.fail_to_connect(Code::Other));
    assert_eq!(scene.fetcher.alarm(), None);
    (0..4).for_each(|_| scene.rig.fail_to_connect(Code::Ssl));
    assert_eq!(scene.fetcher.alarm().unwrap().code, Code::Uncovered);
}
