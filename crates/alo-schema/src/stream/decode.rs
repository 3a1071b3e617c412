use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use alo::adapter::Assignment;
use alo::stream::Input;
use alo::{Alo, AloStream, Control, Error, Message};
use pin_project::pin_project;

use super::fetching::Fetching;
use super::left::Left;
use crate::frame::Part;
use crate::reader::{Attempt, Decoders};
use crate::{Format, Registry};

/// Makes the output from a record and what was decoded of it.
type Finish<M, T, U> = fn(M, Option<T>) -> Result<U, Error>;

/// What the operators of [`SchemaStream`](crate::SchemaStream) return: the messages of `S`, with a
/// `T` decoded from each, as `U`.
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Decode<S: AloStream, T, U> {
    #[pin]
    input: Input<S>,
    /// Nothing more is taken from the input meanwhile, which keeps the order.
    waiting: Option<(Alo<S::Value>, Fetching)>,
    too_late: Option<Left>,
    registry: Registry,
    decoders: Decoders<T>,
    part: Part,
    finish: Finish<S::Value, T, U>,
}

impl<S: AloStream<Value: Message>, T, U> Decode<S, T, U> {
    pub(super) fn new(
        stream: S,
        registry: &Registry,
        format: Format<T>,
        part: Part,
        finish: Finish<S::Value, T, U>,
    ) -> Self {
        Self {
            input: Input::new(stream),
            waiting: None,
            too_late: None,
            registry: registry.clone(),
            decoders: Decoders::new(registry, format),
            part,
            finish,
        }
    }

    /// Ends the wait of the message that waits. It is given back if its schema has come.
    #[cold]
    fn poll_waiting(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        let this = self.project();
        let Some((message, mut fetching)) = this.waiting.take() else {
            return Poll::Ready(None);
        };
        if !message.as_ack().is_current() {
            message.release();
            return Poll::Ready(None);
        }
        match fetching.poll(cx) {
            Poll::Pending => {
                *this.waiting = Some((message, fetching));
                return Poll::Pending;
            }
            Poll::Ready(Some(Ok(schema))) => {
                this.decoders.learn(fetching.id, schema);
                return Poll::Ready(Some(message));
            }
            Poll::Ready(Some(Err(error))) if error.is_fatal() => {
                this.input.control().fail(error);
                message.release();
            }
            Poll::Ready(Some(Err(error))) => message.nack(error),
            Poll::Ready(None) => *this.too_late = Some(Left::new(message, &this.input.control())),
        }
        Poll::Ready(None)
    }
}

impl<S: AloStream<Value: Message>, T, U> AloStream for Decode<S, T, U> {
    type Value = U;

    #[inline]
    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        loop {
            let resumed = match self.waiting {
                Some(_) => ready!(self.as_mut().poll_waiting(cx)),
                None => None,
            };
            let mut this = self.as_mut().project();
            if let Some(too_late) = this.too_late {
                return too_late.poll_rest(this.input, cx).map(|()| None);
            }
            let mut message = match resumed {
                Some(message) => message,
                None => match ready!(this.input.as_mut().poll_recv(cx)) {
                    Some(message) => message,
                    None => return Poll::Ready(None),
                },
            };
            let attempt = || this.decoders.decode(message.value(), *this.part);
            match message.as_ack().call(attempt).flatten() {
                Ok(Attempt::Decoded(value)) => {
                    let (record, ack) = message.into_parts();
                    match (this.finish)(record, value) {
                        Ok(output) => return Poll::Ready(Some(Alo::from_parts(output, ack))),
                        Err(error) => ack.nack(error),
                    }
                }
                Ok(Attempt::Needs(id)) => {
                    message.as_ack_mut().park();
                    let fetching = Fetching::start(this.registry, id, this.input.control());
                    *this.waiting = Some((message, fetching));
                }
                Err(error) => message.nack(error),
            }
        }
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        (self.waiting.iter()).any(|(message, _)| message.as_ack().belongs_to(assignment))
            || self.too_late.iter().any(|left| left.holds(assignment))
            || self.input.holds(assignment)
    }
}

impl<S: AloStream + fmt::Debug, T, U> fmt::Debug for Decode<S, T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decode")
            .field("input", &self.input)
            .field("registry", &self.registry)
            .finish_non_exhaustive()
    }
}
