//! The `bridge` example, as a process that is killed while its broker restarts.

use std::process::Command;

use alo_tests::{Child, KafkaWitness, PrivateRabbit, TestRecord, example};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::*;

fn bridge(amqp: &str, queue: &str, kafka: &KafkaWitness, topic: &str) -> Command {
    let mut command = example("bridge");
    command.args(["--amqp", amqp, "--queue", queue]);
    command.args(["--brokers", kafka.brokers(), "--topic", topic]);
    command
}

/// Each message crosses into the queue through one bridge, and out of it through another.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Kafka and RabbitMQ"]
async fn messages_cross_both_ways_through_a_restart_and_kill_9() {
    const COUNT: i64 = 200_000;
    let (kafka, server) = (KafkaWitness::shared(), PrivateRabbit::up().await);
    let queue = RabbitWitness::at(server.uri()).await.queue("quorum").await;
    let (from, to) = (kafka.topic("from", 2).await, kafka.topic("to", 2).await);
    let record = |n: i64| TestRecord::new(n.to_string()).header("n", format!("#{n}"));
    kafka.produce(&from, (0..COUNT).map(record)).await;

    let mut inward = bridge(server.uri(), &queue, &kafka, &from);
    let mut commands = [
        inward.arg("--reverse"),
        &mut bridge(server.uri(), &queue, &kafka, &to),
    ];
    let mut bridges = commands.each_mut().map(|command| Child::spawn(command));
    let crossed = async || kafka.end_offsets(&to).await.iter().sum::<i64>();
    let group = format!("bridge-{queue}");
    // Only a stall fails this, however slow the machine is.
    let advance = async |by| {
        let goal = crossed().await + by;
        eventually(PATIENCE, "progress", async || crossed().await >= goal).await;
    };

    advance(5_000).await;
    assert!(
        kafka.lag(&group, &from).await > 0,
        "nothing left to interrupt"
    );
    server.stop().await;
    server.start().await;
    advance(5_000).await;
    for bridge in &mut bridges {
        bridge.kill().await;
    }
    assert!(
        kafka.lag(&group, &from).await > 0,
        "nothing was interrupted"
    );

    let [inward, outward] = commands;
    let mut inward = Child::spawn(inward.arg("--until-caught-up"));
    let mut running = Child::spawn(outward);
    while crossed().await < COUNT - 5_000 {
        advance(5_000).await;
    }
    assert!(inward.wait().await.success());
    running.terminate();
    assert!(running.wait().await.success());
    assert!(
        Child::spawn(outward.arg("--until-caught-up"))
            .wait()
            .await
            .success()
    );

    let mut arrived = vec![false; COUNT as usize];
    let records = kafka.read(&to).await;
    for record in &records {
        assert_eq!(record.header("n"), Some(&*format!("#{}", record.text())));
        arrived[record.text().parse::<usize>().unwrap()] = true;
    }
    println!("{} records for {COUNT} messages", records.len());
    assert_eq!(
        arrived.iter().filter(|arrived| !**arrived).count(),
        0,
        "missing"
    );
}

#[tokio::test]
#[ignore = "needs Kafka and RabbitMQ"]
async fn typed_and_repeated_headers_and_keys_cross() {
    let (kafka, rabbit) = (KafkaWitness::shared(), RabbitWitness::shared().await);
    let (queue, back) = (rabbit.queue("classic").await, rabbit.queue("classic").await);
    let topic = kafka.topic("bridge", 1).await;
    let text = |text: &str| AMQPValue::LongString(text.into());
    let mut headers = FieldTable::default();
    headers.insert("binary".into(), AMQPValue::ByteArray(vec![0, 255].into()));
    headers.insert("kafka-key".into(), text("ann"));
    headers.insert(
        "tags".into(),
        AMQPValue::FieldArray(vec![text("a"), text("b")].into()),
    );
    headers.insert("tenant".into(), AMQPValue::LongInt(12));
    let properties = BasicProperties::default().with_headers(headers.clone());
    rabbit.publish(&queue, [("é".to_owned(), properties)]).await;

    let mut outward = bridge(rabbit.uri(), &queue, &kafka, &topic);
    let mut inward = bridge(rabbit.uri(), &back, &kafka, &topic);
    for command in [&mut outward, inward.arg("--reverse")] {
        assert!(
            Child::spawn(command.arg("--until-caught-up"))
                .wait()
                .await
                .success()
        );
    }
    let record = kafka.read(&topic).await.remove(0);
    assert_eq!(
        (record.key_text(), record.header("tenant")),
        ("ann", Some("12"))
    );
    let message = rabbit.take(&back, 1).await.remove(0);
    headers.insert("tenant".into(), text("12"));
    assert_eq!(message.data, "é".as_bytes());
    assert_eq!(*message.properties.headers(), Some(headers));
}
