//! The messages that `publish` has read and not passed on. The producer's side settles into it.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::ack::Census;
use crate::adapter::Assignment;
use crate::producer::{Onlooker, Verdict};
use crate::stream::sequence::{First, Place, Sequence};
use crate::{Ack, Alo, Control, Outcome};

/// A value's size is unknown, so that of what was written for it stands in.
const MAX_BYTES: usize = 64 << 20;

pub(super) struct Flight<U> {
    state: Mutex<State<U>>,
    control: Control,
    /// What `health` says that the pipeline waits for.
    reason: String,
}

struct State<U> {
    sequence: Sequence<U>,
    /// One for each place of the sequence, and their sum.
    sizes: VecDeque<usize>,
    bytes: usize,
    /// The messages that are with the producer, also those whose places have been given up.
    away: usize,
    census: Census,
    /// The operator, for when none is away.
    ending: Option<Waker>,
    shows_waiting: bool,
}

impl<U> Flight<U> {
    pub(super) fn new(control: Control, system: &str) -> Self {
        let state = State {
            sequence: Sequence::default(),
            sizes: VecDeque::new(),
            bytes: 0,
            away: 0,
            census: Census::counting(),
            ending: None,
            shows_waiting: false,
        };
        Self {
            state: Mutex::new(state),
            control,
            reason: format!("{system} producer"),
        }
    }

    pub(super) fn set_capacity(&self, capacity: usize) {
        self.state.lock().sequence.set_capacity(capacity);
    }

    pub(super) fn is_full(&self) -> bool {
        let state = self.state.lock();
        state.sequence.is_full() || state.bytes >= MAX_BYTES
    }

    /// Gives a message its place, and returns its number.
    pub(super) fn depart(&self, ack: &Ack, size: usize) -> u64 {
        let mut state = self.state.lock();
        state.sizes.push_back(size);
        state.bytes += size;
        state.away += 1;
        state.census.enter([ack]);
        state.sequence.push(ack)
    }

    /// A nack or a release is passed on before its place becomes a gap. So whoever finds the gap
    /// also finds the failure or the rewind that came of it.
    pub(super) fn land<R>(
        &self,
        number: u64,
        ack: Ack,
        verdict: Verdict<R>,
        result: impl FnOnce(R) -> U,
    ) {
        let mut landing = Landing {
            flight: self,
            number,
            gap: Some(Place::Gap),
        };
        let mut state = self.state.lock();
        state.census.leave([&ack]);
        match verdict {
            Verdict::Written(receipt) => {
                landing.gap = None;
                let unwanted = (state.sequence).fill(number, Alo::from_parts(result(receipt), ack));
                drop(state);
                unwanted.into_iter().for_each(Alo::release);
            }
            Verdict::Refused(error) => {
                drop(state);
                ack.settle(Outcome::Nacked(error));
            }
            Verdict::Unconfirmed(error) => {
                drop(state);
                landing.gap = Some(Place::Released);
                // One that is not current was left unsent for that reason, or will come again anyway.
                if ack.is_current() && !error.is_released() {
                    self.control.fail(error);
                }
                ack.release();
            }
        }
    }

    pub(super) fn take_first(&self, operator: &Waker) -> First<U> {
        let mut state = self.state.lock();
        let first = state.sequence.take_first(operator);
        if !matches!(first, First::Nothing | First::Unfinished) {
            state.bytes -= state.sizes.pop_front().unwrap_or_default();
        }
        first
    }

    /// Makes gaps of the places that `pick` chooses, and releases the results that were in them.
    pub(super) fn give_up(&self, pick: fn(&Place<U>) -> bool) {
        let results = self.state.lock().sequence.give_up(pick);
        results.into_iter().for_each(Alo::release);
    }

    /// Ready once no message is with the producer.
    pub(super) fn poll_landed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.away == 0 {
            return Poll::Ready(());
        }
        state.ending = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let state = self.state.lock();
        state.census.includes(assignment, std::iter::empty) || state.sequence.holds(assignment)
    }

    fn show_waiting(&self, is_waiting: bool) {
        for source in self.control.sources() {
            let reasons = &mut source.state().waits.of_adapter;
            match is_waiting {
                true => reasons.insert(self.reason.clone()),
                false => reasons.remove(&self.reason),
            };
        }
    }
}

impl<U: Send> Onlooker for Flight<U> {
    fn producer_is_slow(&self, is_slow: bool) {
        let mut state = self.state.lock();
        let is_waiting = is_slow && state.away > 0;
        let was_waiting = std::mem::replace(&mut state.shows_waiting, is_waiting);
        drop(state);
        if is_waiting || was_waiting {
            self.show_waiting(is_waiting);
        }
    }
}

impl<U> Drop for Flight<U> {
    fn drop(&mut self) {
        if self.state.get_mut().shows_waiting {
            self.show_waiting(false);
        }
    }
}

/// Ends a message's time away also if one of its callbacks panics.
struct Landing<'a, U> {
    flight: &'a Flight<U>,
    number: u64,
    /// What its place becomes, unless that has its result.
    gap: Option<Place<U>>,
}

impl<U> Drop for Landing<'_, U> {
    fn drop(&mut self) {
        let mut state = self.flight.state.lock();
        let first = match &self.gap {
            Some(gap) => (state.sequence).skip(self.number, matches!(gap, Place::Released)),
            None => state.sequence.waiting_for(self.number),
        };
        state.away -= 1;
        let is_last = state.away == 0;
        let ending = state.ending.take_if(|_| is_last);
        drop(state);
        first.into_iter().chain(ending).for_each(Waker::wake);
    }
}
