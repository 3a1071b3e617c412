use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::attachment::Entry;
use super::context::Contents;
use super::{Attachment, Context};
use crate::{Ack, Message, Outcome};

/// A message that is leaving its source, and what decorators have given it so far.
pub struct Arrival<'a> {
    message: Option<&'a dyn Message>,
    ack: &'a Ack,
    contents: &'a mut Contents,
    given: Given,
}

enum Given {
    Nothing,
    /// One listener and no more, so its context serves as the message's.
    Only(Listener),
    Entries,
}

/// An [`on_settle`](Arrival::on_settle) callback that is made once and [hears](Arrival::listen) of
/// many messages. A message that is given nothing else costs no allocation.
#[derive(Clone, Debug)]
pub struct Listener(Context);

impl Listener {
    /// A listener that calls `callback` with each outcome.
    pub fn new(callback: impl Fn(&Outcome) + Send + Sync + 'static) -> Self {
        let mut contents = Contents::default();
        contents.push(Entry::Listener(Box::new(callback)));
        Self(Context::new(contents))
    }

    fn into_entry(self) -> Entry {
        Entry::Listener(Box::new(move |outcome| self.0.settled(outcome)))
    }
}

impl<'a> Arrival<'a> {
    /// Shows a message to `decorate`, and gives its new context if it was given anything.
    #[inline]
    pub(super) fn show(
        message: Option<&dyn Message>,
        ack: &Ack,
        decorate: impl FnOnce(&mut Arrival<'_>),
    ) -> Option<Context> {
        let mut contents = Contents::default();
        if let Some(outer) = ack.context() {
            contents = outer.inherit();
        }
        let mut arrival = Arrival {
            message,
            ack,
            contents: &mut contents,
            given: Given::Nothing,
        };
        decorate(&mut arrival);
        match arrival.given {
            Given::Nothing => None,
            Given::Only(listener) => Some(listener.0),
            Given::Entries => Some(Context::new(contents)),
        }
    }

    /// The record or delivery. A stream of plain values has none.
    pub fn message(&self) -> Option<&'a dyn Message> {
        self.message
    }

    /// The last header of this name, if it is UTF-8.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.message?.header(name)?).ok()
    }

    /// The ack, to ask where the message came from.
    #[inline]
    pub fn as_ack(&self) -> &'a Ack {
        self.ack
    }

    /// The value of this type that an earlier decorator has inserted.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.contents.get()
    }

    /// Gives the message a value, in place of any other of its type. Closures and handlers read it
    /// with [`get`](super::get).
    ///
    /// Children share it. A batch or window has it only if all its members have an equal one.
    pub fn insert<T: Any + Send + Sync + PartialEq>(&mut self, value: T) {
        self.contents.remove::<T>();
        self.push(Entry::Value(Arc::new(value)));
    }

    /// Gives the message an attachment. Attachments are entered in the order in which they were
    /// given, and left in reverse.
    pub fn attach(&mut self, attachment: impl Attachment) {
        self.push(Entry::Attachment(Arc::new(attachment)));
    }

    /// Calls `callback` exactly once with the message's outcome, just before its source hears it.
    /// Callbacks run in reverse order, on whichever thread settles the message, and must not block.
    #[inline]
    pub fn on_settle(&mut self, callback: impl Fn(&Outcome) + Send + Sync + 'static) {
        self.push(Entry::Listener(Box::new(callback)));
    }

    /// As [`on_settle`](Self::on_settle), for a callback that needs no state for each message.
    #[inline]
    pub fn listen(&mut self, listener: &Listener) {
        match self.given {
            Given::Nothing if self.ack.context().is_none() => {
                self.given = Given::Only(listener.clone());
            }
            _ => self.push(listener.clone().into_entry()),
        }
    }

    #[inline]
    fn push(&mut self, entry: Entry) {
        if let Given::Only(first) = std::mem::replace(&mut self.given, Given::Entries) {
            self.contents.push(first.into_entry());
        }
        self.contents.push(entry);
    }
}

impl fmt::Debug for Arrival<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arrival")
            .field("ack", self.ack)
            .finish_non_exhaustive()
    }
}
