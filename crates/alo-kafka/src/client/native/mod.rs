//! Our own fetcher. librdkafka keeps all that has state on the broker, and this only reads.
//!
//! ```text
//!  scout ── leaders ──► Board ◄── one courier for each broker ── Fetch, ListOffsets
//!                       │  ▲
//!               batches ▼  │ seeks, pauses, how much is unread
//!                      Fetcher, on the driver's thread ──► chunks
//! ```
//!
//! The [`board`] has a [`cursor`] for each partition, and makes every decision, with no I/O and no
//! clock. The [`scout`] and the [`courier`]s are threads that block on sockets and hold its lock
//! only between requests. A courier reads the headers of the batches that it gets and asks for the
//! next ones at once. They wait in the [`prefetch`] as they came, and are checked, decompressed and
//! parsed only as the driver has room for their records.
//!
//! A request carries a ticket, which a seek, a revoke or a new leader takes back from the cursor.
//! An answer counts only while the cursor has its ticket, so what is queued for a partition always
//! follows on from its last seek.

#![forbid(unsafe_code)]

mod batch;
mod board;
mod buffers;
mod courier;
mod cursor;
mod fetcher;
mod net;
mod prefetch;
#[cfg(test)]
pub(crate) mod rig;
mod scout;
mod settings;
mod shared;
#[cfg(test)]
mod tests;
mod trouble;

pub(crate) use self::fetcher::Fetcher;
