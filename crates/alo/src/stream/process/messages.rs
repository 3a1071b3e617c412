use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::pool::Pool;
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
        K: Eq,
        H: Fn(T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<U, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let pool = Pool::new(&input, (operator, SPARE), limit, handler);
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

impl<S: AloStream<Value = T>, T: Send + 'static, U, K: Hash, KF> ProcessByKey<S, T, U, K, KF> {
    /// `make_key` gets the key closure, a value, and the spent keys that it may write over.
    #[inline]
    fn poll_keyed(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        make_key: impl Fn(&mut KF, &T, &mut Vec<K>) -> Option<K>,
    ) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        this.pool.poll_result(cx, |cx, staging| {
            let Some(mut message) = ready!(this.input.as_mut().poll_recv(cx)) else {
                return Poll::Ready(false);
            };
            message.as_ack_mut().park();
            let key = || make_key(this.key, message.value(), &mut staging.spent);
            match message.as_ack().call(key) {
                Ok(key) => staging.push(key, message),
                Err(panic) => message.nack(panic),
            }
            Poll::Ready(true)
        })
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
        self.poll_keyed(cx, |key, value, _| key(value))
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

/// See [`AloStream::process_by_key_ref`]. `K` is the owned form of the key.
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct ProcessByKeyRef<S, T, U, K, KF> {
    #[pin]
    inner: ProcessByKey<S, T, U, K, KF>,
}

impl<S: AloStream, T: Send + 'static, U: Send + 'static, K: Send + 'static, KF>
    ProcessByKeyRef<S, T, U, K, KF>
{
    pub(in crate::stream) fn new(inner: ProcessByKey<S, T, U, K, KF>) -> Self {
        inner.pool.reuse_keys();
        Self { inner }
    }

    /// How many messages the operator holds at most: see [`ProcessByKey::capacity`].
    pub fn capacity(self, messages: impl Into<Live<usize>>) -> Self {
        let inner = self.inner.capacity(messages);
        Self { inner }
    }
}

impl<S, T, U, K, Q, KF> AloStream for ProcessByKeyRef<S, T, U, K, KF>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    K: Hash + Eq,
    Q: ToOwned<Owned = K> + ?Sized,
    KF: FnMut(&T) -> Option<&Q>,
{
    type Value = U;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        // The handler takes the value, so the key that holds its successors back must be a copy.
        self.project().inner.poll_keyed(cx, |key, value, spent| {
            let key = key(value)?;
            let Some(mut copy) = spent.pop() else {
                return Some(key.to_owned());
            };
            key.clone_into(&mut copy);
            Some(copy)
        })
    }

    fn control(&self) -> Control {
        self.inner.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.inner.pool.holds(assignment) || self.inner.input.holds(assignment)
    }
}

impl<S: std::fmt::Debug, T, U, K, KF> std::fmt::Debug for ProcessByKeyRef<S, T, U, K, KF> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}
