use std::collections::VecDeque;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;

use super::lingering::{Lingering, Place};
use super::macros::debug_input;
use super::{AloStream, Input, current};
use crate::adapter::Assignment;
use crate::{Alo, Control, Live, Watch};

pub(super) const DEFAULT_MAX_KEYS: usize = 250_000;

/// Once the held keys outgrow the processor's nearest caches, messages are read `READ` at a time,
/// so that their keys can be [looked up together](Lingering::warm).
const MANY_KEYS: usize = 1024;
const READ: usize = 32;

type Hashed<K> = (u64, K);

/// Which of two messages with the same key [`AloStream::compact`] keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    /// The message that is held.
    Left,
    /// The newcomer.
    Right,
    /// It does not matter, so the newcomer.
    Either,
}

/// See [`AloStream::compact`].
#[pin_project(project = Projected)]
#[must_use = "streams do nothing unless they are run"]
pub struct Compact<S, T, K, KF, P> {
    #[pin]
    input: Input<S>,
    /// Messages that have not met `held` yet.
    read: VecDeque<(Option<Hashed<K>>, Alo<T>)>,
    held: Lingering<K, Alo<T>>,
    key: KF,
    pick: P,
    max_keys: Live<usize>,
    bound: usize,
    changes: Watch,
    compacted: metrics::Counter,
}

debug_input!(Compact<S, T, K, KF, P>);

impl<S: AloStream, T, K: Hash + Eq, KF, P> Compact<S, T, K, KF, P> {
    pub(super) fn new(input: Input<S>, linger: Live<Duration>, key: KF, pick: P) -> Self {
        Self {
            changes: Watch::new().revocations(&input.control()),
            input,
            read: VecDeque::new(),
            held: Lingering::new(linger),
            key,
            pick,
            max_keys: Live::new(DEFAULT_MAX_KEYS),
            bound: DEFAULT_MAX_KEYS,
            compacted: metrics::counter!("alo_compacted_total"),
        }
    }

    /// How many keys are held at most: 250,000 by default. One more sends the oldest on early.
    pub fn max_keys(mut self, keys: impl Into<Live<usize>>) -> Self {
        self.max_keys = keys.into();
        (self.input).require_positive(&self.max_keys, "the `max_keys` of `compact`");
        self.changes = self.changes.value(&self.max_keys);
        self
    }
}

impl<S, T, K, KF, P> Projected<'_, S, T, K, KF, P>
where
    S: AloStream<Value = T>,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
{
    /// Reads what is there, up to a message that passes through.
    #[inline]
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let at_once = if self.held.len() < MANY_KEYS { 1 } else { READ };
        for _ in 0..at_once {
            let Some(next) = ready!(self.input.as_mut().poll_recv(cx)) else {
                break;
            };
            let Some(mut message) = current(next) else {
                continue;
            };
            match message.as_ack().call(|| (self.key)(message.value())) {
                // A retry is older than its place in the stream says, so it takes no part.
                Ok(Some(key)) if !message.as_ack().is_retry() => {
                    message.as_ack_mut().park();
                    let key = Some((self.held.hash(&key), key));
                    self.read.push_back((key, message));
                }
                Ok(_) => {
                    self.read.push_back((None, message));
                    break;
                }
                Err(panic) => message.nack(panic),
            }
        }
        Poll::Ready(())
    }
}

impl<S, T, K, KF, P> AloStream for Compact<S, T, K, KF, P>
where
    S: AloStream<Value = T>,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
    P: FnMut(&T, &T) -> Pick,
{
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let mut this = self.project();
        let mut input_is_pending = false;
        loop {
            if this.changes.has_changed(cx) {
                *this.bound = this.max_keys.get();
                this.held.filter_map(current);
            }
            let between_reads = this.read.is_empty();
            if this.held.len() > *this.bound
                || between_reads && (this.input.has_ended() || this.held.is_due(cx))
            {
                let Some((_, winner)) = this.held.take_oldest() else {
                    return Poll::Ready(None);
                };
                match current(winner) {
                    Some(winner) => return Poll::Ready(Some(winner)),
                    None => continue,
                }
            }
            let Some((key, right)) = this.read.pop_front() else {
                // A pending input may be asking the task to yield, so it is not polled again.
                if std::mem::take(&mut input_is_pending) {
                    ready!(this.held.poll_due(cx));
                } else {
                    input_is_pending = this.poll_read(cx).is_pending();
                }
                if this.read.len() > 1 {
                    let keys = this.read.iter().filter_map(|(key, _)| key.as_ref());
                    this.held.warm(keys);
                }
                continue;
            };
            let Some(right) = current(right) else {
                continue;
            };
            let Some((hash, key)) = key else {
                return Poll::Ready(Some(right));
            };
            let left = match this.held.find_hashed(hash, &key) {
                Place::Held(position) => this.held.get_mut(position),
                Place::Free(hash) => {
                    this.held.insert(hash, key, right);
                    continue;
                }
            };
            // The newcomer may be this very message, delivered again: acking it as the loser and
            // then releasing the winner would lose both.
            if !left.as_ack().is_current() {
                std::mem::replace(left, right).release();
                continue;
            }
            let pick = (right.as_ack()).call(|| (this.pick)(left.value(), right.value()));
            match pick {
                Ok(Pick::Left) => right.ack(),
                Ok(Pick::Right | Pick::Either) => std::mem::replace(left, right).ack(),
                Err(panic) => {
                    right.nack(panic);
                    continue;
                }
            }
            this.compacted.increment(1);
        }
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        let read = self.read.iter().map(|(_, message)| message);
        (read.chain(self.held.values())).any(|held| held.as_ack().belongs_to(assignment))
            || self.input.holds(assignment)
    }
}
