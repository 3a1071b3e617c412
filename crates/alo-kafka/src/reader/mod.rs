//! Reading with no group, and committing nothing.
//!
//! The [`builder`] collects a [`selection`], which [`connect`] turns into offsets. A thread, the
//! [`driver`], then stands between a client and the [`machine`], where all decisions are made. The
//! records go to an outlet: the hand-off behind a [`stream`], or a table.

mod builder;
pub(crate) mod connect;
pub(crate) mod driver;
mod machine;
pub(crate) mod selection;
mod stream;

pub use self::builder::ReaderBuilder;
pub use self::selection::Point;
pub use self::stream::KafkaReader;
