//! The stage before the pool, which gives each message its place and hears how it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use pin_project::pin_project;

use crate::stream::macros::{debug_input, delegate_to_input};
use crate::stream::sequence::Sequence;
use crate::stream::{AloStream, Input};
use crate::{Ack, Alo, Outcome};

#[pin_project]
pub(super) struct Numbered<S, U> {
    #[pin]
    input: Input<S>,
    sequence: Arc<Mutex<Sequence<U>>>,
}

debug_input!(Numbered<S, U>);

impl<S, U> Numbered<S, U> {
    pub(super) fn new(input: Input<S>, sequence: Arc<Mutex<Sequence<U>>>) -> Self {
        Self { input, sequence }
    }
}

impl<S: AloStream, U: Send + 'static> AloStream for Numbered<S, U> {
    type Value = (u64, S::Value);

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<Self::Value>>> {
        let this = self.project();
        // No waker is needed: only the operator that polls this makes room, and it then polls again.
        if this.sequence.lock().is_full() {
            return Poll::Pending;
        }
        let Some(message) = ready!(this.input.poll_recv(cx)) else {
            return Poll::Ready(None);
        };
        let (value, ack) = message.into_parts();
        let number = this.sequence.lock().push(&ack);
        let sequence = Arc::clone(this.sequence);
        let stand_in = ack.intercept(move |ack, outcome| hear(&sequence, number, ack, outcome));
        Poll::Ready(Some(Alo::from_parts((number, value), stand_in)))
    }

    delegate_to_input!();
}

fn hear<U>(sequence: &Mutex<Sequence<U>>, number: u64, ack: Ack, outcome: Outcome) {
    if matches!(outcome, Outcome::Acked) {
        let unwanted = sequence.lock().finish(number, ack);
        unwanted.into_iter().for_each(Ack::release);
    } else {
        let _gap = GapOnDrop {
            sequence,
            number,
            is_released: matches!(outcome, Outcome::Released),
        };
        ack.settle(outcome);
    }
}

/// Leaves the gap also if a callback of the message panics.
struct GapOnDrop<'a, U> {
    sequence: &'a Mutex<Sequence<U>>,
    number: u64,
    is_released: bool,
}

impl<U> Drop for GapOnDrop<'_, U> {
    fn drop(&mut self) {
        let operator = self.sequence.lock().skip(self.number, self.is_released);
        operator.into_iter().for_each(Waker::wake);
    }
}
