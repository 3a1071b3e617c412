//! The thread that settles messages as their delivery reports come, whether or not the sink is polled.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alo::{Ack, Error, ErrorKind};
use futures::task::AtomicWaker;

use crate::Kafka;
use crate::background::{self, Doorbell};
use crate::client::rdkafka::{Notice, Producer, REQUEST_TIMEOUT, Refusal};
use crate::client::{Code, Failure};

pub(super) struct Shared {
    kafka: Kafka,
    doorbell: Arc<Doorbell>,
    /// How many messages have been settled.
    pub(super) reported: AtomicU64,
    /// Set once the client can write no more.
    pub(super) failure: OnceLock<Error>,
    /// Set by the sink when it is gone: how many reports there will be in all.
    total: OnceLock<u64>,
    /// Set once the client is destroyed.
    pub(super) finished: AtomicBool,
    pub(super) waker: AtomicWaker,
    /// The topics with buckets, and how many partitions each has.
    pub(super) bucketed: Vec<(String, AtomicI32)>,
}

impl Shared {
    pub(super) fn new(
        kafka: Kafka,
        doorbell: Arc<Doorbell>,
        bucketed: Vec<(String, AtomicI32)>,
    ) -> Self {
        Self {
            kafka,
            doorbell,
            reported: AtomicU64::new(0),
            failure: OnceLock::new(),
            total: OnceLock::new(),
            finished: AtomicBool::new(false),
            waker: AtomicWaker::new(),
            bucketed,
        }
    }

    pub(super) fn shut_down(&self, sent: u64) {
        let _ = self.total.set(sent);
        self.doorbell.ring();
    }

    pub(super) fn fatal(&self, failure: &Failure) -> Error {
        let error = || {
            self.kafka
                .error(ErrorKind::Sink, "the Kafka producer failed", failure)
        };
        self.failure.get_or_init(error).clone()
    }

    pub(super) fn refusal(&self, topic: &str, failure: &Failure) -> Error {
        let what = format!("cannot write to the topic `{topic}`");
        let error = self.kafka.error(ErrorKind::Sink, &what, failure);
        match failure.code {
            Code::MessageSizeTooLarge | Code::QueueFull | Code::InvalidTopic => {
                error.into_permanent()
            }
            _ => error,
        }
    }
}

pub(super) struct Reports {
    producer: Producer<Ack>,
    shared: Arc<Shared>,
    counting: Option<JoinHandle<()>>,
    counted_at: Instant,
}

impl Reports {
    pub(super) fn new(producer: Producer<Ack>, shared: &Arc<Shared>) -> Self {
        Self {
            producer,
            shared: Arc::clone(shared),
            counting: None,
            counted_at: Instant::now(),
        }
    }

    pub(super) fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        loop {
            self.serve_events();
            let pause = match shared.total.get() {
                Some(total) if *total == shared.reported.load(Ordering::Acquire) => break,
                Some(_) => {
                    self.producer.purge();
                    Duration::from_millis(20)
                }
                None => self.count_partitions(),
            };
            shared.doorbell.sleep(pause);
        }
        drop(self);
        shared.finished.store(true, Ordering::Release);
        shared.waker.wake();
    }

    fn serve_events(&self) {
        let shared = &*self.shared;
        loop {
            let mut settled = 0;
            let event = self.producer.next_event(|ack, result| {
                // An ack may run a user's callback. Its panic must not strand the other messages.
                if catch_unwind(AssertUnwindSafe(|| self.settle(ack, result))).is_err() {
                    let _ = shared.failure.set(background::panicked());
                }
                settled += 1;
            });
            match event {
                None => return,
                Some(Notice::Log(level, text)) => shared.kafka.log(level, &text),
                Some(Notice::Error(failure)) => match self.producer.client().fatal_failure() {
                    Some(fatal) => drop(shared.fatal(&fatal)),
                    None => shared.kafka.log(4, &failure.text),
                },
                Some(_) => {}
            }
            shared.reported.fetch_add(settled, Ordering::AcqRel);
            shared.waker.wake();
        }
    }

    #[inline]
    fn settle(&self, ack: Ack, result: Result<(), Refusal>) {
        let Err(refusal) = result else {
            // After a failure it must come again, behind the earlier records that were released.
            return match self.shared.failure.get() {
                None => ack.ack(),
                Some(_) => ack.release(),
            };
        };
        let Refusal { failure, topic, .. } = &refusal;
        // Neither a purge nor a broken producer says anything against the message itself.
        if let Some(fatal) = self.producer.client().fatal_failure() {
            self.shared.fatal(&fatal);
            ack.release();
        } else if matches!(failure.code, Code::PurgeQueue | Code::PurgeInflight) {
            ack.release();
        } else if let Some(remedy) = blames_the_batch(&refusal) {
            // A nack would skip or dead-letter a good record, and sending it again would put it
            // behind later ones of its key.
            self.shared.failure.get_or_init(|| {
                let what = format!("the topic `{topic}` refused a whole batch; {remedy}");
                self.shared.kafka.error(ErrorKind::Sink, &what, failure)
            });
            ack.release();
        } else {
            ack.nack(self.shared.refusal(topic, failure));
        }
    }

    /// Keeps the partition counts of topics with buckets fresh. Returns how long it can rest.
    fn count_partitions(&mut self) -> Duration {
        if self.shared.bucketed.is_empty() {
            return Duration::from_secs(1);
        }
        let interval = self.shared.kafka.refresh_interval();
        self.counting.take_if(|thread| thread.is_finished());
        if self.counting.is_none() && self.counted_at.elapsed() >= interval {
            self.counted_at = Instant::now();
            let (client, shared) = (Arc::clone(self.producer.client()), Arc::clone(&self.shared));
            let counting = background::spawn("alo-lookup", move || {
                for (topic, count) in &shared.bucketed {
                    if let Ok(now) = client.partitions(topic, REQUEST_TIMEOUT) {
                        // A topic only grows, so a lower count is a broker's stale view.
                        count.fetch_max(now, Ordering::Relaxed);
                    }
                }
            });
            self.counting = counting.ok();
        }
        interval.min(Duration::from_secs(1))
    }
}

/// What to do about it, if the record may be good and was refused for the batch that it was in.
fn blames_the_batch(refusal: &Refusal) -> Option<&'static str> {
    match refusal.failure.code {
        _ if refusal.batch == 1 => None,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            Some("set `batch.size` below the topic's `max.message.bytes`")
        }
        // If only one record is invalid, the client gives its error to all of them.
        Code::InvalidDifferentRecord | Code::InvalidRecord | Code::InvalidTimestamp => Some(
            "keep the records that it finds invalid from the sink, or set `batch.num.messages=1`",
        ),
        _ => None,
    }
}
