use std::sync::Arc;

use parking_lot::Mutex;

use super::node::{Kind, Lineage, Node};
use super::{Ack, Outcome, Target};
use crate::BoxError;

/// An ack being divided among children.
///
/// The parent is settled once [`finish`](Self::finish) has said that the children are all out and
/// each of them is settled. No children means an ack. A nack outranks a release, and both outrank
/// an ack. A nack that will fail the source, as a [fatal](crate::fatal) one always does, does not
/// wait for the other children, so that no later message can overtake the failed one.
///
/// ```
/// use alo::Alo;
///
/// let (done, is_done) = std::sync::mpsc::channel();
/// let (_, ack) = Alo::with_callbacks((), move || done.send(()).unwrap(), |_| {}).into_parts();
///
/// let mut split = ack.split();
/// let (first, second) = (split.child(), split.child());
/// split.finish();
/// first.ack();
/// assert!(is_done.try_recv().is_err());
/// second.ack();
/// assert!(is_done.try_recv().is_ok());
/// ```
#[derive(Debug)]
#[must_use = "dropping a split releases its parent: call `finish`"]
pub struct Split {
    /// Counts as a child, which keeps the parent open while more may come.
    share: Ack,
}

pub(super) struct Tally {
    parent: Option<Ack>,
    open: usize,
    worst: Outcome,
}

impl Split {
    pub(super) fn new(parent: Ack) -> Self {
        let lineage = Lineage::of(&parent).divided();
        let share = parent.derive(|parent| {
            let kind = Kind::Split(Mutex::new(Tally {
                parent: Some(parent),
                open: 1,
                worst: Outcome::Acked,
            }));
            Node::new(lineage, kind)
        });
        Self { share }
    }

    /// One more child. It shares the parent's origin and context.
    pub fn child(&mut self) -> Ack {
        let Target::Derived(Some(node)) = &self.share.target else {
            unreachable!("a split's share is settled only by giving the split up");
        };
        if let Kind::Split(tally) = &node.kind {
            tally.lock().open += 1;
        }
        let context = self.share.context.clone();
        Ack::derived(Arc::clone(node), context, self.share.marks.started())
    }

    /// Stands for the parent: to ask whether it is current, or to call a closure in its context.
    pub fn as_ack(&self) -> &Ack {
        &self.share
    }

    /// The children are all out.
    pub fn finish(self) {
        self.share.ack();
    }

    /// Making the children failed, so the parent will be nacked.
    pub fn nack(self, error: impl Into<BoxError>) {
        self.share.nack(error);
    }

    /// The remaining children will not be made, so the parent will not be acked.
    pub fn release(self) {
        self.share.release();
    }
}

impl Tally {
    /// Returns the parent once its outcome is decided.
    pub(super) fn record(
        &mut self,
        outcome: Outcome,
        any_nack_fails: bool,
    ) -> Option<(Ack, Outcome)> {
        self.open -= 1;
        if outcome.is_fatal() {
            return Some((self.parent.take()?, outcome));
        }
        match (&self.worst, &outcome) {
            (Outcome::Nacked(_), _) | (_, Outcome::Acked) => {}
            _ => self.worst = outcome,
        }
        let decided = self.open == 0 || any_nack_fails && matches!(self.worst, Outcome::Nacked(_));
        let parent = self.parent.take_if(|_| decided)?;
        Some((parent, self.worst.clone()))
    }
}
