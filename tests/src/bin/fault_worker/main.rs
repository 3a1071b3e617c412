//! The pipelines that the fault suite runs, each as a process of its own.

mod flaw;
mod handler;
mod job;
mod journal;
mod keyed;
mod relay;
mod windowed;

use std::path::PathBuf;
use std::time::Duration;

use alo::{AloStream, Message};
use alo_kafka::Kafka;
use alo_rabbitmq::{Queue, RabbitMq, Topology};
use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use flaw::{Flaw, ack_at_once};
use job::Job;

const RETRY: [Duration; 1] = [Duration::from_millis(200)];

#[derive(Parser)]
struct Args {
    /// Kafka's bootstrap addresses, or an `amqp://` URI.
    address: String,
    /// The topic and group, or the queue.
    queue: String,
    /// How this process introduces itself to the broker.
    name: String,
    journal: PathBuf,
    /// A Kafka setting, as `KEY=VALUE`.
    #[arg(long)]
    set: Vec<String>,
    #[arg(long)]
    remember_acks: bool,
    /// Kafka's commit interval.
    #[arg(long)]
    commit_ms: Option<u64>,
    /// Reads a classic queue, not a quorum queue.
    #[arg(long)]
    classic: bool,
    /// How many handlers may run at once.
    #[arg(long, default_value_t = 128)]
    limit: usize,
    /// Gathers the messages in windows, with this interval.
    #[arg(long)]
    window_ms: Option<u64>,
    /// Relays each message as this many records, to the Kafka topic `QUEUE-out`.
    #[arg(long)]
    outputs: Option<u32>,
    /// Relays in transactions, whose id is the name of this process.
    #[arg(long, requires = "outputs")]
    transactional: bool,
    /// A bug for the checker to find.
    #[arg(long)]
    flaw: Option<Flaw>,
}

async fn run(source: impl AloStream<Value: Message>, args: &Args) -> anyhow::Result<()> {
    let jobs = source.try_map(Job::parse);
    if args.flaw == Some(Flaw::AcksEarly) {
        return work_on(ack_at_once(jobs), args).await;
    }
    work_on(jobs, args).await
}

/// Tells the suite that it may send SIGTERM from now on, and gives the wait for that.
fn announce(flaw: Option<Flaw>) -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    println!("connected");
    Ok(async move {
        terminate.recv().await;
        if flaw == Some(Flaw::SkipsLastCommit) {
            std::process::exit(0);
        }
    })
}

async fn work_on(jobs: impl AloStream<Value = Job>, args: &Args) -> anyhow::Result<()> {
    let stop = announce(args.flaw)?;
    match args.window_ms.map(Duration::from_millis) {
        Some(interval) => windowed::run(jobs, interval, args.limit, args.flaw, stop).await?,
        None => keyed::run(jobs, args.limit, args.flaw, stop).await?,
    }
    Ok(())
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logs.with_ansi(false).init();
    journal::open(&args.journal)?;
    let (queue, dead) = (&args.queue, format!("{}-dead", args.queue));

    if args.address.starts_with("amqp://") {
        let main = match args.classic {
            true => Queue::classic(queue),
            false => Queue::quorum(queue),
        };
        // Consumers that share a queue share its keys, so only one may be active.
        let main = main.argument("x-single-active-consumer", true);
        let rabbit = RabbitMq::new(&args.address)
            .connection_name(&args.name)
            .heartbeat(Duration::from_secs(3))
            .topology(Topology::new().queue(main).queue(Queue::quorum(&dead)));
        let mut source = rabbit.source(queue).retry(RETRY).dead_letter(dead);
        if args.window_ms.is_some() {
            // It must exceed what the open windows hold, at whatever rate a long run sends.
            source = source.prefetch(u16::MAX);
        }
        return run(source.connect().await?, &args).await;
    }
    let kafka = Kafka::new(&args.address).set("client.id", &args.name);
    let mut source = kafka.source(queue).topic(queue);
    for setting in &args.set {
        let (key, value) = setting.split_once('=').context("expected KEY=VALUE")?;
        source = source.set(key, value);
    }
    if args.remember_acks {
        source = source.remember_acks();
    }
    if let Some(millis) = args.commit_ms {
        source = source.commit_interval(Duration::from_millis(millis));
    }
    let source = source.retry(RETRY).dead_letter(dead);
    let Some(outputs) = args.outputs else {
        return run(source.connect().await?, &args).await;
    };
    let (source, sink) = if args.transactional {
        let source = source.set("transactional.id", &args.name);
        source.connect_transactional().await?
    } else {
        (source.connect().await?, kafka.sink().connect().await?)
    };
    let (jobs, topic) = (source.try_map(Job::parse), format!("{queue}-out"));
    Ok(relay::run(jobs, sink, topic, outputs, args.limit, announce(args.flaw)?).await?)
}
