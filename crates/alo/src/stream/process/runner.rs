//! What it takes to start a handler and to give its verdict, on whichever task does so.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::MutexGuard;

use super::shared::{Shared, State};
use super::work::{Acks, Deliver, Job};
use crate::ack::call_in;
use crate::{Alo, BoxError, Control, Error, ErrorKind, decorate};

/// A handler's future, in a box that is used again for the next one.
pub(super) type Slot<Fut> = Pin<Box<Option<Fut>>>;

/// One for each operator.
pub(super) struct Runner<K, J: Job, U, H, R> {
    pub(super) shared: Arc<Shared<K, J, J::Acks, U>>,
    pub(super) handler: H,
    pub(super) deliver: Deliver<J::Acks, R, U>,
    pub(super) control: Control,
    /// Whether the runtime has several threads.
    pub(super) has_peers: bool,
}

impl<K, J: Job, U, H, R> Runner<K, J, U, H, R> {
    /// Unlocks and wakes the others, on a task that is about to start a handler.
    #[inline]
    pub(super) fn unlock_to_start(&self, state: MutexGuard<'_, State<K, J, J::Acks, U>>) {
        if State::unlock(state) && self.has_peers {
            // tokio keeps the task that was woken last for this thread, where a handler that
            // computes for long would hold it up. An empty task takes that place.
            tokio::spawn(async {});
        }
    }

    /// Starts a job. If its handler has to wait, that is left in `slot` and the acks come back.
    #[inline]
    pub(super) fn start<Fut, E>(
        &self,
        job: J,
        slot: &mut Slot<Fut>,
        results: &mut Vec<Alo<U>>,
        cx: &mut Context<'_>,
    ) -> Option<(J::Acks, Option<decorate::Context>)>
    where
        H: Fn(J::Input) -> Fut,
        Fut: Future<Output = Result<R, E>>,
        E: Into<BoxError>,
    {
        let (input, acks, context) = job.start()?;
        let create = || slot.set(Some((self.handler)(input)));
        if let Err(panic) = call_in(context.as_ref(), create) {
            acks.into_ack().nack(panic);
            return None;
        }
        match poll_handler(slot, context.as_ref(), cx) {
            Poll::Pending => Some((acks, context)),
            Poll::Ready(result) => {
                self.conclude(acks, result, results);
                None
            }
        }
    }

    /// A failure is nacked here, before the key's next job can start, so that under the default
    /// policy that job is no longer current.
    #[inline]
    pub(super) fn conclude(
        &self,
        acks: J::Acks,
        result: Result<R, Error>,
        results: &mut Vec<Alo<U>>,
    ) {
        match result {
            Ok(output) => (self.deliver)(acks, output, results),
            Err(error) => acks.into_ack().nack(error),
        }
    }

    /// For a task that ends before its work does, which would leave jobs waiting for ever.
    pub(super) fn give_up(&self) {
        if !self.shared.lock().closed {
            let text = "a worker that runs handlers has ended: \
                        its runtime shut down, or a key's or a value's own code panicked";
            self.control.fail(Error::new(ErrorKind::Panic, text));
            State::close(&self.shared);
        }
    }
}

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
