use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Stream;
use pin_project::pin_project;

use super::macros::debug_input;
use super::{AloStream, Input};
use crate::ack::Split;
use crate::adapter::Assignment;
use crate::{Alo, Control, Watch};

/// See [`AloStream::flat_map_stream`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct FlatMapStream<S, C, F> {
    #[pin]
    input: Input<S>,
    #[pin]
    children: Option<C>,
    /// `Some` exactly when `children` is.
    parent: Option<Split>,
    revocations: Watch,
    f: F,
}

debug_input!(FlatMapStream<S, C, F>);

impl<S: AloStream, C, F> FlatMapStream<S, C, F> {
    pub(super) fn new(input: Input<S>, f: F) -> Self {
        Self {
            revocations: Watch::new().revocations(&input.control()),
            input,
            children: None,
            parent: None,
            f,
        }
    }
}

impl<S: AloStream, C: Stream, F> FlatMapStream<S, C, F> {
    fn poll_child(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        expand: impl Fn(&mut F, S::Value) -> C,
    ) -> Poll<Option<Alo<C::Item>>> {
        let mut this = self.project();
        // Only for its wake-up: a parent whose children are slow to come must not outlive a revoke.
        this.revocations.has_changed(cx);
        loop {
            if let (Some(mut parent), Some(children)) =
                (this.parent.take(), this.children.as_mut().as_pin_mut())
            {
                let next = (parent.as_ack().is_current())
                    .then(|| parent.as_ack().call(|| children.poll_next(cx)));
                match next {
                    Some(Ok(Poll::Pending)) => {
                        *this.parent = Some(parent);
                        return Poll::Pending;
                    }
                    Some(Ok(Poll::Ready(Some(value)))) => {
                        let child = Alo::from_parts(value, parent.child());
                        *this.parent = Some(parent);
                        return Poll::Ready(Some(child));
                    }
                    Some(Ok(Poll::Ready(None))) => parent.finish(),
                    Some(Err(panic)) => parent.nack(panic),
                    None => parent.release(),
                }
                this.children.set(None);
            }
            let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) else {
                return Poll::Ready(None);
            };
            let (value, ack) = message.into_parts();
            match ack.call(|| expand(this.f, value)) {
                Ok(children) => {
                    this.children.set(Some(children));
                    *this.parent = Some(ack.split());
                }
                Err(panic) => ack.nack(panic),
            }
        }
    }
}

impl<S: AloStream, C, F> FlatMapStream<S, C, F> {
    fn holds_parent_of(&self, assignment: &Assignment) -> bool {
        let parent = self.parent.as_ref();
        parent.is_some_and(|parent| parent.as_ack().belongs_to(assignment))
            || self.input.holds(assignment)
    }
}

impl<S, C, F> AloStream for FlatMapStream<S, C, F>
where
    S: AloStream,
    C: Stream,
    F: FnMut(S::Value) -> C,
{
    type Value = C::Item;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<C::Item>>> {
        self.poll_child(cx, |f, value| f(value))
    }

    fn control(&self) -> Control {
        self.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.holds_parent_of(assignment)
    }
}

/// See [`AloStream::flat_map`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct FlatMap<S, I, F> {
    #[pin]
    pub(super) input: FlatMapStream<S, futures::stream::Iter<I>, F>,
}

debug_input!(FlatMap<S, I, F>);

impl<S, C, I, F> AloStream for FlatMap<S, I, F>
where
    S: AloStream,
    C: IntoIterator<IntoIter = I>,
    I: Iterator,
    F: FnMut(S::Value) -> C,
{
    type Value = I::Item;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<I::Item>>> {
        let input = self.project().input;
        input.poll_child(cx, |f, value| futures::stream::iter(f(value)))
    }

    fn control(&self) -> Control {
        self.input.input.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.input.holds_parent_of(assignment)
    }
}
