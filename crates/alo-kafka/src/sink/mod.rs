//! Writing records, with each message acked by its delivery report.

mod builder;
mod reports;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use alo::{Ack, Alo, Error, ErrorKind};
use futures::Sink;

pub use self::builder::SinkBuilder;
use self::reports::Shared;
use crate::Outgoing;
use crate::buckets::{Route, Router};
use crate::client::Code;
use crate::client::rdkafka::{Sender, Wire};

/// Writes [`Outgoing`] records, many at a time and in order for each key.
///
/// A message is acked when all in-sync replicas have its record, and nacked if the write fails.
/// When the client's queue is full the sink pushes back. Dropping it releases the messages that
/// are not confirmed.
pub struct KafkaSink {
    /// `None` once closed.
    sender: Option<Sender<Ack>>,
    /// A message for which the client's queue had no room.
    blocked: Option<Alo<Outgoing>>,
    /// How many records the client has accepted.
    sent: u64,
    /// In the order of `shared.bucketed`.
    routers: Vec<Router>,
    shared: Arc<Shared>,
}

impl KafkaSink {
    fn is_flushed(&self) -> bool {
        self.shared.reported.load(Ordering::Acquire) == self.sent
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
    fn produce(&mut self, record: Outgoing, mut ack: Ack) -> Result<(), Error> {
        // Read first: a queue that was empty and still has no room never will have.
        let was_empty = self.is_flushed();
        let Some(sender) = &mut self.sender else {
            ack.release();
            return Err(Error::new(ErrorKind::Sink, "the Kafka sink is closed"));
        };
        if !ack.start() {
            ack.release();
            return Ok(());
        }
        let wire = Wire {
            topic: &record.topic,
            partition: record.partition,
            key: record.key.as_deref(),
            payload: record.payload.as_deref(),
            timestamp: record.timestamp,
            headers: (record.headers.iter()).map(|(name, value)| (&**name, value.as_deref())),
        };
        match sender.send(wire, ack) {
            Ok(()) => self.sent += 1,
            Err((failure, mut ack)) if failure.code == Code::QueueFull && !was_empty => {
                ack.park();
                self.blocked = Some(Alo::from_parts(record, ack));
            }
            Err((failure, ack)) if failure.code == Code::Fatal => {
                ack.release();
                return Err(self.shared.fatal(&failure));
            }
            Err((failure, ack)) => ack.nack(self.shared.refusal(&record.topic, &failure)),
        }
        Ok(())
    }
}

impl Sink<Alo<Outgoing>> for KafkaSink {
    type Error = Error;

    #[inline]
    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Some(blocked) = self.blocked.take() {
            self.shared.waker.register(cx.waker());
            let (record, ack) = blocked.into_parts();
            self.produce(record, ack)?;
        }
        match (self.shared.failure.get(), &self.blocked) {
            (Some(error), _) => Poll::Ready(Err(error.clone())),
            (None, Some(_)) => Poll::Pending,
            (None, None) => Poll::Ready(Ok(())),
        }
    }

    #[inline]
    fn start_send(mut self: Pin<&mut Self>, message: Alo<Outgoing>) -> Result<(), Error> {
        let (mut record, ack) = message.into_parts();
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
                return self.produce(record, ack);
            }
            Ok(Route::Discard) => ack.ack(),
            Ok(Route::Refuse(error)) => ack.nack(error),
            Err(error) => {
                ack.release();
                return Err(error);
            }
        }
        Ok(())
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.shared.waker.register(cx.waker());
        ready!(self.as_mut().poll_ready(cx))?;
        // In this order, a failure that emptied the queue is not taken for a flush.
        match self.is_flushed() && self.shared.failure.get().is_none() {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.shut_down();
        // The client's threads must be gone before the process exits under them.
        match self.shared.finished.load(Ordering::Acquire) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }
}

impl KafkaSink {
    fn shut_down(&mut self) {
        self.blocked.take().into_iter().for_each(Alo::release);
        // Dropped before the thread is told, so that the thread and not this task destroys the client.
        if self.sender.take().is_some() {
            self.shared.shut_down(self.sent);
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
