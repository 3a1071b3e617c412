use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::pool::Pool;
use super::work::deliver_one;
use crate::adapter::Assignment;
use crate::stream::{AloStream, Input};
use crate::{Ack, Alo, BoxError, Control, Live};

/// The least number of messages that may wait, by default.
const SPARE: usize = 4096;

/// See [`AloStream::process`].
pub type Process<S, T, U> = ProcessByKey<S, T, U, (), fn(&T) -> Option<()>>;

/// See [`AloStream::process_by_key`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct ProcessByKey<S, T, U, K, KF> {
    #[pin]
    input: Input<S>,
    pool: Pool<K, Alo<T>, Ack, U>,
    key: KF,
}

impl<S: AloStream, T: Send + 'static, U: Send + 'static, K: Send + 'static, KF>
    ProcessByKey<S, T, U, K, KF>
{
    pub(in crate::stream) fn new<H, Fut, E>(
        input: Input<S>,
        operator: &'static str,
        limit: Live<usize>,
        key: KF,
        handler: H,
    ) -> Self
    where
        H: Fn(T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let pool = Pool::new(&input, (operator, SPARE), limit, handler, deliver_one);
        Self { input, pool, key }
    }

    /// How many messages the operator holds at most, running or waiting behind their key. The
    /// default is the limit plus 4,096, or twice the limit if that is more. At this bound nothing
    /// more is read, so a slow key holds up the others.
    pub fn capacity(mut self, messages: impl Into<Live<usize>>) -> Self {
        self.pool.set_capacity(&self.input, messages.into());
        self
    }
}

impl<S, T, U, K, KF> AloStream for ProcessByKey<S, T, U, K, KF>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    K: Hash + Eq,
    KF: FnMut(&T) -> Option<K>,
{
    type Value = U;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        this.pool.poll_result(cx, |cx| {
            while let Some(mut message) = ready!(this.input.as_mut().poll_recv(cx)) {
                message.as_ack_mut().park();
                match message.as_ack().call(|| (this.key)(message.value())) {
                    Ok(key) => return Poll::Ready(Some((key, message))),
                    Err(panic) => message.nack(panic),
                }
            }
            Poll::Ready(None)
        })
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.pool.holds(assignment) || self.input.holds(assignment)
    }
}

impl<S: std::fmt::Debug, T, U, K, KF> std::fmt::Debug for ProcessByKey<S, T, U, K, KF> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Process").field(&self.input).finish()
    }
}
