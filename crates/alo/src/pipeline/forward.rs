use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::Sink;
use pin_project::pin_project;

use super::Pipeline;
use crate::stream::Input;
use crate::{Alo, AloStream, BoxError, Error, ErrorKind, Watch};

/// The work of the pipeline that [`AloStream::forward`] returns.
#[pin_project]
#[derive(Debug)]
pub struct Forward<S, K> {
    #[pin]
    input: Input<S>,
    #[pin]
    sink: K,
    revocations: Watch,
    failed: bool,
}

impl<S: AloStream, K> Forward<S, K> {
    pub(crate) fn pipeline(input: Input<S>, sink: K) -> Pipeline<Self> {
        let control = input.control();
        let forward = Self {
            input,
            sink,
            revocations: Watch::new().revocations(&control),
            failed: false,
        };
        Pipeline::new(control, forward)
    }
}

impl<S: AloStream, K: Sink<Alo<S::Value>>> Forward<S, K> {
    fn poll_all(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), K::Error>> {
        let mut this = self.project();
        while !this.input.has_ended() {
            if this.revocations.has_changed(cx) {
                *this.failed = this.input.has_failed();
            }
            // After a failure nothing more is sent, so a full sink must not hold up the end.
            if !*this.failed {
                ready!(this.sink.as_mut().poll_ready(cx))?;
            }
            match this.input.as_mut().poll_recv(cx) {
                Poll::Ready(Some(mut message)) => {
                    match !*this.failed && message.as_ack_mut().start() {
                        true => this.sink.as_mut().start_send(message)?,
                        false => message.release(),
                    }
                }
                Poll::Ready(None) => {}
                Poll::Pending => {
                    ready!(this.sink.poll_flush(cx))?;
                    return Poll::Pending;
                }
            }
        }
        this.sink.poll_close(cx)
    }
}

impl<S, K> Future for Forward<S, K>
where
    S: AloStream,
    K: Sink<Alo<S::Value>, Error: Into<BoxError>>,
{
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let Err(error) = ready!(self.as_mut().poll_all(cx)) {
            (self.input.control()).fail(Error::wrap(ErrorKind::Sink, error));
        }
        Poll::Ready(())
    }
}
