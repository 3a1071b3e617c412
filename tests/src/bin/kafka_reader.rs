//! A consumer for tests that kill it, suspend it or watch its memory. Its Kafka settings come from
//! the environment.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use alo::AloStream;
use alo_kafka::{Kafka, Record, Revoked};
use clap::Parser;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Parser)]
struct Args {
    group: String,
    topic: String,
    #[arg(long, default_value_t = 1)]
    concurrency: usize,
    /// The offset at which the handler stalls.
    #[arg(long)]
    stall_at: Option<i64>,
    #[arg(long, default_value_t = 3600)]
    stall_seconds: u64,
    #[arg(long, default_value_t = 1)]
    commit_seconds: u64,
    #[arg(long)]
    remember_acks: bool,
    #[arg(long)]
    until_caught_up: bool,
    /// Prints each call of a revoke hook.
    #[arg(long)]
    on_revoke: bool,
}

static STARTED: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::from_default_env())
        .with_writer(std::io::stderr)
        .init();
    let args = Args::parse();
    let builder = Kafka::from_env()?.source(args.group).topic(args.topic);
    let mut builder = builder.commit_interval(Duration::from_secs(args.commit_seconds));
    if args.remember_acks {
        builder = builder.remember_acks();
    }
    if args.until_caught_up {
        builder = builder.until_caught_up();
    }
    if args.on_revoke {
        builder = builder.on_revoke(async |it: Revoked| {
            println!("revoke hook: lost {}", it.is_lost());
            anyhow::Ok(())
        });
    }
    println!("{builder:?}");

    let handle = move |record: Record| async move {
        if STARTED.fetch_add(1, SeqCst) == 0 {
            println!("reading");
        }
        if Some(record.offset()) == args.stall_at {
            tokio::time::sleep(Duration::from_secs(args.stall_seconds)).await;
        }
        anyhow::Ok(())
    };
    let source = builder.connect().await?;
    let pipeline = source.process(args.concurrency, handle).run();
    pipeline.until(alo::shutdown_signal()).await?;
    println!("started {}", STARTED.load(SeqCst));
    Ok(())
}
