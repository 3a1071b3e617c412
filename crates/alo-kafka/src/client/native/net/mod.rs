//! Blocking connections to brokers, and the few requests that fetching takes.
//!
//! Each request is spoken in one version, which every broker from Kafka 3.1 on has. That is little
//! enough to write out, where a crate with all of Kafka's messages would take longer to build than
//! the rest of this one, and could not leave each partition's batches in a buffer of their own.

mod address;
mod connection;
mod fetch;
mod metadata;
mod offsets;
mod sasl;
#[cfg(feature = "tls")]
mod tls;
#[cfg(not(feature = "tls"))]
#[path = "no_tls.rs"]
mod tls;
mod wire;

pub(crate) use self::address::Address;
pub(super) use self::connection::{Connection, Dialer, Family, Socket};
pub(crate) use self::fetch::{FetchLimits, Served, Want, fetch};
pub(crate) use self::metadata::{Leader, Metadata, TopicMetadata, metadata};
pub(super) use self::offsets::list_offsets;
pub(super) use self::sasl::Sasl;
pub(super) use self::tls::Tls;
