use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project::pin_project;
use tokio::time::Instant;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::adapter::{Assignment, Supply};
use crate::timer::{Timer, after, is_not_zero};
use crate::{Alo, Control, Error, ErrorKind, Live, Watch};

/// Silence is counted in this many steps, each begun by a poll. A next stage that stays away for
/// long therefore adds one step, and not the whole of its absence.
const STEPS: u32 = 8;

/// See [`AloStream::idle_timeout`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct IdleTimeout<S> {
    #[pin]
    input: Input<S>,
    limit: Live<Duration>,
    /// The length of the steps that have passed since the last message.
    silence: Duration,
    /// When the present step began.
    step: Option<Instant>,
    changes: Watch,
    timer: Timer,
}

debug_input!(IdleTimeout<S>);

impl<S: AloStream> IdleTimeout<S> {
    pub(super) fn new(input: Input<S>, limit: Live<Duration>) -> Self {
        input.require(&limit, "the limit of `idle_timeout`", is_not_zero);
        Self {
            changes: Watch::new().value(&limit).lifecycle(&input.control()),
            input,
            limit,
            silence: Duration::ZERO,
            step: None,
            timer: Timer::default(),
        }
    }
}

impl<S: AloStream> AloStream for IdleTimeout<S> {
    type Value = S::Value;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        let mut this = self.project();
        if let Poll::Ready(next) = this.input.as_mut().poll_recv(cx) {
            (*this.silence, *this.step) = (Duration::ZERO, None);
            return Poll::Ready(next);
        }
        // Only for its wake-up, at a resume or a new limit.
        this.changes.has_changed(cx);
        let control = this.input.control();
        if control.is_paused() || control.end().is_some() {
            (*this.silence, *this.step) = (Duration::ZERO, None);
            return Poll::Pending;
        }
        let limit = this.limit.get();
        while *this.silence < limit {
            let length = (limit / STEPS).max(Duration::from_millis(1));
            let length = length.min(limit - *this.silence);
            let began = *this.step.get_or_insert_with(Instant::now);
            ready!(this.timer.poll_until(cx, after(began, length)));
            *this.step = None;
            *this.silence = match is_held_back(&control) {
                true => Duration::ZERO,
                false => *this.silence + length,
            };
        }
        let text = format!("no message has come for {limit:?}, the limit of `idle_timeout`");
        control.fail(Error::new(ErrorKind::Timeout, text));
        this.input.poll_recv(cx)
    }

    delegate_to_input!();
}

/// Whether a source is quiet because of what the pipeline itself holds.
fn is_held_back(control: &Control) -> bool {
    let held = |a: &Assignment| a.is_held() || matches!(a.supply(), Supply::PrefetchFull(_));
    control.is_flushing() || control.assignments().iter().any(held)
}
