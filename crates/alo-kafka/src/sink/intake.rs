//! The two ways from the sink into the client, and the order between them.

use alo::Ack;
use parking_lot::Mutex;

use super::stage::Stage;
use crate::Outgoing;
use crate::client::Failure;
use crate::client::rdkafka::{Sender, Wire};

/// A message whose record is on its way, and what it counts against the bound on bytes.
pub(super) struct Unconfirmed {
    pub(super) ack: Ack,
    pub(super) size: usize,
}

/// A staged record that the client did not get.
pub(super) struct Unsent {
    pub(super) message: Unconfirmed,
    /// Its topic and the client's objection, or `None` if it was never offered.
    pub(super) refusal: Option<(String, Failure)>,
}

/// What became of a record that was offered to the stage.
pub(super) enum Staging {
    Joined,
    /// The sink's thread may be in a long sleep, and must be woken.
    First,
    Full(Unconfirmed),
}

pub(super) struct Intake {
    /// Held from taking a stage until the client has all of it, so that nothing overtakes it. It is
    /// locked before `waiting`, and no message is settled under either.
    client: Mutex<Outlet>,
    waiting: Mutex<Waiting>,
}

struct Outlet {
    /// `None` once closed.
    sender: Option<Sender<Unconfirmed>>,
    /// Empty, and kept for its capacity.
    spare: Stage<Unconfirmed>,
}

#[derive(Default)]
struct Waiting {
    stage: Stage<Unconfirmed>,
    /// Whether the sink's thread will come for the stage unasked.
    is_attended: bool,
}

impl Intake {
    pub(super) fn new(sender: Sender<Unconfirmed>) -> Self {
        let (sender, spare) = (Some(sender), Stage::default());
        Self {
            client: Mutex::new(Outlet { sender, spare }),
            waiting: Mutex::default(),
        }
    }

    #[inline]
    pub(super) fn stage(&self, record: &Outgoing, message: Unconfirmed) -> Staging {
        let mut waiting = self.waiting.lock();
        if waiting.stage.is_full() {
            return Staging::Full(message);
        }
        waiting.stage.push(record, message);
        if std::mem::replace(&mut waiting.is_attended, true) {
            Staging::Joined
        } else {
            Staging::First
        }
    }

    /// For the sink's thread, before it sleeps: whether it must soon flush again. If not, the next
    /// record that is staged wakes it.
    pub(super) fn keep_attending(&self, was_busy: bool) -> bool {
        let mut waiting = self.waiting.lock();
        waiting.is_attended = was_busy || !waiting.stage.is_empty();
        waiting.is_attended
    }

    /// Gives the staged records to the client, if `may_send`. `taken` is called as soon as the
    /// stage has room again. Returns `None` if it was empty.
    pub(super) fn flush(&self, may_send: bool, taken: impl FnOnce()) -> Option<Vec<Unsent>> {
        let Outlet { sender, spare } = &mut *self.client.lock();
        std::mem::swap(spare, &mut self.waiting.lock().stage);
        if spare.is_empty() {
            return None;
        }
        taken();
        let mut unsent = Vec::new();
        spare.drain(|topic, records, messages| {
            let mut keep = |message, refusal| unsent.push(Unsent { message, refusal });
            match sender.as_mut().filter(|_| may_send) {
                Some(sender) => sender.send_many(topic, records, messages, |failure, message| {
                    keep(message, Some((topic.to_owned(), failure)));
                }),
                None => messages.for_each(|message| keep(message, None)),
            }
        });
        Some(unsent)
    }

    /// Gives one record to the client. The caller has flushed whatever it staged, and not closed.
    #[inline]
    pub(super) fn send(
        &self,
        record: &Outgoing,
        message: Unconfirmed,
    ) -> Result<(), (Failure, Unconfirmed)> {
        let wire = Wire {
            topic: &record.topic,
            partition: record.partition,
            key: record.key.as_deref(),
            payload: record.payload.as_deref(),
            timestamp: record.timestamp,
            headers: (record.headers.iter()).map(|(name, value)| (&**name, value.as_deref())),
        };
        let sender = &mut self.client.lock().sender;
        let sender = sender.as_mut().expect("only the sink closes it");
        sender.send(wire, message)
    }

    /// From now on a flush sends nothing.
    pub(super) fn close(&self) {
        self.client.lock().sender = None;
    }
}
