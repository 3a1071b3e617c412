//! A handler from its first poll to its verdict.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::MutexGuard;

use super::queue::Turn;
use super::shared::{Shared, State, Suspended};
use super::work::{Acks, Deliver, Job};
use crate::ack::call_in;
use crate::{Ack, Alo, BoxError, Error, ErrorKind, decorate};

/// A handler's future, in a box that a worker uses again if the future ends at once.
pub(super) type Slot<Fut> = Pin<Box<Option<Fut>>>;

/// Polls inside the message's context. When it is ready, the future has been dropped.
#[inline]
pub(super) fn poll_handler<Fut, R, E>(
    slot: &mut Slot<Fut>,
    context: Option<&decorate::Context>,
    cx: &mut Context<'_>,
) -> Poll<Result<R, Error>>
where
    Fut: Future<Output = Result<R, E>>,
    E: Into<BoxError>,
{
    let polled = call_in(context, || {
        let future = slot.as_mut().as_pin_mut();
        let result = ready!(future.map_or(Poll::Pending, |future| future.poll(cx)));
        slot.set(None);
        Poll::Ready(result.map_err(|error| Error::wrap(ErrorKind::Handler, error)))
    });
    polled.unwrap_or_else(|panic| {
        let _ = call_in(context, || slot.set(None));
        Poll::Ready(Err(panic))
    })
}

/// A failure is nacked here, before the key's next job can start, so that under the default policy
/// that job is no longer current.
#[inline]
pub(super) fn conclude<A: Acks, R, U>(
    acks: A,
    result: Result<R, Error>,
    deliver: Deliver<A, R, U>,
    results: &mut Vec<Alo<U>>,
) {
    match result {
        Ok(output) => deliver(acks, output, results),
        Err(error) => acks.into_ack().nack(error),
    }
}

/// The task of a handler that had to wait. Its acks stay in the shared state, where a revoke can
/// find them; aborting the task releases them.
pub(super) struct Resumed<K, J: Job, U, Fut, R> {
    future: Slot<Fut>,
    context: Option<decorate::Context>,
    deliver: Deliver<J::Acks, R, U>,
    shared: Arc<Shared<K, J, J::Acks, U>>,
    /// Its place among the suspended, until it has ended.
    place: Option<usize>,
}

type Handler<Fut, A, R, U> = (Slot<Fut>, Option<decorate::Context>, Deliver<A, R, U>);

impl<K, J, U, Fut, R, E> Resumed<K, J, U, Fut, R>
where
    K: Send + 'static,
    J: Job,
    U: Send + 'static,
    Fut: Future<Output = Result<R, E>> + Send + 'static,
    R: 'static,
    E: Into<BoxError>,
{
    /// Returns with the lock held, which the worker needs next.
    pub(super) fn spawn(
        shared: &Arc<Shared<K, J, J::Acks, U>>,
        (future, context, deliver): Handler<Fut, J::Acks, R, U>,
        acks: J::Acks,
        turn: Option<Turn>,
        start: u64,
    ) -> MutexGuard<'_, State<K, J, J::Acks, U>> {
        let mut state = shared.lock();
        if state.closed {
            MutexGuard::unlocked(&mut state, || {
                let _ = call_in(context.as_ref(), || drop(future));
                acks.into_ack().release();
            });
            return state;
        }
        let place = state.suspended.insert(Suspended {
            acks,
            turn,
            start,
            task: None,
        });
        drop(state);
        let resumed = Self {
            future,
            context,
            deliver,
            shared: Arc::clone(shared),
            place: Some(place),
        };
        let task = tokio::spawn(resumed).abort_handle();

        // A sweep or a close since the handler started had no task to abort.
        let mut state = shared.lock();
        let mut abort = state.closed;
        if let Some(handler) = state.suspended.get_mut(place).filter(|h| h.start == start) {
            abort = handler.acks.as_slice().iter().any(Ack::is_cancelled);
            if !abort {
                handler.task = Some(task);
                return state;
            }
        }
        if abort {
            MutexGuard::unlocked(&mut state, || task.abort());
        }
        state
    }
}

impl<K, J: Job, U, Fut, R> Resumed<K, J, U, Fut, R> {
    fn end(&mut self, result: Option<Result<R, Error>>) {
        let handler =
            (self.place.take()).and_then(|at| self.shared.lock().suspended.try_remove(at));
        // Without an entry the operator has closed, and has released the acks.
        let Some(handler) = handler else { return };
        let mut results = Vec::new();
        match result {
            Some(result) => conclude(handler.acks, result, self.deliver, &mut results),
            None => handler.acks.into_ack().release(),
        }
        State::unlock(State::finish(&self.shared, handler.turn, &mut results));
    }
}

impl<K, J: Job, U, Fut, R, E> Future for Resumed<K, J, U, Fut, R>
where
    Fut: Future<Output = Result<R, E>>,
    E: Into<BoxError>,
{
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let result = ready!(poll_handler(&mut this.future, this.context.as_ref(), cx));
        this.end(Some(result));
        Poll::Ready(())
    }
}

impl<K, J: Job, U, Fut, R> Drop for Resumed<K, J, U, Fut, R> {
    fn drop(&mut self) {
        if self.place.is_some() {
            // The handler is gone before its key's next one can start.
            let _ = call_in(self.context.as_ref(), || self.future.set(None));
            self.end(None);
        }
    }
}
