use std::time::Duration;

use alo::adapter::Link;
use alo::testing::Topic;
use alo::{Alo, AloStream, ErrorKind, Partition, decorate::Decorator};
use alo_decorators::Metrics;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;

/// Longer than the interval of the gauges. The clock is paused.
const REFRESH: Duration = Duration::from_millis(1500);

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

/// The one series of this name whose labels contain `labels`.
fn read(recorder: &PrometheusRecorder, name: &str, labels: &str) -> Option<f64> {
    let page = recorder.handle().render();
    let mut found = (page.lines().filter_map(|line| line.strip_prefix(name)))
        .filter(|rest| rest.starts_with('{') && rest.contains(labels));
    let value = found.next()?.rsplit(' ').next()?.parse().ok();
    assert_eq!(found.next(), None, "{page}");
    value
}

/// Received, acked, nacked, released and in flight.
fn counts(recorder: &PrometheusRecorder) -> [f64; 5] {
    [
        ("alo_received_total", ""),
        ("alo_settled_total", "\"acked"),
        ("alo_settled_total", "nacked"),
        ("alo_settled_total", "released"),
        ("alo_in_flight", ""),
    ]
    .map(|(name, labels)| read(recorder, name, labels).expect(name))
}

#[tokio::test(start_paused = true)]
async fn messages_are_counted_by_outcome_and_timed() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut source = Topic::of(0..7)
        .source()
        .skip_nacks()
        .decorate(Metrics::new());
    let mut taken = Vec::new();
    while let Some(message) = source.recv().await.unwrap() {
        taken.push(message);
    }
    assert_eq!(counts(&recorder), [7.0, 0.0, 0.0, 0.0, 7.0]);

    sleep(Duration::from_secs(2)).await;
    taken.drain(..3).for_each(Alo::ack);
    taken.drain(..2).for_each(|message| message.nack("no"));
    taken.remove(0).release();
    assert_eq!(counts(&recorder), [7.0, 3.0, 2.0, 1.0, 1.0]);
    assert_eq!(read(&recorder, "alo_settle_seconds_count", ""), Some(6.0));
    assert_eq!(read(&recorder, "alo_settle_seconds_sum", ""), Some(12.0));

    drop(taken);
    assert_eq!(counts(&recorder), [7.0, 3.0, 2.0, 2.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn a_message_counts_once_however_it_is_split_and_merged() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let source = Topic::of(0..10).source().decorate(Metrics::new());
    let batches = source.flat_map(|n| 0..n).batch(4, Duration::from_secs(1));
    batches.map(drop).run().await.unwrap();
    assert_eq!(counts(&recorder), [10.0, 10.0, 0.0, 0.0, 0.0]);
}

#[tokio::test(start_paused = true)]
async fn a_flood_is_counted_exactly_and_timed_by_sample() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let messages = (0..30_000).map(|n| Alo::with_callbacks(n, || {}, |_| {}));
    alo::from_stream(futures::stream::iter(messages))
        .decorate(Metrics::new())
        .try_map(|n| if n % 3 == 0 { Err("no") } else { Ok(()) })
        .run()
        .await
        .unwrap();
    assert_eq!(counts(&recorder), [30_000.0, 20_000.0, 10_000.0, 0.0, 0.0]);
    let timed = read(&recorder, "alo_settle_seconds_count", "").unwrap();
    assert!((10_100.0..11_000.0).contains(&timed), "{timed}");
}

#[tokio::test(start_paused = true)]
async fn gauges_follow_a_stuck_pipeline_and_a_revoke_clears_them() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let topic = Topic::new();
    for partition in [0, 0, 0, 1, 1] {
        topic.send_to(partition, ());
    }
    let stuck = |()| std::future::pending::<anyhow::Result<()>>();
    let source = topic.source().decorate(Metrics::new());
    let pipeline = tokio::spawn(source.process(8, stuck).run());
    let gauges = |partition: i32| {
        let label = format!("partition=\"{partition}\"");
        ["alo_lag", "alo_oldest_unsettled_seconds"].map(|n| read(&recorder, n, &label).unwrap())
    };

    sleep(Duration::from_millis(30_500)).await;
    assert_eq!([gauges(0), gauges(1)], [[3.0, 30.0], [2.0, 30.0]]);

    topic.revoke(0);
    sleep(Duration::from_millis(1)).await;
    assert_eq!(gauges(0), [0.0, 0.0]);
    assert_eq!(gauges(1)[0], 2.0);

    pipeline.abort();
    sleep(REFRESH).await;
    assert_eq!(gauges(1), [0.0, 0.0]);
    assert_eq!(counts(&recorder), [5.0, 0.0, 0.0, 5.0, 0.0]);
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(tasks, 0, "the gauges' task ends with the source");
}

#[tokio::test(start_paused = true)]
async fn an_idle_partition_shows_zero_counts_and_only_the_gauges_that_are_known() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let (link, _intake) = Link::new();
    Metrics::new()
        .label("pipeline", "billing")
        .start(&link.control());
    let assignment = link.assign(Partition::of_topic("kafka", "orders", 3));
    let labels = r#"{pipeline="billing",system="kafka",source="orders",partition="3"}"#;

    sleep(REFRESH).await;
    assert_eq!(counts(&recorder), [0.0; 5]);
    assert_eq!(read(&recorder, "alo_committed_offset", labels), None);

    assignment.report(|progress| progress.committed = Some(41));
    sleep(REFRESH).await;
    assert_eq!(read(&recorder, "alo_committed_offset", labels), Some(41.0));
    assert_eq!(read(&recorder, "alo_lag", labels), None);
}

#[tokio::test(start_paused = true)]
async fn messages_of_several_origins_are_counted_apart() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut inner = Topic::of(0..2).source();
    let mut messages = vec![Alo::with_callbacks(0, || {}, |_| {})];
    while let Some(message) = inner.recv().await.unwrap() {
        messages.extend([message, Alo::with_callbacks(0, || {}, |_| {})]);
    }
    let stream = alo::from_stream(futures::stream::iter(messages));
    stream
        .decorate(Metrics::new())
        .map(drop)
        .run()
        .await
        .unwrap();
    assert_eq!(read(&recorder, "alo_received_total", "memory"), Some(2.0));
    assert_eq!(read(&recorder, "alo_received_total", "none"), Some(3.0));
}

#[tokio::test]
async fn an_impossible_setting_fails_the_pipeline_by_name() {
    for (metrics, named) in [
        (Metrics::new().interval(Duration::ZERO), "interval"),
        (Metrics::new().label("outcome", "x"), "`outcome`"),
    ] {
        let topic = Topic::of([()]);
        let error = topic.source().decorate(metrics).run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(named), "{error}");
        assert_eq!(topic.remaining().len(), 1);
    }
}

#[tokio::test]
async fn linking_the_crate_turns_nothing_on() {
    let recorder = recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    Topic::of([()]).source().run().await.unwrap();
    assert_eq!(recorder.handle().render(), "");
}
