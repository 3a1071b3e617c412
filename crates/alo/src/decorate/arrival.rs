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
    changed: bool,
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
            changed: false,
        };
        decorate(&mut arrival);
        match arrival.changed {
            true => Some(Context::new(contents)),
            false => None,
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

    #[inline]
    fn push(&mut self, entry: Entry) {
        self.changed = true;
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
