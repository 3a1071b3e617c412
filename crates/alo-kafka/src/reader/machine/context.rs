//! What goes in and out of the machine, and what all of its parts have to hand.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use alo::adapter::Link;
use alo::{Error, ErrorKind};

use crate::client::{Query, Request, Ticket};
use crate::source::Run;

/// How often to look while waiting for the pipeline or the client, which wake nobody.
const SOON: Duration = Duration::from_millis(5);

pub(crate) enum Command {
    Client(Request),
    Deliver(Run),
    /// Offsets that hold no record have been passed over.
    Gap,
    /// All that could be read at that time has been.
    UpToDate(Instant),
    /// Ends the stream: all that it had to hand out has been handed out.
    Exhausted,
    /// Several times a second.
    Tick,
}

pub(super) struct Context {
    pub(super) link: Link,
    pub(super) now: Instant,
    /// How many more bytes should be delivered.
    pub(super) room: usize,
    pub(super) wake_at: Instant,
    pub(super) commands: VecDeque<Command>,
    last_ticket: Ticket,
}

impl Context {
    pub(super) fn new(link: Link, now: Instant) -> Self {
        Self {
            link,
            now,
            room: 0,
            wake_at: now,
            commands: VecDeque::new(),
            last_ticket: Ticket::default(),
        }
    }

    pub(super) fn since(&self, then: Instant) -> Duration {
        self.now.saturating_duration_since(then)
    }

    pub(super) fn request(&mut self, request: Request) {
        self.commands.push_back(Command::Client(request));
    }

    pub(super) fn ask(&mut self, query: Query) -> Ticket {
        let ticket = Ticket(self.last_ticket.0 + 1);
        self.request(Request::Ask(ticket, query));
        self.last_ticket = ticket;
        ticket
    }

    pub(super) fn wake_soon(&mut self) {
        self.wake_at = self.wake_at.min(self.now + SOON);
    }
}

pub(super) fn failure(text: String) -> Error {
    Error::new(ErrorKind::Source, text)
}
