//! What a producer says while it waits, and when a send fails unheard.

use std::time::Duration;

use alo::testing::Collector;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;

use crate::names::check_kinds_and_labels;
use crate::total;

#[tokio::test(start_paused = true)]
async fn waits_and_unheard_failures_show_in_the_metrics_and_the_log() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let shown = || {
        let (page, log) = (recorder.handle().render(), std::fs::read_to_string(&log));
        let figures = [
            "alo_sends_unconfirmed",
            "alo_sends_waiting",
            "alo_send_failures_total",
        ];
        let lines = ["to confirm", "queue is full", "nobody awaits"];
        let log = log.unwrap();
        (
            figures.map(|name| total(&page, name, "memory")),
            lines.map(|text| log.matches(text).count()),
        )
    };

    let broker = Collector::new();
    broker.hold(0);
    let producer = broker.producer(drop);
    let mut sends: Vec<_> = (0..4100).map(|n| producer.send(n)).collect();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(shown(), ([4096.0, 4.0, 0.0], [1, 1, 0]));

    sends.truncate(4098);
    broker.resume();
    sleep(Duration::from_secs(60)).await;
    assert_eq!(shown(), ([0.0, 0.0, 2.0], [1, 1, 1]));
    assert_eq!(check_kinds_and_labels(&recorder.handle().render()), 3);
}
