//! What decorators cost a message: `cargo bench -p alo-benches --bench decorators`.
//!
//! Each case is the CPU time of one message through `map`, `filter`, `map` and `run`, from a
//! source that does no I/O. A decorator's cost is its case less `bypassed`.
//!
//! The result is a small difference between two times, and a shared machine's speed drifts by more
//! than that within seconds. So the cases take turns in short rounds, which criterion cannot do.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use alo::adapter::{Acknowledger, Assignment, Intake, Link};
use alo::decorate::{Arrival, Decorator, Decorators};
use alo::{Ack, Alo, AloStream, Control, Outcome, Partition};
use alo_decorators::{Metrics, Tracing};
use metrics_exporter_prometheus::PrometheusBuilder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MESSAGES: u64 = 200_000;
const ROUNDS: usize = 41;

struct Tenure(Assignment);

impl Acknowledger for Tenure {
    fn settle(&self, token: u64, outcome: Outcome) {
        assert!(matches!(outcome, Outcome::Acked));
        black_box(token);
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.0)
    }
}

/// Counts down. With `BYPASS`, its messages never meet the decorator mechanism at the source.
struct Numbers<const BYPASS: bool> {
    intake: Intake,
    tenure: Arc<Tenure>,
    left: u64,
}

impl<const BYPASS: bool> AloStream for Numbers<BYPASS> {
    type Value = u64;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<u64>>> {
        if !ready!(self.intake.poll_open(cx)) || self.left == 0 {
            self.intake.exhaust();
            return Poll::Ready(None);
        }
        self.left -= 1;
        let ack = Ack::new(self.tenure.clone(), self.left);
        let value = self.left;
        Poll::Ready(Some(match BYPASS {
            true => Alo::from_parts(value, ack),
            false => self.intake.deliver_value(value, ack),
        }))
    }

    fn control(&self) -> Control {
        self.intake.control()
    }
}

/// This thread's, so that other programs' turns on the processor are not counted.
fn cpu_time() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`, and is not kept.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    assert_eq!(result, 0);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

fn time<const BYPASS: bool>(decorators: impl Into<Decorators>) -> Duration {
    let (link, intake) = Link::new();
    link.close(Ok(()));
    let assignment = link.assign(Partition::of_topic("kafka", "orders", 0));
    let source = Numbers::<BYPASS> {
        intake,
        tenure: Arc::new(Tenure(assignment)),
        left: MESSAGES,
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(async {
        let start = cpu_time();
        (source.decorate(decorators))
            .map(|n| black_box(n + 1))
            .filter(|n| *n > 0)
            .map(|n| _ = black_box(n))
            .run()
            .await
            .unwrap();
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

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    // `cargo test --benches` only checks that each case runs.
    let measuring = std::env::args().any(|argument| argument == "--bench");
    let rounds: Vec<_> = (0..if measuring { ROUNDS } else { 1 })
        .map(|_| CASES.map(|(_, run)| run().as_secs_f64() * 1e9 / MESSAGES as f64))
        .collect();
    println!("{:16}{:>12}{:>12}", "ns a message", "median", "added");
    for (case, (name, _)) in CASES.iter().enumerate() {
        let time = median(rounds.iter().map(|round| round[case]));
        let added = median(rounds.iter().map(|round| round[case] - round[0]));
        println!("{name:16}{time:12.1}{added:12.1}");
    }
}
