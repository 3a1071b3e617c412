use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{AloStream, Input};
use crate::{Ack, Alo};

/// The acks of messages that cannot pass before the drain's cut-off.
///
/// They are kept until the pipeline drops its operators: releasing one now would rewind its
/// partition, and with it the messages that have passed and are still being finished.
#[derive(Debug, Default)]
pub struct TooLate(Vec<Ack>);

impl TooLate {
    /// Drops the value and keeps the ack.
    pub fn keep<T>(&mut self, message: Alo<T>) {
        let (_, mut ack) = message.into_parts();
        ack.park();
        self.0.push(ack);
    }

    /// Lets the stages upstream finish what they have started, and then ends the stream.
    pub fn poll_rest<S: AloStream>(
        &mut self,
        mut input: Pin<&mut Input<S>>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Alo<S::Value>>> {
        const BOUND: usize = 1 << 20;
        while self.0.len() < BOUND
            && let Some(message) = ready!(input.as_mut().poll_recv(cx))
        {
            self.keep(message);
        }
        Poll::Ready(None)
    }
}
