//! Partitions changing hands, under each of the three protocols.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use alo::{Alo, AloStream, Control, State};
use alo_kafka::{Record, SourceBuilder};
use alo_tests::{Child, PATIENCE, eventually};
use tokio::sync::{Semaphore, mpsc};

use crate::support::*;

fn only_partition(control: &Control) -> i32 {
    let [assignment] = &control.assignments()[..] else {
        panic!("{:?}", control.assignments());
    };
    assignment.partition().index().unwrap()
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn work_that_has_started_finishes_in_the_grace_period_and_is_committed() {
    under_each_protocol(async |protocol| {
        let (scene, seen) = (Scene::new(2, 1).await, Seen::default());
        let source = || protocol.source(&scene).commit_interval(NEVER);
        let gate = Arc::new(Semaphore::new(0));
        let (noted, opened) = (seen.clone(), Arc::clone(&gate));
        let handle = move |record: Record| {
            noted.note(&record);
            let gate = Arc::clone(&opened);
            async move { gate.acquire().await.map(drop) }
        };
        let first = source().revoke_grace(NEVER).connect().await.unwrap();
        let pipeline = first.process(8, handle).run();
        let first = pipeline.control();
        tokio::spawn(pipeline);
        seen.await_len(2).await;
        let before = first.assignments();

        let second = seen.member(source()).await;
        let revoking = async || first.health().state() == State::Rebalancing;
        eventually(PATIENCE, "the revoke has begun", revoking).await;
        assert_eq!(scene.commits().await, [0, 0]);
        assert_eq!(second.assignments(), []);
        gate.add_permits(8);
        await_partitions(&second, 1).await;
        assert_eq!(scene.commits().await[only_partition(&second) as usize], 1);
        await_partitions(&first, 1).await;
        let undisturbed = before.contains(&first.assignments()[0]);
        assert_eq!(undisturbed, protocol != Protocol::Eager);

        scene.fill(1, 1).await;
        seen.await_len(4).await;
        stop(&first).await;
        stop(&second).await;
        assert_eq!(seen.sorted(), places(2, 2));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn work_that_outlasts_the_grace_period_is_cancelled_and_done_by_the_next_owner() {
    struct Running(i32, mpsc::UnboundedSender<i32>);
    impl Drop for Running {
        fn drop(&mut self) {
            let _ = self.1.send(self.0);
        }
    }
    under_each_protocol(async |protocol| {
        let scene = Scene::new(2, 1).await;
        let (started, (dropped, mut cancelled)) = (Seen::default(), mpsc::unbounded_channel());
        let noted = started.clone();
        let handle = move |record: Record| {
            noted.note(&record);
            let running = Running(record.partition(), dropped.clone());
            async move {
                tokio::time::sleep(NEVER).await;
                drop(running);
                anyhow::Ok(())
            }
        };
        let grace = Duration::from_millis(200);
        let first = protocol.source(&scene).revoke_grace(grace).connect().await;
        let first = tokio::spawn(first.unwrap().process(8, handle).run());
        started.await_len(2).await;

        let seen = Seen::default();
        let second = seen.member(protocol.source(&scene)).await;
        seen.await_len(1).await;
        let moved = only_partition(&second);
        assert_eq!(seen.sorted(), [(moved, 0)]);
        while soon(cancelled.recv()).await.unwrap() != moved {}
        assert_eq!(scene.commits().await[1 - moved as usize], 0);
        assert!(!first.is_finished(), "a cancelled handler is no failure");
        stop(&second).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn messages_that_only_wait_are_released_and_not_waited_for() {
    under_each_protocol(async |protocol| {
        let (scene, seen) = (Scene::new(2, 20).await, Seen::default());
        let first = protocol.source(&scene).revoke_grace(NEVER).connect().await;
        let noted = seen.clone();
        // Having been through a handler does not make a message in a batch count as started.
        let pipeline = (first.unwrap())
            .process(4, |record| async { anyhow::Ok(record) })
            .batch(1000, NEVER)
            .map(move |batch| batch.iter().for_each(|record| noted.note(record)))
            .run();
        let first = pipeline.control();
        tokio::spawn(pipeline);
        let all_wait = async || first.health().pending() == 40;
        eventually(PATIENCE, "all are in the batch", all_wait).await;

        let second = seen.member(protocol.source(&scene)).await;
        seen.await_len(20).await;
        stop(&first).await;
        scene.await_commits(&[20, 20]).await;
        stop(&second).await;
        assert_eq!(seen.sorted(), places(2, 20));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_verdict_from_an_earlier_assignment_does_nothing() {
    under_each_protocol(async |protocol| {
        let scene = Scene::new(2, 3).await;
        let mut first = protocol.source(&scene).connect().await.unwrap();
        let messages = take(&mut first, 6).await;
        let second = protocol.source(&scene).connect().await.unwrap();
        await_partitions(&second.control(), 1).await;
        let moved = only_partition(&second.control());
        close(second, Vec::new()).await;
        await_partitions(&first.control(), 2).await;

        let is_late = |message: &Alo<Record>| message.value().partition() == moved;
        let (late, unsettled): (Vec<_>, _) = messages.into_iter().partition(is_late);
        assert!(late.iter().all(|message| !message.as_ack().is_current()));
        let [acked, nacked, released] = late.try_into().unwrap();
        let assignments = first.control().assignments();
        acked.ack();
        nacked.nack("too late");
        released.release();
        assert_eq!(first.control().assignments(), assignments);
        close(first, unsettled).await;
        assert_eq!(scene.commits().await, [0, 0]);
    })
    .await;
}

/// Members that are slow until told to hurry, so that a rebalance finds records at every stage
/// between the broker and the stream.
#[derive(Clone, Default)]
struct Crew {
    seen: Seen,
    hurry: Arc<AtomicBool>,
}

impl Crew {
    /// Returns once the member has handled a record.
    async fn join(&self, source: SourceBuilder) -> Control {
        let (crew, mut source) = (self.clone(), source.connect().await.unwrap());
        let (control, own) = (source.control(), Seen::default());
        let noted = own.clone();
        tokio::spawn(async move {
            while let Some(mut message) = source.recv().await.unwrap() {
                if !message.as_ack_mut().start() {
                    message.release();
                    continue;
                }
                if !crew.hurry.load(SeqCst) {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                crew.seen.note(message.value());
                noted.note(message.value());
                message.ack();
            }
        });
        own.await_len(1).await;
        control
    }
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn members_that_come_and_go_handle_each_record_once() {
    let topic = Scene::new(6, 0).await;
    topic.fill(10_000, 100).await;
    under_each_protocol(async |protocol| {
        let (scene, crew) = (topic.regrouped(), Crew::default());
        let first = crew.join(protocol.source(&scene)).await;
        let second = crew.join(protocol.source(&scene)).await;
        await_partitions(&second, 3).await;
        let third = crew.join(protocol.source(&scene)).await;
        await_partitions(&third, 2).await;
        stop(&first).await;
        await_partitions(&third, 3).await;
        crew.hurry.store(true, SeqCst);
        scene.await_commits(&[10_000; 6]).await;
        stop(&second).await;
        stop(&third).await;
        assert_eq!(crew.seen.len(), 60_000);
        assert!(crew.seen.sorted() == places(6, 10_000));
    })
    .await;
}

/// The client pauses every partition for a rebalance, and resumes where it thinks the reader is.
#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_rebalance_after_a_rewind_skips_nothing() {
    let topic = Scene::new(2, 0).await;
    topic.fill(5000, 1000).await;
    under_each_protocol(async |protocol| {
        let (scene, seen) = (topic.regrouped(), Seen::default());
        let mut first = protocol.source(&scene).connect().await.unwrap();
        let (control, messages) = (first.control(), take(&mut first, 10_000).await);
        messages.into_iter().for_each(Alo::release);
        await_partitions(&control, 2).await;

        let second = seen.member(protocol.source(&scene)).await;
        seen.await_len(5000).await;
        let noted = seen.clone();
        tokio::spawn(first.map(move |record| noted.note(&record)).run());
        scene.await_commits(&[5000, 5000]).await;
        stop(&control).await;
        stop(&second).await;
        assert_eq!(seen.len(), 10_000);
        assert!(seen.sorted() == places(2, 5000));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_that_is_left_with_no_partition_is_running() {
    let scene = Scene::new(1, 0).await;
    // The broker's range assignor favours static members.
    let source = || (Protocol::Consumer.source(&scene)).set("group.remote.assignor", "range");
    let first = source().set("group.instance.id", "b").connect().await;
    let first = first.unwrap();
    await_partitions(&first.control(), 1).await;
    let second = source().set("group.instance.id", "a").connect().await;
    let second = second.unwrap();
    await_partitions(&second.control(), 1).await;
    let running = async || first.control().health().state() == State::Running;
    eventually(PATIENCE, "the rebalance is over", running).await;
    close(first, Vec::new()).await;
    close(second, Vec::new()).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_partition_that_was_lost_is_not_committed() {
    under_each_protocol(async |protocol| {
        let scene = Scene::new(1, 10).await;
        let args = ["--commit-seconds", "3600"];
        let mut frozen = Child::spawn(&mut protocol.reader(&scene, &args));
        frozen.line_with("reading").await;
        frozen.suspend();

        let mut heir = protocol.source(&scene).connect().await.unwrap();
        let unsettled = take(&mut heir, 10).await;
        frozen.resume();
        frozen.line_with("giving partitions up uncommitted").await;
        assert_eq!(scene.commits().await, [0]);
        frozen.kill().await;
        unsettled.into_iter().for_each(Alo::release);
    })
    .await;
}
