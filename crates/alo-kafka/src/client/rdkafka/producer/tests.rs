//! Sending many records at once, on librdkafka's mock cluster.

use std::time::{Duration, Instant};

use super::*;

const WAIT: Duration = Duration::from_secs(60);

/// Its tokens own memory, so that one that is lost or reported twice shows under valgrind.
fn producer(settings: &[(&str, &str)]) -> (Producer<String>, Sender<String>) {
    let mut config = ClientConfig::new();
    config.set("test.mock.num.brokers", "1");
    for (key, value) in settings {
        config.set(*key, *value);
    }
    Producer::new(&config, &Arc::default()).unwrap()
}

fn confirmed(producer: &Producer<String>, count: usize) -> Vec<String> {
    let (mut tokens, started) = (Vec::new(), Instant::now());
    while tokens.len() < count {
        assert!(started.elapsed() < WAIT, "waited in vain");
        let event = producer.next_event(|token, result| {
            assert_eq!(result, Ok(()));
            tokens.push(token);
        });
        if event.is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    tokens
}

#[test]
fn each_of_many_records_is_confirmed_or_refused_once() {
    let keys: Vec<_> = (0..100).map(|n| format!("{n:02}")).collect();
    let payload = |n| Some(if n == 50 { &[0; 2000][..] } else { b"v" });
    let records = keys.iter().enumerate();
    let records: Vec<Parts<'_>> = records
        .map(|(n, key)| [Some(key.as_bytes()), payload(n)])
        .collect();
    for (partitioner, is_sorted) in [("murmur2_random", true), ("fnv1a", false)] {
        let (producer, mut sender) =
            producer(&[("partitioner", partitioner), ("message.max.bytes", "1000")]);
        // The first round goes out before the client knows the topic's partitions.
        for round in 0..2 {
            let mut refused = Vec::new();
            sender.send_many("t", &records, keys.iter().cloned(), |failure, token| {
                refused.push((failure.code, token));
            });
            assert_eq!(refused, [(Code::MessageSizeTooLarge, "50".to_owned())]);
            let mut tokens = confirmed(&producer, 99);
            tokens.push("50".to_owned());
            tokens.sort();
            assert_eq!(tokens, keys, "{partitioner}, round {round}");
        }
        let topic = Arc::clone(sender.topic("t").unwrap());
        let one = records.iter().zip(["last".to_owned()]);
        let mut refuse = |failure, _| panic!("{failure}");
        let placement = topic.observe(|| sender.enqueue(&topic, ANY_PARTITION, one, &mut refuse));
        assert_eq!(placement.is_some(), is_sorted);
        assert_eq!(confirmed(&producer, 1), ["last"]);
    }
}

#[test]
fn a_bad_name_or_a_full_queue_gives_the_tokens_back() {
    let (producer, mut sender) = producer(&[("queue.buffering.max.messages", "2")]);
    assert_eq!(sender.limits.records, 2);
    let mut refused = Vec::new();
    for topic in ["a\0b", "t"] {
        let tokens = ["0", "1", "2"].map(String::from).into_iter();
        sender.send_many(topic, &[[None, None]; 3], tokens, |failure, token| {
            refused.push(format!("{:?} {token}", failure.code));
        });
    }
    let expected = [
        "InvalidTopic 0",
        "InvalidTopic 1",
        "InvalidTopic 2",
        "QueueFull 2",
    ];
    assert_eq!(refused, expected);
    assert_eq!(confirmed(&producer, 2).len(), 2);
}
