//! Pipelines that are stopped, that fail and that are dropped leave nothing behind.

use std::process::Command;

use alo_tests::{Child, KafkaWitness, RabbitWitness, TestRecord};

const TIMES: usize = 200;

async fn assert_no_leak(address: &str, from: &str, to: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_measured_worker"));
    let mut worker = Child::spawn(command.args(["cycle", address, from, to, &TIMES.to_string()]));
    // One by one, so that the deadline is for a pipeline and not for them all.
    for turn in 0..TIMES {
        worker.line_with(&format!("ended pipeline {turn};")).await;
    }
    assert!(worker.wait().await.success());
    println!("{}", worker.line_with("threads and descriptors").await);
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn two_hundred_kafka_pipelines_leak_no_thread_or_descriptor() {
    let kafka = KafkaWitness::shared();
    let (from, to) = (kafka.topic("from", 1).await, kafka.topic("to", 1).await);
    let records = (0..10).map(|n| TestRecord::new(n.to_string()));
    kafka.produce(&from, records).await;
    assert_no_leak(kafka.brokers(), &from, &to).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn two_hundred_rabbitmq_pipelines_leak_no_thread_or_descriptor() {
    let rabbit = RabbitWitness::shared().await;
    let queue = rabbit.queue("classic").await;
    rabbit.fill(&queue, 0..1_000).await;
    // Copying back into the same queue means that it never runs dry.
    assert_no_leak(rabbit.uri(), &queue, &queue).await;
    rabbit.delete(&queue).await;
}
