//! Retry, dead-letter and shaping writes. The driver sends them, so they wait for nothing downstream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Context;

use alo::adapter::{Acknowledger, Assignment, Link, Nacks, Remedy};
use alo::{Ack, Alo, Error, ErrorKind, Origin, Outcome, decorate};
use futures::Sink;
use parking_lot::Mutex;

use super::machine::{Slots, Tenure, Verdict};
use crate::background::Doorbell;
use crate::{Outgoing, SYSTEM};

/// A nack cannot wait, so the queue has no bound. Instead the driver reads no more while this many
/// writes wait for room in the producer.
const BACKLOG: usize = 1000;

/// Why a record is copied, which says where it is counted.
pub(super) enum Purpose {
    Nack(Remedy, Arc<Nacks>),
    Shaping,
}

impl Purpose {
    fn count(&self) {
        match self {
            Self::Nack(remedy, nacks) => nacks.count(*remedy),
            Self::Shaping => metrics::counter!("alo_shaped_total", "system" => SYSTEM).increment(1),
        }
    }
}

pub(super) struct Outbox {
    /// `None` once the driver has ended.
    queue: Mutex<Option<VecDeque<Alo<Outgoing>>>>,
    waiting: AtomicUsize,
    link: Link,
    doorbell: Arc<Doorbell>,
}

impl Outbox {
    pub(super) fn new(link: Link, doorbell: Arc<Doorbell>) -> Self {
        Self {
            queue: Mutex::new(Some(VecDeque::new())),
            waiting: AtomicUsize::new(0),
            link,
            doorbell,
        }
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.waiting.load(SeqCst) >= BACKLOG
    }

    /// The record at `index` is done once the write is confirmed, and not before.
    pub(super) fn post(
        &self,
        tenure: &Arc<Tenure>,
        slots: &Arc<Slots>,
        index: usize,
        mut record: Outgoing,
        purpose: Purpose,
    ) {
        record.must_fit = true;
        if let Some(context) = decorate::Context::current() {
            record.carry(&context);
        }
        tenure.writes.fetch_add(1, SeqCst);
        let original = Arc::new(Original {
            link: self.link.clone(),
            tenure: Arc::clone(tenure),
            slots: Arc::clone(slots),
            index,
            purpose,
        });
        let message = Alo::from_parts(record, Ack::new(original, 0));
        let mut queue = self.queue.lock();
        let Some(open) = &mut *queue else {
            drop(queue);
            return message.release();
        };
        open.push_back(message);
        self.waiting.store(open.len(), SeqCst);
        drop(queue);
        self.doorbell.ring();
    }

    /// Sends as many as the sink has room for.
    pub(super) fn pump(
        &self,
        sink: &mut (impl Sink<Alo<Outgoing>, Error = Error> + Unpin),
        cx: &mut Context<'_>,
    ) -> Result<(), Error> {
        while Pin::new(&mut *sink).poll_ready(cx)?.is_ready() && self.waiting.load(SeqCst) > 0 {
            let next = self.queue.lock().as_mut().and_then(|queue| {
                self.waiting.store(queue.len().saturating_sub(1), SeqCst);
                queue.pop_front()
            });
            let Some(message) = next else { break };
            Pin::new(&mut *sink).start_send(message)?;
        }
        Ok(())
    }

    /// Gives up the writes that wait, and all later ones. Their originals stay uncommitted.
    pub(super) fn close(&self) {
        let queue = self.queue.lock().take();
        self.waiting.store(0, SeqCst);
        queue.into_iter().flatten().for_each(Alo::release);
    }
}

/// What hears the outcome of a copy's write.
struct Original {
    link: Link,
    tenure: Arc<Tenure>,
    slots: Arc<Slots>,
    index: usize,
    purpose: Purpose,
}

impl Acknowledger for Original {
    fn settle(&self, token: u64, outcome: Outcome) {
        let verdict = match outcome {
            Outcome::Acked => {
                self.purpose.count();
                Verdict::Done
            }
            Outcome::Nacked(cause) if !self.tenure.assignment.is_cancelled() => {
                let partition = self.tenure.assignment.partition().clone();
                let origin = Origin::new(partition, self.position(token));
                let text =
                    "the record could not be moved to its retry, dead-letter or shaping topic";
                let error = Error::new(ErrorKind::Sink, text).caused_by(cause);
                self.link.fail(error.at(origin));
                Verdict::Failed
            }
            // The source is closing, its producer has failed, or the transaction must abort.
            _ => {
                self.assignment(token).inspect(|it| it.revoke());
                Verdict::Failed
            }
        };
        self.slots.settle(self.index, verdict);
        self.tenure.writes.fetch_sub(1, SeqCst);
    }

    /// A write goes on after a revoke, unless it is for a transaction.
    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.tenure.assignment).filter(|it| it.setbacks().is_some())
    }

    fn position(&self, _: u64) -> u64 {
        self.slots.offset(self.index).cast_unsigned()
    }
}
