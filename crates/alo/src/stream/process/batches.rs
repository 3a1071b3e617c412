use std::fmt;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::pool::Pool;
use super::work::BatchOutput;
use crate::adapter::Assignment;
use crate::stream::AloStream;
use crate::stream::batcher::Batcher;
use crate::{Ack, Alo, BoxError, Control, Live};

/// The least number of closed batches that may wait, by default.
const SPARE: usize = 64;

/// See [`AloStream::process_batch`].
pub type ProcessBatch<S, T, U> = ProcessBatchByKey<S, T, U, (), fn(&T) -> Option<()>>;

/// See [`AloStream::process_batch_by_key`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct ProcessBatchByKey<S, T, U, K, KF> {
    #[pin]
    batcher: Batcher<S, T, K, KF>,
    pool: Pool<K, Vec<Alo<T>>, Vec<Ack>, U>,
}

impl<S, T, U, K, KF> ProcessBatchByKey<S, T, U, K, KF>
where
    S: AloStream,
    T: Send + 'static,
    U: Send + 'static,
    K: Hash + Eq + Send + 'static,
{
    pub(in crate::stream) fn new<H, Fut, R, E>(
        batcher: Batcher<S, T, K, KF>,
        limit: Live<usize>,
        handler: H,
    ) -> Self
    where
        H: Fn(Vec<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, E>> + Send + 'static,
        R: BatchOutput<Value = U> + 'static,
        E: Into<BoxError>,
    {
        let operator = (batcher.operator, SPARE);
        let pool = Pool::new(&batcher.input, operator, limit, handler);
        Self { batcher, pool }
    }

    /// Also caps a batch in bytes: see [`Batch::max_bytes`](crate::stream::Batch::max_bytes).
    pub fn max_bytes(
        mut self,
        bytes: impl Into<Live<usize>>,
        measure: impl Fn(&T) -> usize + Send + 'static,
    ) -> Self {
        self.batcher = self.batcher.max_bytes(bytes.into(), Box::new(measure));
        self
    }

    /// How many messages all open batches hold at most: 100,000 by default, and never less than
    /// one full batch. One more closes the oldest batch early.
    pub fn max_messages(mut self, messages: impl Into<Live<usize>>) -> Self {
        self.batcher = self.batcher.max_messages(messages.into());
        self
    }

    /// How many closed batches the operator holds at most, running or waiting behind their key.
    /// The default is the limit plus 64, or twice the limit if that is more.
    pub fn capacity(mut self, batches: impl Into<Live<usize>>) -> Self {
        self.pool.set_capacity(&self.batcher.input, batches.into());
        self
    }
}

impl<S, T, U, K, KF> AloStream for ProcessBatchByKey<S, T, U, K, KF>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
{
    type Value = U;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        this.pool.poll_result(cx, |cx, staging| {
            let Some((key, batch)) = ready!(this.batcher.as_mut().poll_batch(cx)) else {
                return Poll::Ready(false);
            };
            staging.push(key, batch);
            Poll::Ready(true)
        })
    }

    fn control(&self) -> Control {
        self.batcher.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.pool.holds(assignment) || self.batcher.holds(assignment)
    }
}

impl<S: fmt::Debug, T, U, K, KF> fmt::Debug for ProcessBatchByKey<S, T, U, K, KF> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let input = &self.batcher.input;
        f.debug_tuple("ProcessBatch").field(input).finish()
    }
}
