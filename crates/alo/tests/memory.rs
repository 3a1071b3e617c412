//! What the core allocates. Each test runs on one thread, and only that thread is counted.
//!
//! `ALO_TEST_KEYS=10000000` runs the tests of flat memory at full size.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use alo::adapter::{Acknowledger, Assignment, Link};
use alo::stream::BoxAloStream;
use alo::{Ack, Alo, AloStream, Outcome, Partition, Pick, Rate};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to `System` unchanged, and counting does not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size().cast_signed());
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size().cast_signed());
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// A partition that remembers only how many of its messages were acked.
struct Tally {
    assignment: Assignment,
    acked: AtomicU64,
}

impl Acknowledger for Tally {
    fn settle(&self, _: u64, outcome: Outcome) {
        assert!(matches!(outcome, Outcome::Acked));
        self.acked.fetch_add(1, Relaxed);
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }
}

type Numbers = BoxAloStream<'static, u64>;

fn numbers(count: u64) -> (Numbers, Arc<Tally>) {
    let tally = Arc::new(Tally {
        assignment: Link::new().0.assign(Partition::of_queue("test", "numbers")),
        acked: AtomicU64::new(0),
    });
    let acknowledger = Arc::clone(&tally);
    let messages = (0..count).map(move |n| Alo::from_parts(n, Ack::new(acknowledger.clone(), n)));
    (futures::stream::iter(messages).boxed(), tally)
}

#[tokio::test]
async fn plain_stages_allocate_nothing_for_a_message() {
    let (source, tally) = numbers(100_000);
    let (mut first, mut last) = (None, 0);
    let kept = source.map(|n| n + 1).filter(|n| n % 2 == 0);
    let counted = kept.throttle(Rate::unlimited()).map(|_| {
        last = ALLOCATIONS.get();
        first.get_or_insert(last);
    });
    counted.run().await.unwrap();
    assert_eq!(tally.acked.load(Relaxed), 100_000);
    assert_eq!(first, Some(last));
}

/// Every message has a key of its own. Tables reach their size in the first quarter, and a leak of
/// one byte a key after that would fail this.
async fn assert_flat(stage: impl FnOnce(Numbers) -> Numbers) {
    let keys = std::env::var("ALO_TEST_KEYS").map_or(400_000, |keys| keys.parse().unwrap());
    let (source, tally) = numbers(keys);
    let (before, mut peaks) = (LIVE_BYTES.get(), [0; 2]);
    let measured = stage(source).map(|n| {
        let peak = &mut peaks[usize::from(n >= keys / 4)];
        *peak = (LIVE_BYTES.get() - before).max(*peak);
    });
    measured.run().await.unwrap();
    assert_eq!(tally.acked.load(Relaxed), keys);
    println!("{keys} keys: peak live bytes, first quarter and rest: {peaks:?}");
    assert!(peaks[1] - peaks[0] < 100_000, "{peaks:?}");
}

fn key(n: &u64) -> Option<String> {
    Some(n.to_string())
}

#[tokio::test(start_paused = true)]
async fn distinct_keys_leave_process_by_key_flat() {
    let handler = async |n: u64| {
        if n.is_multiple_of(16) {
            tokio::task::yield_now().await;
        }
        anyhow::Ok(n)
    };
    assert_flat(|numbers| numbers.process_by_key(256, key, handler).boxed()).await;
}

#[tokio::test(start_paused = true)]
async fn distinct_keys_leave_compact_flat() {
    assert_flat(|numbers| {
        let compacted = numbers.compact(Duration::from_secs(1), key, |_, _| Pick::Right);
        compacted.max_keys(10_000).boxed()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn borrowed_keys_allocate_nothing_for_a_message() {
    const MESSAGES: u64 = 100_000;
    let names: Vec<_> = (0..5_000).map(|n| format!("user-{n:04}")).collect();
    let (source, tally) = numbers(MESSAGES);
    let names = &*names.leak();
    let before = ALLOCATIONS.get();
    source
        .map(|n| names[n as usize % names.len()].as_str())
        .process_by_key_ref(256, |name| Some(*name), async |name| anyhow::Ok(name))
        .compact_ref(
            Duration::from_secs(1),
            |name| Some(*name),
            |_, _| Pick::Right,
        )
        .map(drop)
        .run()
        .await
        .unwrap();
    assert_eq!(tally.acked.load(Relaxed), MESSAGES);
    // One copy for each key that is in flight at the peak, and the growth of the tables.
    let allocations = ALLOCATIONS.get() - before;
    assert!(allocations < MESSAGES / 20, "{allocations}");
}
