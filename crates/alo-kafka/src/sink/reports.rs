//! The sink's thread. It sends staged records, and settles messages as their delivery reports come,
//! whether or not the sink is polled.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use alo::ErrorKind;

use super::intake::Unconfirmed;
use super::shared::{Amount, Shared};
use super::squeeze::{self, Squeezer};
use crate::client::rdkafka::{Producer, REQUEST_TIMEOUT, Refusal};
use crate::client::{Code, Failure};
use crate::{Receipt, background};

/// How long records gather on the stage while they keep coming.
const GATHER: Duration = Duration::from_millis(1);
/// How long the client is hurried at a time. No report is served meanwhile.
const HURRY: Duration = Duration::from_millis(5);

pub(super) struct Reports {
    producer: Producer<Unconfirmed>,
    squeezer: Squeezer,
    shared: Arc<Shared>,
    counting: Option<JoinHandle<()>>,
    counted_at: Instant,
}

impl Reports {
    pub(super) fn new(
        producer: Producer<Unconfirmed>,
        squeezer: Squeezer,
        shared: &Arc<Shared>,
    ) -> Self {
        Self {
            producer,
            squeezer,
            shared: Arc::clone(shared),
            counting: None,
            counted_at: Instant::now(),
        }
    }

    pub(super) fn run(mut self) {
        let shared = Arc::clone(&self.shared);
        loop {
            let was_busy = self.serve();
            self.serve_oversized();
            let pause = match shared.total.get() {
                Some(total) if *total == shared.settled().records => break,
                Some(_) => {
                    self.producer.purge();
                    self.squeezer.purge();
                    Duration::from_millis(20)
                }
                None if shared.is_hurried.load(Ordering::Relaxed) => {
                    self.producer.hurry(HURRY);
                    GATHER
                }
                None if shared.intake.keep_attending(was_busy) => {
                    self.count_partitions().min(GATHER)
                }
                None => self.count_partitions(),
            };
            shared.doorbell.sleep(pause);
        }
        background::drop_by(self, Instant::now() + background::DROP_PATIENCE);
        shared.finished.store(true, Ordering::Release);
        shared.waker.wake();
    }

    /// Works until no event is left. Returns whether any record was staged.
    fn serve(&self) -> bool {
        let (shared, mut was_busy) = (&*self.shared, false);
        loop {
            was_busy |= shared.flush();
            let mut settled = Amount::default();
            let event = self.producer.next_report(|message, result| {
                let is_too_large = |refusal: &Refusal| squeeze::is_too_large(&refusal.failure);
                if message.kept.is_some() && result.as_ref().is_err_and(is_too_large) {
                    return shared.oversized.lock().push(message);
                }
                settled.add(message.size);
                let fatal = || self.producer.client().fatal_failure();
                shared.guard(|| settle(shared, message, result, fatal));
            });
            let Some(notice) = event else {
                return was_busy;
            };
            shared.hear(self.producer.client(), notice);
            shared.count_settled(settled);
        }
    }

    fn serve_oversized(&mut self) {
        let shared = &*self.shared;
        self.squeezer.serve(shared, |message, result, fatal| {
            let mut settled = Amount::default();
            settled.add(message.size);
            shared.guard(|| settle(shared, message, result, || fatal));
            shared.count_settled(settled);
        });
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

/// `fatal` tells whether the client that the record was given to has failed for good.
#[inline]
fn settle(
    shared: &Shared,
    Unconfirmed { ack, slip, .. }: Unconfirmed,
    result: Result<Receipt, Refusal>,
    fatal: impl FnOnce() -> Option<Failure>,
) {
    if let (Some(slip), Ok(receipt)) = (&slip, &result) {
        slip.fill(Ok(*receipt));
    }
    // Also if it was refused: the transaction then cannot be committed.
    if shared.enlisted.is_some() {
        ack.mark_written();
    }
    let Err(refusal) = result else {
        // After a failure it must come again, behind the earlier records that were released.
        return match shared.failure.get() {
            None => ack.ack(),
            Some(_) => ack.release(),
        };
    };
    let Refusal { failure, topic, .. } = &refusal;
    // Neither a purge nor a broken producer says anything against the message itself.
    if let Some(fatal) = fatal() {
        shared.fatal(&fatal);
        ack.release();
    } else if matches!(failure.code, Code::PurgeQueue | Code::PurgeInflight) {
        ack.release();
    } else if let Some(remedy) = blames_the_batch(&refusal) {
        // A nack would skip or dead-letter a good record, and sending it again would put it
        // behind later ones of its key.
        let error = || {
            let what = format!("the topic `{topic}` refused a whole batch; {remedy}");
            shared.kafka.error(ErrorKind::Sink, &what, failure)
        };
        match (slip, &shared.enlisted) {
            // A producer is shared, so it goes on, and only this record's sender hears of it.
            (Some(slip), _) => slip.fill(Err(error())),
            // The abort takes the later ones back too.
            (None, Some(enlisted)) if !enlisted.seeks_culprit.swap(true, Ordering::Relaxed) => {
                tracing::warn!(
                    "sending records one by one until the next abort: {}",
                    error()
                );
            }
            (None, Some(_)) => {}
            (None, None) => shared.fail(error()),
        }
        ack.release();
    } else {
        shared.refuse(ack, topic, failure);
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
