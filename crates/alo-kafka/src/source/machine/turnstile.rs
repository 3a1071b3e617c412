//! Counts the records that a transaction takes, and stops the stream from handing out more.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::tenure::Run;

/// A record is handed out under its lock, so none is once the machine has shut it.
pub(crate) struct Turnstile {
    state: Mutex<State>,
    driver: Waker,
}

#[derive(Default)]
struct State {
    is_open: bool,
    passed: usize,
    budget: usize,
    /// Whether the transaction must end for the sake of a slow record, which gets one to itself.
    is_cut_short: bool,
    stream: Option<Waker>,
}

impl State {
    fn is_full(&self) -> bool {
        self.is_cut_short || self.passed >= self.budget
    }
}

impl Turnstile {
    /// `driver` is woken when a transaction is full.
    pub(crate) fn new(driver: Waker) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new(Self { state, driver })
    }

    /// Hands the record out, if it may go now.
    #[inline]
    pub(crate) fn poll_pass(&self, run: &Run, index: usize, cx: &mut Context<'_>) -> Poll<()> {
        let is_slow = run.tenure.slow == Some(run.slots.offset(index));
        let mut state = self.state.lock();
        let has_room = state.is_open && !state.is_full();
        let passes = has_room && !(is_slow && state.passed > 0);
        if passes {
            state.passed += 1;
            run.slots.hand_out(index);
        } else {
            state.stream = Some(cx.waker().clone());
        }
        state.is_cut_short |= has_room && is_slow;
        if has_room && state.is_full() {
            drop(state);
            self.driver.wake_by_ref();
        }
        if passes {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub(super) fn set_open(&self, is_open: bool) {
        let mut state = self.state.lock();
        state.is_open = is_open;
        let may_pass = is_open && !state.is_full();
        let stream = state.stream.take_if(|_| may_pass);
        drop(state);
        stream.into_iter().for_each(Waker::wake);
    }

    pub(super) fn is_full(&self) -> bool {
        self.state.lock().is_full()
    }

    pub(super) fn passed(&self) -> usize {
        self.state.lock().passed
    }

    /// Begins the count for the next transaction.
    pub(super) fn reset(&self, budget: usize) {
        let mut state = self.state.lock();
        (state.passed, state.budget, state.is_cut_short) = (0, budget, false);
    }
}
