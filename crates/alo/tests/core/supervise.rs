use alo::State;
use alo::handler::Backoff;

use crate::support::*;

const DOUBLING: Backoff = Backoff::new().first_delay(secs(1)).without_jitter();

#[tokio::test(start_paused = true)]
async fn it_builds_again_after_each_failure_until_all_is_done() {
    let (topic, builds, began) = (Topic::of([1, 2]), Log::new(), Instant::now());
    let supervisor = alo::supervise(|| async {
        builds.push(began.elapsed().as_secs());
        let attempt = builds.all().len();
        if attempt == 1 {
            Err(anyhow!("no broker"))?;
        }
        let check = move |n| (n == 1 || attempt > 3).then_some(()).ok_or("no");
        Ok(topic.source().try_map(check).run())
    });
    in_time(supervisor.backoff(DOUBLING)).await.unwrap();
    assert_eq!(builds.all(), [0, 1, 3, 7]);
    assert_eq!((topic.acked(), topic.nacked()), (vec![1, 2], vec![2, 2]));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_run_resets_the_back_off_and_its_end_gives_the_last_error() {
    let (builds, began) = (Log::new(), Instant::now());
    let supervisor = alo::supervise(|| async {
        builds.push(began.elapsed().as_secs());
        let lasts = if builds.all().len() == 3 { 80 } else { 8 };
        Ok(open([]).source().idle_timeout(secs(lasts)).run())
    });
    let supervisor = supervisor.backoff(DOUBLING.max_retries(2));
    let error = in_time(supervisor.healthy_after(secs(50))).await;
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Timeout);
    assert_eq!(builds.all(), [0, 9, 19, 100, 110]);
}

#[tokio::test(start_paused = true)]
async fn the_signal_drains_the_running_pipeline() {
    let topic = open([1, 2]);
    let build = || async { Ok(topic.source().batch(9, HOUR).map(drop).run()) };
    let supervisor = alo::supervise(build).until(sleep(secs(1)));
    in_time(supervisor).await.unwrap();
    assert_eq!(topic.acked(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_during_the_drain_is_returned_and_nothing_is_built_again() {
    let topic = open([1]);
    let build = || async {
        let batches = topic.source().batch(9, HOUR);
        Ok(batches.try_map(|_| Err::<(), _>("no")).run())
    };
    let supervisor = alo::supervise(build).until(sleep(secs(1)));
    assert!(in_time(supervisor).await.is_err());
    assert_eq!(topic.nacked(), [1]);
}

#[tokio::test(start_paused = true)]
async fn the_signal_ends_a_build_or_a_back_off_at_once() {
    for (connecting, fails) in [(HOUR, false), (ms(0), true)] {
        let began = Instant::now();
        let supervisor = alo::supervise(|| async {
            sleep(connecting).await;
            Ok(Topic::of([1]).source().try_map(|_| Err("no")).run())
        });
        let result = in_time(supervisor.backoff(DOUBLING).until(sleep(ms(500)))).await;
        assert_eq!((result.is_err(), began.elapsed()), (fails, ms(500)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_monitor_follows_from_one_pipeline_to_the_next() {
    let supervisor = alo::supervise(|| async {
        sleep(secs(1)).await;
        Ok(open([]).source().run())
    });
    let monitor = supervisor.monitor();
    let task = tokio::spawn(supervisor.backoff(DOUBLING));
    let state_after = async |wait| {
        sleep(wait).await;
        (monitor.health().state(), monitor.health().error().is_some())
    };
    assert_eq!(state_after(ms(500)).await, (State::Connecting, false));
    assert_eq!(state_after(secs(1)).await, (State::Running, false));
    monitor.control().unwrap().fail(Error::config("bad"));
    assert_eq!(state_after(ms(500)).await, (State::Failed, true));
    assert_eq!(state_after(secs(1)).await, (State::Connecting, true));
    assert_eq!(state_after(secs(1)).await, (State::Running, false));
    monitor.control().unwrap().stop();
    in_time(task).await.unwrap().unwrap();
    assert_eq!(state_after(ms(0)).await, (State::Stopped, false));
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_that_fails_while_it_is_stopped_is_not_built_again() {
    let builds = Log::new();
    let supervisor = alo::supervise(|| async {
        builds.push(());
        let failing = open([1]).source().process(1, |_| async {
            sleep(secs(2)).await;
            Err::<(), _>("no")
        });
        Ok(failing.run().until(sleep(secs(1))))
    });
    in_time(supervisor.backoff(DOUBLING)).await.unwrap_err();
    assert_eq!(builds.all().len(), 1);
}
