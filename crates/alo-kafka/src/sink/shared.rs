//! What the sink and its thread share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, Once, OnceLock};

use alo::{Ack, Control, Error, ErrorKind};
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::intake::{Flush, Intake, Unconfirmed, Unsent};
use crate::Kafka;
use crate::background::{self, Doorbell};
use crate::client::rdkafka::{Client, Notice};
use crate::client::{Code, Failure};

/// A number of records, and their sizes in all.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) records: u64,
    pub(super) bytes: u64,
}

impl Amount {
    #[inline]
    pub(super) fn add(&mut self, size: usize) {
        self.records += 1;
        self.bytes += size as u64;
    }
}

/// What a client has that writes in a source's transactions.
#[derive(Clone)]
pub(super) struct Enlisted {
    pub(super) source: Control,
    /// The client's own limit is lifted, so that a dead letter can be compressed.
    pub(super) max_record_bytes: usize,
    /// Set when a batch is refused whole. The next client then sends each record by itself.
    pub(super) seeks_culprit: Arc<AtomicBool>,
}

pub(super) struct Shared {
    pub(super) kafka: Kafka,
    pub(super) doorbell: Arc<Doorbell>,
    pub(super) intake: Intake,
    /// Records that must fit and were too large, until the sink's thread takes them. They count as
    /// sent and not settled.
    pub(super) oversized: Mutex<Vec<Unconfirmed>>,
    /// These count a message once it is settled and out of the client's queue, never sooner.
    settled_records: AtomicU64,
    settled_bytes: AtomicU64,
    /// Set once the client can write no more.
    pub(super) failure: OnceLock<Error>,
    /// Set once a producer is closing, so that no record lingers for later ones.
    pub(super) is_hurried: AtomicBool,
    /// Set by the sink when it is gone: how many messages will have been settled in all.
    pub(super) total: OnceLock<u64>,
    /// Set once the client is destroyed, or that has taken too long.
    pub(super) finished: AtomicBool,
    pub(super) waker: AtomicWaker,
    /// The topics with buckets, and how many partitions each has.
    pub(super) bucketed: Vec<(String, AtomicI32)>,
    pub(super) enlisted: Option<Enlisted>,
    /// In a transaction, the later ones follow from it.
    first_refusal: Once,
}

impl Shared {
    pub(super) fn new(
        kafka: Kafka,
        doorbell: Arc<Doorbell>,
        intake: Intake,
        bucketed: Vec<(String, AtomicI32)>,
        enlisted: Option<Enlisted>,
    ) -> Self {
        Self {
            kafka,
            doorbell,
            intake,
            oversized: Mutex::default(),
            settled_records: AtomicU64::new(0),
            settled_bytes: AtomicU64::new(0),
            failure: OnceLock::new(),
            is_hurried: AtomicBool::new(false),
            total: OnceLock::new(),
            finished: AtomicBool::new(false),
            waker: AtomicWaker::new(),
            bucketed,
            enlisted,
            first_refusal: Once::new(),
        }
    }

    #[inline]
    pub(super) fn settled(&self) -> Amount {
        Amount {
            records: self.settled_records.load(Ordering::Acquire),
            bytes: self.settled_bytes.load(Ordering::Acquire),
        }
    }

    pub(super) fn count_settled(&self, amount: Amount) {
        self.settled_bytes.fetch_add(amount.bytes, Ordering::AcqRel);
        self.settled_records
            .fetch_add(amount.records, Ordering::AcqRel);
        self.waker.wake();
    }

    /// An ack may run a user's callback. Its panic must not strand the other messages.
    #[inline]
    pub(super) fn guard(&self, settle: impl FnOnce()) {
        if catch_unwind(AssertUnwindSafe(settle)).is_err() {
            self.fail(background::panicked());
        }
    }

    /// For what a new client would not mend.
    pub(super) fn fail(&self, error: Error) {
        if let Some(enlisted) = &self.enlisted {
            enlisted.source.fail(error.clone());
        }
        let _ = self.failure.set(error);
    }

    /// Sends the staged records, or releases them if the sink has failed or is gone. Returns whether
    /// there were any.
    pub(super) fn flush(&self) -> bool {
        self.intake.flush(self)
    }

    fn settle_unsent(&self, Unsent { message, refusal }: Unsent) {
        match refusal {
            None => message.ack.release(),
            // The sink stages only what the queue has room for, so neither is the record's fault.
            Some((_, failure)) if matches!(failure.code, Code::Fatal | Code::QueueFull) => {
                self.fatal(&failure);
                message.ack.release();
            }
            Some((topic, failure)) => self.refuse(message.ack, &topic, &failure),
        }
    }

    pub(super) fn shut_down(&self, sent: u64) {
        // Closed before the thread is told, so that the thread and not a task destroys the client.
        self.intake.close();
        let _ = self.total.set(sent);
        self.doorbell.ring();
    }

    /// Logs what a client has to say, or fails the sink if the client cannot go on.
    pub(super) fn hear(&self, client: &Client, notice: Notice) {
        match notice {
            Notice::Log(level, text) => self.kafka.log(level, &text),
            Notice::Error(failure) => match client.fatal_failure() {
                Some(fatal) => drop(self.fatal(&fatal)),
                None => self.kafka.log(4, &failure.text),
            },
            _ => {}
        }
    }

    pub(super) fn fatal(&self, failure: &Failure) -> Error {
        let error = || {
            self.kafka
                .error(ErrorKind::Sink, "the Kafka producer failed", failure)
        };
        self.failure.get_or_init(error).clone()
    }

    /// Settles a message whose record was not written.
    pub(super) fn refuse(&self, ack: Ack, topic: &str, failure: &Failure) {
        let error = || {
            let what = format!("cannot write to the topic `{topic}`");
            self.kafka.error(ErrorKind::Sink, &what, failure)
        };
        if self.enlisted.is_some() && failure.is_denial() {
            self.fail(error());
            return ack.release();
        }
        // A transaction that has gone wrong refuses good records, in many ways.
        if self.enlisted.is_some() && !blames_the_record(failure) {
            (self.first_refusal).call_once(|| tracing::warn!("{}", error()));
            return ack.release();
        }
        ack.nack(match failure.code {
            Code::MessageSizeTooLarge | Code::QueueFull | Code::InvalidTopic => {
                error().into_permanent()
            }
            _ => error(),
        });
    }
}

fn blames_the_record(failure: &Failure) -> bool {
    failure.is_missing()
        || matches!(
            failure.code,
            Code::InvalidRecord
                | Code::InvalidTimestamp
                | Code::MessageBatchTooLarge
                | Code::MessageSizeTooLarge
                | Code::QueueFull
                | Code::UnknownPartition
        )
}

impl Flush for Shared {
    fn has_room(&self) {
        self.waker.wake();
    }

    fn may_send(&self) -> bool {
        self.failure.get().is_none()
    }

    fn give_up(&self, unsent: Vec<Unsent>) {
        let mut settled = Amount::default();
        for unsent in unsent {
            settled.add(unsent.message.size);
            self.guard(|| self.settle_unsent(unsent));
        }
        self.count_settled(settled);
    }
}
