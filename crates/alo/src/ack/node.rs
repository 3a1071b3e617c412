//! What stands behind an ack that was made from other acks.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use parking_lot::Mutex;

use super::split::Tally;
use super::{Ack, Outcome, Target};
use crate::control::{Assignment, Lease, Source};

/// What a derived ack must know of its ancestors, copied so that no question walks the tree.
#[derive(Clone, Default)]
pub(super) struct Lineage {
    leases: Leases,
    place: Option<(Assignment, u64)>,
    retry: bool,
    redelivered: bool,
    /// Whether it comes of a split or a merge, so that its place is not its alone.
    compound: bool,
    /// Whether a nack goes straight to a source that it will fail.
    nack_is_fatal: bool,
}

#[derive(Clone, Default)]
enum Leases {
    #[default]
    None,
    One(Lease),
    Many(Arc<[Lease]>),
}

impl Leases {
    fn from_slice(leases: &[Lease]) -> Self {
        match leases {
            [] => Self::None,
            [lease] => Self::One(lease.clone()),
            many => Self::Many(many.into()),
        }
    }
}

impl Lineage {
    pub(super) fn of(ack: &Ack) -> Self {
        if let Target::Derived(Some(node)) = &ack.target {
            return node.lineage.clone();
        }
        Self {
            leases: Leases::from_slice(ack.leases()),
            place: (ack.place()).map(|(assignment, position)| (assignment.clone(), position)),
            retry: ack.is_retry(),
            redelivered: ack.is_redelivered(),
            compound: false,
            nack_is_fatal: nack_is_fatal(ack),
        }
    }

    pub(super) fn of_all(acks: &[Ack]) -> Self {
        let mut seen = HashSet::default();
        let mut leases = Vec::new();
        let mut last = None;
        for lease in acks.iter().flat_map(Ack::leases) {
            // Members mostly come in runs from one partition, which saves the hashing.
            if last.replace(lease) != Some(lease) && seen.insert(lease.address()) {
                leases.push(lease.clone());
            }
        }
        Self {
            leases: Leases::from_slice(&leases),
            place: (acks.iter().find_map(Ack::place))
                .map(|(assignment, position)| (assignment.clone(), position)),
            retry: acks.iter().any(Ack::is_retry),
            redelivered: acks.iter().any(Ack::is_redelivered),
            compound: true,
            nack_is_fatal: acks.iter().any(nack_is_fatal),
        }
    }

    pub(super) fn intercepted(mut self) -> Self {
        self.nack_is_fatal = false;
        self
    }

    pub(super) fn divided(mut self) -> Self {
        self.compound = true;
        self
    }

    pub(super) fn is_compound(&self) -> bool {
        self.compound
    }

    pub(super) fn with_lease(mut self, lease: Lease) -> Self {
        let all = self.leases().iter().cloned().chain([lease]);
        self.leases = Leases::Many(all.collect());
        self
    }

    #[inline]
    pub(super) fn leases(&self) -> &[Lease] {
        match &self.leases {
            Leases::None => &[],
            Leases::One(lease) => std::slice::from_ref(lease),
            Leases::Many(leases) => leases,
        }
    }

    pub(super) fn place(&self) -> Option<(&Assignment, u64)> {
        let (assignment, position) = self.place.as_ref()?;
        Some((assignment, *position))
    }

    pub(super) fn is_retry(&self) -> bool {
        self.retry
    }

    pub(super) fn is_redelivered(&self) -> bool {
        self.redelivered
    }
}

fn nack_is_fatal(ack: &Ack) -> bool {
    match &ack.target {
        Target::Source(..) => {
            (ack.leases().iter().filter_map(Lease::source)).any(|source| source.nack_is_fatal())
        }
        Target::Derived(node) => node.as_ref().is_some_and(|node| node.lineage.nack_is_fatal),
    }
}

pub(super) struct Node {
    pub(super) lineage: Lineage,
    pub(super) kind: Kind,
    /// The source that a fatal nack fails, where no lease leads to one.
    pub(super) adopter: OnceLock<Arc<Source>>,
    /// Whether a transaction has an output of it. Its parents hear that with its outcome.
    pub(super) is_written: AtomicBool,
}

/// It is also told whether the node is written.
type Callback = Box<dyn FnOnce(Outcome, bool) + Send>;

pub(super) enum Kind {
    /// One ack points here.
    Once(Mutex<Option<Callback>>),
    /// All the children of a split point here.
    Split(Mutex<Tally>),
}

impl Node {
    pub(super) fn new(lineage: Lineage, kind: Kind) -> Arc<Self> {
        let adopter = OnceLock::new();
        Arc::new(Self {
            lineage,
            kind,
            adopter,
            is_written: AtomicBool::new(false),
        })
    }

    pub(super) fn once(
        lineage: Lineage,
        settled: impl FnOnce(Outcome, bool) + Send + 'static,
    ) -> Arc<Self> {
        let kind = Kind::Once(Mutex::new(Some(Box::new(settled))));
        Self::new(lineage, kind)
    }

    /// Settling a node settles its parents. Past a small depth the rest is queued for the
    /// outermost call, so that no nesting overflows the stack.
    pub(super) fn settle(self: &Arc<Self>, outcome: Outcome) {
        const MAX_DEPTH: u32 = 24;

        let depth = Depth::enter();
        let mut outcome = Some(outcome);
        if depth.0 >= MAX_DEPTH {
            // This fails only while the thread is exiting; recursing is then all that is left.
            let _ = DEFERRED.try_with(|deferred| {
                let later = outcome.take().map(|outcome| (Arc::clone(self), outcome));
                deferred.borrow_mut().extend(later);
            });
        }
        if let Some(outcome) = outcome {
            self.apply(outcome);
        }
        if depth.0 == 0 {
            while let Ok(Some((node, outcome))) = DEFERRED.try_with(|d| d.borrow_mut().pop_front())
            {
                node.apply(outcome);
            }
        }
    }

    fn apply(&self, outcome: Outcome) {
        if let Outcome::Nacked(error) = &outcome
            && error.is_fatal()
            && let Some(source) = self.adopter.get()
        {
            source.fail(error);
        }
        match &self.kind {
            Kind::Once(callback) => {
                let callback = callback.lock().take();
                if let Some(callback) = callback {
                    callback(outcome, self.is_written.load(Ordering::Acquire));
                }
            }
            Kind::Split(tally) => {
                let decided = tally.lock().record(outcome, self.lineage.nack_is_fatal);
                if let Some((parent, outcome)) = decided {
                    parent.pass_on(outcome, self.is_written.load(Ordering::Acquire));
                }
            }
        }
    }
}

thread_local! {
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static DEFERRED: RefCell<VecDeque<(Arc<Node>, Outcome)>> =
        const { RefCell::new(VecDeque::new()) };
}

/// The depth before this call, restored even if a callback panics.
struct Depth(u32);

impl Depth {
    fn enter() -> Self {
        Self(DEPTH.replace(DEPTH.get() + 1))
    }
}

impl Drop for Depth {
    fn drop(&mut self) {
        DEPTH.set(self.0);
    }
}
