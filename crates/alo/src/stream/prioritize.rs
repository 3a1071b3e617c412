use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;
use pin_project::pin_project;

use super::AloStream;
use super::merge::{Pair, Side};
use crate::adapter::Assignment;
use crate::{Alo, Control, Live, Watch};

/// A side that yields this often in a row with nothing to show is treated as empty, so that it
/// cannot starve the other. Each of its stages may yield once.
const MAX_YIELDS: u32 = 64;

/// See [`AloStream::prioritize`].
#[pin_project]
#[derive(Debug)]
#[must_use = "streams do nothing unless they are run"]
pub struct Prioritize<A, B> {
    #[pin]
    pair: Pair<A, B>,
    /// `None` for strict priority.
    shares: Option<Shares>,
    relay: Arc<Relay>,
    /// Made from `relay`.
    waker: Waker,
    yields: u32,
}

impl<A: AloStream, B: AloStream<Value = A::Value>> Prioritize<A, B> {
    pub(super) fn new(urgent: A, rest: B) -> Self {
        let relay = Arc::<Relay>::default();
        Self {
            pair: Pair::new(urgent, rest),
            shares: None,
            waker: Waker::from(Arc::clone(&relay)),
            relay,
            yields: 0,
        }
    }

    /// While both streams have messages, takes `urgent` from the first for every `rest` from the
    /// second, evenly mixed. A stream that has none leaves its share to the other, and saves up no
    /// credit. Each weight must be at least 1.
    pub fn weights(mut self, urgent: impl Into<Live<usize>>, rest: impl Into<Live<usize>>) -> Self {
        let live = (urgent.into(), rest.into());
        (self.pair).require_positive(&live.0, "the first weight of `prioritize`");
        (self.pair).require_positive(&live.1, "the second weight of `prioritize`");
        self.shares = Some(Shares {
            changes: Watch::new().value(&live.0).value(&live.1),
            live,
            weights: (1, 1),
            credit: 0,
        });
        self
    }
}

impl<A: AloStream, B: AloStream<Value = A::Value>> AloStream for Prioritize<A, B> {
    type Value = A::Value;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<A::Value>>> {
        let mut this = self.project();
        let side = this.shares.as_mut().map_or(Side::First, |s| s.turn(cx));
        this.relay.task.register(cx.waker());
        this.relay.woken.store(false, Ordering::Relaxed);
        let relayed = &mut Context::from_waker(this.waker);

        if let Some(message) = this.pair.as_mut().poll_side(side, relayed) {
            this.shares.iter_mut().for_each(|shares| shares.took(side));
            *this.yields = 0;
            return Poll::Ready(Some(message));
        }
        // A stream that only yields to the runtime still has messages. It shows by waking the task
        // from within its poll or, with tokio's own types, by the task's budget being spent.
        let yielded =
            this.relay.woken.load(Ordering::Relaxed) || !tokio::task::coop::has_budget_remaining();
        if !yielded {
            *this.yields = 0;
        } else if *this.yields < MAX_YIELDS {
            *this.yields += 1;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        match this.pair.as_mut().poll_side(side.other(), relayed) {
            Some(message) => Poll::Ready(Some(message)),
            None => this.pair.idle(),
        }
    }

    fn control(&self) -> Control {
        self.pair.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.pair.holds(assignment)
    }
}

#[derive(Debug)]
struct Shares {
    live: (Live<usize>, Live<usize>),
    weights: (i128, i128),
    changes: Watch,
    /// The first side's turn unless this is negative.
    credit: i128,
}

impl Shares {
    fn turn(&mut self, cx: &mut Context<'_>) -> Side {
        if self.changes.has_changed(cx) {
            self.weights = (self.live.0.get() as i128, self.live.1.get() as i128);
            self.credit = self.weights.0 - self.weights.1;
        }
        match self.credit {
            0.. => Side::First,
            _ => Side::Second,
        }
    }

    fn took(&mut self, side: Side) {
        match side {
            Side::First => self.credit -= self.weights.1,
            Side::Second => self.credit += self.weights.0,
        }
    }
}

/// Passes wake-ups on to the task, and notes that there was one. The note is only a hint: a wrong
/// one costs a yield.
#[derive(Debug, Default)]
struct Relay {
    woken: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.store(true, Ordering::Relaxed);
        self.task.wake();
    }
}
