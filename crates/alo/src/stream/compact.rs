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
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Compact<S, T, K, KF, P> {
    #[pin]
    input: Input<S>,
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
        loop {
            if this.changes.has_changed(cx) {
                *this.bound = this.max_keys.get();
                this.held.filter_map(current);
            }
            if this.input.has_ended() || this.held.len() > *this.bound || this.held.is_due(cx) {
                let Some((_, winner)) = this.held.take_oldest() else {
                    return Poll::Ready(None);
                };
                match current(winner) {
                    Some(winner) => return Poll::Ready(Some(winner)),
                    None => continue,
                }
            }
            let Poll::Ready(next) = this.input.as_mut().poll_recv(cx) else {
                ready!(this.held.poll_due(cx));
                continue;
            };
            let Some(mut right) = next.and_then(current) else {
                continue;
            };
            let key = match right.as_ack().call(|| (this.key)(right.value())) {
                // A retry is older than its place in the stream says, so it takes no part.
                Ok(Some(key)) if !right.as_ack().is_retry() => key,
                Ok(_) => return Poll::Ready(Some(right)),
                Err(panic) => {
                    right.nack(panic);
                    continue;
                }
            };
            right.as_ack_mut().park();
            let left = match this.held.find(&key) {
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
        (self.held.values()).any(|held| held.as_ack().belongs_to(assignment))
            || self.input.holds(assignment)
    }
}
