//! Gathers messages into one open batch a key, with their acks still apart.

use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;

use super::lingering::{Lingering, Place};
use super::{AloStream, Input, current};
use crate::ack::Census;
use crate::adapter::Assignment;
use crate::{Alo, Control, Live, Watch};

/// Open batches hold at most this many messages between them, or one full batch if that is more.
const DEFAULT_MAX_MESSAGES: usize = 100_000;

type Measure<T> = Box<dyn Fn(&T) -> usize + Send>;

/// A key and its closed batch, which is never empty.
pub(super) type Closed<K, T> = (Option<K>, Vec<Alo<T>>);

#[pin_project]
pub(super) struct Batcher<S, T, K, KF> {
    #[pin]
    pub(super) input: Input<S>,
    open: Lingering<Option<K>, Open<T>>,
    /// The number of messages in `open`.
    messages: usize,
    /// Of `open`.
    census: Census,
    /// A message that did not fit in the batch that has just left.
    overflow: Option<(Option<K>, Option<usize>, Alo<T>)>,
    key: KF,
    pub(super) operator: &'static str,
    size: Live<usize>,
    max_bytes: Live<usize>,
    max_messages: Live<usize>,
    measure: Option<Measure<T>>,
    limits: Limits,
    changes: Watch,
    sizes: metrics::Histogram,
}

struct Open<T> {
    members: Vec<Alo<T>>,
    /// Each member's bytes, if they are measured.
    sizes: Vec<usize>,
    bytes: usize,
}

impl<T> Open<T> {
    fn new() -> Self {
        Self {
            members: Vec::new(),
            sizes: Vec::new(),
            bytes: 0,
        }
    }

    #[inline]
    fn push(&mut self, member: Alo<T>, bytes: Option<usize>) {
        self.members.push(member);
        if let Some(bytes) = bytes {
            self.sizes.push(bytes);
            self.bytes = self.bytes.saturating_add(bytes);
        }
    }

    /// Releases the members that are no longer current, and gives back the rest, if any.
    fn current(self) -> Option<Self> {
        let (mut rest, mut sizes) = (Self::new(), self.sizes.into_iter());
        for member in self.members {
            let bytes = sizes.next();
            if let Some(member) = current(member) {
                rest.push(member, bytes);
            }
        }
        (!rest.members.is_empty()).then_some(rest)
    }

    fn is_full(&self, limits: &Limits) -> bool {
        self.members.len() >= limits.size || self.bytes >= limits.bytes
    }
}

#[derive(Default)]
struct Limits {
    size: usize,
    bytes: usize,
    messages: usize,
}

impl<S: AloStream, T, K: Hash + Eq, KF> Batcher<S, T, K, KF> {
    pub(super) fn new(
        input: Input<S>,
        operator: &'static str,
        size: Live<usize>,
        linger: Live<Duration>,
        key: KF,
    ) -> Self {
        input.require_positive(&size, &format!("the size of `{operator}`"));
        Self {
            changes: Watch::new().revocations(&input.control()).value(&size),
            open: Lingering::new(linger, input.control()),
            input,
            messages: 0,
            census: Census::default(),
            overflow: None,
            key,
            operator,
            size,
            max_bytes: Live::new(usize::MAX),
            max_messages: Live::new(DEFAULT_MAX_MESSAGES),
            measure: None,
            limits: Limits::default(),
            sizes: metrics::histogram!("alo_batch_size"),
        }
    }

    pub(super) fn max_bytes(mut self, bytes: Live<usize>, measure: Measure<T>) -> Self {
        let setting = format!("the `max_bytes` of `{}`", self.operator);
        self.input.require_positive(&bytes, &setting);
        self.changes = self.changes.value(&bytes);
        (self.max_bytes, self.measure) = (bytes, Some(measure));
        self
    }

    pub(super) fn max_messages(mut self, messages: Live<usize>) -> Self {
        let setting = format!("the `max_messages` of `{}`", self.operator);
        self.input.require_positive(&messages, &setting);
        self.changes = self.changes.value(&messages);
        self.max_messages = messages;
        self
    }

    pub(super) fn control(&self) -> Control {
        self.input.control()
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let members = self.open.values().flat_map(|open| &open.members);
        let mut overflow = self.overflow.iter().map(|(.., message)| message.as_ack());
        self.census
            .includes(assignment, || members.map(Alo::as_ack))
            || overflow.any(|ack| ack.belongs_to(assignment))
            || self.input.holds(assignment)
    }
}

impl<S, T, K, KF> Batcher<S, T, K, KF>
where
    S: AloStream<Value = T>,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
{
    pub(super) fn poll_batch(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Closed<K, T>>> {
        while let Some((key, open)) = ready!(self.as_mut().poll_closed(cx)) {
            let this = self.as_mut().project();
            *this.messages -= open.members.len();
            this.census.leave(open.members.iter().map(Alo::as_ack));
            let members: Vec<_> = open.members.into_iter().filter_map(current).collect();
            if !members.is_empty() {
                this.sizes.record(members.len() as f64);
                return Poll::Ready(Some((key, members)));
            }
        }
        Poll::Ready(None)
    }

    fn poll_closed(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<(Option<K>, Open<T>)>> {
        let mut this = self.project();
        this.open.resume();
        loop {
            if this.changes.has_changed(cx) {
                let size = this.size.get();
                *this.limits = Limits {
                    size,
                    bytes: this.max_bytes.get(),
                    messages: this.max_messages.get().max(size),
                };
                this.open.filter_map(Open::current);
                this.census.forget();
                *this.messages = this.open.values().map(|open| open.members.len()).sum();
            }
            let (key, bytes, message) = if let Some((key, bytes, message)) = this.overflow.take() {
                let Some(message) = current(message) else {
                    continue;
                };
                (key, bytes, message)
            } else {
                // A batch is left full only by a live change of its limits.
                let full = *this.messages > this.limits.messages
                    || this
                        .open
                        .oldest()
                        .is_some_and(|open| open.is_full(this.limits));
                if this.input.has_ended() || full || this.open.is_due(cx) {
                    return Poll::Ready(this.open.take_oldest());
                }
                let Poll::Ready(next) = this.input.as_mut().poll_recv(cx) else {
                    ready!(this.open.poll_due(cx));
                    continue;
                };
                let Some(mut message) = next.and_then(current) else {
                    continue;
                };
                message.as_ack_mut().park();
                let read = message.as_ack().call(|| {
                    let bytes = this.measure.as_ref().map(|of| of(message.value()));
                    ((this.key)(message.value()), bytes)
                });
                match read {
                    Ok((key, bytes)) => (key, bytes, message),
                    Err(panic) => {
                        message.nack(panic);
                        continue;
                    }
                }
            };
            let position = match this.open.find(&key) {
                Place::Held(position) => {
                    let open = this.open.get_mut(position);
                    if open.is_full(this.limits)
                        || open.bytes.saturating_add(bytes.unwrap_or(0)) > this.limits.bytes
                    {
                        *this.overflow = Some((key, bytes, message));
                        return Poll::Ready(this.open.take(position));
                    }
                    position
                }
                Place::Free(hash) => this.open.insert(hash, key, Open::new()),
            };
            let open = this.open.get_mut(position);
            open.push(message, bytes);
            this.census.enter(open.members.last().map(Alo::as_ack));
            *this.messages += 1;
            if open.is_full(this.limits) {
                return Poll::Ready(this.open.take(position));
            }
        }
    }
}

/// The key closure of the operators that have none.
pub(super) type NoKey<T> = fn(&T) -> Option<()>;
