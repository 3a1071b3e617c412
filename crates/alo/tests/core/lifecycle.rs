use std::pin::Pin;
use std::task::{Context, Poll, ready};

use alo::adapter::{Intake, Link, Status};
use alo::{End, Pick, State};

use crate::support::*;

/// A source with no messages, whose adapter is the test.
struct Scripted(Intake);

fn scripted() -> (Link, Scripted) {
    let (link, intake) = Link::new();
    (link, Scripted(intake))
}

impl AloStream for Scripted {
    type Value = ();

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<()>>> {
        match ready!(self.0.poll_open(cx)) {
            true => Poll::Pending,
            false => Poll::Ready(None),
        }
    }

    fn control(&self) -> Control {
        self.0.control()
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_ends_intake_flushes_and_lets_handlers_finish() {
    let (topic, began) = (open([1, 2, 3]), Instant::now());
    let compacted = topic
        .source()
        .compact(HOUR, |n| Some(*n), |_, _| Pick::Left);
    let handled = (compacted.batch(9, HOUR)).process(1, Calls::new().taking(|_| secs(2)));
    let signal = async {
        sleep(secs(1)).await;
        topic.send(4);
    };
    in_time(handled.map(drop).run().until(signal))
        .await
        .unwrap();
    assert_eq!((topic.remaining(), began.elapsed()), (vec![4], secs(3)));
    assert!(topic.released().is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_cannot_finish_within_the_drain_timeout_is_released() {
    let (topic, calls) = (open([1, 999]), Calls::new());
    let handled = topic.source().process(9, calls.taking(|n| secs(*n)));
    let running = start(handled.map(drop).run().drain_timeout(secs(8))).await;
    let stopped = Instant::now();
    running.stop().await.unwrap();
    assert_eq!(stopped.elapsed(), secs(6));
    assert_eq!((topic.acked(), topic.released()), (vec![1], vec![999]));
    idle().await;
    assert_eq!(calls.cancelled.all(), [999]);
}

#[tokio::test(start_paused = true)]
async fn a_stop_returns_in_time_though_the_sink_never_confirms() {
    let (topic, out) = (open([1, 2]), Collector::new());
    out.hold(1);
    let running = start(topic.source().forward(out.clone())).await;
    let stopped = Instant::now();
    running.stop().await.unwrap();
    assert_eq!(stopped.elapsed(), secs(20));
    out.resume();
    assert_eq!(topic.remaining(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_pipeline_resolves_only_after_the_last_commit_and_with_its_result() {
    for commit in [Ok(()), Err(Error::new(ErrorKind::Commit, "refused"))] {
        let (link, source) = scripted();
        let running = start(source.run()).await;
        running.control.stop();
        sleep(secs(22)).await;
        assert!(link.intake_ended() && !running.task.is_finished());
        link.close(commit.clone());
        assert_eq!(running.end().await.is_ok(), commit.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_never_comes_fails_at_the_timeout() {
    let running = start(scripted().1.run().drain_timeout(secs(8))).await;
    let stopped = Instant::now();
    assert_eq!(running.stop().await.unwrap_err().kind(), ErrorKind::Commit);
    assert_eq!(stopped.elapsed(), secs(8));
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_fails_still_finishes_and_commits_what_had_started() {
    let topic = open([5, 1]);
    let handler = async |n| {
        sleep(secs(n)).await;
        (n != 1).then_some(()).ok_or("no")
    };
    let error = in_time(topic.source().process(2, handler).run()).await;
    assert_eq!(error.unwrap_err().origin().unwrap().position(), 1);
    assert_eq!((topic.acked(), topic.remaining()), (vec![5], vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_the_terminal_through_back_pressure() {
    let (topic, out, began) = (open([0, 0, 2]), Collector::new(), Instant::now());
    out.hold(0);
    let handled = topic.source().process(3, async |n| {
        sleep(secs(n)).await;
        (n == 0).then_some(()).ok_or("no")
    });
    let mut stream = handled.boxed();
    next(&mut stream).await.ack();
    let error = in_time(stream.forward(out)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_eq!((began.elapsed(), topic.released()), (secs(2), vec![0]));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_pipeline_at_any_moment_loses_nothing_and_nacks_nothing() {
    for moment in 0..120 {
        let (topic, delivered, out) = (Topic::of(0..30), Log::new(), Collector::new());
        let seen = delivered.clone();
        let pipeline = (topic.source().inspect(move |n| seen.push(*n)))
            .on_nack(|_, _| pass(()))
            .ack_deadline(HOUR)
            .compact(ms(5), |n| Some(*n), |_, _| Pick::Left)
            .flat_map(|n| [n, n + 100])
            .throttle(alo::Rate::per_second(700.0))
            .process_by_key(3, |n| Some(n % 4), Calls::new().taking(|_| ms(3)))
            .batch(4, ms(7))
            .forward(out.clone());
        let control = pipeline.control();
        let _ = tokio::time::timeout(ms(moment), pipeline).await;
        in_time(control.closed()).await.unwrap();
        idle().await;

        let written = out.values().concat();
        let is_whole = |n: &i32| written.contains(n) && written.contains(&(n + 100));
        assert!(topic.acked().iter().all(is_whole), "{moment}");
        let settled = sorted([topic.acked(), topic.released()].concat());
        assert_eq!(settled, delivered.all(), "{moment}");
    }
}

#[test]
fn shutting_the_runtime_down_under_a_pipeline_acks_and_nacks_nothing() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let topic = open([1, 2]);
    let handled = topic.source().process(1, Calls::new().taking(|_| HOUR));
    runtime.block_on(start(handled.map(drop).run()));
    drop(runtime);
    assert_eq!(sorted(topic.released()), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn merged_sources_stop_together_and_fail_together() {
    let (left, right) = (open([]), open([]));
    let running = start(left.source().merge(right.source()).run()).await;
    running.stop().await.unwrap();

    let (left, right) = (open([1]), open([2]));
    let held = right.source().batch(9, HOUR).map(drop);
    let failing = left.source().try_map(|_| Err("no"));
    failure(held.merge(failing)).await;
    assert_eq!((left.nacked(), right.released()), (vec![1], vec![2]));
}

#[tokio::test(start_paused = true)]
async fn stopping_the_last_source_that_runs_starts_the_drain_timeout() {
    let endless = open([1]).source();
    let control = endless.control();
    let merged = endless.merge(Topic::of([]).source());
    let handled = merged.process(9, Calls::new().taking(|_| HOUR));
    let running = start(handled.map(drop).run()).await;
    let stopped = Instant::now();
    control.stop();
    running.end().await.unwrap();
    assert_eq!(stopped.elapsed(), secs(20));
}

#[tokio::test(start_paused = true)]
async fn a_streams_end_does_not_wait_for_acks_but_closing_does() {
    let mut source = Topic::of([1]).source();
    let (control, message) = (source.control(), next(&mut source).await);
    assert!(in_time(source.recv()).await.unwrap().is_none());
    assert!(tokio::time::timeout(HOUR, control.closed()).await.is_err());
    message.ack();
    in_time(control.closed()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn operators_learn_why_a_stream_ended() {
    let end = async |cause: fn(&Control)| {
        let mut source = Topic::<()>::of([]).source();
        assert!(source.control().end().is_none());
        cause(&source.control());
        let _ = source.recv().await;
        source.control().end().unwrap()
    };
    assert!(matches!(end(|_| {}).await, End::Exhausted));
    assert!(matches!(end(Control::stop).await, End::Stopped));
    let failed = end(|control| control.fail(Error::config("bad"))).await;
    assert!(matches!(failed, End::Failed(_)));
}

#[tokio::test(start_paused = true)]
async fn a_pause_hands_out_nothing_while_started_work_goes_on() {
    let topic = open([1]);
    let handled = topic.source().process(9, Calls::new().taking(|_| secs(1)));
    let running = start(handled.map(drop).run()).await;
    running.control.pause();
    topic.send(2);
    sleep(HOUR).await;
    assert_eq!(topic.acked(), [1]);
    running.control.resume();
    sleep(secs(2)).await;
    assert_eq!(topic.acked(), [1, 2]);
    running.control.pause();
    running.stop().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn one_partition_can_be_held_back() {
    let topic = open([1]);
    topic.send_to(1, 2);
    let source = topic.source();
    let hold = source.control().assignments()[0].hold();
    let _running = start(source.map(drop).run()).await;
    assert_eq!(topic.acked(), [2]);
    drop(hold);
    idle().await;
    assert_eq!(topic.acked(), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn health_tells_the_states_apart() {
    let (link, source) = scripted();
    let running = start(source.run()).await;
    let control = running.control.clone();
    let state = || control.health().state();
    link.set_status(Status::Connecting);
    assert_eq!(state(), State::Connecting);
    link.set_status(Status::Rebalancing);
    assert_eq!(state(), State::Rebalancing);
    link.set_status(Status::Running);
    assert_eq!(state(), State::Running);
    control.pause();
    assert_eq!(state(), State::Paused);
    control.stop();
    assert_eq!(state(), State::Draining);
    link.close(Ok(()));
    running.end().await.unwrap();
    assert_eq!(state(), State::Stopped);

    let (link, source) = scripted();
    link.fail(Error::config("bad"));
    let health = control.and(&source.control()).health();
    assert_eq!(health.state(), State::Failed);
    assert_eq!(health.error().unwrap().to_string(), "bad");
}

#[tokio::test(start_paused = true)]
async fn health_gives_the_pending_count_the_lag_and_the_oldest_age() {
    let mut source = open([1, 2, 3, 4, 5]).source();
    next(&mut source).await.ack();
    let _oldest = next(&mut source).await;
    sleep(secs(7)).await;
    let _newest = next(&mut source).await;
    let health = source.control().health();
    assert_eq!((health.pending(), health.lag()), (2, Some(4)));
    assert_eq!(health.oldest_unsettled(), Some(secs(7)));
}
