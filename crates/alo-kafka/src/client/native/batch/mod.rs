//! Kafka's record batches, in version 2 of their format.
//!
//! [`check`] goes over a fetch's batches without opening them, which is enough to ask for the next.
//! A [`Span`] then turns them into chunks of records, a few at a time.

mod check;
mod codec;
mod header;
mod records;
mod span;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub(super) mod writer;

pub(super) use self::check::{Checked, Rules, check};
pub(super) use self::header::PREFIX_BYTES;
pub(super) use self::span::{Aborted, Span};
