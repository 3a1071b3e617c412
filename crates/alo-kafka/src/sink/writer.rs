//! Writing records, with each message acked by its delivery report.
//!
//! A record reaches the client in one of two ways. As a rule the sink hands it over itself. But the
//! client takes a lock and allocates for each record, and undoes both on the thread that takes its
//! report, which is dear across cores. So under load, small plain records are copied to a `stage`,
//! and the sink's thread (`reports`) sends them many at a time. `intake` keeps the two ways in order.
//!
//! One bound covers the stage and the client's queue together, so the client always has room for
//! what is staged.
//!
//! A retry, a dead letter or a replay that is too large goes on to `squeeze`, within that bound.

mod builder;
mod intake;
mod reports;
mod shared;
mod slip;
mod squeeze;
mod stage;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use alo::adapter::Ticket;
use alo::{Ack, Alo, Error, ErrorKind};
use futures::Sink;

pub use self::builder::SinkBuilder;
use self::intake::{Staging, Unconfirmed};
use self::shared::{Amount, Shared};
use self::slip::Slip;
use crate::buckets::{Route, Router};
use crate::client::Code;
use crate::{Outgoing, Receipt};

/// With fewer records unconfirmed, staging would only add a wait for the sink's thread.
const BUSY: u64 = 256;

/// Writes [`Outgoing`] records, many at a time and in order for each key.
///
/// A message is acked when all in-sync replicas have its record, and nacked if the write fails.
/// When the client's queue is full the sink pushes back. Dropping it releases the messages that
/// are not confirmed.
///
/// **`sink.send(message).await` is `Ok` also for a record that was refused**: only the message's ack
/// hears of that. To write a record and learn what became of it, use a [`Producer`](crate::Producer).
pub struct KafkaSink {
    is_open: bool,
    /// A message for which there was no room.
    blocked: Option<(Alo<Outgoing>, Option<Slip>)>,
    /// All that the stage or the client has accepted.
    sent: Amount,
    /// The most that may be unconfirmed, unless it is a single record.
    bound: Amount,
    /// No record up to this size is too large for the client. A larger one is never staged, so
    /// that its refusal comes before any later record is sent.
    max_staged_size: usize,
    /// Whether a record of ours may still be on the stage.
    has_staged: bool,
    /// In the order of `shared.bucketed`.
    routers: Vec<Router>,
    shared: Arc<Shared>,
}

impl KafkaSink {
    /// How many records, and how many bytes, may be unconfirmed.
    pub(crate) fn bound(&self) -> (usize, usize) {
        let size = |bound| usize::try_from(bound).unwrap_or(usize::MAX);
        (size(self.bound.records), size(self.bound.bytes))
    }

    /// From now on no record waits for `linger.ms`.
    pub(crate) fn hurry(&self) {
        self.shared.is_hurried.store(true, Ordering::Relaxed);
        self.shared.doorbell.ring();
    }

    /// `start_send` for a producer.
    pub(crate) fn start_send_for(
        &mut self,
        record: Outgoing,
        ticket: Ticket<Receipt>,
    ) -> Result<(), Error> {
        let (slip, ack) = Slip::for_ticket(ticket, &self.shared);
        self.accept(record, ack, Some(slip))
    }

    #[inline]
    fn accept(&mut self, mut record: Outgoing, ack: Ack, slip: Option<Slip>) -> Result<(), Error> {
        let route = match self.blocked {
            Some(_) => Err(Error::new(
                ErrorKind::Sink,
                "`start_send` needs `poll_ready` first",
            )),
            None => self.route(&record),
        };
        match route {
            Ok(Route::Send(partition)) => {
                record.partition = partition;
                if let Some(context) = ack.context() {
                    record.carry(context);
                }
                return self.produce(record, ack, slip);
            }
            Ok(Route::Discard) if slip.is_some() => {
                let text = "the record's key names no bucket, so it was discarded";
                ack.nack(Error::new(ErrorKind::Sink, text).into_permanent());
            }
            Ok(Route::Discard) => ack.ack(),
            Ok(Route::Refuse(error)) => ack.nack(error),
            Err(error) => {
                slip.inspect(|slip| slip.fill(Err(error.clone())));
                ack.release();
                return Err(error);
            }
        }
        Ok(())
    }

    fn is_flushed(&self) -> bool {
        self.shared.settled().records == self.sent.records
    }

    fn route(&mut self, record: &Outgoing) -> Result<Route, Error> {
        let mut topics = self.shared.bucketed.iter().zip(&mut self.routers);
        match topics.find(|((topic, _), _)| **topic == *record.topic) {
            Some(((_, count), router)) if record.partition.is_none() => {
                router.resize(count.load(Ordering::Relaxed))?;
                Ok(router.route(record.key.as_deref()))
            }
            _ => Ok(Route::Send(record.partition)),
        }
    }

    #[inline]
    fn produce(&mut self, record: Outgoing, mut ack: Ack, slip: Option<Slip>) -> Result<(), Error> {
        if !self.is_open {
            ack.release();
            return Err(Error::new(ErrorKind::Sink, "the Kafka sink is closed"));
        }
        if !ack.start() {
            ack.release();
            return Ok(());
        }
        let (size, settled) = (record.size(), self.shared.settled());
        let records = self.sent.records - settled.records;
        let bytes = self.sent.bytes - settled.bytes + size as u64;
        if records > 0 && (records >= self.bound.records || bytes > self.bound.bytes) {
            self.block(record, ack, slip);
            return Ok(());
        }
        let kept = record.must_fit.then(|| Box::new(record.detached()));
        let message = Unconfirmed {
            ack,
            size,
            kept,
            slip,
        };
        if records < BUSY || size > self.max_staged_size || !stage::is_plain(&record) {
            return self.send_now(record, message, records == 0);
        }
        match self.shared.intake.stage(&record, message) {
            Staging::Joined => {}
            Staging::First => self.shared.doorbell.ring(),
            Staging::Full(message) => {
                self.shared.doorbell.ring();
                self.block(record, message.ack, message.slip);
                return Ok(());
            }
        }
        self.sent.add(size);
        self.has_staged = true;
        Ok(())
    }

    /// A queue that `was_empty` and still has no room never will have.
    fn send_now(
        &mut self,
        record: Outgoing,
        message: Unconfirmed,
        was_empty: bool,
    ) -> Result<(), Error> {
        if std::mem::take(&mut self.has_staged) {
            self.shared.flush();
            // If the staged records were released, this one must not be written ahead of them.
            if let Some(error) = self.shared.failure.get() {
                message.ack.release();
                return Err(error.clone());
            }
            // Nor ahead of one that was nacked.
            if self.shared.intake.may_overtake(&message) {
                message.ack.release();
                return Ok(());
            }
        }
        let size = message.size;
        let Err((failure, message)) = self.shared.intake.send(&record, message) else {
            self.sent.add(size);
            return Ok(());
        };
        let can_wait = failure.code == Code::QueueFull && !was_empty;
        if !can_wait && message.kept.is_some() && squeeze::is_too_large(&failure) {
            self.sent.add(size);
            self.shared.oversized.lock().push(message);
            self.shared.doorbell.ring();
            return Ok(());
        }
        let ack = message.ack;
        match failure.code {
            _ if can_wait => self.block(record, ack, message.slip),
            Code::Fatal => {
                let error = self.shared.fatal(&failure);
                ack.release();
                return Err(error);
            }
            _ => ack.nack(self.shared.refusal(&record.topic, &failure)),
        }
        Ok(())
    }

    fn block(&mut self, record: Outgoing, mut ack: Ack, slip: Option<Slip>) {
        ack.park();
        self.blocked = Some((Alo::from_parts(record, ack), slip));
    }
}

impl Sink<Alo<Outgoing>> for KafkaSink {
    type Error = Error;

    #[inline]
    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Some((blocked, slip)) = self.blocked.take() {
            self.shared.waker.register(cx.waker());
            let (record, ack) = blocked.into_parts();
            self.produce(record, ack, slip)?;
        }
        match (self.shared.failure.get(), &self.blocked) {
            (Some(error), _) => Poll::Ready(Err(error.clone())),
            (None, Some(_)) => Poll::Pending,
            (None, None) => Poll::Ready(Ok(())),
        }
    }

    #[inline]
    fn start_send(mut self: Pin<&mut Self>, message: Alo<Outgoing>) -> Result<(), Error> {
        let (record, ack) = message.into_parts();
        self.accept(record, ack, None)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.shared.waker.register(cx.waker());
        ready!(self.as_mut().poll_ready(cx))?;
        // In this order, a failure that emptied the queue is not taken for a flush.
        if self.is_flushed() && self.shared.failure.get().is_none() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.shut_down();
        // The client's threads should be gone before the process exits under them.
        if self.shared.finished.load(Ordering::Acquire) {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }
}

impl KafkaSink {
    fn shut_down(&mut self) {
        if let Some((blocked, _)) = self.blocked.take() {
            blocked.release();
        }
        if std::mem::take(&mut self.is_open) {
            self.shared.shut_down(self.sent.records);
        }
    }
}

impl Drop for KafkaSink {
    fn drop(&mut self) {
        self.shut_down();
    }
}

impl fmt::Debug for KafkaSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaSink").finish_non_exhaustive()
    }
}
