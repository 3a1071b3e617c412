//! With the broker down, a stop returns by its timeout and says that the commit failed.

use std::sync::Arc;
use std::time::Duration;

use alo::{AloStream, ErrorKind, State};
use alo_kafka::Kafka;
use alo_rabbitmq::RabbitMq;
use alo_tests::{PATIENCE, PrivateKafka, PrivateRabbit, RabbitWitness, TestRecord, eventually};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// For a loaded machine. The clients' own timeouts, which a stop must not wait for, are far longer.
const LEEWAY: Duration = Duration::from_secs(5);

/// Stops a pipeline whose one message is in its handler when `outage` takes the broker away.
async fn assert_stop_reports<S>(source: S, outage: impl Future)
where
    S: AloStream<Value: Send + 'static> + Send + 'static,
{
    let (control, gate) = (source.control(), Arc::new(Semaphore::new(0)));
    let waiting = Arc::clone(&gate);
    let handled = source.process(1, move |_| {
        let gate = Arc::clone(&waiting);
        async move { gate.acquire().await.map(drop) }
    });
    let pipeline = tokio::spawn(handled.run().drain_timeout(DRAIN_TIMEOUT));
    let started = async || control.health().pending() == 1;
    eventually(PATIENCE, "a message", started).await;

    outage.await;
    let noticed = async || control.health().state() == State::Connecting;
    eventually(PATIENCE, "the source to notice", noticed).await;
    gate.add_permits(1);
    control.stop();

    let ended = timeout(DRAIN_TIMEOUT + LEEWAY, pipeline).await;
    let result = ended.expect("the stop returns in time").unwrap();
    let error = result.expect_err("the stop cannot have committed");
    assert_eq!(error.kind(), ErrorKind::Commit, "{error}");
    assert_eq!(control.health().state(), State::Failed);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka"]
async fn a_stop_with_kafka_down_fails_in_time() {
    let cluster = PrivateKafka::up(1).await;
    let topic = cluster.witness().topic("outage", 1).await;
    (cluster.witness().produce(&topic, [TestRecord::new("1")])).await;
    let source = Kafka::new(cluster.witness().brokers()).source("outage");
    let source = source.topic(&topic).connect().await.unwrap();
    assert_stop_reports(source, cluster.kill(1)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RabbitMQ"]
async fn a_stop_with_rabbitmq_down_fails_in_time() {
    let server = PrivateRabbit::up().await;
    let witness = RabbitWitness::at(server.uri()).await;
    let queue = witness.queue("classic").await;
    witness.fill(&queue, [1]).await;
    let source = RabbitMq::new(server.uri()).source(&queue).connect().await;
    assert_stop_reports(source.unwrap(), server.kill()).await;
}
