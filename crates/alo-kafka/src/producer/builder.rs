use alo::adapter::start_producer;
use alo::decorate::Decorators;
use alo::{Error, ErrorKind};

use super::Producer;
use super::transport::KafkaTransport;
use crate::{BucketRouting, SinkBuilder, background};

/// See [`Kafka::producer`](crate::Kafka::producer).
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    sink: SinkBuilder,
    decorators: Option<Decorators>,
}

impl ProducerBuilder {
    pub(super) fn new(sink: SinkBuilder) -> Self {
        let decorators = None;
        Self { sink, decorators }
    }

    /// Sets a librdkafka setting for this producer alone.
    pub fn set(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.sink = self.sink.set(key, value);
        self
    }

    /// As [`SinkBuilder::buckets`]. A record that [`Fallback::Discard`](crate::Fallback::Discard)
    /// leaves out has no receipt, so here it is refused.
    pub fn buckets(mut self, topic: impl Into<String>, routing: impl Into<BucketRouting>) -> Self {
        self.sink = self.sink.buckets(topic, routing);
        self
    }

    /// Adds decorators that put the caller's trace into each send, in place of the registered ones.
    pub fn decorate(mut self, decorators: impl Into<Decorators>) -> Self {
        self.decorators = Some(self.decorators.unwrap_or_default().with(decorators));
        self
    }

    /// Checks the settings and waits for a broker to answer.
    ///
    /// # Errors
    /// For a bad setting, an unreachable cluster or refused credentials.
    pub async fn connect(self) -> Result<Producer, Error> {
        let sink = self.sink.clone().connect_writer().await?;
        let (records, bytes) = sink.bound();
        let transport = KafkaTransport(self.sink);
        let (producer, task) = start_producer(transport, sink, records, bytes, self.decorators);
        // On a thread of its own, it goes on while a handler blocks, and outlives the caller's runtime.
        let (started, has_started) = tokio::sync::oneshot::channel();
        background::spawn("alo-kafka-send", move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .build();
            match runtime {
                Ok(runtime) => {
                    let _ = started.send(Ok(()));
                    runtime.block_on(task);
                }
                Err(cause) => {
                    let error = Error::new(ErrorKind::Connect, "cannot start the producer's task");
                    let _ = started.send(Err(error.caused_by(cause)));
                }
            }
        })?;
        (has_started.await).unwrap_or_else(|_| Err(background::panicked()))?;
        Ok(producer)
    }
}
