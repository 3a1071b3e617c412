use alo::{AloStream, Rate};
use alo_rabbitmq::RabbitMq;
use alo_tests::{Child, PATIENCE, RabbitWitness, eventually, example};

use crate::support::*;

/// Waits until a source has fetched messages that it has not handed out.
async fn await_fetched(source: &impl AloStream) {
    let holds = async || (source.control().assignments().iter()).any(|a| source.holds(a));
    eventually(PATIENCE, "messages are fetched", holds).await;
}

#[tokio::test]
#[ignore = "needs Kafka"]
async fn the_urgent_bucket_is_served_first_and_both_are_committed() {
    let scene = Scene::new().await;
    scene.fill(&scene.topic, 4..5, 500).await;
    // One batch, so that all of them are there once one is.
    let urgent = vec![alo_tests::TestRecord::new("").partition(0); 10];
    let one_batch = [("linger.ms", "30000"), ("batch.num.messages", "10")];
    (scene.witness.produce_with(&scene.topic, &one_batch, urgent)).await;
    let source = async |bucket| scene.source(bucket).until_caught_up().connect().await;
    let (platinum, gold) = tokio::try_join!(source("Platinum"), source("Gold")).unwrap();
    tokio::join!(await_fetched(&platinum), await_fetched(&gold));

    let mut order = Vec::new();
    let both = platinum.prioritize(gold);
    both.map(|r| order.push(r.partition())).run().await.unwrap();
    assert_eq!(order, [vec![0; 10], vec![4; 500]].concat());
    assert_eq!(scene.commit_of("Platinum", 0).await, 10);
    assert_eq!(scene.commit_of("Gold", 4).await, 500);
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn two_queues_are_served_strictly_or_by_weight() {
    let witness = RabbitWitness::shared().await;
    let rabbit = RabbitMq::new(witness.uri());
    for (weights, expected) in [(None, 40), (Some((3, 1)), 30)] {
        let mut sources = Vec::new();
        for _ in 0..2 {
            let queue = witness.queue("classic").await;
            witness.fill(&queue, 0..=50).await;
            let mut source = rabbit.source(&queue).prefetch(100).connect().await.unwrap();
            // Once the first is here and the broker has sent them all, both have a backlog.
            next(&mut source).await.ack();
            witness.await_ready(&queue, 0).await;
            sources.push((queue, source));
        }
        let [(urgent, first), (rest, second)] = sources.try_into().unwrap();
        let mut both = first.prioritize(second);
        if let Some((urgent, rest)) = weights {
            both = both.weights(urgent, rest);
        }
        let (control, mut order) = (both.control(), Vec::new());
        let pipeline = both.throttle(Rate::per_second(100.0)).map(|delivery| {
            order.push(delivery.queue() == urgent);
            if order.len() == 100 {
                control.stop();
            }
        });
        pipeline.run().await.unwrap();

        assert_eq!(
            order[..40].iter().filter(|urgent| **urgent).count(),
            expected
        );
        for queue in [urgent, rest] {
            assert_eq!(witness.ready(&queue).await, 0);
            witness.delete(&queue).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs the examples to be built"]
async fn the_example_shows_that_buckets_keep_urgent_orders_ahead_of_a_backlog() {
    let mut child = Child::spawn(&mut example("priority"));
    let mut medians = Vec::new();
    for label in ["without buckets:", "with buckets:"] {
        let line = child.line_with(label).await;
        assert!(line.ends_with("100200 handled"), "{line}");
        let median = line.split(' ').find_map(|word| word.parse::<u64>().ok());
        medians.push(median.unwrap());
    }
    assert!(child.wait().await.success());
    // The first is the time that the backlog takes, which load only lengthens.
    assert!(medians[1] < medians[0], "{medians:?}");
}
