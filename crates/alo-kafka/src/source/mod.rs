//! Reading a consumer group's partitions and committing what is finished.
//!
//! Each consumer has a thread, the [`driver`]. It copies records out of the client in chunks and
//! passes them through the [`handoff`] to the [`stream`]. Acks mark a chunk's [`slots`], from which
//! each partition's [`ledger`] works out what may be committed.

mod builder;
mod catch_up;
mod closing;
mod committer;
mod connect;
mod done_ranges;
mod driver;
mod handoff;
mod ledger;
mod membership;
mod partition;
mod policy;
mod quota;
mod reading;
mod rebalance;
mod reroute;
mod slots;
mod stream;
mod subscription;
mod tracker;

pub use self::builder::{Assignor, SourceBuilder};
pub use self::stream::KafkaSource;
