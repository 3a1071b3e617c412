//! Holds each key's message, and lets it meet the newcomers.
//!
//! With many keys, the time goes on waiting for memory: the index, the entry, its key, the loser's
//! heap and its source's books. So messages are read in groups and each step is taken for a whole
//! group, which lets those waits overlap.

use std::collections::VecDeque;
use std::hint::black_box;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;

use super::keys::Keys;
use super::{DEFAULT_MAX_KEYS, Pick};
use crate::ack::{Census, call_in};
use crate::adapter::Assignment;
use crate::stream::lingering::{Lingering, Place};
use crate::stream::{AloStream, Input, current};
use crate::{Ack, Alo, Live, Watch};

/// Once this many keys are held, they outgrow the processor's nearest caches, and messages are
/// read `GROUP` at a time.
const MANY_KEYS: usize = 1024;
const GROUP: usize = 32;

/// A message with its key and the key's hash, unless it passes through.
type Newcomer<K, T> = (Option<(u64, K)>, Alo<T>);

/// `K` is what is stored of a key.
#[pin_project(project = Projected)]
pub(super) struct Compactor<S, T, K, P> {
    #[pin]
    pub(super) input: Input<S>,
    /// Messages that have not met `held` yet.
    read: VecDeque<Newcomer<K, T>>,
    held: Lingering<K, Alo<T>>,
    /// Of `held`.
    census: Census,
    /// The group's losers, empty between two polls. They are taken apart because an ack is an
    /// atomic write, which would wait for the writes of each drop.
    losers: (Vec<T>, Vec<Ack>),
    pick: P,
    max_keys: Live<usize>,
    bound: usize,
    changes: Watch,
    compacted: metrics::Counter,
}

impl<S: AloStream, T, K, P> Compactor<S, T, K, P> {
    pub(super) fn new(input: Input<S>, linger: Live<Duration>, pick: P) -> Self {
        Self {
            changes: Watch::new().revocations(&input.control()),
            held: Lingering::new(linger, input.control()),
            input,
            read: VecDeque::new(),
            census: Census::default(),
            losers: (Vec::new(), Vec::new()),
            pick,
            max_keys: Live::new(DEFAULT_MAX_KEYS),
            bound: DEFAULT_MAX_KEYS,
            compacted: metrics::counter!("alo_compacted_total"),
        }
    }

    pub(super) fn max_keys(mut self, keys: Live<usize>, operator: &str) -> Self {
        let setting = format!("the `max_keys` of `{operator}`");
        self.input.require_positive(&keys, &setting);
        self.changes = self.changes.value(&keys);
        self.max_keys = keys;
        self
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let held = || self.held.values().map(Alo::as_ack);
        let mut group = self.read.iter().map(|(_, message)| message.as_ack());
        self.census.includes(assignment, held)
            || group.any(|ack| ack.belongs_to(assignment))
            || self.input.holds(assignment)
    }
}

impl<S: AloStream<Value = T>, T, K, P: FnMut(&T, &T) -> Pick> Compactor<S, T, K, P> {
    pub(super) fn poll_next(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        keys: &mut impl Keys<T, Stored = K>,
    ) -> Poll<Option<Alo<T>>> {
        let mut this = self.project();
        let mut input_is_pending = false;
        this.held.resume();
        loop {
            if this.changes.has_changed(cx) {
                *this.bound = this.max_keys.get();
                this.held.filter_map(current);
                this.census.forget();
            }
            let between_reads = this.read.is_empty();
            if this.held.len() > *this.bound
                || between_reads && (this.input.has_ended() || this.held.is_due(cx))
            {
                let Some((_, winner)) = this.held.take_oldest() else {
                    return Poll::Ready(None);
                };
                this.census.leave([winner.as_ack()]);
                match current(winner) {
                    Some(winner) => return Poll::Ready(Some(winner)),
                    None => continue,
                }
            }
            if between_reads {
                // A pending input may be asking the task to yield, so it is not polled again.
                if std::mem::take(&mut input_is_pending) {
                    ready!(this.held.poll_due(cx));
                } else {
                    input_is_pending = this.poll_read(cx, keys).is_pending();
                }
                if this.read.len() > 1 {
                    // A group is worth a reading of the clock.
                    this.held.resume();
                    this.warm(keys);
                }
                continue;
            }
            let passing = this.admit_read(keys);
            this.ack_losers();
            if passing.is_some() {
                return Poll::Ready(passing);
            }
        }
    }
}

impl<S: AloStream<Value = T>, T, K, P: FnMut(&T, &T) -> Pick> Projected<'_, S, T, K, P> {
    /// Reads what is there, up to a message that passes through.
    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>, keys: &mut impl Keys<T, Stored = K>) -> Poll<()> {
        let at_once = if self.held.len() < MANY_KEYS {
            1
        } else {
            GROUP
        };
        for _ in 0..at_once {
            let Some(mut message) = ready!(self.input.as_mut().poll_recv(cx)) else {
                break;
            };
            let key = || keys.of(message.value(), self.held.hasher());
            match message.as_ack().call(key) {
                // A retry is older than its place in the stream says, so it takes no part.
                Ok(Some(key)) if !message.as_ack().is_retry() => {
                    message.as_ack_mut().park();
                    self.read.push_back((Some(key), message));
                }
                Ok(_) => {
                    self.read.push_back((None, message));
                    break;
                }
                Err(panic) => {
                    if let Some(message) = current(message) {
                        message.nack(panic);
                    }
                }
            }
        }
        Poll::Ready(())
    }

    /// Reads the entries that the group will probably meet into the processor's cache.
    #[inline(never)]
    fn warm(&self, keys: &impl Keys<T, Stored = K>) {
        let mut guesses = [None; GROUP];
        for (guess, (key, _)) in guesses.iter_mut().zip(&*self.read) {
            *guess = key.as_ref().and_then(|(hash, _)| self.held.guess(*hash));
        }
        for position in guesses.iter().flatten() {
            self.held.touch(*position, |held| {
                _ = black_box(held.as_ack().context().is_some())
            });
        }
        // A panic will come again when the message has its turn.
        let _ = call_in(None, || {
            for (guess, (key, right)) in guesses.iter().zip(&*self.read) {
                if let (Some(position), Some((_, key))) = (guess, key) {
                    let (held_key, left) = self.held.get(*position);
                    black_box(keys.same((held_key, left.value()), (key, right.value())));
                }
            }
        });
    }

    /// Lets what was read meet what is held, until there are too many keys or a message passes
    /// through.
    #[inline(never)]
    fn admit_read(&mut self, keys: &impl Keys<T, Stored = K>) -> Option<Alo<T>> {
        while self.held.len() <= *self.bound {
            let (key, right) = self.read.pop_front()?;
            if !right.as_ack().is_current() {
                right.release();
                continue;
            }
            let Some((hash, key)) = key else {
                return Some(right);
            };
            let same = |held_key: &K, left: &Alo<T>| {
                keys.same((held_key, left.value()), (&key, right.value()))
            };
            match right.as_ack().call(|| self.held.find_by(hash, same)) {
                Ok(Place::Held(position)) => self.meet(position, right),
                Ok(Place::Free(hash)) => {
                    self.census.enter([right.as_ack()]);
                    self.held.insert(hash, key, right);
                }
                Err(panic) => right.nack(panic),
            }
        }
        None
    }

    #[inline]
    fn meet(&mut self, position: usize, right: Alo<T>) {
        let left = self.held.get_mut(position);
        let mut replace = |left: &mut Alo<T>, right: Alo<T>| {
            self.census.enter([right.as_ack()]);
            self.census.leave([left.as_ack()]);
            std::mem::replace(left, right)
        };
        // The newcomer may be this very message, delivered again: acking it as the loser and then
        // releasing the winner would lose both.
        if !left.as_ack().is_current() {
            return replace(left, right).release();
        }
        let pick = || (self.pick)(left.value(), right.value());
        let loser = match right.as_ack().call(pick) {
            Ok(Pick::Left) => right,
            Ok(Pick::Right | Pick::Either) => replace(left, right),
            Err(panic) => return right.nack(panic),
        };
        let (value, ack) = loser.into_parts();
        self.losers.0.push(value);
        self.losers.1.push(ack);
    }

    #[inline(never)]
    fn ack_losers(&mut self) {
        let (values, acks) = self.losers;
        if !acks.is_empty() {
            self.compacted.increment(acks.len() as u64);
            values.clear();
            acks.drain(..).for_each(Ack::ack);
        }
    }
}
