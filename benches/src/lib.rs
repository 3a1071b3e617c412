//! alo beside hand-written loops, on real brokers. `benches/run` is the way in.
//!
//! Each run is a process of its own, so that its CPU time and peak memory are its own too.

mod chart;
mod child;
mod data;
mod measured;
mod meter;
mod output;
mod peers;
mod plan;
mod report;
mod suite;
mod targets;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::workloads::Side;

/// Runs each workload beside its baselines and prints the tables.
#[derive(Parser)]
struct Args {
    /// Only these groups of rows, or the rows whose id starts with one of these.
    ///
    /// Groups: headline, reads, relays, rabbitmq. Ids: read, bykey, compact, waiting, relay, recode,
    /// consume, publish, two-cores, shape-{system,large,zstd,single}-{read,relay}, shape-tls-read,
    /// fallback-read, growth-{keys,partitions,flight,stuck,hot}-{process_by_key,compact}, latency,
    /// idle, transaction-{relay,waiting}.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Leaves out these rows, named as for `--only`.
    #[arg(long, value_delimiter = ',')]
    skip: Vec<String>,
    /// Leaves out these hand-written loops.
    #[arg(long, value_delimiter = ',', value_name = "LOOP")]
    without: Vec<Side>,
    /// For how long each run is timed. The rows of transactions take at least 8.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Leaves out the last table, the only one that has targets.
    #[arg(long)]
    no_targets: bool,
    /// How many runs the median is taken of.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// One run of each row on a tiny input, only to check that they work.
    #[arg(long)]
    smoke: bool,
    /// Where to draw the main rows as an SVG chart.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// One run, as JSON. This is how the suite starts its children.
    #[arg(long, hide = true)]
    child: Option<String>,
}

/// The `main` of both binaries, which differ only in their allocator.
pub fn main() -> Result<()> {
    let args = Args::parse();
    let runtime = tokio::runtime::Runtime::new()?;
    let Some(run) = &args.child else {
        return runtime.block_on(suite::run(&args));
    };
    let sample = runtime.block_on(workloads::run(&serde_json::from_str(run)?))?;
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

fn env(name: &str) -> Result<String> {
    std::env::var(name)
        .map_err(|_| anyhow::anyhow!("{name} is not set: start this with benches/run"))
}

/// A name for a group, topic or queue that no other run uses.
fn unique(prefix: &str) -> String {
    format!("bench-{prefix}-{:016x}", fastrand::u64(..))
}
