use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;

use super::batcher::{Batcher, NoKey};
use super::{AloStream, Input};
use crate::adapter::Assignment;
use crate::{Ack, Alo, Control, Live};

/// See [`AloStream::batch`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Batch<S, T> {
    #[pin]
    batcher: Batcher<S, T, (), NoKey<T>>,
}

impl<S: AloStream, T> Batch<S, T> {
    pub(super) fn new(input: Input<S>, size: Live<usize>, linger: Live<Duration>) -> Self {
        let batcher = Batcher::new(input, "batch", size, linger, (|_| None) as NoKey<T>);
        Self { batcher }
    }

    /// Also caps a batch at `bytes`, as `measure` counts them. A message that would pass the cap
    /// starts the next batch, and one that is over the cap by itself leaves alone.
    pub fn max_bytes(
        self,
        bytes: impl Into<Live<usize>>,
        measure: impl Fn(&T) -> usize + Send + 'static,
    ) -> Self {
        let batcher = self.batcher.max_bytes(bytes.into(), Box::new(measure));
        Self { batcher }
    }
}

impl<S: AloStream<Value = T>, T> AloStream for Batch<S, T> {
    type Value = Vec<T>;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<Vec<T>>>> {
        let batch = ready!(self.project().batcher.poll_batch(cx));
        Poll::Ready(batch.map(|(_, members)| {
            let (values, acks): (_, Vec<_>) = members.into_iter().map(Alo::into_parts).unzip();
            Alo::from_parts(values, Ack::merge(acks))
        }))
    }

    fn control(&self) -> Control {
        self.batcher.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.batcher.holds(assignment)
    }
}

impl<S: fmt::Debug, T> fmt::Debug for Batch<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.batcher.input).finish()
    }
}
