//! Answers the group's rebalances, one at a time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::committer::Committer;
use super::context::Context;
use super::handover::Handover;
use super::locator::Locator;
use super::membership::Membership;
use super::partitions::Partitions;
use crate::SYSTEM;
use crate::client::{PartitionId, Request};

/// How long the group is kept waiting for new partitions' starts. Those that are not known by then
/// are taken paused.
const LOCATE_PATIENCE: Duration = Duration::from_secs(5);

enum Rebalance {
    Given(Vec<PartitionId>),
    Locating(Vec<PartitionId>, Instant),
    /// With whether it is for all partitions.
    Asked(Vec<PartitionId>, bool),
    HandingOver(Vec<PartitionId>, bool, Handover),
}

#[derive(Default)]
pub(super) struct Rebalances {
    queue: VecDeque<Rebalance>,
    /// Whether the group has given this member's partitions to others without asking.
    pub(super) lost: bool,
}

pub(super) struct Parts<'a> {
    pub(super) partitions: &'a mut Partitions,
    pub(super) locator: &'a mut Locator,
    pub(super) committer: &'a mut Committer,
    pub(super) membership: &'a mut Membership,
    /// If the client will read no more, it must not keep the group waiting for lookups.
    pub(super) is_leaving: bool,
    /// A client that is closing revokes too, when it has no partition left to commit.
    pub(super) is_closing: bool,
}

impl Rebalances {
    pub(super) fn assign(&mut self, given: Vec<PartitionId>) {
        self.queue.push_back(Rebalance::Given(given));
    }

    pub(super) fn revoke(&mut self, revoked: Vec<PartitionId>, eager: bool) {
        self.queue.push_back(Rebalance::Asked(revoked, eager));
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn is_revoking(&self) -> bool {
        matches!(self.queue.front(), Some(Rebalance::HandingOver(..)))
    }

    /// Takes them as far as they can go now.
    pub(super) fn advance(&mut self, mut parts: Parts<'_>, cx: &mut Context) {
        while let Some(rebalance) = self.queue.pop_front() {
            if let Some(waiting) = parts.advance(rebalance, self.lost, cx) {
                return self.queue.push_front(waiting);
            }
            parts.partitions.lose_places();
        }
    }
}

impl Parts<'_> {
    /// Returns what is left of it.
    fn advance(&mut self, rebalance: Rebalance, lost: bool, cx: &mut Context) -> Option<Rebalance> {
        match rebalance {
            Rebalance::Given(given) => {
                self.membership.rebalancing();
                self.locator.add(&given);
                self.advance(Rebalance::Locating(given, cx.steady()), lost, cx)
            }
            Rebalance::Locating(given, since) => {
                let may_wait = !self.is_leaving && cx.since(since) < LOCATE_PATIENCE;
                if may_wait && self.locator.is_on_first_try() {
                    return Some(Rebalance::Locating(given, since));
                }
                self.take(given, cx);
                None
            }
            Rebalance::Asked(mut revoked, eager) => {
                self.membership.rebalancing();
                revoked.sort();
                let is_revoked = |id: &PartitionId| eager || revoked.binary_search(id).is_ok();
                self.locator.remove(is_revoked);
                for held in self.partitions.iter_mut() {
                    if is_revoked(&held.id) {
                        held.leave();
                    }
                }
                let handover = Handover::Grace(cx.steady());
                self.advance(Rebalance::HandingOver(revoked, eager, handover), lost, cx)
            }
            Rebalance::HandingOver(revoked, eager, mut handover) => {
                let too_late = lost || self.is_closing && !self.committer.signposts.is_under_way();
                if !handover.advance(self.partitions, self.committer, too_late, cx) {
                    return Some(Rebalance::HandingOver(revoked, eager, handover));
                }
                // Under the consumer protocol, no assignment need follow a revoke.
                if !eager && !lost && !self.is_leaving {
                    self.membership.assigned();
                }
                cx.request(Request::Unassign(revoked));
                None
            }
        }
    }

    fn take(&mut self, given: Vec<PartitionId>, cx: &mut Context) {
        // Those of other buckets are left out.
        let start = |id: PartitionId| match self.partitions.get(&id) {
            Some(held) => Some((id, Some(held.ledger.position()))),
            None => self.locator.has(&id).then_some((id, None)),
        };
        cx.request(Request::Assign(
            given.into_iter().filter_map(start).collect(),
        ));
        if !self.is_leaving {
            self.membership.assigned();
            metrics::counter!("alo_rebalances_total", "system" => SYSTEM).increment(1);
            let partitions = self.partitions.iter().len();
            tracing::info!(partitions, "the group has rebalanced");
        }
    }
}
