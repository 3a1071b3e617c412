use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::{Alo, BoxError};

/// See [`AloStream::try_map`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct TryMap<S, F> {
    #[pin]
    pub(super) input: Input<S>,
    pub(super) f: F,
}

debug_input!(TryMap<S, F>);

impl<S, F, U, E> AloStream for TryMap<S, F>
where
    S: AloStream,
    F: FnMut(S::Value) -> Result<U, E>,
    E: Into<BoxError>,
{
    type Value = U;

    #[inline(always)]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            let (value, ack) = message.into_parts();
            match ack.pass(|| (this.f)(value)) {
                Some((Ok(value), ack)) => return Poll::Ready(Some(Alo::from_parts(value, ack))),
                Some((Err(error), ack)) => ack.loosen().nack(error),
                None => {}
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}

/// What [`AloStream::text`] and the other codecs return: messages `M` decoded into `T`.
pub type Decode<S, M, T> = TryMap<S, fn(M) -> Result<T, crate::Error>>;
