use std::sync::Arc;

use super::Outcome;
use crate::Error;
use crate::control::Assignment;

/// Hears the outcomes of a source's messages, each told apart by a token of the source's choice.
pub trait Acknowledger: Send + Sync + 'static {
    /// Called exactly once for each ack, from any thread. It must not block.
    ///
    /// Unless [`Link::recover_from_nacks`] was called, a nack must call [`Link::fail`] before this
    /// returns. A release must lead to the message being delivered again; a source that rewinds
    /// for it [revokes](Assignment::revoke) before this returns, so that no later message overtakes it.
    ///
    /// [`Link::recover_from_nacks`]: crate::adapter::Link::recover_from_nacks
    /// [`Link::fail`]: crate::adapter::Link::fail
    fn settle(&self, token: u64, outcome: Outcome);

    /// Called in place of [`settle`](Self::settle) for some of the messages that are acked, with the
    /// reference that their ack held. A source can override it to use that reference for another
    /// ack, which spares two atomic writes.
    fn ack_by_value(self: Arc<Self>, token: u64) {
        self.settle(token, Outcome::Acked);
    }

    /// Called in place of [`settle`](Self::settle) for a nack with a [fatal](crate::fatal) error.
    /// The source has failed already, and the message must stay on the broker. By default it is
    /// released.
    ///
    /// A message with no [`assignment`](Self::assignment) leads to no source, so its fatal nack
    /// goes to `settle` like any other.
    fn settle_fatal(&self, token: u64, error: Error) {
        drop(error);
        self.settle(token, Outcome::Released);
    }

    /// Called before the message is settled, if a transaction has an output of it.
    #[doc(hidden)]
    fn mark_written(&self, token: u64) {
        let _ = token;
    }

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
