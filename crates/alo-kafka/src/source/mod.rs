//! Reading a consumer group's partitions and committing what is finished.
//!
//! Each consumer has a thread, the [`driver`], that stands between a client and the [`machine`],
//! where all decisions are made. Records pass in chunks through the [`handoff`] to the [`stream`],
//! which sets those of a partition that is held back [`aside`].
//! Their outcomes come to [`acks`], and from there a nack's copy goes to the [`outbox`].

mod acks;
mod aside;
mod builder;
mod connect;
mod defaults;
mod driver;
mod handoff;
mod hooks;
mod machine;
mod outbox;
mod policy;
mod quota;
mod side_topics;
#[cfg(test)]
mod simulator;
mod stream;
#[cfg(test)]
mod tests;

pub use self::builder::{Assignor, SourceBuilder};
pub use self::hooks::{Assigned, Revoked};
pub use self::stream::KafkaSource;
