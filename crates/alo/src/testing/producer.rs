//! A producer that writes to a [`Collector`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::SinkExt;

use super::Collector;
use crate::adapter::{Ticket, Transport, start_producer};
use crate::decorate::Decorators;
use crate::{Alo, Error, Outcome, Producer};

const MAX_UNCONFIRMED: usize = 4096;

impl<T: Send + 'static> Collector<T> {
    /// A producer that writes here, to stand in for a broker's. `receipt` is given how many of its
    /// messages were confirmed before this one. It sets no headers.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn producer<R: Send + 'static>(
        &self,
        receipt: impl Fn(u64) -> R + Send + Sync + 'static,
    ) -> Producer<T, R> {
        let confirmed = AtomicU64::new(0);
        let transport = InMemory {
            receipt: Arc::new(move || receipt(confirmed.fetch_add(1, Ordering::Relaxed))),
            collector: self.clone(),
        };
        let none = Some(Decorators::none());
        let (producer, task) = start_producer(transport, self.clone(), MAX_UNCONFIRMED, 0, none);
        tokio::spawn(task);
        producer
    }
}

struct InMemory<T, R> {
    receipt: Arc<dyn Fn() -> R + Send + Sync>,
    collector: Collector<T>,
}

impl<T: Send + 'static, R: Send + 'static> Transport for InMemory<T, R> {
    type Outgoing = T;
    type Receipt = R;
    type Sink = Collector<T>;

    const SYSTEM: &'static str = "memory";

    fn size(_: &T) -> usize {
        0
    }

    fn set_header(_: &mut T, _: &str, _: &[u8]) {}

    async fn reconnect(&mut self) -> Result<Collector<T>, Error> {
        Ok(self.collector.clone())
    }

    fn start_send(
        &mut self,
        sink: &mut Collector<T>,
        outgoing: T,
        ticket: Ticket<R>,
    ) -> Result<(), Error> {
        let receipt = Arc::clone(&self.receipt);
        let mut ack = ticket.into_ack(move |outcome| match outcome {
            Outcome::Acked => Ok(receipt()),
            _ => Err(Error::released()),
        });
        if ack.start() {
            let Ok(()) = sink.start_send_unpin(Alo::from_parts(outgoing, ack));
        } else {
            ack.release();
        }
        Ok(())
    }
}
