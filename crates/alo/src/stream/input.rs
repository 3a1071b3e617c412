use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::AloStream;
use crate::ack::Loose;
use crate::adapter::{Assignment, Intake, Link};
use crate::live::is_positive;
use crate::{Alo, Control, Live};

/// How many messages may be pulled in a row before the task yields to the runtime.
const BUDGET: u32 = 512;

/// The upstream of an operator.
///
/// It keeps the stream's [`Control`] at hand, gives a plain `Stream` one of its own, stays ended
/// once it has ended, and yields to the runtime now and then, so that an operator may loop on it.
///
/// Make it the operator's first field: it must be dropped before the messages that the operator
/// holds, or those count as dropped from a running pipeline.
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct Input<S> {
    /// Stands in for the source that a plain stream lacks.
    intake: Option<Box<Intake>>,
    #[pin]
    stream: S,
    control: Control,
    streak: u32,
    ended: bool,
}

impl<S: AloStream> Input<S> {
    /// Wraps `stream`.
    pub fn new(stream: S) -> Self {
        let control = stream.control();
        Self::with_control(stream, control)
    }

    pub(super) fn with_control(stream: S, mut control: Control) -> Self {
        let intake = control.sources().is_empty().then(|| {
            let (link, intake) = Link::new();
            link.close(Ok(()));
            control = link.control();
            Box::new(intake)
        });
        if control.sources().len() > 1 {
            let because = "a transaction has the offsets of only one source";
            control.refuse_in_transactions("another source", because);
        }
        Self {
            intake,
            stream,
            control,
            streak: 0,
            ended: false,
        }
    }
}

impl<S> Input<S> {
    /// Whether the stream has ended.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether the pipeline has failed, so that an operator should release what it holds.
    pub fn has_failed(&self) -> bool {
        self.control.failure().is_some()
    }

    /// As [`Live::require`], and fails the pipeline if the present value is impossible.
    pub fn require<T>(&self, live: &Live<T>, setting: &str, check: fn(&T) -> Result<(), String>) {
        if let Err(error) = live.require(setting, check) {
            self.control.fail(error);
        }
    }

    /// [`require`](Self::require) for a size or limit.
    pub fn require_positive(&self, live: &Live<usize>, setting: &str) {
        self.require(live, setting, is_positive);
    }

    pub(super) fn into_inner(self) -> S {
        self.stream
    }
}

impl<S: AloStream> AloStream for Input<S> {
    type Value = S::Value;

    #[inline(always)]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        let this = self.project();
        // Any pending poll resets the streak, since the task then yields anyway.
        let streak = std::mem::take(this.streak);
        if *this.ended {
            return Poll::Ready(None);
        }
        if streak == BUDGET {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let next = match this.intake {
            None => this.stream.poll_recv(cx),
            Some(intake) => poll_through(intake, this.stream, cx)
                .map(|next| next.map(|(value, ack)| Alo::from_parts(value, ack.tighten()))),
        };
        // By reference, so that the message is written once, to where the caller wants it.
        match &next {
            Poll::Ready(Some(_)) => *this.streak = streak + 1,
            Poll::Ready(None) => *this.ended = true,
            Poll::Pending => {}
        }
        next
    }

    fn control(&self) -> Control {
        self.control.clone()
    }

    fn holds(&self, assignment: &Assignment) -> bool {
        self.stream.holds(assignment)
    }
}

#[inline(never)]
fn poll_through<S: AloStream>(
    intake: &mut Intake,
    stream: Pin<&mut S>,
    cx: &mut Context<'_>,
) -> Poll<Option<(S::Value, Loose)>> {
    if !ready!(intake.poll_open(cx)) {
        return Poll::Ready(None);
    }
    let Some(message) = ready!(stream.poll_recv(cx)) else {
        intake.exhaust();
        return Poll::Ready(None);
    };
    let (value, ack) = message.into_parts();
    let (value, ack) = intake.deliver_value(value, ack).into_parts();
    Poll::Ready(Some((value, ack.loosen())))
}

impl<S: fmt::Debug> fmt::Debug for Input<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}
