//! Two sinks as one. The result is ready when both are, and fails when either does.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Sink;
use pin_project::pin_project;

use crate::{Alo, BoxError, Error, ErrorKind};

/// Sends each message to `first` if `condition` holds for its value, and otherwise to `second`.
///
/// ```
/// use alo::{AloStream, testing::{Collector, Topic}};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), alo::Error> {
/// let (large, small) = (Collector::new(), Collector::new());
/// let sink = alo::sink::either(|n| *n > 100, large.clone(), small.clone());
/// Topic::of([5, 500]).source().forward(sink).await?;
/// assert_eq!((large.values(), small.values()), (vec![500], vec![5]));
/// # Ok(()) }
/// ```
pub fn either<T, F: FnMut(&T) -> bool, A, B>(condition: F, first: A, second: B) -> Either<F, A, B> {
    let sinks = Pair { first, second };
    Either { sinks, condition }
}

/// Sends a copy of each message to both sinks. It is acked once both copies are.
///
/// ```
/// use alo::{AloStream, testing::{Collector, Topic}};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), alo::Error> {
/// let (live, archive) = (Collector::new(), Collector::new());
/// Topic::of([1]).source().forward(alo::sink::both(live.clone(), archive.clone())).await?;
/// assert_eq!((live.values(), archive.values()), (vec![1], vec![1]));
/// # Ok(()) }
/// ```
pub fn both<A, B>(first: A, second: B) -> Both<A, B> {
    let sinks = Pair { first, second };
    Both { sinks }
}

/// See [`either`].
#[pin_project]
#[derive(Debug)]
pub struct Either<F, A, B> {
    #[pin]
    sinks: Pair<A, B>,
    condition: F,
}

/// See [`both`].
#[pin_project]
#[derive(Debug)]
pub struct Both<A, B> {
    #[pin]
    sinks: Pair<A, B>,
}

#[pin_project]
#[derive(Debug)]
struct Pair<A, B> {
    #[pin]
    first: A,
    #[pin]
    second: B,
}

fn sink_error(error: impl Into<BoxError>) -> Error {
    Error::wrap(ErrorKind::Sink, error)
}

/// Polls both sinks every time, so that one that is pending does not keep the other from working.
macro_rules! poll_both {
    ($($method:ident),*) => {$(
        fn $method(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
            let sinks = self.project().sinks.project();
            let first = sinks.first.$method(cx).map_err(sink_error)?;
            let second = sinks.second.$method(cx).map_err(sink_error)?;
            match first.is_ready() && second.is_ready() {
                true => Poll::Ready(Ok(())),
                false => Poll::Pending,
            }
        }
    )*};
}

impl<T, F, A, B> Sink<Alo<T>> for Either<F, A, B>
where
    F: FnMut(&T) -> bool,
    A: Sink<Alo<T>, Error: Into<BoxError>>,
    B: Sink<Alo<T>, Error: Into<BoxError>>,
{
    type Error = Error;

    poll_both!(poll_ready, poll_flush, poll_close);

    fn start_send(self: Pin<&mut Self>, message: Alo<T>) -> Result<(), Error> {
        let this = self.project();
        let sinks = this.sinks.project();
        match message.as_ack().call(|| (this.condition)(message.value())) {
            Ok(true) => sinks.first.start_send(message).map_err(sink_error),
            Ok(false) => sinks.second.start_send(message).map_err(sink_error),
            Err(panic) => {
                message.nack(panic);
                Ok(())
            }
        }
    }
}

impl<T: Clone, A, B> Sink<Alo<T>> for Both<A, B>
where
    A: Sink<Alo<T>, Error: Into<BoxError>>,
    B: Sink<Alo<T>, Error: Into<BoxError>>,
{
    type Error = Error;

    poll_both!(poll_ready, poll_flush, poll_close);

    fn start_send(self: Pin<&mut Self>, message: Alo<T>) -> Result<(), Error> {
        let sinks = self.project().sinks.project();
        let (value, ack) = message.into_parts();
        let mut split = ack.split();
        let copy = Alo::from_parts(value.clone(), split.child());
        let original = Alo::from_parts(value, split.child());
        split.finish();
        if let Err(error) = sinks.first.start_send(copy) {
            original.release();
            return Err(sink_error(error));
        }
        sinks.second.start_send(original).map_err(sink_error)
    }
}
