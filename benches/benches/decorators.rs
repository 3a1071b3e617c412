//! What decorators cost a message: `cargo bench -p alo-benches --bench decorators`.
//!
//! Each case is the CPU time of one message through `map`, `filter`, `map` and `run`, from a
//! source that does no I/O. A decorator's cost is its case less `bypassed`.
//!
//! The result is a small difference between two times, and a shared machine's speed drifts by more
//! than that within seconds. So the cases take turns in short rounds, which criterion cannot do.

mod support;

use std::hint::black_box;
use std::time::Duration;

use alo::AloStream;
use alo::decorate::{Arrival, Decorator, Decorators};
use alo_decorators::{Metrics, Tracing};
use metrics_exporter_prometheus::PrometheusBuilder;

use self::support::{Source, cpu_time, median, rounds};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MESSAGES: u64 = 200_000;

fn time<const BYPASS: bool>(decorators: impl Into<Decorators>) -> Duration {
    let numbers = Source::<_, BYPASS>::new((0..MESSAGES).rev());
    let pipeline = (numbers.decorate(decorators))
        .map(|n| black_box(n + 1))
        .filter(|n| *n > 0)
        .map(|n| _ = black_box(n));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(async {
        let start = cpu_time();
        pipeline.run().await.unwrap();
        cpu_time() - start
    })
}

#[derive(Clone)]
struct Typed;

impl Decorator for Typed {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        arrival.insert(7_u64);
    }
}

/// Includes the exporter's upkeep, in which it sorts the times to settle into buckets.
fn with_metrics() -> Duration {
    let builder = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0]);
    let recorder = builder.unwrap().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let pipeline = time::<false>(Metrics::new());
    let start = cpu_time();
    recorder.handle().run_upkeep();
    let upkeep = cpu_time() - start;
    let acked = format!("outcome=\"acked\"}} {MESSAGES}\n");
    assert!(recorder.handle().render().contains(&acked));
    pipeline + upkeep
}

fn with_tracing() -> Duration {
    let subscriber = tracing_subscriber::fmt().finish();
    tracing::subscriber::with_default(subscriber, || time::<false>(Tracing::new()))
}

type Case = (&'static str, fn() -> Duration);

const CASES: [Case; 5] = [
    ("bypassed", || time::<true>(Decorators::none())),
    ("no decorator", || time::<false>(Decorators::none())),
    ("a typed value", || time::<false>(Typed)),
    ("metrics", with_metrics),
    ("tracing", with_tracing),
];

fn main() {
    let rounds: Vec<_> = (0..rounds())
        .map(|_| CASES.map(|(_, run)| run().as_secs_f64() * 1e9 / MESSAGES as f64))
        .collect();
    println!("{:16}{:>12}{:>12}", "ns a message", "median", "added");
    for (case, (name, _)) in CASES.iter().enumerate() {
        let time = median(rounds.iter().map(|round| round[case]));
        let added = median(rounds.iter().map(|round| round[case] - round[0]));
        println!("{name:16}{time:12.1}{added:12.1}");
    }
}
