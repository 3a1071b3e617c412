//! The bounded queue of chunks from the driver to the stream: one lock and one wake-up a chunk.

use std::collections::VecDeque;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use alo::adapter::Assignment;
use parking_lot::Mutex;

use super::machine::Run;
use crate::background::Doorbell;

/// The driver stops reading at this many bytes, and goes on below half of it.
pub(super) const CAPACITY: usize = 2 << 20;

pub(crate) struct Handoff {
    state: Mutex<State>,
    capacity: usize,
    doorbell: Arc<Doorbell>,
}

#[derive(Default)]
struct State {
    runs: VecDeque<Run>,
    /// How many of the runs each assignment has, by its id. No count is 0.
    counts: BTreeMap<u64, usize>,
    bytes: usize,
    full: bool,
    caught_up: bool,
    stream: Option<Waker>,
}

impl Handoff {
    pub(super) fn new(capacity: usize, doorbell: Arc<Doorbell>) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            capacity,
            doorbell,
        })
    }

    /// How many more bytes it should be given.
    pub(crate) fn room(&self) -> usize {
        let state = self.state.lock();
        if state.full {
            0
        } else {
            self.capacity - state.bytes
        }
    }

    pub(crate) fn push(&self, run: Run) {
        self.change(|state| {
            state.bytes += run.size();
            state.full |= state.bytes >= self.capacity;
            *state.counts.entry(run.assignment().id()).or_default() += 1;
            state.runs.push_back(run);
        });
    }

    /// Ends the stream: all that it had to deliver has been delivered.
    pub(crate) fn finish(&self) {
        self.change(|state| state.caught_up = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        let stream = state.stream.take();
        drop(state);
        stream.into_iter().for_each(Waker::wake);
    }

    pub(super) fn poll_run(&self, cx: &mut Context<'_>) -> Poll<Option<Run>> {
        let mut state = self.state.lock();
        if state.caught_up {
            return Poll::Ready(None);
        }
        let Some(run) = state.runs.pop_front() else {
            state.stream = Some(cx.waker().clone());
            return Poll::Pending;
        };
        state.bytes -= run.size();
        if let Entry::Occupied(mut count) = state.counts.entry(run.assignment().id()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if state.full && state.bytes < self.capacity / 2 {
            state.full = false;
            drop(state);
            self.doorbell.ring();
        }
        Poll::Ready(Some(run))
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        self.state.lock().counts.contains_key(&assignment.id())
    }
}
