//! The assign and revoke hooks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use alo::{Alo, AloStream, Control, ErrorKind, State};
use alo_kafka::{Assigned, Record, Revoked, SourceBuilder};
use alo_tests::{Child, PATIENCE, eventually};
use tokio::sync::Semaphore;

use crate::support::*;

/// What has happened, in order.
#[derive(Clone, Default)]
struct Story(Arc<Mutex<Vec<String>>>);

impl Story {
    fn note(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn of(&self, partition: i32) -> Vec<String> {
        let of_it = |line: &String| Some(line.strip_prefix(&format!("{partition} "))?.to_owned());
        self.lines().iter().filter_map(of_it).collect()
    }

    async fn await_line(&self, line: &str) {
        eventually(PATIENCE, line, async || {
            self.lines().iter().any(|it| it == line)
        })
        .await;
    }

    /// Notes each revoke hook's start. The hook ends once `gate` is closed.
    fn revokes(&self, source: SourceBuilder, gate: &Arc<Semaphore>) -> SourceBuilder {
        let (story, gate) = (self.clone(), Arc::clone(gate));
        source.on_revoke(move |it: Revoked| {
            let how = if it.is_lost() { "lost" } else { "revoked" };
            story.note(format!("{} {how} at {}", it.partition(), it.offset()));
            pass(&gate)
        })
    }
}

fn gate() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(0))
}

fn open_gate() -> Arc<Semaphore> {
    let gate = gate();
    gate.close();
    gate
}

fn pass(gate: &Arc<Semaphore>) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let gate = Arc::clone(gate);
    async move {
        assert!(gate.acquire().await.is_err());
        Ok(())
    }
}

async fn await_waiting_for(control: &Control, what: &str) {
    let waits = async || control.health().waiting_for() == [what];
    eventually(PATIENCE, what, waits).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_partitions_records_wait_for_its_assign_hook_and_the_others_do_not() {
    let (scene, seen, loaded) = (Scene::new(2, 3).await, Seen::default(), gate());
    let (story, gate) = (Story::default(), Arc::clone(&loaded));
    let (noted, topic) = (story.clone(), scene.topic.clone());
    let source = scene.source().on_assign(move |it: Assigned| {
        assert_eq!(it.topic(), topic);
        noted.note(format!("{} assigned at {}", it.partition(), it.offset()));
        pass(&if it.partition() == 0 {
            Arc::clone(&gate)
        } else {
            open_gate()
        })
    });
    let source = story.revokes(source, &open_gate());
    let control = seen.member(source.clone()).await;
    scene.await_commits(&[0, 3]).await;
    await_waiting_for(&control, "assign hook").await;
    assert_eq!(control.health().state(), State::Waiting);
    assert_eq!(seen.sorted(), [(1, 0), (1, 1), (1, 2)]);

    loaded.close();
    scene.await_commits(&[3, 3]).await;
    await_running(&control).await;
    stop(&control).await;
    scene.fill(1, 1).await;
    assert_eq!(read_all(source).await.len(), 2);
    let both = [
        "assigned at 0",
        "revoked at 3",
        "assigned at 3",
        "revoked at 4",
    ];
    assert_eq!([story.of(0), story.of(1)], [both, both]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_revoke_hook_runs_after_started_work_and_before_the_commit() {
    under_each_protocol(async |protocol| {
        let (scene, story) = (Scene::new(2, 1).await, Story::default());
        let (started, work, saved) = (Seen::default(), gate(), gate());
        let source = || protocol.source(&scene).commit_interval(NEVER);
        let first = story.revokes(source().revoke_grace(NEVER), &saved);
        let (noted, gate) = (started.clone(), Arc::clone(&work));
        let handle = move |record: Record| {
            noted.note(&record);
            pass(&gate)
        };
        let pipeline = first.connect().await.unwrap().process(8, handle).run();
        let first = pipeline.control();
        tokio::spawn(pipeline);
        started.await_len(2).await;

        let seen = Seen::default();
        let second = seen.member(source()).await;
        let revoking = async || first.health().state() == State::Rebalancing;
        eventually(PATIENCE, "the revoke has begun", revoking).await;
        assert_eq!(scene.commits().await, [0, 0]);
        assert_eq!(story.lines(), [""; 0]);
        work.close();
        await_waiting_for(&first, "revoke hook").await;
        assert_eq!(scene.commits().await, [0, 0]);
        assert_eq!(second.assignments(), []);

        saved.close();
        await_partitions(&second, 1).await;
        let moved = second.assignments()[0].partition().index().unwrap();
        assert_eq!(story.of(moved), ["revoked at 1"]);
        assert_eq!(scene.commits().await[moved as usize], 1);
        stop(&first).await;
        stop(&second).await;
        assert_eq!((scene.commits().await, seen.len()), (vec![1, 1], 0));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn hooks_that_hang_do_not_hold_the_group_up_and_their_partitions_are_read_again() {
    under_each_protocol(async |protocol| {
        for hangs_in_assign in [true, false] {
            let (scene, story) = (Scene::new(2, 2).await, Story::default());
            let source = protocol.source(&scene).commit_interval(NEVER);
            let source = story.revokes(source.revoke_grace(Duration::from_secs(1)), &gate());
            let loaded = if hangs_in_assign { gate() } else { open_gate() };
            let handled = Seen::default();
            let first = handled
                .member(source.on_assign(move |_| pass(&loaded)))
                .await;
            await_partitions(&first, 2).await;
            handled.await_len(if hangs_in_assign { 0 } else { 4 }).await;

            let seen = Seen::default();
            let second = seen.member(protocol.source(&scene)).await;
            seen.await_len(2).await;
            let moved = seen.sorted()[0].0;
            assert_eq!(seen.sorted(), [(moved, 0), (moved, 1)]);
            if hangs_in_assign {
                story.await_line(&format!("{moved} lost at 0")).await;
                assert_eq!(handled.len(), 0);
            }
            assert!(first.end().is_none(), "a cancelled hook is no failure");
            stop(&second).await;
            first.stop();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn an_ack_that_comes_during_the_revoke_hook_is_not_committed() {
    let (scene, story, saved) = (Scene::new(1, 2).await, Story::default(), gate());
    let source = story.revokes(scene.source().revoke_grace(NEVER), &saved);
    let mut first = source.connect().await.unwrap();
    let [early, late] = take(&mut first, 2).await.try_into().unwrap();
    early.ack();
    let mut second = scene.source().connect().await.unwrap();
    story.await_line("0 revoked at 1").await;
    late.ack();
    saved.close();
    close(first, Vec::new()).await;
    let again = take(&mut second, 1).await;
    assert_eq!(again[0].value().offset(), 1);
    close(second, again).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_hook_that_fails_fails_the_pipeline_and_nothing_is_committed_past_it() {
    let scene = Scene::new(1, 3).await;
    let source = scene.source().commit_interval(NEVER).until_caught_up();
    let refuse = || async { anyhow::bail!("the store is down") };
    let failing = [
        (
            source.clone().on_assign(move |_| refuse()),
            ErrorKind::Handler,
            "assign",
        ),
        (
            source.clone().on_revoke(move |_| refuse()),
            ErrorKind::Handler,
            "revoke",
        ),
        (
            source
                .clone()
                .on_assign(|_| -> std::future::Ready<anyhow::Result<()>> {
                    panic!("the store is down")
                }),
            ErrorKind::Panic,
            "assign",
        ),
    ];
    for (source, kind, which) in failing {
        let pipeline = source.connect().await.unwrap().map(drop).run();
        let error = soon(pipeline).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_mentions(&error, &[which, &scene.topic, "the store is down"]);
        assert_eq!(scene.commits().await, [0]);
    }

    let hanging = Story::default().revokes(source.clone(), &gate());
    let hanging = hanging.revoke_grace(Duration::from_millis(100)).connect();
    let error = soon(hanging.await.unwrap().map(drop).run())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Commit);
    assert_mentions(&error, &["revoke hook", "in time"]);
    assert_eq!(read_all(source.clone()).await.len(), 3);

    let hurried = Story::default().revokes(source.revoke_grace(Duration::ZERO), &gate());
    assert_mentions(&hurried.connect().await.unwrap_err(), &["revoke_grace"]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_that_is_fenced_is_told_that_its_partitions_are_lost() {
    let (scene, story) = (Scene::new(1, 2).await, Story::default());
    let source = Protocol::Eager.source(&scene).commit_interval(NEVER);
    let source = source.set("group.instance.id", "twin");
    let first = story.revokes(source.clone(), &open_gate()).connect();
    let mut first = first.await.unwrap();
    take(&mut first, 2).await.into_iter().for_each(Alo::ack);

    let mut twin = source.connect().await.unwrap();
    let again = take(&mut twin, 2).await;
    soon(first.map(drop).run()).await.unwrap_err();
    assert_eq!(story.of(0), ["lost at 2"]);
    close(twin, again).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_member_whose_session_has_timed_out_is_told_that_its_partition_is_lost() {
    under_each_protocol(async |protocol| {
        let scene = Scene::new(1, 1).await;
        let mut frozen = Child::spawn(&mut protocol.reader(&scene, &["--on-revoke"]));
        frozen.line_with("reading").await;
        frozen.suspend();
        let heir = protocol.source(&scene).connect().await.unwrap();
        await_partitions(&heir.control(), 1).await;
        frozen.resume();
        assert_eq!(
            frozen.line_with("revoke hook").await,
            "revoke hook: lost true"
        );
        frozen.kill().await;
        close(heir, Vec::new()).await;
    })
    .await;
}
