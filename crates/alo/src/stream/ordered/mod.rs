//! `process_ordered`: the pool of `process`, between a stage that numbers messages and one that
//! puts their results back in order.
//!
//! `numbered` gives each message a place in the `sequence`, and sends it into the pool with an ack
//! that stands in for its own. However the message ends in there, the stand-in tells the sequence:
//!
//! - A **result** comes out of the pool, and the operator acks the stand-in. That only gives the
//!   message's own ack back, so later stages see nothing of the detour, and a nack of theirs that
//!   will fail the source does not wait.
//! - A **nack or a release** is passed on first, and the place becomes a gap afterwards. So whoever
//!   finds the gap also finds the failure or the rewind that came of it.
//! - A **revoke** makes a gap at once, also of a message whose handler still has its grace period.

mod numbered;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::TryFutureExt;
use parking_lot::Mutex;
use pin_project::pin_project;

use self::numbered::Numbered;
use super::batcher::NoKey;
use super::macros::debug_input;
use super::sequence::{First, Place, Sequence};
use super::{AloStream, Input, Process};
use crate::adapter::Assignment;
use crate::{Alo, BoxError, Control, Live, Watch};

/// The least number of results that may wait, by default.
const SPARE: usize = 4096;

type Handled<S, T, U> = Process<Numbered<S, U>, (u64, T), (u64, U)>;

/// See [`AloStream::process_ordered`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct ProcessOrdered<S, T, U> {
    #[pin]
    input: Input<Handled<S, T, U>>,
    sequence: Owner<U>,
    limit: Live<usize>,
    capacity: Option<Live<usize>>,
    /// Apart from `revocations`, so that a new limit costs no look at the results.
    settings: Watch,
    revocations: Watch,
    /// No result leaves any more.
    halted: bool,
}

debug_input!(ProcessOrdered<S, T, U>);

/// Releases the waiting results when it is dropped, though a handler may still share the sequence.
struct Owner<U>(Arc<Mutex<Sequence<U>>>);

impl<U> Drop for Owner<U> {
    fn drop(&mut self) {
        let waiting = self.0.lock().give_up(|_| true);
        waiting.into_iter().for_each(Alo::release);
    }
}

impl<S: AloStream<Value = T>, T: Send + 'static, U: Send + 'static> ProcessOrdered<S, T, U> {
    pub(super) fn new<H, Fut, E>(input: Input<S>, limit: Live<usize>, handler: H) -> Self
    where
        H: Fn(T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let sequence = Arc::default();
        let revocations = Watch::new().revocations(&input.control());
        let handled = Process::new(
            Input::new(Numbered::new(input, Arc::clone(&sequence))),
            "process_ordered",
            limit.clone(),
            (|_| None) as NoKey<_>,
            move |(number, value)| handler(value).map_ok(move |result| (number, result)),
        );
        Self {
            input: Input::new(handled),
            sequence: Owner(sequence),
            settings: Watch::new().value(&limit),
            limit,
            capacity: None,
            revocations,
            halted: false,
        }
    }

    /// How far the operator reads past the oldest message that has not left, that one included. The
    /// default is the limit plus 4,096, or twice the limit if that is more. At this bound nothing
    /// more is read.
    pub fn capacity(mut self, messages: impl Into<Live<usize>>) -> Self {
        let capacity = messages.into();
        (self.input).require_positive(&capacity, "the `capacity` of `process_ordered`");
        self.settings = self.settings.value(&capacity);
        self.capacity = Some(capacity);
        self
    }
}

impl<S, T, U> AloStream for ProcessOrdered<S, T, U>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    U: Send + 'static,
{
    type Value = U;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        let sequence = &*this.sequence.0;
        if this.settings.has_changed(cx) {
            let limit = this.limit.get();
            let default = limit.saturating_add(limit.max(SPARE));
            let capacity = this.capacity.as_ref().map_or(default, Live::get);
            // A capacity of zero has failed the pipeline, whose end must still be read.
            sequence.lock().set_capacity(capacity.max(1));
        }
        loop {
            if this.revocations.has_changed(cx) {
                let stale = sequence.lock().give_up(Place::is_stale);
                stale.into_iter().for_each(Alo::release);
            }
            let first = sequence.lock().take_first(cx.waker());
            match first {
                First::Nothing if this.input.has_ended() => return Poll::Ready(None),
                First::Unfinished if this.input.has_ended() => return Poll::Pending,
                First::Nothing | First::Unfinished => {
                    if let Some(result) = ready!(this.input.as_mut().poll_recv(cx)) {
                        let ((number, value), stand_in) = result.into_parts();
                        let _unwanted = sequence.lock().set_value(number, value);
                        stand_in.ack();
                    }
                }
                first => {
                    if let Some(result) = first.pass(this.halted, &this.input) {
                        return Poll::Ready(Some(result));
                    }
                }
            }
        }
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        let is_waiting = self.sequence.0.lock().holds(assignment);
        is_waiting || self.input.holds(assignment)
    }
}
