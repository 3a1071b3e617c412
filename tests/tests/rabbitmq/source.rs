//! Acks, flow, pausing and stopping.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use alo::adapter::Supply;
use futures::FutureExt;
use lapin::types::AMQPValue;

use super::*;

on_both_kinds! {
    async fn an_ack_never_covers_an_unsettled_or_rejected_delivery(kind) {
        let (witness, rabbit) = shared().await;
        let dead = witness.queue(kind).await;
        let queue = witness.queue_with(kind, &[
            ("x-dead-letter-exchange", AMQPValue::LongString("".into())),
            ("x-dead-letter-routing-key", AMQPValue::LongString(dead.as_str().into())),
        ]).await;
        witness.fill(&queue, 0..600).await;

        let mut source = rabbit.source(&queue).reject_nacks().connect().await.unwrap();
        let mut held = Vec::new();
        for message in next_few(&mut source, 600).await {
            match number(message.value()) {
                n if n % 10 == 3 => message.nack("no"),
                n if n > 300 && n % 10 == 7 => held.push(message),
                _ => message.ack(),
            }
        }
        let rejected: Vec<_> = (3..600).step_by(10).collect();
        assert_eq!(sorted(witness.take_numbers(&dead, 60).await), rejected);
        source.control().stop();
        held.into_iter().for_each(Alo::release);
        stop(source).await;
        let unsettled: Vec<_> = (307..600).step_by(10).collect();
        assert_eq!(sorted(witness.take_numbers(&queue, 30).await), unsettled);
    }

    async fn one_slow_message_does_not_stall_the_prefetch(kind) {
        let (witness, rabbit, queue) = filled(kind, 100).await;
        let mut source = rabbit.source(&queue).prefetch(2).connect().await.unwrap();
        let slow = next(&mut source).await;
        for expected in 1..100 {
            let message = next(&mut source).await;
            assert_eq!(number(message.value()), expected);
            message.ack();
        }
        slow.release();
        stop(source).await;
        assert_eq!(witness.take_numbers(&queue, 1).await, [0]);
    }

    async fn the_last_acks_survive_the_close_also_when_paused(kind) {
        for paused in [false, true] {
            let (witness, rabbit, queue) = filled(kind, 1001).await;
            let mut source = rabbit.source(&queue).prefetch(1001).connect().await.unwrap();
            let mut messages = next_few(&mut source, 1000).await;
            if paused {
                source.control().pause();
                // The message that was not handed out goes back once the consumer is cancelled.
                witness.await_ready(&queue, 1).await;
            }
            source.control().stop();
            // Behind an open delivery each ack is a frame of its own, so the broker falls behind.
            let first = messages.remove(0);
            messages.into_iter().for_each(Alo::ack);
            first.release();
            stop(source).await;
            assert_eq!(sorted(witness.take_numbers(&queue, 2).await), [0, 1000]);
        }
    }

    async fn stops_and_pauses_in_full_flow_keep_order_and_repeat_nothing(kind) {
        let (witness, rabbit) = shared().await;
        let queue = alo_tests::unique(kind);
        let declared = match kind {
            "quorum" => alo_rabbitmq::Queue::quorum(&queue),
            _ => alo_rabbitmq::Queue::classic(&queue),
        };
        let rabbit = rabbit.topology(alo_rabbitmq::Topology::new().queue(declared));
        rabbit.declare().await.unwrap();
        witness.fill(&queue, 0..3000).await;

        let mut seen = Vec::new();
        for _ in 0..5 {
            let mut source = rabbit.source(&queue).prefetch(200).connect().await.unwrap();
            for step in 0..600 {
                let message = next(&mut source).await;
                seen.push(number(message.value()));
                message.ack();
                if step == 250 {
                    source.control().pause();
                    witness.await_ready(&queue, 3000 - seen.len() as u32).await;
                    source.control().resume();
                }
            }
            stop(source).await;
            witness.await_ready(&queue, 3000 - seen.len() as u32).await;
        }
        assert_eq!(seen, range(0..3000));
    }

    async fn a_batch_larger_than_the_prefetch_flows(kind) {
        let (witness, rabbit, queue) = filled(kind, 100).await;
        let source = rabbit.source(&queue).prefetch(10).until_caught_up();
        let seen = Arc::new(Mutex::new(Vec::new()));
        let pipeline = (source.connect().await.unwrap())
            .map(|delivery| number(&delivery))
            .batch(50, Duration::from_millis(10))
            .map(|batch| seen.lock().unwrap().extend(batch));
        soon(pipeline.run()).await.unwrap();
        assert_eq!(*seen.lock().unwrap(), range(0..100));
        assert_eq!(witness.ready(&queue).await, 0);
    }

    async fn catching_up_includes_what_came_before_the_first_poll(kind) {
        let (witness, rabbit, queue) = filled(kind, 0).await;
        let source = rabbit.source(&queue).until_caught_up().connect().await.unwrap();
        let assignment = source.control().assignments().remove(0);
        eventually(PATIENCE, "an empty queue", async || assignment.supply() == Supply::Drained).await;
        witness.fill(&queue, [7]).await;
        let mut seen = Vec::new();
        soon(source.map(|delivery| seen.push(number(&delivery))).run()).await.unwrap();
        assert_eq!(seen, [7]);
    }

    async fn supply_and_health_follow_the_queue(kind) {
        let (_witness, rabbit, queue) = filled(kind, 25).await;
        let mut source = rabbit.source(&queue).prefetch(10).connect().await.unwrap();
        let control = source.control();
        let assignment = control.assignments().remove(0);
        assert_ne!(assignment.supply(), Supply::Drained);
        let hold = assignment.hold();
        assert!(source.recv().now_or_never().is_none());
        let full = async || assignment.supply() == Supply::PrefetchFull(10);
        eventually(PATIENCE, "a full prefetch", full).await;
        assert!(source.holds(&assignment));

        assert!(source.recv().now_or_never().is_none());
        drop(hold);
        let messages = next_few(&mut source, 10).await;
        assert!(!source.holds(&assignment));
        eventually(PATIENCE, "10 pending of 25", async || {
            let health = control.health();
            (health.pending(), health.lag()) == (10, Some(25)) && health.oldest_unsettled().is_some()
        }).await;

        messages.into_iter().for_each(Alo::ack);
        for _ in 10..25 {
            assert!(assignment.supply() != Supply::Drained || source.holds(&assignment));
            next(&mut source).await.ack();
        }
        eventually(PATIENCE, "nothing left", async || {
            let health = control.health();
            assignment.supply() == Supply::Drained && (health.pending(), health.lag()) == (0, Some(0))
        }).await;
        stop(source).await;
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn several_queues_are_read_each_in_order_and_a_held_one_does_not_block_the_other() {
    let (witness, rabbit, first) = filled("classic", 50).await;
    let second = witness.queue("quorum").await;
    witness.fill(&second, 50..100).await;
    let source = rabbit.source(&first).queue(&second).prefetch(5);
    let mut source = source.connect().await.unwrap();

    let mut hold = Some(source.control().assignments()[1].hold());
    for expected in 0..100 {
        hold.take_if(|_| expected == 50);
        let message = next(&mut source).await;
        let queue = if expected < 50 { &first } else { &second };
        let delivery = message.value();
        assert_eq!((delivery.queue(), number(delivery)), (&**queue, expected));
        message.ack();
    }
    stop(source).await;
    assert_eq!(
        witness.ready(&first).await + witness.ready(&second).await,
        0
    );
}
