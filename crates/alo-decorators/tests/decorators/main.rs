//! The decorators on the in-memory topic.
//!
//! Each test has its subscriber and recorder to itself, by running on one thread.

mod metrics;
#[cfg(feature = "opentelemetry")]
mod otel;
mod tracing;
