//! [`AloStream`] and the types of its operators.
//!
//! To write an operator, keep its upstream in an [`Input`], call closures through
//! [`Ack::call`](crate::Ack::call), [park](crate::Ack::park) the messages that it holds, and follow
//! revocations and live settings with a [`Watch`](crate::Watch).

mod ack_deadline;
mod batch;
mod batcher;
mod block_keys;
mod branch;
mod compact;
mod filter;
mod filter_map;
mod flat_map;
mod idle_timeout;
mod input;
mod inspect;
mod lingering;
mod macros;
mod map;
mod merge;
mod on_nack;
mod operators;
mod ordered;
mod outlet;
mod plain;
mod prioritize;
mod process;
mod publish;
mod reduce;
mod sequence;
mod throttle;
mod try_map;

pub use self::ack_deadline::AckDeadline;
pub use self::batch::Batch;
pub use self::block_keys::BlockKeys;
pub use self::branch::{Branch, Branches, Route};
pub use self::compact::{Compact, CompactRef, Pick};
pub use self::filter::Filter;
pub use self::filter_map::FilterMap;
pub use self::flat_map::{FlatMap, FlatMapStream};
pub use self::idle_timeout::IdleTimeout;
pub use self::input::Input;
pub use self::inspect::Inspect;
pub use self::map::Map;
pub use self::merge::Merge;
pub use self::on_nack::OnNack;
pub use self::operators::AloStream;
pub use self::ordered::ProcessOrdered;
pub(crate) use self::outlet::Outlet;
pub use self::plain::{
    BoxAloStream, FromStream, IntoStream, Recv, TryFromStream, from_stream, try_from_stream,
};
pub use self::prioritize::Prioritize;
pub use self::process::{
    BatchOutput, Process, ProcessBatch, ProcessBatchByKey, ProcessByKey, ProcessByKeyRef,
};
pub use self::publish::{Publish, PublishOutput};
pub use self::reduce::ReduceByKey;
pub use self::throttle::{Throttle, ThrottleByKey};
pub use self::try_map::{Decode, TryMap};
use crate::Alo;

/// The message if it is current. Otherwise it is released.
#[inline]
fn current<T>(message: Alo<T>) -> Option<Alo<T>> {
    if message.as_ack().is_current() {
        return Some(message);
    }
    message.release();
    None
}
