//! A place for each message, in the order in which they came.
//!
//! It is used under a lock, so it settles nothing: what must be released is handed back.

use std::collections::VecDeque;
use std::task::Waker;

use smallvec::SmallVec;

use super::{AloStream, Input};
use crate::ack::Census;
use crate::control::{Assignment, Lease};
use crate::{Ack, Alo};

pub(super) struct Sequence<U> {
    places: VecDeque<Place<U>>,
    /// The number of the first place.
    first: u64,
    capacity: usize,
    /// Of the finished places. The pool or the producer answers for the others.
    census: Census,
    /// The operator, for when the first place becomes a gap.
    operator: Option<Waker>,
}

pub(super) enum Place<U> {
    /// The message is in the pool or with the producer. These are the leases of its partitions.
    Unfinished(SmallVec<[Lease; 1]>),
    /// The handler's value is here, and its ack is about to follow.
    Returning(U),
    /// Its ack is parked, since the stand-in had the work in progress.
    Finished(Alo<U>),
    Gap,
    /// A gap whose message will come again.
    Released,
}

impl<U> Place<U> {
    pub(super) fn is_stale(&self) -> bool {
        match self {
            // A batch keeps its place while one of its partitions is current: that partition's later
            // results must not leave before the batch's release has rewound it.
            Self::Unfinished(leases) => !leases.is_empty() && !leases.iter().any(Lease::is_current),
            Self::Finished(result) => !result.as_ack().is_current(),
            Self::Returning(_) | Self::Gap | Self::Released => false,
        }
    }
}

/// What is at the head of the sequence.
pub(super) enum First<U> {
    Result(Alo<U>),
    Gap,
    Released,
    Unfinished,
    Nothing,
}

impl<U> First<U> {
    /// For a place that has been taken off, outside the lock: its result, if that may leave. Once
    /// `halted`, none does.
    #[inline]
    pub(super) fn pass<S: AloStream>(self, halted: &mut bool, input: &Input<S>) -> Option<Alo<U>> {
        match self {
            Self::Result(mut result) => {
                if !*halted && result.as_ack_mut().start() {
                    return Some(result);
                }
                result.release();
            }
            // A stop has interrupted its handler, and not every source revokes for a release.
            Self::Released => *halted |= input.control().drain().is_some(),
            Self::Gap | Self::Unfinished | Self::Nothing => {}
        }
        // A message has been left out. If it failed its source, those of the other sources of a
        // merge may be current yet.
        *halted |= input.has_failed();
        None
    }
}

impl<U> Default for Sequence<U> {
    fn default() -> Self {
        Self {
            places: VecDeque::new(),
            first: 0,
            capacity: 0,
            census: Census::default(),
            operator: None,
        }
    }
}

impl<U> Sequence<U> {
    pub(super) fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    pub(super) fn is_full(&self) -> bool {
        self.places.len() >= self.capacity
    }

    /// Adds a place for the message of `ack`, and returns its number.
    pub(super) fn push(&mut self, ack: &Ack) -> u64 {
        let number = self.first + self.places.len() as u64;
        let leases = ack.leases().iter().filter(|it| it.source().is_some());
        let place = Place::Unfinished(leases.cloned().collect());
        self.places.push_back(place);
        number
    }

    /// Gives the value back if its place has been given up.
    pub(super) fn set_value(&mut self, number: u64, value: U) -> Option<U> {
        let Some(place @ Place::Unfinished(_)) = self.place(number) else {
            return Some(value);
        };
        *place = Place::Returning(value);
        None
    }

    /// Joins the ack to its value, or gives it back if its place has been given up.
    pub(super) fn finish(&mut self, number: u64, ack: Ack) -> Option<Ack> {
        let place = self.place(number);
        let Some(Place::Returning(value)) = place.map(|it| std::mem::replace(it, Place::Gap))
        else {
            return Some(ack);
        };
        self.census.enter([&ack]);
        self.places[(number - self.first) as usize] = Place::Finished(Alo::from_parts(value, ack));
        None
    }

    /// Both of the above at once. Gives the result back if its place has been given up.
    pub(super) fn fill(&mut self, number: u64, result: Alo<U>) -> Option<Alo<U>> {
        if !matches!(self.place(number), Some(Place::Unfinished(_))) {
            return Some(result);
        }
        self.census.enter([result.as_ack()]);
        self.places[(number - self.first) as usize] = Place::Finished(result);
        None
    }

    /// The operator, if it waits for this place.
    pub(super) fn waiting_for(&mut self, number: u64) -> Option<Waker> {
        self.operator.take_if(|_| number == self.first)
    }

    /// Says that a message will have no result. Returns the operator if it waits for this one.
    pub(super) fn skip(&mut self, number: u64, is_released: bool) -> Option<Waker> {
        let place = self.place(number)?;
        // A revoke may have made a gap of it already.
        let is_news = is_released && !matches!(place, Place::Gap);
        *place = if is_news { Place::Released } else { Place::Gap };
        self.waiting_for(number)
    }

    /// Takes a result or a gap off the head. Otherwise `operator` hears of a gap there.
    pub(super) fn take_first(&mut self, operator: &Waker) -> First<U> {
        let is_over = |place: &mut Place<U>| {
            matches!(place, Place::Finished(_) | Place::Gap | Place::Released)
        };
        let Some(place) = self.places.pop_front_if(is_over) else {
            if !(self.operator.as_ref()).is_some_and(|known| known.will_wake(operator)) {
                self.operator = Some(operator.clone());
            }
            return if self.places.is_empty() {
                First::Nothing
            } else {
                First::Unfinished
            };
        };
        self.first += 1;
        let result = match place {
            Place::Finished(result) => result,
            Place::Released => return First::Released,
            _ => return First::Gap,
        };
        self.census.leave([result.as_ack()]);
        First::Result(result)
    }

    /// Makes gaps of the places that `pick` chooses, and returns the results that were in them.
    pub(super) fn give_up(&mut self, pick: fn(&Place<U>) -> bool) -> Vec<Alo<U>> {
        let mut results = Vec::new();
        for place in self.places.iter_mut().filter(|place| pick(place)) {
            if let Place::Finished(result) = std::mem::replace(place, Place::Gap) {
                results.push(result);
            }
        }
        self.census.leave(results.iter().map(Alo::as_ack));
        results
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let acks = self.places.iter().filter_map(|place| match place {
            Place::Finished(result) => Some(result.as_ack()),
            _ => None,
        });
        self.census.includes(assignment, || acks)
    }

    fn place(&mut self, number: u64) -> Option<&mut Place<U>> {
        let index = number.checked_sub(self.first)?;
        self.places.get_mut(index as usize)
    }
}
