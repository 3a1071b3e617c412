//! alo beside hand-written loops, on real brokers. `benches/run` is the way in.
//!
//! Each run is a process of its own, so that its CPU time and peak memory are its own too.

mod chart;
mod data;
mod meter;
mod plan;
mod report;
mod suite;
mod workloads;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

/// Runs each workload beside its baseline and prints a table.
#[derive(Parser)]
struct Args {
    /// Only the rows whose id starts with one of these, such as `read`, `shape` or `growth`.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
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
    let Some(job) = &args.child else {
        return runtime.block_on(suite::run(&args));
    };
    let sample = runtime.block_on(workloads::run(&serde_json::from_str(job)?))?;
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
