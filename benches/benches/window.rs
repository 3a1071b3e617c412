//! What a folded window costs for each event, with 10^5 and 10^6 events held.
//!
//! `cargo bench --bench window` prints the figures, and fails if the time grows with the number
//! held or an event takes more than 64 bytes.

use std::alloc::{GlobalAlloc, Layout};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant, UNIX_EPOCH};

use alo::adapter::{Acknowledger, Assignment, Intake, Link};
use alo::{Ack, Alo, AloStream, Control, Outcome, Partition};
use anyhow::ensure;
use mimalloc::MiMalloc;

const EVENTS: u64 = 5_000_000;
const PARTITIONS: u64 = 6;
const LENGTH_MS: u64 = 60_000;
const ROUNDS: usize = 5;
const MAX_BYTES: f64 = 64.0;
/// Room for noise and for caches. A cost in proportion to the number held would give 10.
const MAX_GROWTH: f64 = 1.5;

#[global_allocator]
static HEAP: Counting = Counting {
    used: AtomicUsize::new(0),
    peak: AtomicUsize::new(0),
};

struct Counting {
    used: AtomicUsize,
    peak: AtomicUsize,
}

// SAFETY: every request goes to mimalloc unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let used = self.used.fetch_add(layout.size(), Relaxed) + layout.size();
        self.peak.fetch_max(used, Relaxed);
        // SAFETY: the caller's promises are those that mimalloc needs.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        self.used.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `pointer` came from mimalloc with this layout.
        unsafe { MiMalloc.dealloc(pointer, layout) }
    }
}

/// Counts from 0 to `events` over the partitions in turn, and keeps nothing for an event.
struct Numbers {
    intake: Intake,
    partitions: Vec<Arc<Tenure>>,
    next: u64,
    events: u64,
}

struct Tenure {
    assignment: Assignment,
    acked: AtomicU64,
}

impl Acknowledger for Tenure {
    fn settle(&self, _: u64, outcome: Outcome) {
        (self.acked).fetch_add(matches!(outcome, Outcome::Acked).into(), Relaxed);
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }
}

impl Numbers {
    fn new(events: u64) -> Self {
        let (link, intake) = Link::new();
        link.close(Ok(()));
        let tenure = |index| Tenure {
            assignment: link.assign(Partition::of_topic("bench", "numbers", index)),
            acked: AtomicU64::new(0),
        };
        Self {
            intake,
            partitions: (0..PARTITIONS as i32).map(tenure).map(Arc::new).collect(),
            next: 0,
            events,
        }
    }
}

impl AloStream for Numbers {
    type Value = u64;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<u64>>> {
        if !ready!(self.intake.poll_open(cx)) || self.next == self.events {
            self.intake.exhaust();
            return Poll::Ready(None);
        }
        let number = self.next;
        self.next += 1;
        let tenure = Arc::clone(&self.partitions[(number % PARTITIONS) as usize]);
        Poll::Ready(Some(Alo::from_parts(number, Ack::new(tenure, number))))
    }

    fn control(&self) -> Control {
        self.intake.control()
    }
}

/// Nanoseconds an event from source to ack, and peak heap bytes for each event held.
async fn measure(events: u64, held: u64, overlap: u64, keys: u64) -> anyhow::Result<(f64, f64)> {
    let source = Numbers::new(events);
    let partitions = source.partitions.clone();
    let before = HEAP.used.load(Relaxed);
    HEAP.peak.store(before, Relaxed);
    let (began, mut total) = (Instant::now(), 0);
    source
        .window(Duration::from_millis(LENGTH_MS / overlap))
        .length(Duration::from_millis(LENGTH_MS))
        .time(move |number| UNIX_EPOCH + Duration::from_millis(number * LENGTH_MS / held))
        .by_key(move |number| Some(number % keys))
        .fold(
            || 0,
            |sum, number| *sum += number,
            |sum, other| *sum += other,
        )
        .map(|window| total += window.value())
        .run()
        .await?;
    let nanos = began.elapsed().as_nanos() as f64 / events as f64;
    let bytes = (HEAP.peak.load(Relaxed) - before) as f64 / held as f64;

    let acked: u64 = partitions.iter().map(|p| p.acked.load(Relaxed)).sum();
    ensure!(acked == events, "only {acked} events were acked");
    ensure!(
        total == overlap * events * (events - 1) / 2,
        "the sums are wrong"
    );
    Ok((nanos, bytes))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    // `cargo test --benches` only checks that it runs.
    if !std::env::args().any(|argument| argument == "--bench") {
        return measure(5_000, 1_000, 6, 100).await.map(drop);
    }
    let mut met = true;
    println!(
        "{:<28}{:>10}{:>12}{:>14}",
        "window", "held", "ns/event", "bytes/event"
    );
    for (name, overlap, keys) in [
        ("tumbling", 1, 1),
        ("sliding, 6 deep", 6, 1),
        ("tumbling, 100 keys", 1, 100),
    ] {
        let sizes = [100_000, 1_000_000];
        let mut best = [(f64::MAX, 0.0); 2];
        for _ in 0..ROUNDS {
            for (best, held) in best.iter_mut().zip(sizes) {
                let (nanos, bytes) = measure(EVENTS, held, overlap, keys).await?;
                *best = (nanos.min(best.0), bytes.max(best.1));
            }
        }
        for ((nanos, bytes), held) in best.into_iter().zip(sizes) {
            println!("{name:<28}{held:>10}{nanos:>12.0}{bytes:>14.1}");
            met &= bytes <= MAX_BYTES && nanos <= best[0].0 * MAX_GROWTH;
        }
    }
    ensure!(
        met,
        "a target was missed: at most {MAX_BYTES} bytes, and {MAX_GROWTH} times the time"
    );
    Ok(())
}
