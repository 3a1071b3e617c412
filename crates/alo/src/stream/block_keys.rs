use std::collections::HashSet;
use std::hash::Hash;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::{Alo, Live, Watch};

/// See [`AloStream::block_keys`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct BlockKeys<S, K, KF> {
    #[pin]
    input: Input<S>,
    key: KF,
    live: Live<HashSet<K>>,
    /// A copy of `live`, so that a message costs no lock.
    keys: HashSet<K>,
    changes: Watch,
    blocked: metrics::Counter,
}

debug_input!(BlockKeys<S, K, KF>);

impl<S, K, KF> BlockKeys<S, K, KF> {
    pub(super) fn new(input: Input<S>, live: Live<HashSet<K>>, key: KF) -> Self {
        Self {
            input,
            key,
            changes: Watch::new().value(&live),
            live,
            keys: HashSet::new(),
            blocked: metrics::counter!("alo_blocked_total"),
        }
    }
}

impl<S, K, KF> AloStream for BlockKeys<S, K, KF>
where
    S: AloStream,
    K: Hash + Eq + Clone,
    KF: FnMut(&S::Value) -> Option<K>,
{
    type Value = S::Value;

    #[inline]
    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<S::Value>>> {
        let mut this = self.project();
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            // Read after the message has come, so that a key that was unblocked before it was sent
            // is never acked unprocessed.
            if this.changes.has_changed(cx) {
                *this.keys = this.live.get();
            }
            if this.keys.is_empty() {
                return Poll::Ready(Some(message));
            }
            let is_blocked = || (this.key)(message.value()).is_some_and(|k| this.keys.contains(&k));
            match message.as_ack().call(is_blocked) {
                Ok(false) => return Poll::Ready(Some(message)),
                Ok(true) => {
                    this.blocked.increment(1);
                    message.ack();
                }
                Err(panic) => message.nack(panic),
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}
