//! Reads and writes the Avro, Protobuf and JSON of a Confluent-compatible schema registry.
//!
//! A [`Registry`] fetches and caches schemas. [`SchemaStream::decode`] reads any
//! [`Message`](alo::Message) in a [`Format`], and a [`Writer`] makes payloads that Confluent's
//! deserializers read.
//!
//! ```
//! # #[cfg(feature = "avro")]
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), alo::Error> {
//! use alo::AloStream;
//! use alo::testing::{TestMessage, Topic};
//! use alo_schema::{Format, Registry, Schema, SchemaStream, Subject};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     id: i64,
//! }
//!
//! let registry = Registry::in_memory();
//! let schema = Schema::avro(
//!     r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}"#,
//! );
//! let writer = registry.register(Subject::topic("orders"), &schema).await?;
//! let orders = Topic::of([TestMessage::new(writer.encode(&Order { id: 7 })?)]);
//!
//! orders
//!     .source()
//!     .decode(&registry, Format::<Order>::avro())
//!     .map(|order| assert_eq!(order.id, 7))
//!     .run()
//!     .await?;
//! assert_eq!(orders.acked().len(), 1);
//! # Ok(()) }
//! # #[cfg(not(feature = "avro"))] fn main() {}
//! ```
//!
//! The features `avro` and `json` are on by default, and `protobuf` is not.

#![forbid(unsafe_code)]

#[cfg(any(feature = "avro", feature = "protobuf"))]
mod allowance;
#[cfg(feature = "avro")]
mod avro;
mod cache;
mod format;
mod frame;
mod keyed;
mod parsed;
#[cfg(feature = "protobuf")]
mod protobuf;
mod reader;
mod registry;
mod schema;
mod stream;
mod subject;
mod varint;
mod writer;

pub use self::format::Format;
pub use self::keyed::Keyed;
pub use self::reader::Reader;
pub use self::registry::{Registry, RegistryBuilder};
pub use self::schema::Schema;
pub use self::stream::{Decode, SchemaStream};
pub use self::subject::Subject;
pub use self::writer::Writer;
