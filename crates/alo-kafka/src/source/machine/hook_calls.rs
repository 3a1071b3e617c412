//! Calls of the user's assign and revoke hooks, and which of them are under way.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use alo::Error;

use crate::client::{PartitionId, Ticket};

/// How often to say that an assign hook still runs.
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Which hooks the user has given.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HookSet {
    pub(crate) assign: bool,
    pub(crate) revoke: bool,
}

/// A partition's calls must run one after the other. Each is answered with a [`HookEnd`].
#[derive(Debug)]
pub(crate) struct HookCall {
    pub(crate) ticket: Ticket,
    pub(crate) partition: PartitionId,
    pub(crate) offset: i64,
    pub(crate) kind: HookKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookKind {
    Assign,
    /// It cancels the partition's assign hook, and is cancelled itself unless it ends in time.
    Revoke {
        is_lost: bool,
        within: Duration,
    },
}

#[derive(Debug)]
pub(crate) enum HookEnd {
    Done,
    Failed(Error),
    Cancelled,
}

enum Running {
    /// With when to warn of it.
    Assign(PartitionId, Instant),
    /// With when it is cancelled.
    Revoke(Instant),
}

/// The hooks that run, also those of partitions that are gone.
#[derive(Default)]
pub(super) struct RunningHooks(BTreeMap<Ticket, Running>);

impl RunningHooks {
    pub(super) fn assigning(&mut self, ticket: Ticket, partition: PartitionId, now: Instant) {
        self.0
            .insert(ticket, Running::Assign(partition, now + WARN_EVERY));
    }

    pub(super) fn revoking(&mut self, ticket: Ticket, by: Instant) {
        self.0.insert(ticket, Running::Revoke(by));
    }

    pub(super) fn ended(&mut self, ticket: Ticket) {
        self.0.remove(&ticket);
    }

    pub(super) fn kinds(&self) -> HookSet {
        let is_assign = |call: &Running| matches!(call, Running::Assign(..));
        HookSet {
            assign: self.0.values().any(is_assign),
            revoke: !self.0.values().all(is_assign),
        }
    }

    pub(super) fn tick(&mut self, now: Instant) {
        self.0.retain(|_, call| match call {
            Running::Assign(partition, warn_at) => {
                if *warn_at <= now {
                    *warn_at = now + WARN_EVERY;
                    tracing::warn!(%partition, "records wait for a hook of their partition");
                }
                true
            }
            Running::Revoke(by) => now < *by,
        });
    }
}
