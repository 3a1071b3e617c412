//! The ways in and out: to and from a plain `Stream`, by hand, and boxed.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;
use pin_project::pin_project;

use super::macros::delegate_to_input;
use super::{AloStream, Input};
use crate::adapter::{Assignment, Intake, Link};
use crate::{Alo, BoxError, Control, Error, ErrorKind};

impl<S, T> AloStream for S
where
    S: Stream<Item = Alo<T>>,
{
    type Value = T;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        self.poll_next(cx)
    }

    /// A plain stream has no sources. The first operator put on it, or [`from_stream`], adds one.
    fn control(&self) -> Control {
        Control::default()
    }
}

/// Puts a plain stream of messages on the same footing as a broker's source: it gets a working
/// [`Control`], and its `map` and `filter` no longer clash with `StreamExt`'s.
///
/// ```
/// use alo::{Alo, AloStream};
/// use futures::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), alo::Error> {
/// let messages = (1..=3).map(|n| Alo::with_callbacks(n, move || println!("{n} done"), |_| {}));
/// alo::from_stream(futures::stream::iter(messages)).map(|n| println!("{n}")).run().await?;
/// # Ok(()) }
/// ```
pub fn from_stream<S, T>(stream: S) -> FromStream<S>
where
    S: Stream<Item = Alo<T>>,
{
    let input = Input::new(stream);
    FromStream { input }
}

/// See [`from_stream`].
#[pin_project]
#[derive(Debug)]
#[must_use = "streams do nothing unless they are run"]
pub struct FromStream<S> {
    #[pin]
    input: Input<S>,
}

impl<S: AloStream> FromStream<S> {
    /// Says that the messages come from the sources behind `control`, as after
    /// [`into_stream`](AloStream::into_stream), so that a terminal stops them and waits for their
    /// last commit.
    pub fn controlled_by(self, control: Control) -> Self {
        let input = Input::with_control(self.input.into_inner(), control);
        Self { input }
    }
}

impl<S: AloStream> AloStream for FromStream<S> {
    type Value = S::Value;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        self.project().input.poll_recv(cx)
    }

    delegate_to_input!();
}

/// As [`from_stream`], for a stream that can fail. Its first error fails the pipeline.
pub fn try_from_stream<S, T, E>(stream: S) -> TryFromStream<S>
where
    S: Stream<Item = Result<Alo<T>, E>>,
    E: Into<BoxError>,
{
    let (link, intake) = Link::new();
    link.close(Ok(()));
    TryFromStream {
        control: intake.control(),
        intake: Some(intake),
        stream,
    }
}

/// See [`try_from_stream`].
#[pin_project]
#[derive(Debug)]
#[must_use = "streams do nothing unless they are run"]
pub struct TryFromStream<S> {
    intake: Option<Intake>,
    #[pin]
    stream: S,
    control: Control,
}

impl<S> TryFromStream<S> {
    /// See [`FromStream::controlled_by`].
    pub fn controlled_by(mut self, control: Control) -> Self {
        if !control.sources().is_empty() {
            (self.intake, self.control) = (None, control);
        }
        self
    }
}

impl<S, T, E> AloStream for TryFromStream<S>
where
    S: Stream<Item = Result<Alo<T>, E>>,
    E: Into<BoxError>,
{
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let this = self.project();
        if let Some(intake) = this.intake
            && !ready!(intake.poll_open(cx))
        {
            return Poll::Ready(None);
        }
        Poll::Ready(match (ready!(this.stream.poll_next(cx)), this.intake) {
            (Some(Ok(message)), None) => Some(message),
            (Some(Ok(message)), Some(intake)) => {
                let (value, ack) = message.into_parts();
                Some(intake.deliver_value(value, ack))
            }
            (Some(Err(error)), _) => {
                this.control.fail(Error::wrap(ErrorKind::Source, error));
                None
            }
            (None, intake) => {
                intake.iter_mut().for_each(Intake::exhaust);
                None
            }
        })
    }

    fn control(&self) -> Control {
        self.control.clone()
    }
}

/// See [`AloStream::into_stream`].
#[pin_project]
#[derive(Debug)]
#[must_use = "streams do nothing unless they are polled"]
pub struct IntoStream<S> {
    #[pin]
    pub(super) input: Input<S>,
}

impl<S: AloStream> Stream for IntoStream<S> {
    type Item = Result<Alo<S::Value>, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let input = self.project().input;
        if input.has_ended() {
            return Poll::Ready(None);
        }
        poll_checked(input, cx).map(Result::transpose)
    }
}

/// See [`AloStream::recv`].
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Recv<'a, S: ?Sized>(pub(super) &'a mut S);

impl<S: AloStream + Unpin + ?Sized> Future for Recv<'_, S> {
    type Output = Result<Option<Alo<S::Value>>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        poll_checked(Pin::new(&mut *self.0), cx)
    }
}

fn poll_checked<S: AloStream + ?Sized>(
    mut stream: Pin<&mut S>,
    cx: &mut Context<'_>,
) -> Poll<Result<Option<Alo<S::Value>>, Error>> {
    Poll::Ready(match ready!(stream.as_mut().poll_recv(cx)) {
        Some(message) => Ok(Some(message)),
        None => stream.control().failure().map_or(Ok(None), Err),
    })
}

/// See [`AloStream::boxed`].
#[must_use = "streams do nothing unless they are run"]
pub struct BoxAloStream<'a, T> {
    pub(super) input: Pin<Box<dyn AloStream<Value = T> + Send + 'a>>,
}

impl<T> AloStream for BoxAloStream<'_, T> {
    type Value = T;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        self.input.as_mut().poll_recv(cx)
    }

    fn control(&self) -> Control {
        (*self.input).control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        (*self.input).holds(assignment)
    }
}

impl<T> fmt::Debug for BoxAloStream<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxAloStream").finish_non_exhaustive()
    }
}
