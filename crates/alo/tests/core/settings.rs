//! Impossible values, at the start and as live updates.

use std::time::Duration;

use alo::stream::{BoxAloStream, Route};
use alo::{Pick, Rate};

use crate::support::*;

type Stream = BoxAloStream<'static, ()>;
type Stage<T> = (&'static str, fn(Stream, Live<T>) -> Stream);

fn key(_: &()) -> Option<()> {
    None
}

async fn check<T>(stages: &[Stage<T>], good: T, bad: T)
where
    T: Copy + PartialEq + std::fmt::Debug,
{
    for (setting, stage) in stages {
        let topic = open([()]);
        let error = failure(stage(topic.source().boxed(), Live::new(bad))).await;
        assert_eq!(error.kind(), ErrorKind::Config, "{setting}");
        assert!(error.to_string().contains(setting), "{error}");
        assert_eq!((topic.remaining().len(), topic.nacked().len()), (1, 0));

        let live = Live::new(good);
        let running = start(stage(topic.source().boxed(), live.clone()).run()).await;
        assert!(live.set(bad).unwrap_err().to_string().contains(setting));
        assert_eq!(live.get(), good);
        running.stop().await.unwrap();
        assert!(topic.remaining().is_empty(), "{setting}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_size_or_limit_of_zero_is_refused_by_name() {
    let stages: [Stage<usize>; _] = [
        ("size of `batch`", |s, n| s.batch(n, HOUR).map(drop).boxed()),
        ("`max_bytes` of `batch`", |s, n| {
            s.batch(9, HOUR).max_bytes(n, |_| 1).map(drop).boxed()
        }),
        ("limit of `process`", |s, n| s.process(n, pass).boxed()),
        ("limit of `process_by_key`", |s, n| {
            s.process_by_key(n, key, pass).boxed()
        }),
        ("`capacity` of `process`", |s, n| {
            s.process(1, pass).capacity(n).boxed()
        }),
        ("limit of `process_ordered`", |s, n| {
            s.process_ordered(n, pass).boxed()
        }),
        ("`capacity` of `process_ordered`", |s, n| {
            s.process_ordered(1, pass).capacity(n).boxed()
        }),
        ("`capacity` of `publish`", |s, n| {
            let producer = Collector::<()>::new().producer(drop);
            s.publish(producer, |()| ()).capacity(n).map(drop).boxed()
        }),
        ("`capacity` of a branch", |s, n| {
            s.branch(Route::Pass, |none| none)
                .otherwise(|all| all.capacity(n))
        }),
        ("limit of `process_batch`", |s, n| {
            s.process_batch(n, 9, HOUR, |_| pass(())).boxed()
        }),
        ("size of `process_batch`", |s, n| {
            s.process_batch(1, n, HOUR, |_| pass(())).boxed()
        }),
        ("`max_keys` of `compact`", |s, n| {
            s.compact(HOUR, key, |_, _| Pick::Left).max_keys(n).boxed()
        }),
        ("`max_messages` of `reduce_by_key`", |s, n| {
            s.reduce_by_key(HOUR, key, |_, _| ())
                .max_messages(n)
                .boxed()
        }),
        ("`capacity` of `throttle_by_key`", |s, n| {
            s.throttle_by_key(Rate::per_second(1.0), key)
                .capacity(n)
                .boxed()
        }),
        ("`limit` of `on_nack`", |s, n| {
            s.on_nack(|_, _| pass(())).limit(n).boxed()
        }),
        ("second weight of `prioritize`", |s, n| {
            s.prioritize(open([]).source()).weights(1, n).boxed()
        }),
    ];
    check(&stages, 2, 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_time_limit_of_zero_is_refused_by_name() {
    let stages: [Stage<Duration>; _] = [
        ("`ack_deadline`", |s, d| s.ack_deadline(d).boxed()),
        ("`idle_timeout`", |s, d| s.idle_timeout(d).boxed()),
    ];
    check(&stages, HOUR, Duration::ZERO).await;
}

#[tokio::test(start_paused = true)]
async fn an_impossible_rate_is_refused_by_name() {
    let stages: [Stage<Rate>; _] = [
        ("`throttle`", |s, r| s.throttle(r).boxed()),
        ("`throttle_by_key`", |s, r| {
            s.throttle_by_key(r, key).boxed()
        }),
    ];
    let good = Rate::per_second(1.0);
    for bad in [
        Rate::per_second(-1.0),
        Rate::per_second(f64::NAN),
        good.with_burst(0),
    ] {
        check(&stages, good, bad).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_values_mean_no_limit() {
    let (topic, forever) = (open([()]), Duration::MAX);
    let pipeline = (topic.source().idle_timeout(forever).ack_deadline(forever))
        .compact(forever, |_| Some(()), |_, _| Pick::Left)
        .throttle(Rate::per_second(f64::MAX).with_burst(u32::MAX))
        .process_batch(usize::MAX, usize::MAX, forever, |_| pass(()))
        .process_ordered(usize::MAX, pass)
        .process(usize::MAX, alo::handler::timeout(forever, pass))
        .run();
    let running = start(pipeline.drain_timeout(forever)).await;
    running.stop().await.unwrap();
    assert!(topic.remaining().is_empty());
}
