//! The one way into a transaction, for the user's sink and for the source's own writes.
//!
//! A message is found current and given to the writer under the lock that also shuts the door. So
//! none that an abort has cancelled reaches the next writer, and none enters a transaction whose
//! offsets have been taken.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};

use alo::adapter::Link;
use alo::{Alo, Error};
use futures::Sink;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use crate::Outgoing;

pub(crate) struct Door<W> {
    state: Mutex<State<W>>,
    ports: Arc<Ports>,
    /// It wakes both ports, since a writer keeps only one waker.
    waker: Waker,
    link: Link,
}

struct State<W> {
    writer: Option<W>,
    is_open: bool,
    has_written: bool,
}

#[derive(Default)]
struct Ports([AtomicWaker; 2]);

impl Wake for Ports {
    fn wake(self: Arc<Self>) {
        self.0.iter().for_each(AtomicWaker::wake);
    }
}

impl<W> Door<W> {
    /// An open door for the messages of `link`, and its two ports.
    pub(crate) fn new(writer: W, link: Link) -> (Arc<Self>, [Port<W>; 2]) {
        let ports = Arc::<Ports>::default();
        let door = Arc::new(Self {
            state: Mutex::new(State {
                writer: Some(writer),
                is_open: true,
                has_written: false,
            }),
            waker: Waker::from(Arc::clone(&ports)),
            ports,
            link,
        });
        let port = |index| Port {
            door: Arc::clone(&door),
            index,
            held: None,
        };
        let both = [0, 1].map(port);
        (door, both)
    }

    /// Whether a record has passed since it was opened.
    pub(crate) fn has_written(&self) -> bool {
        self.state.lock().has_written
    }

    pub(crate) fn shut(&self) {
        self.link.set_committing(true);
        self.state.lock().is_open = false;
    }

    /// Nothing passes until there is another.
    pub(crate) fn take_writer(&self) -> Option<W> {
        let writer = self.state.lock().writer.take();
        self.waker.wake_by_ref();
        writer
    }

    /// For the next transaction, which is that of `successor` if there is one.
    pub(crate) fn open(&self, successor: Option<W>) {
        let mut state = self.state.lock();
        state.writer = successor.or(state.writer.take());
        (state.is_open, state.has_written) = (true, false);
        drop(state);
        self.link.set_committing(false);
        self.waker.wake_by_ref();
    }
}

/// A sink that waits while the door is shut. A writer's failure is not its own: the messages are
/// released, which aborts the transaction and brings a new writer.
pub(crate) struct Port<W> {
    door: Arc<Door<W>>,
    index: usize,
    held: Option<Alo<Outgoing>>,
}

impl<W: Sink<Alo<Outgoing>> + Unpin> Port<W> {
    /// Gives the writer a turn, and the message that is held if it has room.
    fn pass(&mut self) -> Poll<()> {
        let (mut state, cx) = (
            self.door.state.lock(),
            &mut Context::from_waker(&self.door.waker),
        );
        let State {
            writer,
            is_open,
            has_written,
        } = &mut *state;
        let mut writer = writer.as_mut().filter(|_| *is_open).map(Pin::new);
        let room = (writer.as_mut()).map_or(Poll::Pending, |it| it.as_mut().poll_ready(cx));
        let Some(message) = self.held.take() else {
            return Poll::Ready(());
        };
        match (room, writer, message.as_ack().is_current()) {
            (Poll::Ready(Ok(())), Some(writer), true) => {
                *has_written = true;
                let _ = writer.start_send(message);
            }
            (Poll::Pending, _, true) => {
                self.held = Some(message);
                return Poll::Pending;
            }
            _ => {
                drop(state);
                message.release();
            }
        }
        Poll::Ready(())
    }
}

impl<W: Sink<Alo<Outgoing>> + Unpin> Sink<Alo<Outgoing>> for Port<W> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.door.ports.0[self.index].register(cx.waker());
        self.pass().map(Ok)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Alo<Outgoing>) -> Result<(), Error> {
        let problem = if !self.door.link.has_delivered(message.as_ack()) {
            "a transactional sink takes only what comes of its own source's messages"
        } else if self.held.is_some() {
            "`start_send` needs `poll_ready` first"
        } else {
            self.held = Some(message);
            let _ = self.pass();
            return Ok(());
        };
        message.release();
        Err(Error::config(problem))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        ready!(self.as_mut().poll_ready(cx))?;
        let (mut state, cx) = (
            self.door.state.lock(),
            &mut Context::from_waker(&self.door.waker),
        );
        match &mut state.writer {
            Some(writer) => Pin::new(writer).poll_flush(cx).map(|_| Ok(())),
            None => Poll::Ready(Ok(())),
        }
    }

    /// The writer is the source's, which has the last transaction to commit.
    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_flush(cx)
    }
}

impl<W> Drop for Port<W> {
    fn drop(&mut self) {
        self.held.take().into_iter().for_each(Alo::release);
    }
}
