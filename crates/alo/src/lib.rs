//! At-least-once stream processing.
//!
//! A message arrives as an [`Alo<T>`]: a value and the [`Ack`] that tells its broker how it
//! ended. The operators of [`AloStream`] hand your closures the value and keep the ack, so a
//! message is reported as done only when everything that came of it is done.
//!
//! ```
//! use alo::{AloStream, testing::Topic};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), alo::Error> {
//! let orders = Topic::of([("ann", 30), ("bob", 0), ("ann", 12)]);
//! orders
//!     .source()
//!     .filter(|(_, amount)| *amount > 0)
//!     .process_by_key(8, |(user, _)| Some(*user), |(user, amount)| async move {
//!         println!("charging {user} {amount}");
//!         anyhow::Ok(())
//!     })
//!     .run()
//!     .await?;
//! assert_eq!(orders.acked().len(), 3);
//! # Ok(()) }
//! ```
//!
//! Sources and sinks come from the `alo-kafka` and `alo-rabbitmq` crates, or from [`testing`].
//! [`adapter`] has what another broker needs, and [`stream`] what another operator needs.

#![forbid(unsafe_code)]

pub mod ack;
pub mod adapter;
pub mod decorate;
pub mod handler;
pub mod pipeline;
// Public for alo's other crates alone.
#[doc(hidden)]
pub mod properties;
pub mod settings;
pub mod sink;
pub mod stream;
pub mod testing;
pub mod window;

mod alo;
mod codec;
mod control;
mod dead_letter;
mod error;
mod live;
mod message;
mod origin;
mod producer;
mod rate;
mod shutdown;
mod stride;
mod sync;
mod timer;
mod watch;

pub use self::ack::{Ack, Outcome};
pub use self::alo::Alo;
// Public for the broker crates alone.
#[doc(hidden)]
pub use self::codec::explain_framed;
pub use self::codec::{Decoded, WithRecord};
pub use self::control::{Control, End, Health, State, WaitGuard, WorkGuard};
pub use self::dead_letter::DeadLetter;
pub use self::error::{BoxError, Error, ErrorKind, Fatal, Permanent, fatal, permanent};
pub use self::live::Live;
pub use self::message::Message;
pub use self::origin::{FirstWritten, Origin, Partition};
pub use self::pipeline::{Pipeline, supervise};
pub use self::producer::{Producer, Sending};
pub use self::rate::Rate;
pub use self::shutdown::shutdown_signal;
pub use self::stream::{AloStream, Pick, from_stream, try_from_stream};
pub use self::watch::Watch;
