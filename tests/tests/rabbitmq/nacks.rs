//! The nack policies, and a quorum queue's delivery limit.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, Instant};

use alo::ErrorKind;
use alo_rabbitmq::{Queue, Topology, Value, headers};
use alo_tests::{Child, unique};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

use super::*;

const BRIEF: Duration = Duration::from_millis(20);

on_both_kinds! {
    async fn by_default_a_nack_fails_the_pipeline_and_the_message_stays(kind) {
        let (witness, rabbit, queue) = filled(kind, 10).await;
        let source = rabbit.source(&queue).connect().await.unwrap();
        let checked = source.try_map(|d| if number(&d) == 4 { Err("bad") } else { Ok(()) });
        let error = soon(checked.run()).await.unwrap_err();
        assert_eq!(error.to_string(), format!("queue {queue}, delivery 5: bad"));
        assert_eq!(witness.take_numbers(&queue, 6).await, range(4..10));
    }

    async fn a_skipped_message_is_gone(kind) {
        let (witness, rabbit, queue) = filled(kind, 10).await;
        let source = rabbit.source(&queue).skip_nacks().until_caught_up();
        let failing = source.connect().await.unwrap().try_map(|_| Err::<(), _>("bad"));
        soon(failing.run()).await.unwrap();
        witness.fill(&queue, [10]).await;
        assert_eq!(witness.take_numbers(&queue, 1).await, [10]);
    }

    async fn requeueing_neither_spins_nor_uses_up_the_delivery_limit(kind) {
        let (witness, rabbit, queue) = filled(kind, 1).await;
        let source = rabbit.source(&queue).requeue_nacks().requeue_delay(BRIEF);
        let mut source = source.connect().await.unwrap();
        let mut message = next(&mut source).await;
        for _ in 0..45 {
            let nacked = Instant::now();
            message.nack("again");
            message = next(&mut source).await;
            assert!(nacked.elapsed() >= BRIEF);
        }
        message.release();
        stop(source).await;
        assert_eq!(witness.take_numbers(&queue, 1).await, [0]);
    }

    async fn a_dead_letter_keeps_its_content_and_tells_its_story(kind) {
        let (witness, rabbit) = shared().await;
        let (queue, dead) = (witness.queue(kind).await, witness.queue(kind).await);
        let mut table = FieldTable::default();
        table.insert("tenant".into(), AMQPValue::LongInt(12));
        let properties = BasicProperties::default().with_headers(table).with_expiration("600000".into());
        witness.publish(&queue, [("7".to_owned(), properties.with_message_id("id".into()))]).await;

        let delays = [0, 500, 1000].map(Duration::from_millis);
        let source = rabbit.source(&queue).retry(delays[1..].to_vec()).dead_letter(&dead);
        let mut source = source.connect().await.unwrap();
        let mut nacked = Instant::now();
        for (attempt, delay) in (0..).zip(delays) {
            let message = next(&mut source).await;
            assert!(std::mem::replace(&mut nacked, Instant::now()).elapsed() >= delay);
            assert_eq!(message.value().failed_attempts(), attempt);
            assert_eq!(message.as_ack().is_retry(), attempt > 0);
            message.nack(format!("failure {attempt}"));
        }
        stop(source).await;

        let mut letters = rabbit.source(&dead).connect().await.unwrap();
        let (letter, ack) = next(&mut letters).await.into_parts();
        ack.ack();
        stop(letters).await;
        let (properties, text) = (letter.properties(), |name| letter.properties().headers()[name].as_str().unwrap());
        assert_eq!((number(&letter), properties.message_id()), (7, Some("id")));
        assert_eq!((&properties.headers()["tenant"], properties.expiration()), (&Value::I32(12), None));
        assert_eq!((text(headers::ATTEMPTS), text(headers::ORIGIN_QUEUE)), ("3", &*queue));
        assert!(text(headers::ERROR).ends_with("failure 2"));
        for name in [queue.clone(), format!("{queue}-retry-500ms"), format!("{queue}-retry-1s")] {
            assert_eq!(witness.ready(&name).await, 0);
        }
    }

    async fn if_the_dead_letter_write_fails_the_original_stays(kind) {
        let (witness, rabbit, queue) = filled(kind, 1).await;
        let dead = witness.queue(kind).await;
        let source = rabbit.source(&queue).dead_letter(&dead).connect().await.unwrap();
        witness.delete(&dead).await;
        let error = soon(source.try_map(|_| Err::<(), _>("bad")).run()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Sink);
        assert!(error.to_string().contains(&dead), "{error}");
        assert_eq!(witness.take_numbers(&queue, 1).await, [0]);
    }

    async fn each_is_handled_or_dead_lettered_and_none_early_across_kill_9(kind) {
        const COUNT: u64 = 2000;
        let (witness, _, queue) = filled(kind, COUNT).await;
        let dead = witness.queue(kind).await;
        let mut command = Command::new(env!("CARGO_BIN_EXE_flaky_rabbitmq_worker"));
        command.args([witness.uri(), &queue, &dead]);

        let mut first = Child::spawn(&mut command);
        first.line_with("failed 1001 ").await;
        first.kill().await;
        let mut second = Child::spawn(&mut command);
        let mut letters = BTreeSet::new();
        let lines = |second: &Child| first.stdout().into_iter().chain(second.stdout());
        let fields = |line: &str| -> Vec<u64> { line.split(' ').skip(1).map(|n| n.parse().unwrap()).collect() };
        let mut reader = RabbitMq::new(witness.uri()).source(&dead).connect().await.unwrap();
        while letters.len() < 20 {
            let letter = next(&mut reader).await;
            assert_eq!(letter.value().header(headers::ATTEMPTS), Some(&b"4"[..]));
            letters.insert(number(letter.value()));
            letter.ack();
        }
        stop(reader).await;
        assert!(letters.iter().copied().eq((0..COUNT).step_by(100)));
        eventually(PATIENCE, "the rest are handled", async || {
            let done = lines(&second).filter(|line| line.starts_with("done"));
            let done: BTreeSet<_> = done.map(|line| fields(&line)[0]).collect();
            done.into_iter().eq((0..COUNT).filter(|n| n % 100 != 0))
        }).await;
        second.terminate();
        assert!(second.wait().await.success());

        let mut earliest = BTreeMap::new();
        for line in lines(&second) {
            let [n, attempts, time] = fields(&line)[..] else { panic!("{line}") };
            earliest.entry((n, attempts)).or_insert(time);
            if attempts > 0 {
                assert!(time >= earliest[&(n, attempts - 1)] + 300, "early: {line}");
            }
        }
        assert_eq!(earliest.len() as u64, COUNT + 200 * 2 + 20 * 3);
    }
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_restart_loop_on_a_poison_message_destroys_neither_it_nor_its_neighbours() {
    let (witness, rabbit) = shared().await;
    let limit = [("x-delivery-limit", AMQPValue::LongInt(4))];
    let queue = witness.queue_with("quorum", &limit).await;
    witness.fill(&queue, 0..50).await;
    for _ in 0..12 {
        let source = rabbit.source(&queue).delivery_limit(4).connect().await;
        let failing = source.unwrap().try_map(|_| Err::<(), _>("poison"));
        assert_eq!(
            soon(failing.run()).await.unwrap_err().kind(),
            ErrorKind::Handler
        );
    }
    assert_eq!(sorted(witness.take_numbers(&queue, 50).await), range(0..50));
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_quorum_queue_that_we_declare_has_no_limit_and_dead_letters_rejects() {
    let (witness, rabbit) = shared().await;
    let (queue, dead) = (unique("quorum"), unique("dead"));
    let rabbit =
        rabbit.topology(Topology::new().queue(Queue::quorum(&queue).broker_dead_letter(&dead)));
    let source = rabbit.source(&queue).reject_nacks().requeue_delay(BRIEF);
    let mut source = source.connect().await.unwrap();
    witness.fill(&queue, [7]).await;
    for _ in 0..25 {
        next(&mut source).await.release();
    }
    let message = next(&mut source).await;
    assert_eq!(
        message.value().properties().headers()["x-delivery-count"].as_i64(),
        Some(25)
    );
    message.nack("no");
    assert_eq!(witness.take_numbers(&dead, 1).await, [7]);
    stop(source).await;
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn a_long_delay_holds_up_neither_a_short_one_nor_a_stop() {
    let (witness, rabbit, queue) = filled("classic", 1).await;
    let source = rabbit
        .source(&queue)
        .retry([BRIEF, Duration::from_secs(3600)]);
    let mut source = source.connect().await.unwrap();
    next(&mut source).await.nack("first");
    next(&mut source).await.nack("second");
    witness.fill(&queue, [1]).await;
    next(&mut source).await.nack("first");
    let retried = next(&mut source).await;
    assert_eq!(number(retried.value()), 1);
    retried.ack();
    stop(source).await;
    assert_eq!(
        witness
            .take_numbers(&format!("{queue}-retry-3600s"), 1)
            .await,
        [0]
    );
}

#[tokio::test]
#[ignore = "needs RabbitMQ"]
async fn with_no_dead_letter_queue_the_last_failure_ends_the_pipeline() {
    let (witness, rabbit, queue) = filled("quorum", 1).await;
    let source = rabbit
        .source(&queue)
        .retry([BRIEF])
        .connect()
        .await
        .unwrap();
    let failing = source.try_map(|d| Err::<(), _>(format!("after {}", d.failed_attempts())));
    let error = soon(failing.run()).await.unwrap_err();
    assert!(error.to_string().ends_with("after 1"), "{error}");
    assert_eq!(witness.take_numbers(&queue, 1).await, [0]);
}
