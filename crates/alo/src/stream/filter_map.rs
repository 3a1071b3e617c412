use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::Alo;

/// See [`AloStream::filter_map`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct FilterMap<S, F> {
    #[pin]
    pub(super) input: Input<S>,
    pub(super) f: F,
}

debug_input!(FilterMap<S, F>);

impl<S, F, U> AloStream for FilterMap<S, F>
where
    S: AloStream,
    F: FnMut(S::Value) -> Option<U>,
{
    type Value = U;

    #[inline(always)]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            let (value, ack) = message.into_parts();
            match ack.pass(|| (this.f)(value)) {
                Some((Some(value), ack)) => return Poll::Ready(Some(Alo::from_parts(value, ack))),
                Some((None, ack)) => ack.ack(),
                None => {}
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}
