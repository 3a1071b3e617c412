//! What a source is built from.
//!
//! A source has two halves. Its stream owns an [`Intake`], which says when messages may be handed
//! out. Its driver, a task or thread that talks to the broker whatever the stream does, owns a
//! [`Link`], the other end of the user's [`Control`](crate::Control). Each message gets an
//! [`Ack`](crate::Ack) that reports to an [`Acknowledger`] and is current for as long as its
//! [`Assignment`] is.

mod assignment;
mod drain;
mod intake;
mod link;

pub(crate) use self::assignment::WeakAssignment;
pub use self::assignment::{Assignment, Hold, Progress, Supply};
pub use self::drain::Drain;
pub use self::intake::Intake;
pub use self::link::{Link, Status};
use crate::Outcome;

/// Hears the outcomes of a source's messages, each told apart by a token of the source's choice.
pub trait Acknowledger: Send + Sync + 'static {
    /// Called exactly once for each ack, from any thread. It must not block.
    ///
    /// Unless [`Link::recover_from_nacks`] was called, a nack must call [`Link::fail`] before this
    /// returns. A release must lead to the message being delivered again; a source that rewinds
    /// for it [revokes](Assignment::revoke) before this returns, so that no later message overtakes it.
    fn settle(&self, token: u64, outcome: Outcome);

    /// The assignment that the message was delivered under, always the same for one token. With
    /// `None`, the message has no origin and is always current.
    fn assignment(&self, token: u64) -> Option<&Assignment>;

    /// The message's offset or delivery number.
    fn position(&self, token: u64) -> u64 {
        token
    }

    /// Whether the broker says that it has delivered the message before. A source that delivers a
    /// message again within one assignment must say so, or a window takes it for a late one.
    fn is_redelivered(&self, token: u64) -> bool {
        let _ = token;
        false
    }

    /// Whether the message came back through a retry or shaping queue.
    fn is_retry(&self, token: u64) -> bool {
        let _ = token;
        false
    }
}
