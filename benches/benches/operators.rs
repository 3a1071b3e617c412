//! What each operator costs a message, in memory and on one thread.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use alo::adapter::{Acknowledger, Assignment, Intake, Link};
use alo::{Ack, Alo, AloStream, Control, Outcome, Partition, Pick, Rate};
use criterion::{Criterion, criterion_group, criterion_main};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Counts acks, at about the cost of the Kafka source's bookkeeping.
struct Tally {
    assignment: Assignment,
    acked: AtomicU64,
}

impl Acknowledger for Tally {
    fn settle(&self, _: u64, outcome: Outcome) {
        self.acked
            .fetch_add(matches!(outcome, Outcome::Acked).into(), Relaxed);
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }
}

struct Numbers {
    intake: Intake,
    tally: Arc<Tally>,
    left: std::ops::Range<u64>,
}

impl AloStream for Numbers {
    type Value = u64;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<u64>>> {
        let open = ready!(self.intake.poll_open(cx));
        let Some(number) = self.left.next().filter(|_| open) else {
            self.intake.exhaust();
            return Poll::Ready(None);
        };
        let ack = Ack::new(Arc::<Tally>::clone(&self.tally), number);
        Poll::Ready(Some(self.intake.deliver_value(number, ack)))
    }

    fn control(&self) -> Control {
        self.intake.control()
    }
}

/// One iteration is one message, from its source to its ack.
fn measure<S: AloStream>(criterion: &mut Criterion, name: &str, build: impl Fn(Numbers) -> S) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    criterion.bench_function(name, |bencher| {
        bencher.iter_custom(|messages| {
            let (link, intake) = Link::new();
            link.close(Ok(()));
            let assignment = link.assign(Partition::of_queue("memory", "numbers"));
            let tally = Arc::new(Tally {
                assignment,
                acked: AtomicU64::new(0),
            });
            let numbers = Numbers {
                intake,
                tally: Arc::clone(&tally),
                left: 0..messages,
            };
            let started = std::time::Instant::now();
            let pipeline = async { build(numbers).map(|value| _ = black_box(value)).run().await };
            runtime.block_on(pipeline).unwrap();
            assert_eq!(tally.acked.load(Relaxed), messages);
            started.elapsed()
        });
    });
}

#[rustfmt::skip]
fn operators(c: &mut Criterion) {
    const SECOND: Duration = Duration::from_secs(1);
    let key = |n: &u64| Some(n % 1000);
    let pass = |n: u64| async move { Ok::<_, Infallible>(n) };
    let flush = |_: Vec<u64>| async { Ok::<_, Infallible>(()) };

    measure(c, "run", |s| s);
    measure(c, "map, filter, run", |s| s.map(|n| n * 3).filter(|n| n % 2 == 0));
    measure(c, "try_map", |s| s.try_map(Ok::<_, Infallible>));
    measure(c, "flat_map into 2", |s| s.flat_map(|n| [n, n]));
    measure(c, "batch of 100", |s| s.batch(100, SECOND));
    measure(c, "compact", |s| s.compact(SECOND, key, |_, _| Pick::Either));
    measure(c, "reduce_by_key", |s| s.reduce_by_key(Duration::from_millis(10), key, u64::max));
    measure(c, "process", |s| s.process(256, pass));
    measure(c, "process_by_key", |s| s.process_by_key(256, key, pass));
    measure(c, "process_batch of 100", |s| s.process_batch(4, 100, SECOND, flush));
    measure(c, "throttle, unlimited", |s| s.throttle(Rate::unlimited()));
    measure(c, "throttle", |s| s.throttle(Rate::per_second(1e9)));
    measure(c, "throttle_by_key", |s| s.throttle_by_key(Rate::per_second(1e9), key));
    measure(c, "on_nack", |s| s.on_nack(|_, _| async { Ok::<_, Infallible>(()) }));
    measure(c, "ack_deadline", |s| s.ack_deadline(SECOND * 60));
}

/// A value with a string of its own, as a decoded record has.
struct Visit {
    user: String,
}

/// 100,000 users in no order, so that their keys outgrow the processor's nearest caches.
fn visits(numbers: Numbers) -> impl AloStream<Value = Visit> {
    numbers.map(|n| {
        let mixed = n.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let user = (mixed ^ (mixed >> 32)) % 100_000;
        Visit {
            user: format!("user-{user}"),
        }
    })
}

fn owned(visit: &Visit) -> Option<String> {
    Some(visit.user.clone())
}

fn borrowed(visit: &Visit) -> Option<&str> {
    Some(&visit.user)
}

/// The first case is the floor of the others: it makes each value and drops it.
#[rustfmt::skip]
fn string_keys(c: &mut Criterion) {
    const SECOND: Duration = Duration::from_secs(1);
    let either = |_: &Visit, _: &Visit| Pick::Either;
    let pass = |visit: Visit| async move { Ok::<_, Infallible>(visit) };

    measure(c, "strings: run", visits);
    measure(c, "strings: compact", |s| visits(s).compact(SECOND, owned, either));
    measure(c, "strings: compact_ref", |s| visits(s).compact_ref(SECOND, borrowed, either));
    measure(c, "strings: process_by_key", |s| visits(s).process_by_key(256, owned, pass));
    measure(c, "strings: process_by_key_ref", |s| visits(s).process_by_key_ref(256, borrowed, pass));
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(1)).sample_size(20);
    targets = operators, string_keys
}
criterion_main!(benches);
