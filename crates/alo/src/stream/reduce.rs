use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;

use super::compact::DEFAULT_MAX_KEYS;
use super::lingering::{Lingering, Place};
use super::macros::debug_input;
use super::{AloStream, Input, current};
use crate::ack::Census;
use crate::adapter::Assignment;
use crate::{Ack, Alo, Control, Live, Watch};

const DEFAULT_MAX_MESSAGES: usize = 1_000_000;

/// See [`AloStream::reduce_by_key`].
#[pin_project(project = Projected)]
#[must_use = "streams do nothing unless they are run"]
pub struct ReduceByKey<S, T, K, KF, R> {
    #[pin]
    input: Input<S>,
    held: Lingering<K, Sum<T>>,
    /// The number of acks in `held`.
    messages: usize,
    census: Census,
    key: KF,
    reduce: R,
    max_keys: Live<usize>,
    max_messages: Live<usize>,
    bounds: (usize, usize),
    changes: Watch,
}

debug_input!(ReduceByKey<S, T, K, KF, R>);

struct Sum<T> {
    /// `None` only while the closure has it.
    value: Option<T>,
    acks: Vec<Ack>,
}

impl<T> Sum<T> {
    /// A member cannot be taken out of a value again, so one that is not current spoils the whole.
    fn current(self) -> Option<Self> {
        if self.acks.iter().all(Ack::is_current) {
            return Some(self);
        }
        self.acks.into_iter().for_each(Ack::release);
        None
    }

    fn into_message(self) -> Option<Alo<T>> {
        let value = self.value?;
        Some(Alo::from_parts(value, Ack::merge(self.acks)))
    }
}

impl<S: AloStream, T, K: Hash + Eq, KF, R> ReduceByKey<S, T, K, KF, R> {
    pub(super) fn new(input: Input<S>, linger: Live<Duration>, key: KF, reduce: R) -> Self {
        Self {
            changes: Watch::new().revocations(&input.control()),
            held: Lingering::new(linger, input.control()),
            input,
            messages: 0,
            census: Census::default(),
            key,
            reduce,
            max_keys: Live::new(DEFAULT_MAX_KEYS),
            max_messages: Live::new(DEFAULT_MAX_MESSAGES),
            bounds: (DEFAULT_MAX_KEYS, DEFAULT_MAX_MESSAGES),
        }
    }

    /// How many keys are held at most: 250,000 by default. One more sends the oldest on early.
    pub fn max_keys(mut self, keys: impl Into<Live<usize>>) -> Self {
        self.max_keys = keys.into();
        (self.input).require_positive(&self.max_keys, "the `max_keys` of `reduce_by_key`");
        self.changes = self.changes.value(&self.max_keys);
        self
    }

    /// How many messages' acks are held at most: 1,000,000 by default. One more sends the oldest
    /// key on early.
    pub fn max_messages(mut self, messages: impl Into<Live<usize>>) -> Self {
        self.max_messages = messages.into();
        (self.input).require_positive(&self.max_messages, "the `max_messages` of `reduce_by_key`");
        self.changes = self.changes.value(&self.max_messages);
        self
    }
}

impl<S, T, K: Hash + Eq, KF, R> Projected<'_, S, T, K, KF, R> {
    /// Releasing a sum can rewind other partitions and spoil more sums. All of them must go before
    /// a redelivery is added to one.
    #[inline]
    fn review(&mut self, cx: &mut Context<'_>) {
        while self.changes.has_changed(cx) {
            self.apply_changes();
        }
    }

    #[cold]
    fn apply_changes(&mut self) {
        *self.bounds = (self.max_keys.get(), self.max_messages.get());
        self.held.filter_map(Sum::current);
        self.census.forget();
        *self.messages = self.held.values().map(|sum| sum.acks.len()).sum();
    }
}

impl<S, T, K, KF, R> AloStream for ReduceByKey<S, T, K, KF, R>
where
    S: AloStream<Value = T>,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
    R: FnMut(T, T) -> T,
{
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let mut this = self.project();
        this.held.resume();
        loop {
            this.review(cx);
            let full = this.held.len() > this.bounds.0 || *this.messages > this.bounds.1;
            if this.input.has_ended() || full || this.held.is_due(cx) {
                let Some((_, sum)) = this.held.take_oldest() else {
                    return Poll::Ready(None);
                };
                *this.messages -= sum.acks.len();
                this.census.leave(&sum.acks);
                match sum.current().and_then(Sum::into_message) {
                    Some(message) => return Poll::Ready(Some(message)),
                    None => continue,
                }
            }
            let Poll::Ready(next) = this.input.as_mut().poll_recv(cx) else {
                ready!(this.held.poll_due(cx));
                continue;
            };
            // The revoke may have come during that very poll.
            this.review(cx);
            let Some((value, mut ack)) = next.and_then(current).map(Alo::into_parts) else {
                continue;
            };
            let key = match ack.call(|| (this.key)(&value)) {
                Ok(Some(key)) if !ack.is_retry() => key,
                Ok(_) => return Poll::Ready(Some(Alo::from_parts(value, ack))),
                Err(panic) => {
                    ack.nack(panic);
                    continue;
                }
            };
            ack.park();
            *this.messages += 1;
            this.census.enter([&ack]);
            let position = match this.held.find(&key) {
                Place::Held(position) => position,
                Place::Free(hash) => {
                    let (value, acks) = (Some(value), vec![ack]);
                    this.held.insert(hash, key, Sum { value, acks });
                    continue;
                }
            };
            let sum = this.held.get_mut(position);
            let reduced = ack.call(|| sum.value.take().map(|held| (this.reduce)(held, value)));
            sum.acks.push(ack);
            match reduced {
                Ok(value) => sum.value = value,
                Err(panic) => {
                    let acks = std::mem::take(&mut sum.acks);
                    *this.messages -= acks.len();
                    this.census.leave(&acks);
                    this.held.take(position);
                    Ack::merge(acks).nack(panic);
                }
            }
        }
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        let all = || self.held.values().flat_map(|sum| &sum.acks);
        self.census.includes(assignment, all) || self.input.holds(assignment)
    }
}
