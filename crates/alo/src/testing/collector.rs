use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Sink;
use parking_lot::Mutex;

use crate::{Alo, Error, ErrorKind};

/// An in-memory sink that confirms each message at once, unless told to hold or fail it. Clones
/// share everything.
pub struct Collector<T>(Arc<Mutex<State<T>>>);

type Condition<T> = Box<dyn Fn(&T) -> bool + Send>;

struct State<T> {
    confirmed: Vec<T>,
    unconfirmed: VecDeque<Alo<T>>,
    /// While holding: how many messages may be unconfirmed before the sink is full.
    holding: Option<usize>,
    fail_if: Option<Condition<T>>,
    wakers: Vec<Waker>,
}

impl<T> Collector<T> {
    /// An empty sink.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State {
            confirmed: Vec::new(),
            unconfirmed: VecDeque::new(),
            holding: None,
            fail_if: None,
            wakers: Vec::new(),
        })))
    }

    /// The values that have been confirmed, in order.
    pub fn values(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.0.lock().confirmed.clone()
    }

    /// How many messages wait for a confirm.
    pub fn unconfirmed(&self) -> usize {
        self.0.lock().unconfirmed.len()
    }

    /// From now on the confirm fails for values that meet `condition`, which nacks their messages.
    pub fn fail_if(&self, condition: impl Fn(&T) -> bool + Send + 'static) {
        self.0.lock().fail_if = Some(Box::new(condition));
    }

    /// Stops confirming. The sink takes up to `capacity` messages, and then pushes back.
    pub fn hold(&self, capacity: usize) {
        self.0.lock().holding = Some(capacity);
    }

    /// Confirms all that is held, and goes back to confirming at once.
    pub fn resume(&self) {
        self.0.lock().holding = None;
        while self.confirm_next() {}
    }

    /// Confirms the oldest held message, and returns whether there was one.
    pub fn confirm_next(&self) -> bool {
        self.settle_next(false)
    }

    /// Fails the confirm of the oldest held message, and returns whether there was one.
    pub fn fail_next(&self) -> bool {
        self.settle_next(true)
    }

    fn settle_next(&self, fail: bool) -> bool {
        let mut state = self.0.lock();
        let wakers = std::mem::take(&mut state.wakers);
        let next = state.unconfirmed.pop_front().map(|message| {
            let (value, ack) = message.into_parts();
            let fail = fail || state.fail_if.as_ref().is_some_and(|fails| fails(&value));
            state.confirmed.extend((!fail).then_some(value));
            (ack, fail)
        });
        drop(state);
        let found = next.is_some();
        match next {
            Some((ack, true)) => ack.nack(Error::new(ErrorKind::Sink, "the confirm failed")),
            Some((ack, false)) => ack.ack(),
            None => {}
        }
        wakers.into_iter().for_each(Waker::wake);
        found
    }

    fn poll_when(
        &self,
        cx: &mut Context<'_>,
        ready: impl Fn(&State<T>) -> bool,
    ) -> Poll<Result<(), Infallible>> {
        let mut state = self.0.lock();
        if ready(&state) {
            return Poll::Ready(Ok(()));
        }
        if !state.wakers.iter().any(|known| known.will_wake(cx.waker())) {
            state.wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl<T> Sink<Alo<T>> for Collector<T> {
    type Error = Infallible;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.poll_when(cx, |state| {
            (state.holding).is_none_or(|capacity| state.unconfirmed.len() < capacity)
        })
    }

    fn start_send(self: Pin<&mut Self>, message: Alo<T>) -> Result<(), Infallible> {
        let mut state = self.0.lock();
        state.unconfirmed.push_back(message);
        if state.holding.is_none() {
            drop(state);
            self.confirm_next();
        }
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.poll_when(cx, |state| state.unconfirmed.is_empty())
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.poll_flush(cx)
    }
}

impl<T> Clone for Collector<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Default for Collector<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Collector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
