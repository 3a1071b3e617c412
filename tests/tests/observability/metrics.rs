//! The figures of real brokers. Adapters count on threads of their own, so the recorder is global,
//! and each test reads the series of its own topic or queue.

use std::sync::LazyLock;
use std::time::Duration;

use alo::{Alo, AloStream};
use alo_decorators::Metrics;
use alo_kafka::Kafka;
use alo_rabbitmq::{Queue, RabbitMq, Topology};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, broker_env, eventually, soon, unique};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::names::check_kinds_and_labels;
use crate::{counts, total};

pub(crate) static RECORDER: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

fn page_of(source: &str) -> String {
    let page = RECORDER.render();
    let lines: Vec<_> = page.lines().filter(|line| line.contains(source)).collect();
    lines.join("\n")
}

/// Of five messages, acks two, skips one and holds two, then finishes and closes.
async fn shows_what_is_held(source: impl AloStream + Unpin, name: &str, committed: f64) {
    let mut source = source.decorate(Metrics::new().interval(Duration::from_millis(20)));
    let mut held = Vec::new();
    for _ in 0..5 {
        held.push(soon(source.recv()).await.unwrap().unwrap());
    }
    held.drain(..2).for_each(Alo::ack);
    held.remove(0).nack("declined");
    assert_eq!(counts(&page_of(name)), [5.0, 2.0, 1.0, 0.0, 2.0]);

    let gauges = || {
        [
            "alo_lag",
            "alo_committed_offset",
            "alo_oldest_unsettled_seconds",
        ]
        .map(|gauge| total(&page_of(name), gauge, ""))
    };
    eventually(
        PATIENCE,
        "the gauges to show two held messages",
        async || {
            let [lag, offset, oldest] = gauges();
            (lag, offset) == (2.0, committed) && oldest > 0.0
        },
    )
    .await;
    check_kinds_and_labels(&RECORDER.render());

    let control = source.control();
    held.into_iter().for_each(Alo::ack);
    drop(source);
    control.closed().await.unwrap();
    eventually(PATIENCE, "the gauges to be cleared", async || {
        gauges() == [0.0; 3]
    })
    .await;
    assert_eq!(counts(&page_of(name)), [5.0, 4.0, 1.0, 0.0, 0.0]);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn a_kafka_source_shows_its_lag_offset_and_oldest_record() {
    LazyLock::force(&RECORDER);
    let witness = KafkaWitness::shared();
    let topic = witness.topic("metered", 1).await;
    witness
        .produce(&topic, (0..5).map(|_| TestRecord::new("order")))
        .await;
    let source = Kafka::new(witness.brokers())
        .source(unique("group"))
        .topic(&topic);
    shows_what_is_held(source.skip_nacks().connect().await.unwrap(), &topic, 3.0).await;

    for name in ["alo_skipped_total", "alo_rebalances_total"] {
        assert!(total(&RECORDER.render(), name, "kafka") >= 1.0, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_rabbitmq_source_shows_its_lag_and_oldest_delivery() {
    LazyLock::force(&RECORDER);
    let queue = unique("metered");
    let topology = Topology::new().queue(Queue::classic(&queue));
    let rabbit = RabbitMq::new(broker_env("ALO_AMQP")).topology(topology);
    alo::testing::Topic::of(0..5)
        .source()
        .map(|_| alo_rabbitmq::Outgoing::to_queue(&queue))
        .forward(rabbit.sink().connect().await.unwrap())
        .await
        .unwrap();
    let source = rabbit.source(&queue).skip_nacks().connect().await.unwrap();
    shows_what_is_held(source, &queue, 0.0).await;

    assert!(total(&RECORDER.render(), "alo_skipped_total", "rabbitmq") >= 1.0);
}
