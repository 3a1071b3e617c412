use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Sink, SinkExt};

use crate::{Alo, BoxError, Control, Error, ErrorKind};

/// What becomes of an event whose windows have all closed. Each is counted in `alo_late_total`.
pub struct Late<T>(Policy<T>);

enum Policy<T> {
    Ack,
    Nack,
    Send(Side<T>),
}

struct Side<T> {
    sink: Pin<Box<dyn Sink<Alo<T>, Error = Error> + Send>>,
    waiting: Option<Box<Alo<T>>>,
    unflushed: bool,
}

impl<T> Late<T> {
    /// It is acked, and is in no result.
    pub fn ack() -> Self {
        Self(Policy::Ack)
    }

    /// It is nacked with a permanent error of the kind [`ErrorKind::Late`].
    pub fn nack() -> Self {
        Self(Policy::Nack)
    }

    /// It goes to `sink`, which settles it. A full sink holds up the events behind it, and a sink
    /// that fails ends the pipeline.
    pub fn send_to<K>(sink: K) -> Self
    where
        K: Sink<Alo<T>, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Policy::Send(Side {
            sink: Box::pin(sink.sink_map_err(|error| Error::wrap(ErrorKind::Sink, error))),
            waiting: None,
            unflushed: false,
        }))
    }

    /// [`poll_ready`](Self::poll_ready) must have been ready since the last event.
    pub(super) fn take(&mut self, mut event: Alo<T>, why: impl FnOnce() -> String) {
        match &mut self.0 {
            Policy::Ack => event.ack(),
            Policy::Nack => event.nack(Error::new(ErrorKind::Late, why()).into_permanent()),
            Policy::Send(side) => {
                event.as_ack_mut().park();
                side.waiting = Some(Box::new(event));
            }
        }
    }

    /// Whether the sink has confirmed all that it was given.
    pub(super) fn is_idle(&self) -> bool {
        !matches!(&self.0, Policy::Send(side) if side.unflushed || side.waiting.is_some())
    }

    /// Drives the sink, and is ready when another event can be taken.
    pub(super) fn poll_ready(&mut self, cx: &mut Context<'_>, control: &Control) -> Poll<()> {
        self.drive(control, |side| {
            ready!(side.poll_send(cx))?;
            if side.unflushed {
                side.unflushed = side.sink.as_mut().poll_flush(cx)?.is_pending();
            }
            Poll::Ready(Ok(()))
        })
    }

    pub(super) fn poll_close(&mut self, cx: &mut Context<'_>, control: &Control) -> Poll<()> {
        ready!(self.drive(control, |side| {
            ready!(side.poll_send(cx))?;
            side.sink.as_mut().poll_close(cx)
        }));
        self.0 = Policy::Nack;
        Poll::Ready(())
    }

    fn drive(
        &mut self,
        control: &Control,
        poll: impl FnOnce(&mut Side<T>) -> Poll<Result<(), Error>>,
    ) -> Poll<()> {
        if let Policy::Send(side) = &mut self.0
            && let Err(error) = ready!(poll(side))
        {
            control.fail(error);
            self.0 = Policy::Nack;
        }
        Poll::Ready(())
    }
}

impl<T> Side<T> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if (self.waiting.as_ref()).is_some_and(|event| event.as_ack().is_current()) {
            ready!(self.sink.as_mut().poll_ready(cx))?;
        }
        if let Some(mut event) = self.waiting.take() {
            if event.as_ack_mut().start() {
                self.unflushed = true;
                self.sink.as_mut().start_send(*event)?;
            } else {
                event.release();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<T> fmt::Debug for Late<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Policy::Ack => "Late::ack()",
            Policy::Nack => "Late::nack()",
            Policy::Send(_) => "Late::send_to(..)",
        })
    }
}
