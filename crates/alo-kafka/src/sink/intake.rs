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
    /// Locked before `waiting`. No message is settled and no task is woken under either, since both
    /// can drop the sink.
    client: Mutex<Outlet>,
    waiting: Mutex<Waiting>,
}

struct Outlet {
    /// `None` once closed.
    sender: Option<Sender<Unconfirmed>>,
    /// Older than all that is on the stage.
    taken: Stage<Unconfirmed>,
}

#[derive(Default)]
struct Waiting {
    stage: Stage<Unconfirmed>,
    /// Whether the sink's thread will come for the stage unasked.
    is_attended: bool,
}

impl Intake {
    pub(super) fn new(sender: Sender<Unconfirmed>) -> Self {
        let (sender, taken) = (Some(sender), Stage::default());
        Self {
            client: Mutex::new(Outlet { sender, taken }),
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

    /// Takes the stage away for sending, unless an earlier one still waits for that. Returns `false`
    /// only if every record that was staged has left, so that nothing can be overtaken.
    pub(super) fn take_stage(&self) -> bool {
        let taken = &mut self.client.lock().taken;
        if taken.is_empty() {
            std::mem::swap(taken, &mut self.waiting.lock().stage);
        }
        !taken.is_empty()
    }

    /// Gives the records that were taken to the client, if `may_send`.
    pub(super) fn send_taken(&self, may_send: bool) -> Vec<Unsent> {
        let Outlet { sender, taken } = &mut *self.client.lock();
        let mut unsent = Vec::new();
        taken.drain(|topic, records, messages| {
            let mut keep = |message, refusal| unsent.push(Unsent { message, refusal });
            match sender.as_mut().filter(|_| may_send) {
                Some(sender) => sender.send_many(topic, records, messages, |failure, message| {
                    keep(message, Some((topic.to_owned(), failure)));
                }),
                None => messages.for_each(|message| keep(message, None)),
            }
        });
        unsent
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

    /// From now on nothing is sent.
    pub(super) fn close(&self) {
        self.client.lock().sender = None;
    }
}
