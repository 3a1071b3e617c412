//! The bounded queue of chunks from the driver to the stream: one lock and one wake-up a chunk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use alo::adapter::Assignment;
use parking_lot::Mutex;

use super::tracker::Tracker;
use crate::background::Doorbell;
use crate::record::Chunk;

/// The driver stops reading at this many bytes, and goes on below half of it.
const CAPACITY: usize = 2 << 20;

/// Records of one chunk that are to be handed out.
pub(super) struct Run {
    pub(super) chunk: Arc<Chunk>,
    pub(super) tracker: Arc<Tracker>,
    pub(super) indices: Range<usize>,
}

impl Run {
    /// Its share of the chunk's memory.
    pub(super) fn size(&self) -> usize {
        (self.chunk.size() * self.indices.len()).div_ceil(self.chunk.entries.len())
    }

    pub(super) fn assignment(&self) -> &Assignment {
        &self.tracker.tenure.assignment
    }

    /// Takes the first `count` records off.
    pub(super) fn split_off_front(&mut self, count: usize) -> Self {
        let start = self.indices.start;
        self.indices.start += count;
        Self {
            chunk: Arc::clone(&self.chunk),
            tracker: Arc::clone(&self.tracker),
            indices: start..self.indices.start,
        }
    }
}

pub(super) struct Handoff {
    state: Mutex<State>,
    doorbell: Arc<Doorbell>,
}

#[derive(Default)]
struct State {
    runs: VecDeque<Run>,
    bytes: usize,
    full: bool,
    caught_up: bool,
    stream: Option<Waker>,
}

impl Handoff {
    pub(super) fn new(doorbell: Arc<Doorbell>) -> Self {
        let state = Mutex::default();
        Self { state, doorbell }
    }

    pub(super) fn is_full(&self) -> bool {
        self.state.lock().full
    }

    pub(super) fn push(&self, run: Run) {
        self.change(|state| {
            state.bytes += run.size();
            state.full |= state.bytes >= CAPACITY;
            state.runs.push_back(run);
        });
    }

    /// Ends the stream: all that it had to deliver has been delivered.
    pub(super) fn finish(&self) {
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
        if state.full && state.bytes < CAPACITY / 2 {
            state.full = false;
            drop(state);
            self.doorbell.ring();
        }
        Poll::Ready(Some(run))
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        (self.state.lock().runs.iter()).any(|run| run.assignment() == assignment)
    }
}
