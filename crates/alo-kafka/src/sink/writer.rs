//! One client's sink: its bound, and which way each record takes.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use alo::adapter::Ticket;
use alo::{Ack, Alo, Error, ErrorKind};
use futures::Sink;

use super::intake::{Staging, Unconfirmed};
use super::shared::{Amount, Shared};
use super::slip::Slip;
use super::{squeeze, stage};
use crate::buckets::{Route, Router};
use crate::client::rdkafka::Limits;
use crate::client::{Code, Failure};
use crate::{Outgoing, Receipt};

/// With fewer records unconfirmed, staging would only add a wait for the sink's thread.
const BUSY: u64 = 256;

/// Above this, the stage's copy costs more than a call for one record does.
const MAX_STAGED_SIZE: usize = 2048;

/// The sending side of one client.
pub(crate) struct Writer {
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

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, limits: Limits, routers: Vec<Router>) -> Self {
        Self {
            is_open: true,
            blocked: None,
            sent: Amount::default(),
            bound: Amount {
                records: limits.records,
                bytes: limits.bytes,
            },
            max_staged_size: limits.record_bytes.min(MAX_STAGED_SIZE),
            has_staged: false,
            routers,
            shared,
        }
    }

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
        if let Some(enlisted) = &self.shared.enlisted
            && size > enlisted.max_record_bytes
            && !record.must_fit
        {
            let text = "the record is larger than `message.max.bytes`";
            let failure = Failure::new(Code::MessageSizeTooLarge, text);
            self.shared.refuse(ack, &record.topic, &failure);
            return Ok(());
        }
        // Another client's write would not be in the transaction.
        let may_squeeze = record.must_fit && self.shared.enlisted.is_none();
        let kept = may_squeeze.then(|| Box::new(record.detached()));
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
            _ => self.shared.refuse(ack, &record.topic, &failure),
        }
        Ok(())
    }

    fn block(&mut self, record: Outgoing, mut ack: Ack, slip: Option<Slip>) {
        ack.park();
        self.blocked = Some((Alo::from_parts(record, ack), slip));
    }
}

impl Sink<Alo<Outgoing>> for Writer {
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

impl Writer {
    /// Gives up what is not confirmed, and waits for the client's threads to end.
    pub(super) fn retire(mut self, by: Instant) {
        self.shut_down();
        while !self.shared.finished.load(Ordering::Acquire) && Instant::now() < by {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn shut_down(&mut self) {
        if let Some((blocked, _)) = self.blocked.take() {
            blocked.release();
        }
        if std::mem::take(&mut self.is_open) {
            self.shared.shut_down(self.sent.records);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shut_down();
    }
}
