use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot;

use super::failures::Unheard;
use super::queue::{AnyQueue, Queue};
use super::ticket::Verdict;
use crate::{Ack, Error, ErrorKind};

/// The answer to a [`Producer::send`](crate::Producer::send).
#[must_use = "only this tells whether the message was written, and dropping it gives the message \
              up if the queue is full"]
pub struct Sending<R> {
    answer: oneshot::Receiver<Result<R, Unheard>>,
    /// Its queue and its number there, if it has had to wait for room.
    waiting: Option<(Arc<dyn AnyQueue>, u64)>,
}

impl<R: Send + 'static> Sending<R> {
    pub(super) fn start<M: Send + 'static>(queue: &Arc<Queue<M, R>>, outgoing: M) -> Self {
        let (tell, answer) = oneshot::channel();
        let failures = Arc::clone(&queue.failures);
        let token = Arc::clone(&queue.sends);
        let hear = move |_, verdict| {
            drop(token);
            let _ = tell.send(match verdict {
                Verdict::Written(receipt) => Ok(receipt),
                Verdict::Refused(error) | Verdict::Unconfirmed(error) => Err(failures.add(error)),
            });
        };
        let number = queue.join(outgoing, Ack::inert(), Box::new(hear));
        let waiting = number.map(|number| (Arc::clone(queue) as _, number));
        Self { answer, waiting }
    }
}

impl<R> Future for Sending<R> {
    type Output = Result<R, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = ready!(self.answer.poll_unpin(cx));
        self.waiting = None;
        Poll::Ready(match answer {
            Ok(answer) => answer.map_err(Unheard::hear),
            Err(_) => Err(Error::new(
                ErrorKind::Panic,
                "the producer panicked over the message",
            )),
        })
    }
}

impl<R> Drop for Sending<R> {
    fn drop(&mut self) {
        if let Some((queue, number)) = self.waiting.take() {
            queue.abandon(number);
        }
    }
}

impl<R> fmt::Debug for Sending<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
