//! The two ways from the sink into the client, and the order between them.

use std::sync::atomic::{AtomicBool, Ordering};

use alo::Ack;
use parking_lot::Mutex;

use super::slip::Slip;
use super::stage::Stage;
use crate::Outgoing;
use crate::client::Failure;
use crate::client::rdkafka::{Sender, Wire};

/// A message whose record is on its way, and what it counts against the bound on bytes.
pub(super) struct Unconfirmed {
    pub(super) ack: Ack,
    pub(super) size: usize,
    /// The record itself, if it must fit and so may have to be sent again.
    pub(super) kept: Option<Box<Outgoing>>,
    /// If it comes from a producer.
    pub(super) slip: Option<Slip>,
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

/// No message is settled and no task is woken under `sender` or `waiting`, since both can drop the
/// sink, which then closes this.
pub(super) struct Intake {
    /// The stage that is being sent. It is locked first, and until its refusals have been nacked,
    /// so that no later record overtakes a message that fails.
    taken: Mutex<Stage<Unconfirmed>>,
    /// `None` once closed.
    sender: Mutex<Option<Sender<Unconfirmed>>>,
    waiting: Mutex<Waiting>,
    /// Whether a staged record has ever failed to reach the client. Set under `taken`.
    has_refused: AtomicBool,
}

/// What a flush asks of its caller.
pub(super) trait Flush {
    /// The stage is empty again.
    fn has_room(&self);
    fn may_send(&self) -> bool;
    fn give_up(&self, unsent: Vec<Unsent>);
}

#[derive(Default)]
struct Waiting {
    stage: Stage<Unconfirmed>,
    /// Whether the sink's thread will come for the stage unasked.
    is_attended: bool,
}

impl Intake {
    pub(super) fn new(sender: Sender<Unconfirmed>) -> Self {
        Self {
            taken: Mutex::default(),
            sender: Mutex::new(Some(sender)),
            waiting: Mutex::default(),
            has_refused: AtomicBool::new(false),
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

    /// Gives the staged records to the client, and returns whether there were any. Afterwards every
    /// record that was staged before has been sent or settled.
    pub(super) fn flush(&self, caller: &impl Flush) -> bool {
        let taken = &mut *self.taken.lock();
        std::mem::swap(taken, &mut self.waiting.lock().stage);
        if taken.is_empty() {
            return false;
        }
        caller.has_room();
        taken.drain(|topic, run, tokens| {
            let (mut records, mut unsent) = (Vec::with_capacity(run.len()), Vec::new());
            let mut messages = Vec::with_capacity(run.len());
            let mut keep = |message, refusal| unsent.push(Unsent { message, refusal });
            for (record, message) in run.iter().zip(tokens) {
                if self.may_overtake(&message) {
                    // At once, since that may end later messages of its other partitions.
                    let refusal = None;
                    caller.give_up(vec![Unsent { message, refusal }]);
                } else {
                    records.push(*record);
                    messages.push(message);
                }
            }
            match self.sender.lock().as_mut().filter(|_| caller.may_send()) {
                Some(sender) => {
                    sender.send_many(topic, &records, messages.into_iter(), |failure, message| {
                        keep(message, Some((topic.to_owned(), failure)));
                    })
                }
                None => messages.into_iter().for_each(|message| keep(message, None)),
            }
            if !unsent.is_empty() {
                self.has_refused.store(true, Ordering::Relaxed);
                caller.give_up(unsent);
            }
        });
        true
    }

    /// Whether the nack of a staged record may be why this later message is no longer current.
    /// Otherwise it is work that has started, and has a revoke's grace period.
    #[inline]
    pub(super) fn may_overtake(&self, message: &Unconfirmed) -> bool {
        self.has_refused.load(Ordering::Relaxed) && !message.ack.is_current()
    }

    /// Gives one record to the client. The caller has flushed whatever it staged, and not closed.
    #[inline]
    pub(super) fn send(
        &self,
        record: &Outgoing,
        message: Unconfirmed,
    ) -> Result<(), (Failure, Unconfirmed)> {
        let mut sender = self.sender.lock();
        let sender = sender.as_mut().expect("only the sink closes it");
        sender.send(wire(record), message)
    }

    /// From now on nothing is sent.
    pub(super) fn close(&self) {
        *self.sender.lock() = None;
    }
}

#[inline]
pub(super) fn wire(record: &Outgoing) -> Wire<'_, impl Iterator<Item = (&str, Option<&[u8]>)>> {
    Wire {
        topic: &record.topic,
        partition: record.partition,
        key: record.key.as_deref(),
        payload: record.payload.as_deref(),
        timestamp: record.timestamp,
        headers: (record.headers.iter()).map(|(name, value)| (&**name, value.as_deref())),
    }
}
