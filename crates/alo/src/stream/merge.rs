use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project::pin_project;

use super::{AloStream, Input};
use crate::adapter::Assignment;
use crate::{Alo, Control, Live};

/// See [`AloStream::merge`].
#[pin_project]
#[derive(Debug)]
#[must_use = "streams do nothing unless they are run"]
pub struct Merge<A, B> {
    #[pin]
    pub(super) pair: Pair<A, B>,
    pub(super) next: Side,
}

impl<A: AloStream, B: AloStream<Value = A::Value>> AloStream for Merge<A, B> {
    type Value = A::Value;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<A::Value>>> {
        let mut this = self.project();
        for side in [*this.next, this.next.other()] {
            if let Some(message) = this.pair.as_mut().poll_side(side, cx) {
                *this.next = side.other();
                return Poll::Ready(Some(message));
            }
        }
        this.pair.idle()
    }

    fn control(&self) -> Control {
        self.pair.control()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.pair.holds(assignment)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    First,
    Second,
}

impl Side {
    pub(super) fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

/// Two inputs that fail together.
#[pin_project]
#[derive(Debug)]
pub(super) struct Pair<A, B> {
    #[pin]
    first: Input<A>,
    #[pin]
    second: Input<B>,
    control: Control,
}

impl<A: AloStream, B: AloStream<Value = A::Value>> Pair<A, B> {
    pub(super) fn new(first: A, second: B) -> Self {
        let (first, second) = (Input::new(first), Input::new(second));
        Self {
            control: first.control().and(&second.control()),
            first,
            second,
        }
    }

    /// A message from one side, if it has one now.
    pub(super) fn poll_side(
        self: Pin<&mut Self>,
        side: Side,
        cx: &mut Context<'_>,
    ) -> Option<Alo<A::Value>> {
        let this = self.project();
        let polled = match side {
            Side::First if !this.first.has_ended() => this.first.poll_recv(cx),
            Side::Second if !this.second.has_ended() => this.second.poll_recv(cx),
            _ => Poll::Pending,
        };
        let Poll::Ready(next) = polled else {
            return None;
        };
        if next.is_none()
            && let Some(error) = this.control.failure()
        {
            this.control.fail(error);
        }
        next
    }

    /// [`Input::require_positive`], for both inputs.
    pub(super) fn require_positive(&self, live: &Live<usize>, setting: &str) {
        self.first.require_positive(live, setting);
        self.second.require_positive(live, setting);
    }

    /// What to return when neither side had a message.
    pub(super) fn idle<T>(&self) -> Poll<Option<T>> {
        match self.first.has_ended() && self.second.has_ended() {
            true => Poll::Ready(None),
            false => Poll::Pending,
        }
    }

    pub(super) fn control(&self) -> Control {
        self.control.clone()
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        self.first.holds(assignment) || self.second.holds(assignment)
    }
}
