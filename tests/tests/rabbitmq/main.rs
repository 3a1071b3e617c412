//! The RabbitMQ source and sink, on classic and quorum queues of a real broker.

mod blocking;
mod bridge;
mod confirms;
mod connecting;
mod dead_letters;
mod delivery_limit;
mod faults;
mod nacks;
mod odd_messages;
mod policies;
mod producer;
mod proxy;
mod sink;
mod source;

use std::sync::LazyLock;

use alo::{Alo, AloStream, Control, Message, State};
use alo_rabbitmq::{Delivery, RabbitMq, RabbitMqSource};
use alo_tests::{PATIENCE, RabbitWitness, eventually, soon};

/// Runs the body once for each kind of queue, as a test of its own.
macro_rules! on_both_kinds {
    ($(async fn $name:ident($kind:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn check($kind: &str) $body

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs RabbitMQ"]
            async fn classic() {
                check("classic").await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs RabbitMQ"]
            async fn quorum() {
                check("quorum").await;
            }
        }
    )*};
}
use on_both_kinds;

async fn shared() -> (RabbitWitness, RabbitMq) {
    let witness = RabbitWitness::shared().await;
    let rabbit = RabbitMq::new(witness.uri());
    (witness, rabbit)
}

/// A queue that holds the numbers below `count`.
async fn filled(kind: &str, count: u64) -> (RabbitWitness, RabbitMq, String) {
    let (witness, rabbit) = shared().await;
    let queue = witness.queue(kind).await;
    witness.fill(&queue, 0..count).await;
    (witness, rabbit, queue)
}

fn number(delivery: &Delivery) -> u64 {
    let text = str::from_utf8(delivery.payload().unwrap()).unwrap();
    text.parse().unwrap()
}

async fn next(source: &mut RabbitMqSource) -> Alo<Delivery> {
    let message = soon(source.recv()).await.unwrap();
    message.unwrap_or_else(|| panic!("the stream ended: {:?}", source.control().end()))
}

async fn next_few(source: &mut RabbitMqSource, count: usize) -> Vec<Alo<Delivery>> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.push(next(source).await);
    }
    messages
}

async fn stop(source: RabbitMqSource) {
    let control = source.control();
    drop(source);
    soon(control.closed()).await.unwrap();
}

async fn reaches(control: &Control, state: State) {
    let reached = async || control.health().state() == state;
    eventually(PATIENCE, &format!("the state {state}"), reached).await;
}

/// What all of these tests have logged since the first of them asked for it.
struct Log(std::path::PathBuf);

impl Log {
    fn start() -> &'static Self {
        static LOG: LazyLock<Log> = LazyLock::new(|| {
            let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/rabbitmq.log");
            let file = std::fs::File::create(path).unwrap();
            let log = tracing_subscriber::fmt().with_ansi(false);
            log.with_writer(file).init();
            Log(path.into())
        });
        &LOG
    }

    /// How many lines hold all of `texts`.
    fn count(&self, texts: &[&str]) -> usize {
        let matches = |line: &&str| texts.iter().all(|text| line.contains(text));
        let log = std::fs::read_to_string(&self.0).unwrap_or_default();
        log.lines().filter(matches).count()
    }

    async fn line_with(&self, texts: &[&str]) {
        let found = async || self.count(texts) > 0;
        eventually(PATIENCE, &format!("a log line with {texts:?}"), found).await;
    }
}

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

fn range(numbers: std::ops::Range<u64>) -> Vec<u64> {
    numbers.collect()
}
