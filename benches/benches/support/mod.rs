//! For the benchmarks whose cases take turns in short rounds, on a source that does no I/O.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use alo::adapter::{Acknowledger, Assignment, Intake, Link};
use alo::{Ack, Alo, AloStream, Control, Outcome, Partition};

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

/// With `BYPASS`, its messages never meet the decorator mechanism at the source.
pub(crate) struct Source<I, const BYPASS: bool = false> {
    intake: Intake,
    tenure: Arc<Tenure>,
    values: I,
}

impl<I, const BYPASS: bool> Source<I, BYPASS> {
    pub(crate) fn new(values: I) -> Self {
        let (link, intake) = Link::new();
        link.close(Ok(()));
        let assignment = link.assign(Partition::of_topic("kafka", "orders", 0));
        Self {
            intake,
            tenure: Arc::new(Tenure(assignment)),
            values,
        }
    }
}

impl<I: Iterator + Unpin, const BYPASS: bool> AloStream for Source<I, BYPASS> {
    type Value = I::Item;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<I::Item>>> {
        let is_open = ready!(self.intake.poll_open(cx));
        let Some(value) = is_open.then(|| self.values.next()).flatten() else {
            self.intake.exhaust();
            return Poll::Ready(None);
        };
        let ack = Ack::new(self.tenure.clone(), 0);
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
pub(crate) fn cpu_time() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`, and is not kept.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut now) };
    assert_eq!(result, 0);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

pub(crate) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// `cargo test --benches` only checks that each case runs.
pub(crate) fn rounds() -> usize {
    let measuring = std::env::args().any(|argument| argument == "--bench");
    if measuring { 41 } else { 1 }
}
