//! Priority by partition: a topic's partitions are divided among named buckets.

mod layout;
mod routing;
#[cfg(test)]
mod tests;

pub use self::layout::{Buckets, BucketsBuilder};
pub use self::routing::{BucketRouting, Fallback};
pub(crate) use self::routing::{Route, Router};
