use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::Alo;

/// See [`AloStream::map`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Map<S, F> {
    #[pin]
    pub(super) input: Input<S>,
    pub(super) f: F,
}

debug_input!(Map<S, F>);

impl<S, F, U> AloStream for Map<S, F>
where
    S: AloStream,
    F: FnMut(S::Value) -> U,
{
    type Value = U;

    #[inline(always)]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<U>>> {
        let mut this = self.project();
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            let (value, ack) = message.into_parts();
            if let Some((value, ack)) = ack.pass(|| (this.f)(value)) {
                return Poll::Ready(Some(Alo::from_parts(value, ack)));
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}
