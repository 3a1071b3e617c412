//! What a transaction logs, on the client's mock cluster, which can hold a commit up.

use alo::AloStream;
use alo_kafka::{Kafka, Outgoing};
use alo_tests::{PATIENCE, eventually, soon};
use rdkafka::mocking::MockCluster;
use rdkafka::types::RDKafkaApiKey::EndTxn;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS as LOADING;

use crate::support::*;

#[tokio::test]
async fn a_commit_that_waits_is_warned_of_long_before_its_timeout() {
    listen();
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("in", 1, 1).unwrap();
    cluster.create_topic("out", 1, 1).unwrap();
    cluster.request_errors(EndTxn, &[LOADING; 10_000]);
    let kafka = Kafka::new(cluster.bootstrap_servers());
    let producer = kafka.producer().connect().await.unwrap();
    producer.send(Outgoing::to("in")).await.unwrap();

    let source = kafka.source("held-up").topic("in").until_caught_up();
    let source = source.set("transaction.timeout.ms", "800000");
    let (source, sink) = source.connect_transactional().await.unwrap();
    let pipeline = tokio::spawn(source.map(|_| Outgoing::to("out")).forward(sink));
    let said = async || warned(&["still waits for the cluster", "held-up", "Committing"]);
    eventually(PATIENCE, "the wait is logged", said).await;

    cluster.clear_request_errors(EndTxn);
    soon(pipeline).await.unwrap().unwrap();
}
