use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::Pipeline;
use crate::AloStream;
use crate::stream::Input;

/// The work of the pipeline that [`AloStream::run`] returns.
#[pin_project]
#[derive(Debug)]
pub struct Run<S> {
    #[pin]
    input: Input<S>,
}

impl<S: AloStream> Run<S> {
    pub(crate) fn pipeline(input: Input<S>) -> Pipeline<Self> {
        Pipeline::new(input.control(), Self { input })
    }
}

impl<S: AloStream> Future for Run<S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut input = self.project().input;
        while let Some(message) = ready!(input.as_mut().poll_recv(cx)) {
            message.ack();
        }
        Poll::Ready(())
    }
}
