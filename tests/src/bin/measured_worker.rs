//! Pipelines whose memory, threads and descriptors are counted, in a process with nothing else in it.

use std::fs;
use std::time::{Duration, Instant};

use alo::{AloStream, Message};
use alo_kafka::Kafka;
use alo_rabbitmq::RabbitMq;
use alo_tests::{PATIENCE, eventually, unique};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use futures::future::try_join_all;

/// Memory has levelled off once its peak has stood for this long.
const LEVEL: Duration = Duration::from_secs(4);

const AT_ONCE: usize = 10;

#[derive(Parser)]
enum Args {
    /// Reads a Kafka topic into handlers that never finish, and prints by how many bytes the
    /// process grew at its peak.
    Stall {
        brokers: String,
        topic: String,
        /// How many records `process_by_key` holds.
        holds: usize,
        /// Sets that as its capacity, in place of the default.
        #[arg(long)]
        set_capacity: bool,
        /// Records that pass before the stall. The first fetches, of a few partitions, are not the
        /// largest.
        #[arg(long, default_value_t = 2_000)]
        run_up: usize,
    },
    /// Starts and stops pipelines that copy from one topic or queue to another, and fails if
    /// threads or descriptors are left over.
    Cycle {
        address: String,
        from: String,
        to: String,
        times: usize,
    },
}

fn status_bytes(field: &str) -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().next());
    Ok(kib
        .context("a figure in /proc/self/status")?
        .parse::<u64>()?
        * 1024)
}

async fn stall(
    brokers: String,
    topic: String,
    holds: usize,
    set_capacity: bool,
    run_up: usize,
) -> Result<()> {
    let before = status_bytes("VmRSS:")?;
    let source = Kafka::new(brokers).source(unique("stalled")).topic(topic);
    let mut numbers = 0..;
    let flowing = (source.connect().await?).filter(move |_| numbers.next() >= Some(run_up));
    let mut stalled = flowing.process_by_key(
        16,
        // With no handler free, the operator would stop reading before it is full.
        |record| Some(record.partition() % 15),
        |record| async move {
            std::future::pending::<()>().await;
            drop(record);
            anyhow::Ok(())
        },
    );
    if set_capacity {
        stalled = stalled.capacity(holds);
    }
    let control = stalled.control();
    let pipeline = tokio::spawn(stalled.run());
    let full = async || control.health().pending() >= holds as u64;
    eventually(PATIENCE, "the operator to fill", full).await;
    let (mut peak, mut since) = (0, Instant::now());
    while since.elapsed() < LEVEL {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let now = status_bytes("VmHWM:")?;
        if now > peak {
            (peak, since) = (now, Instant::now());
        }
    }
    ensure!(!pipeline.is_finished(), "it ended: {:?}", pipeline.await);
    let pending = control.health().pending();
    ensure!(pending == holds as u64, "it holds {pending} records");
    println!("peaked at {peak}, grew by {}", peak - before);
    Ok(())
}

#[derive(Clone, Copy)]
enum Ending {
    Stop,
    Failure,
    Drop,
}

/// Ends a pipeline when it gets its first message.
async fn run_briefly<M: Message, O, K>(
    source: impl AloStream<Value = M>,
    copy: impl Fn(&M) -> O,
    sink: K,
    ending: Ending,
) -> Result<()>
where
    K: futures::Sink<alo::Alo<O>, Error = alo::Error>,
{
    let (control, started) = (source.control(), tokio::sync::Notify::new());
    let copies = source.try_map(|message| {
        match ending {
            Ending::Stop => control.stop(),
            Ending::Failure => return Err(anyhow!("on purpose")),
            Ending::Drop => started.notify_one(),
        }
        Ok(copy(&message))
    });
    tokio::select! {
        result = copies.forward(sink) => match ending {
            Ending::Failure => ensure!(result.is_err(), "the pipeline did not fail"),
            Ending::Stop | Ending::Drop => result?,
        },
        () = started.notified() => {}
    }
    Ok(())
}

async fn start_and_stop(address: &str, from: &str, to: &str, ending: Ending) -> Result<()> {
    if address.starts_with("amqp://") {
        let rabbit = RabbitMq::new(address);
        let source = rabbit.source(from).prefetch(2).connect().await?;
        let copy = |delivery: &_| alo_rabbitmq::Outgoing::copy(delivery, "", to);
        run_briefly(source, copy, rabbit.sink().connect().await?, ending).await
    } else {
        let kafka = Kafka::new(address);
        let source = kafka.source(unique("cycle")).topic(from).connect().await?;
        let copy = |record: &_| alo_kafka::Outgoing::copy(record, to);
        run_briefly(source, copy, kafka.sink().connect().await?, ending).await
    }
}

async fn cycle(address: &str, from: &str, to: &str, times: usize) -> Result<()> {
    let count = |folder| fs::read_dir(folder).map_or(usize::MAX, Iterator::count);
    let resources = || (count("/proc/self/task"), count("/proc/self/fd"));
    // The first pipeline starts what a process has only one of.
    start_and_stop(address, from, to, Ending::Stop).await?;
    let before = resources();
    ensure!(before.0 != usize::MAX, "this needs Linux's /proc");
    try_join_all((0..AT_ONCE).map(async |first| {
        for turn in (first..times).step_by(AT_ONCE) {
            let ending = [Ending::Stop, Ending::Failure, Ending::Drop][turn % 3];
            start_and_stop(address, from, to, ending).await?;
            println!("ended pipeline {turn};");
        }
        anyhow::Ok(())
    }))
    .await?;
    let deadline = Instant::now() + PATIENCE / 2;
    loop {
        let after = resources();
        let counts = format!("threads and descriptors: {before:?} before, {after:?} after");
        if after.0 <= before.0 && after.1 <= before.1 {
            println!("{counts}");
            return Ok(());
        }
        ensure!(Instant::now() < deadline, counts);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        // Tokio would keep its idle threads for ten seconds.
        .thread_keep_alive(Duration::from_millis(100))
        .enable_all()
        .build()?;
    match Args::parse() {
        Args::Stall {
            brokers,
            topic,
            holds,
            set_capacity,
            run_up,
        } => runtime.block_on(stall(brokers, topic, holds, set_capacity, run_up)),
        Args::Cycle {
            address,
            from,
            to,
            times,
        } => runtime.block_on(cycle(&address, &from, &to, times)),
    }
}
