//! The messages that `publish` has read and not passed on. The producer's side settles into it.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::ack::Census;
use crate::adapter::Assignment;
use crate::producer::{Onlooker, Verdict};
use crate::stream::sequence::{First, Place, Sequence};
use crate::{Ack, Alo, Control, Error, Outcome};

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
    /// The acks of the messages that are with the producer, also if their places have been given up.
    away: BTreeMap<u64, Ack>,
    census: Census,
    /// How many answers the producer owes, also for messages that have been recalled.
    owed: usize,
    /// The operator, for when it owes none.
    ending: Option<Waker>,
    shows_waiting: bool,
}

impl<U> Flight<U> {
    pub(super) fn new(control: Control, system: &str) -> Self {
        let state = State {
            sequence: Sequence::default(),
            sizes: VecDeque::new(),
            bytes: 0,
            away: BTreeMap::new(),
            census: Census::default(),
            owed: 0,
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
    pub(super) fn depart(&self, ack: Ack, size: usize) -> u64 {
        let mut state = self.state.lock();
        state.sizes.push_back(size);
        state.bytes += size;
        state.owed += 1;
        state.census.enter([&ack]);
        let number = state.sequence.push(&ack);
        state.away.insert(number, ack);
        number
    }

    /// Takes the producer's answer. `result` must not call a user's code.
    pub(super) fn land<R>(&self, number: u64, verdict: Verdict<R>, result: impl FnOnce(R) -> U) {
        let _answered = Answered(self, number);
        let mut state = self.state.lock();
        let Some(ack) = state.away.remove(&number) else {
            return;
        };
        state.census.leave([&ack]);
        match verdict {
            Verdict::Written(receipt) => {
                let unwanted = (state.sequence).fill(number, Alo::from_parts(result(receipt), ack));
                drop(state);
                unwanted.into_iter().for_each(Alo::release);
            }
            Verdict::Refused(error) => {
                drop(state);
                self.leave_out(number, ack, Outcome::Nacked(error));
            }
            Verdict::Unconfirmed(error) => {
                drop(state);
                // One that is not current was left unsent for that reason, or will come again anyway.
                if ack.is_current() && !error.is_released() {
                    self.control.fail(error);
                }
                self.leave_out(number, ack, Outcome::Released);
            }
        }
    }

    /// Releases the messages that `pick` chooses, without waiting for their answers.
    pub(super) fn recall(&self, pick: fn(&Ack) -> bool) {
        let mut state = self.state.lock();
        let recalled: Vec<_> = state.away.extract_if(.., |_, ack| pick(ack)).collect();
        state.census.leave(recalled.iter().map(|(_, ack)| ack));
        drop(state);
        for (number, ack) in recalled {
            self.leave_out(number, ack, Outcome::Released);
        }
    }

    /// The outcome is passed on before the place becomes a gap. So whoever finds the gap also finds
    /// the failure or the rewind that came of it.
    fn leave_out(&self, number: u64, ack: Ack, outcome: Outcome) {
        let is_released = matches!(outcome, Outcome::Released);
        let settled = catch_unwind(AssertUnwindSafe(|| ack.settle(outcome)));
        // A callback's panic is this pipeline's, and must not end a producer that others share.
        if let Err(panic) = settled {
            self.control.fail(Error::panicked(panic));
        }
        let operator = self.state.lock().sequence.skip(number, is_released);
        operator.into_iter().for_each(Waker::wake);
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

    /// Ready once the producer has answered for every message.
    pub(super) fn poll_landed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if state.owed == 0 {
            return Poll::Ready(());
        }
        state.ending = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let state = self.state.lock();
        state.census.includes(assignment, || state.away.values())
            || state.sequence.holds(assignment)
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
        let is_waiting = is_slow && state.owed > 0;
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

/// Counts the answer for a message, last of all, and wakes the operator if that concerns it.
struct Answered<'a, U>(&'a Flight<U>, u64);

impl<U> Drop for Answered<'_, U> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let first = state.sequence.waiting_for(self.1);
        state.owed -= 1;
        let is_last = state.owed == 0;
        let ending = state.ending.take_if(|_| is_last);
        drop(state);
        first.into_iter().chain(ending).for_each(Waker::wake);
    }
}
