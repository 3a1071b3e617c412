//! `publish`: each message goes through a producer, and on with its receipt.
//!
//! A shadow of the message's ack travels with what is written for it, so the broker's sink sees
//! whether it is current. The ack itself waits in the `flight`, where a refusal nacks it at once,
//! whatever later stages do, and from where it can be released though the producer lives on.

mod flight;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use self::flight::Flight;
use super::macros::debug_input;
use super::sequence::{First, Place};
use super::{AloStream, Input};
use crate::adapter::Assignment;
use crate::producer::{Queue, Verdict};
use crate::{Ack, Alo, BoxError, Control, Error, Live, Producer, Watch};

/// Each value is held too, and its size is unknown.
const CAPACITY: usize = 4096;

/// What the closure of [`publish`](AloStream::publish) may return: the message to write, or a
/// `Result` of one, whose error nacks.
pub trait PublishOutput<M> {
    /// The message to write.
    fn into_outgoing(self) -> Result<M, BoxError>;
}

impl<M> PublishOutput<M> for M {
    fn into_outgoing(self) -> Result<M, BoxError> {
        Ok(self)
    }
}

impl<M, E: Into<BoxError>> PublishOutput<M> for Result<M, E> {
    fn into_outgoing(self) -> Result<M, BoxError> {
        self.map_err(Into::into)
    }
}

/// See [`AloStream::publish`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Publish<S, T, M, R, F> {
    #[pin]
    input: Input<S>,
    outlet: Outlet<T, M, R>,
    outgoing: F,
    capacity: Live<usize>,
    settings: Watch,
    revocations: Watch,
    /// Nothing is sent and no result leaves any more.
    halted: bool,
}

debug_input!(Publish<S, T, M, R, F>);

/// The operator's side of its producer. Dropping it releases its messages.
struct Outlet<T, M, R> {
    flight: Arc<Flight<(T, R)>>,
    queue: Arc<Queue<M, R>>,
    /// `None` once the stream is ending.
    producer: Option<Producer<M, R>>,
    was_last_clone: bool,
    /// The number of the message that may be waiting for room. There is never a second.
    waiting: Option<u64>,
}

impl<T, M, R> Outlet<T, M, R> {
    fn withdraw(&mut self, unwanted: impl FnOnce(&Ack) -> bool) {
        let number = self.waiting;
        if let Some(settle) = number.and_then(|number| self.queue.withdraw(number, unwanted)) {
            settle(Verdict::Unconfirmed(Error::released()));
        }
    }

    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(number) = self.waiting {
            ready!(self.queue.poll_admitted(number, cx));
            self.waiting = None;
        }
        // No waker is needed: only a result that leaves makes room.
        match self.flight.is_full() {
            true => Poll::Pending,
            false => Poll::Ready(()),
        }
    }

    /// Waits also for writes whose results are unwanted, or one could land behind the next
    /// pipeline's. A producer that nobody else has is closed, as a sink would be.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        ready!(self.flight.poll_landed(cx));
        if let Some(producer) = self.producer.take() {
            self.was_last_clone = producer.let_go();
        }
        match self.was_last_clone {
            true => self.queue.poll_closed(cx),
            false => Poll::Ready(()),
        }
    }
}

impl<T: Send + 'static, M, R: Send + 'static> Outlet<T, M, R> {
    fn send(&mut self, value: T, outgoing: M, mut ack: Ack) {
        // The sink starts it. Until then it only waits.
        ack.park();
        let shadow = ack.shadow();
        let number = self.flight.depart(ack, (self.queue.size)(&outgoing));
        let flight = Arc::clone(&self.flight);
        let token = Arc::clone(&self.queue.publishes);
        let hear = move |shadow: Ack, verdict| {
            drop(token);
            shadow.release();
            flight.land(number, verdict, |receipt| (value, receipt));
        };
        self.waiting = self.queue.join(outgoing, shadow, Box::new(hear));
    }
}

impl<T, M, R> Drop for Outlet<T, M, R> {
    fn drop(&mut self) {
        self.withdraw(|_| true);
        self.flight.give_up(|_| true);
        self.flight.recall(|_| true);
    }
}

impl<S, T, M, R, F> Publish<S, T, M, R, F>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    R: Send + 'static,
{
    pub(super) fn new(input: Input<S>, producer: Producer<M, R>, outgoing: F) -> Self {
        let (queue, control) = (Arc::clone(producer.queue()), input.control());
        let because = "a producer's writes are not in the transaction: give them to its sink";
        control.refuse_in_transactions("`publish`", because);
        let flight = Arc::new(Flight::new(control.clone(), queue.system));
        queue.add_onlooker(Arc::downgrade(&flight) as _);
        Self {
            input,
            outlet: Outlet {
                flight,
                queue,
                producer: Some(producer),
                was_last_clone: false,
                waiting: None,
            },
            outgoing,
            capacity: CAPACITY.into(),
            settings: Watch::new(),
            revocations: Watch::new().revocations(&control),
            halted: false,
        }
    }

    /// How far the operator reads past the oldest message that has not left, that one included:
    /// 4,096 by default. It also reads no more while what was written for these passes 64 MiB, or
    /// the producer's queue is full.
    pub fn capacity(mut self, messages: impl Into<Live<usize>>) -> Self {
        self.capacity = messages.into();
        (self.input).require_positive(&self.capacity, "the `capacity` of `publish`");
        self.settings = self.settings.value(&self.capacity);
        self
    }
}

impl<S, T, M, R, F, O> AloStream for Publish<S, T, M, R, F>
where
    S: AloStream<Value = T>,
    T: Send + 'static,
    R: Send + 'static,
    F: FnMut(&T) -> O,
    O: PublishOutput<M>,
{
    type Value = (T, R);

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<(T, R)>>> {
        let mut this = self.project();
        let outlet = this.outlet;
        if this.settings.has_changed(cx) {
            // A capacity of zero has failed the pipeline, whose end must still be read.
            outlet.flight.set_capacity(this.capacity.get().max(1));
        }
        loop {
            if this.revocations.has_changed(cx) {
                *this.halted |= this.input.has_failed();
                outlet.withdraw(|ack| *this.halted || !ack.is_current());
                outlet.flight.give_up(Place::is_stale);
                outlet.flight.recall(Ack::is_cancelled);
            }
            match outlet.flight.take_first(cx.waker()) {
                First::Nothing if this.input.has_ended() => {
                    return outlet.poll_end(cx).map(|()| None);
                }
                First::Unfinished if this.input.has_ended() => return Poll::Pending,
                First::Nothing | First::Unfinished => {}
                first => match first.pass(this.halted, &this.input) {
                    Some(result) => return Poll::Ready(Some(result)),
                    None => continue,
                },
            }
            if !*this.halted {
                ready!(outlet.poll_room(cx));
            }
            let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) else {
                continue;
            };
            let (value, ack) = message.into_parts();
            if *this.halted || !ack.is_current() {
                ack.release();
                continue;
            }
            match ack.call(|| (this.outgoing)(&value).into_outgoing()) {
                Ok(Ok(outgoing)) => outlet.send(value, outgoing, ack),
                Ok(Err(error)) => ack.nack(error),
                Err(panic) => ack.nack(panic),
            }
        }
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.outlet.flight.holds(assignment) || self.input.holds(assignment)
    }
}
