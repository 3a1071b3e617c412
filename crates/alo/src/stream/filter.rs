use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::Alo;

/// See [`AloStream::filter`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Filter<S, F> {
    #[pin]
    pub(super) input: Input<S>,
    pub(super) f: F,
}

debug_input!(Filter<S, F>);

impl<S, F> AloStream for Filter<S, F>
where
    S: AloStream,
    F: FnMut(&S::Value) -> bool,
{
    type Value = S::Value;

    #[inline(always)]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        let mut this = self.project();
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            let (value, ack) = message.into_parts();
            match ack.pass(|| (this.f)(&value)) {
                Some((true, ack)) => return Poll::Ready(Some(Alo::from_parts(value, ack))),
                Some((false, ack)) => ack.ack(),
                None => {}
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}
