//! A consumer for a test to kill. Of the numbers in its queue, 10% fail twice and 1% always.
//!
//! It takes a URI, a queue and a dead-letter queue, and for each attempt prints `done` or `failed`,
//! the number, how many attempts failed before, and the time in epoch milliseconds.

use std::time::{Duration, UNIX_EPOCH};

use alo::{AloStream, Message, Rate};
use alo_rabbitmq::{Delivery, RabbitMq};
use anyhow::{bail, ensure};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, uri, queue, dead] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: URI QUEUE DEAD_LETTER_QUEUE");
    };
    let source = RabbitMq::new(uri).source(queue).prefetch(200);
    let source = source
        .retry([Duration::from_millis(300); 3])
        .dead_letter(dead);
    let paced = source.connect().await?.throttle(Rate::per_second(2_000.0));
    let pipeline = paced.process(16, handle).run();
    Ok(pipeline.until(alo::shutdown_signal()).await?)
}

async fn handle(delivery: Delivery) -> anyhow::Result<()> {
    let number: u64 = str::from_utf8(&delivery.payload_bytes())?.parse()?;
    let attempts = delivery.failed_attempts();
    let fails = number.is_multiple_of(100) || number % 10 == 1 && attempts < 2;
    let (word, now) = (if fails { "failed" } else { "done" }, UNIX_EPOCH.elapsed()?);
    println!("{word} {number} {attempts} {}", now.as_millis());
    ensure!(!fails, "attempt {attempts} of {number} failed");
    Ok(())
}
