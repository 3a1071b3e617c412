//! Programs that must compile. They run too.

use alo::stream::Route;
use alo::{BoxError, Pick, Rate};
use futures::StreamExt;

use crate::support::*;

async fn boxed_error(text: &'static str) -> Result<&'static str, BoxError> {
    Ok(text)
}

#[cfg(feature = "json")]
#[tokio::test(start_paused = true)]
async fn the_sample_runs_in_a_task_with_stream_ext_in_scope() {
    #[derive(serde::Deserialize)]
    struct Location {
        user: String,
        timestamp: u64,
    }
    async fn add_address(location: Location) -> anyhow::Result<Location> {
        Ok(location)
    }
    let payloads = [
        r#"{"user":"a","timestamp":2}"#,
        r#"{"user":"a","timestamp":1}"#,
    ];
    let (topic, out) = (
        Topic::of(payloads.map(alo::testing::TestMessage::new)),
        Collector::new(),
    );
    let sink = out.clone();
    let task = tokio::spawn(async move {
        (topic.source().json::<Location>())
            .filter(|l| l.timestamp > 0)
            .compact(
                secs(1),
                |l| Some(l.user.clone()),
                |left, right| {
                    if left.timestamp > right.timestamp {
                        Pick::Left
                    } else {
                        Pick::Right
                    }
                },
            )
            .throttle(Rate::per_second(5_000.0))
            .process_by_key(256, |l| Some(l.user.clone()), add_address)
            .try_map(|l| anyhow::Ok(l.timestamp))
            .forward(sink)
            .until(sleep(HOUR))
            .await?;
        anyhow::Ok(())
    });
    task.await.unwrap().unwrap();
    assert_eq!(out.values(), [2]);
}

fn assert_unpin<S: Unpin>(stream: S) -> S {
    stream
}

#[tokio::test(start_paused = true)]
async fn boxed_errors_and_static_strs_pass_every_operator_in_a_task_and_all_are_unpin() {
    let topic = Topic::of(["a"]);
    let source = topic.source();
    let task = tokio::spawn(async move {
        let stream = (source.idle_timeout(HOUR).ack_deadline(HOUR))
            .on_nack(|_, error| async { Err::<(), BoxError>(error.into()) })
            .block_keys(std::collections::HashSet::from(["b"]), |m| Some(*m))
            .merge(Topic::of([]).source())
            .prioritize(Topic::of([]).source())
            .map(|m| m)
            .inspect(|_| {})
            .filter(|_| true)
            .filter_map(Some)
            .try_map(Ok::<_, BoxError>)
            .flat_map(|m| [m])
            .flat_map_stream(|m| futures::stream::iter([m]).fuse())
            .process(1, boxed_error)
            .process_ordered(1, boxed_error)
            .publish(Collector::<&str>::new().producer(drop), |m| {
                Ok::<_, BoxError>(*m)
            })
            .map(|(m, ())| m)
            .branch(Route::<_, &str>::Take, |all| all.process(1, boxed_error))
            .branch(Route::<_, &str>::Pass, |none| none)
            .otherwise(|none| none.process_ordered(1, boxed_error))
            .process_by_key(1, |m| Some(*m), boxed_error)
            .compact(HOUR, |m| Some(*m), |_, _| Pick::Either)
            .process_by_key_ref(1, |m| Some(*m), boxed_error)
            .compact_ref(HOUR, |m| Some(*m), |_, _| Pick::Either)
            .reduce_by_key(HOUR, |m| Some(*m), |a, _| a)
            .throttle(Rate::unlimited())
            .throttle_by_key(Rate::unlimited(), |m| Some(*m))
            .batch(1, HOUR)
            .process_batch(1, 1, HOUR, |_| async { Ok::<_, BoxError>(()) });
        assert_unpin(stream).run().await
    });
    task.await.unwrap().unwrap();
    assert_eq!(topic.acked(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_and_wrapped_handlers_run_in_a_task() {
    use alo::handler::{Backoff, retry, timeout};
    let topic = Topic::of(["a"]);
    let task = tokio::spawn(async move {
        let build = || async {
            let handler = timeout(HOUR, retry(Backoff::new(), |_| true, boxed_error));
            Ok(topic.source().process(1, handler).map(drop).run())
        };
        alo::supervise(build)
            .keep_pause()
            .give_up_if(Error::is_permanent)
            .until(sleep(HOUR))
            .await
            .map(|()| topic.acked())
    });
    assert_eq!(task.await.unwrap().unwrap(), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn values_and_closures_need_not_be_send_outside_handlers() {
    let shared = std::rc::Rc::new(10);
    let local = Topic::of([1])
        .source()
        .map(|n| std::rc::Rc::new(n + *shared));
    assert_eq!(*collect(local.batch(1, HOUR)).await[0][0], 11);
}

#[tokio::test(start_paused = true)]
async fn branches_may_borrow_and_are_sync() {
    fn assert_sync<S: Send + Sync>(stream: S) -> S {
        stream
    }
    let large = Box::new(10);
    let by_size = |n| {
        if n > *large {
            Route::Take(n)
        } else {
            Route::Pass(n)
        }
    };
    let branches = Topic::of([11]).source().branch(by_size, assert_sync);
    let merged = branches.otherwise(|small| small.map(|n| n + *large));
    assert_eq!(collect(merged).await, [11]);
}
