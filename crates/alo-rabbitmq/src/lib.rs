//! RabbitMQ source, sink and producer for [`alo`].
//!
//! A delivery is acked once everything that came of it is done, and a publish counts as done once
//! the broker has routed and confirmed it. Both ends reconnect by themselves.
//!
//! ```no_run
//! use alo::{AloStream, Message};
//! use alo_rabbitmq::{Outgoing, Queue, RabbitMq, Topology};
//!
//! # async fn run() -> Result<(), alo::Error> {
//! let queues = Topology::new().queue(Queue::quorum("orders")).queue(Queue::quorum("archive"));
//! let rabbit = RabbitMq::new("amqp://localhost").topology(queues);
//!
//! rabbit.source("orders").connect().await?
//!     .filter(|order| order.header("test").is_none())
//!     .map(|order| Outgoing::copy(&order, "", "archive"))
//!     .forward(rabbit.sink().connect().await?)
//!     .until(alo::shutdown_signal())
//!     .await
//! # }
//! ```

#![forbid(unsafe_code)]

pub mod headers;

mod address;
mod client;
mod connection;
mod message;
mod sink;
mod source;
mod topology;

pub use self::client::RabbitMq;
pub use self::message::{Delivery, DeliveryBuilder, Outgoing, Properties, Table, Value};
pub use self::sink::{Producer, ProducerBuilder, RabbitMqSink, SinkBuilder};
pub use self::source::{RabbitMqSource, SourceBuilder};
pub use self::topology::{Exchange, Queue, Topology};

/// The name of this kind of broker in origins and metric labels.
const SYSTEM: &str = "rabbitmq";
