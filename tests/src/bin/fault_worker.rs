//! The pipeline that the fault suite runs as a process of its own.
//!
//! A message is the text `QUEUE ID KEY MILLISECONDS FATE`. What becomes of it is appended to a
//! journal, as lines of `MICROSECONDS EVENT ID NUMBER`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, UNIX_EPOCH};

use alo::{Alo, AloStream, BoxError, Message, Pick};
use alo_kafka::Kafka;
use alo_rabbitmq::{Queue, RabbitMq, Topology};
use anyhow::Context;
use clap::{Parser, ValueEnum};
use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};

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
    /// A bug for the checker to find.
    #[arg(long)]
    flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Flaw {
    AcksEarly,
    IgnoresKeys,
    SkipsLastCommit,
}

static JOURNAL: OnceLock<File> = OnceLock::new();

/// One unbuffered write: the kernel has the line before the message can be acked, so `kill -9`
/// cannot take it back.
fn note(event: &str, id: u64, number: u64) {
    let now = UNIX_EPOCH.elapsed().expect("a clock after 1970");
    let line = format!("{} {event} {id} {number}\n", now.as_micros());
    let mut journal = JOURNAL.get().expect("opened first");
    journal.write_all(line.as_bytes()).expect("a journal entry");
}

struct Job {
    id: u64,
    key: u32,
    work: Duration,
    fate: String,
    attempt: u64,
}

fn parse(message: impl Message) -> anyhow::Result<Job> {
    let text = str::from_utf8(message.payload().unwrap_or_default())?;
    let mut words = text.split(' ').skip(1);
    let mut word = || words.next().context("too few words");
    Ok(Job {
        id: word()?.parse()?,
        key: word()?.parse()?,
        work: Duration::from_millis(word()?.parse()?),
        fate: word()?.to_owned(),
        attempt: message.failed_attempts().into(),
    })
}

/// Notes how a handler ended, also if it is cancelled.
struct Ending<'a>(&'a Job, &'static str);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        note(self.1, self.0.id, self.0.attempt);
    }
}

async fn handle(job: Job) -> Result<(), BoxError> {
    note("started", job.id, job.attempt);
    let mut ending = Ending(&job, "cancelled");
    tokio::time::sleep(job.work).await;
    let result: Result<(), BoxError> = match job.fate.as_str() {
        "flaky" if job.attempt == 0 => Err("try again".into()),
        "poison" => Err(alo::permanent("hopeless").into()),
        _ => Ok(()),
    };
    ending.1 = if result.is_ok() { "handled" } else { "failed" };
    result
}

fn keep_newer(left: &Job, right: &Job) -> Pick {
    if left.id != right.id {
        note("superseded", left.id.min(right.id), left.id.max(right.id));
    }
    match left.id > right.id {
        true => Pick::Left,
        false => Pick::Right,
    }
}

async fn run<S>(source: S, flaw: Option<Flaw>) -> anyhow::Result<()>
where
    S: AloStream<Value: Message> + Send + 'static,
{
    let jobs = source.try_map(parse);
    if flaw != Some(Flaw::AcksEarly) {
        return work_on(jobs, flaw).await;
    }
    let control = jobs.control();
    let acked = jobs.into_stream().filter_map(async |job| {
        let (job, ack) = job.ok()?.into_parts();
        ack.ack();
        Some(Alo::with_callbacks(job, || {}, |_| {}))
    });
    work_on(alo::from_stream(acked).controlled_by(control), flaw).await
}

async fn work_on(jobs: impl AloStream<Value = Job>, flaw: Option<Flaw>) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async {
        terminate.recv().await;
        if flaw == Some(Flaw::SkipsLastCommit) {
            std::process::exit(0);
        }
    };
    println!("connected");
    // Compacting every key would leave little of a backlog to check the order of.
    let compacted = |job: &Job| job.key.is_multiple_of(4).then_some(job.key);
    let ordered = |job: &Job| (flaw != Some(Flaw::IgnoresKeys)).then_some(job.key);
    jobs.compact(Duration::from_millis(50), compacted, keep_newer)
        .process_by_key(128, ordered, handle)
        .run()
        .until(stop)
        .await?;
    Ok(())
}

#[tokio::main(worker_threads = 2)]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let logs = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logs.with_ansi(false).init();
    let journal = File::options().create(true).append(true).open(args.journal);
    JOURNAL.set(journal?).expect("opened once");
    let (queue, dead) = (&args.queue, format!("{}-dead", args.queue));

    if args.address.starts_with("amqp://") {
        let main = match args.classic {
            true => Queue::classic(queue),
            false => Queue::quorum(queue),
        };
        // Consumers that share a queue share its keys, so only one may be active.
        let main = main.argument("x-single-active-consumer", true);
        let rabbit = RabbitMq::new(args.address)
            .connection_name(args.name)
            .heartbeat(Duration::from_secs(3))
            .topology(Topology::new().queue(main).queue(Queue::quorum(&dead)));
        let source = rabbit.source(queue).retry(RETRY).dead_letter(dead);
        return run(source.connect().await?, args.flaw).await;
    }
    let kafka = Kafka::new(args.address).set("client.id", args.name);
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
    run(source.connect().await?, args.flaw).await
}
