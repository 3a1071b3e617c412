//! The sink's thread. It sends staged records, and settles messages as their delivery reports come,
//! whether or not the sink is polled.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alo::{Ack, ErrorKind};

use super::intake::Unconfirmed;
use super::shared::{Amount, Shared};
use crate::background;
use crate::client::Code;
use crate::client::rdkafka::{Notice, Producer, REQUEST_TIMEOUT, Refusal};

/// How long records gather on the stage while they keep coming.
const GATHER: Duration = Duration::from_millis(1);

pub(super) struct Reports {
    producer: Producer<Unconfirmed>,
    shared: Arc<Shared>,
    counting: Option<JoinHandle<()>>,
    counted_at: Instant,
}

impl Reports {
    pub(super) fn new(producer: Producer<Unconfirmed>, shared: &Arc<Shared>) -> Self {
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
            let was_busy = self.serve();
            let pause = match shared.total.get() {
                Some(total) if *total == shared.settled().records => break,
                Some(_) => {
                    self.producer.purge();
                    Duration::from_millis(20)
                }
                None if shared.intake.keep_attending(was_busy) => {
                    self.count_partitions().min(GATHER)
                }
                None => self.count_partitions(),
            };
            shared.doorbell.sleep(pause);
        }
        drop(self);
        shared.finished.store(true, Ordering::Release);
        shared.waker.wake();
    }

    /// Works until no event is left. Returns whether any record was staged.
    fn serve(&self) -> bool {
        let (shared, mut was_busy) = (&*self.shared, false);
        loop {
            was_busy |= shared.flush();
            let mut settled = Amount::default();
            let event = self.producer.next_event(|message, result| {
                settled.add(message.size);
                shared.guard(|| self.settle(message.ack, result));
            });
            match event {
                None => return was_busy,
                Some(Notice::Log(level, text)) => shared.kafka.log(level, &text),
                Some(Notice::Error(failure)) => match self.producer.client().fatal_failure() {
                    Some(fatal) => drop(shared.fatal(&fatal)),
                    None => shared.kafka.log(4, &failure.text),
                },
                Some(_) => {}
            }
            shared.count_settled(settled);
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
