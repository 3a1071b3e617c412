//! The producer: a sink behind [`alo::Producer`].

mod builder;
mod transport;

pub use self::builder::ProducerBuilder;
pub use crate::outgoing::Receipt;
use crate::{Kafka, Outgoing};

/// Writes [`Outgoing`] records from anywhere, and answers each with its [`Receipt`] or its error.
///
/// ```no_run
/// use alo_kafka::{Kafka, Outgoing};
///
/// # #[tokio::main] async fn main() -> Result<(), alo::Error> {
/// let producer = Kafka::new("localhost:9092").producer().connect().await?;
/// let receipt = producer.send(Outgoing::to("orders").key("ann").payload("2 apples")).await?;
/// println!("partition {}, offset {}", receipt.partition(), receipt.offset());
/// producer.close().await
/// # }
/// ```
pub type Producer = alo::Producer<Outgoing, Receipt>;

impl Kafka {
    /// A [`Producer`], which can write to any topic.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.sink())
    }
}
