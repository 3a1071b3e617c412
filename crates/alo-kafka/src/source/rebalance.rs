//! Answers the group's rebalances, one at a time and without blocking the driver.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::driver::Driver;
use super::partition::{Partition, Phase};
use super::subscription::Starts;
use crate::SYSTEM;
use crate::background::Lookup;
use crate::ffi::Position;

/// How long a revoke waits for its commit. Without it, the next owner repeats finished work.
const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

const LOOKUP_RETRY: Duration = Duration::from_millis(250);

pub(super) enum Rebalance {
    /// The commits must be looked up, no sooner than this.
    Given(Vec<Position>, Instant),
    LookingUp(Vec<Position>, Lookup<Starts>),
    Asked(Vec<Position>),
    /// Work that has started may finish.
    Grace(Vec<Position>, Instant),
    Committing(Vec<Position>, Instant),
}

impl Driver {
    /// Takes the oldest rebalance as far as it can go now. Returns whether it is waiting.
    pub(super) fn rebalance(&mut self) -> Result<bool, Error> {
        while let Some(rebalance) = self.rebalances.pop_front() {
            let before = std::mem::discriminant(&rebalance);
            if let Some(next) = self.advance(rebalance)? {
                let waiting = std::mem::discriminant(&next) == before;
                self.rebalances.push_front(next);
                if waiting {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn advance(&mut self, rebalance: Rebalance) -> Result<Option<Rebalance>, Error> {
        use Rebalance::*;
        Ok(Some(match rebalance {
            // It will read no more, and must not keep the group waiting for its lookups.
            Given(given, _) | LookingUp(given, _) if self.ending => {
                self.answer(|consumer| consumer.assign(&given))?;
                return Ok(None);
            }
            Given(given, at) if Instant::now() < at => Given(given, at),
            Given(given, _) => {
                let (subscription, asked) = (Arc::clone(&self.subscription), given.clone());
                let client = Arc::clone(self.consumer.client());
                let starts = move || subscription.starts(&client, asked);
                LookingUp(given, Lookup::start(&self.member.doorbell, starts))
            }
            LookingUp(given, lookup) => match lookup.answer() {
                None => LookingUp(given, lookup),
                Some(Ok(starts)) => return self.take(starts).map(|()| None),
                Some(Err(error)) => {
                    match error.kind() {
                        ErrorKind::Source => tracing::warn!(%error, "trying again"),
                        _ => self.member.link.fail(error),
                    }
                    Given(given, Instant::now() + LOOKUP_RETRY)
                }
            },
            Asked(revoked) => {
                self.membership.rebalancing();
                let all = !self.consumer.is_cooperative();
                for held in &mut self.partitions.0 {
                    let own = held.at(0);
                    if all || revoked.iter().any(|p| p.is(&own.topic, own.partition)) {
                        held.retire(Phase::Leaving);
                    }
                }
                Grace(revoked, Instant::now())
            }
            Grace(revoked, since) => {
                let busy = self.partitions.leaving().any(|held| held.tenure.is_busy());
                let lost = self.consumer.assignment_lost();
                if busy && !lost && since.elapsed() < self.options.revoke_grace {
                    return Ok(Some(Grace(revoked, since)));
                }
                if busy && !lost {
                    tracing::warn!("the revoke's grace period is over: cancelling unfinished work");
                }
                self.partitions
                    .leaving()
                    .for_each(|held| held.tenure.assignment.cancel());
                Committing(revoked, Instant::now())
            }
            Committing(revoked, since) => {
                let saved = self.committer.flush(&self.consumer, &mut self.partitions);
                if !saved && !self.consumer.assignment_lost() && since.elapsed() < COMMIT_PATIENCE {
                    return Ok(Some(Committing(revoked, since)));
                }
                if !saved {
                    tracing::warn!(
                        "giving partitions up uncommitted: their finished work will be repeated"
                    );
                    self.left_uncommitted |= self.ending;
                }
                return self.give_up(&revoked).map(|()| None);
            }
        }))
    }

    fn take(&mut self, starts: Starts) -> Result<(), Error> {
        let positions: Vec<_> = starts.partitions.iter().map(|s| s.resume.clone()).collect();
        self.answer(|consumer| consumer.assign(&positions))?;
        for start in starts.partitions {
            let role = self.subscription.role(&start.resume.topic);
            let untouched = match start.resume.offset {
                ..0 => self.starts_at_earliest,
                offset => offset == 0 && start.resume.metadata.is_empty(),
            };
            let held = Partition::new(&self.member, role, start, self.options.remember_acks);
            if untouched {
                held.tenure.assignment.set_from_start();
            }
            self.partitions.insert(held);
        }
        if let Some((catch_up, count)) = self.catch_up.as_mut().zip(starts.bucket_count) {
            catch_up.range = self.subscription.partitions(count)?;
        }
        self.membership.assigned(starts.bucket_count);
        metrics::counter!("alo_rebalances_total", "system" => SYSTEM).increment(1);
        tracing::info!(
            partitions = self.partitions.0.len(),
            "the group has rebalanced"
        );
        Ok(())
    }

    fn give_up(&mut self, revoked: &[Position]) -> Result<(), Error> {
        let gone = self
            .partitions
            .0
            .extract_if(.., |held| held.phase == Phase::Leaving);
        for mut held in gone.collect::<Vec<_>>() {
            held.clear_figures();
            // It fails only for a partition that no longer exists.
            let _ = held.set_paused(&self.consumer, false);
        }
        // Under the consumer protocol, no assignment need follow a revoke.
        if self.consumer.is_cooperative() && !self.consumer.assignment_lost() {
            self.membership.assigned(None);
        }
        self.answer(|consumer| consumer.unassign(revoked))
    }

    /// The answer resumes the partitions that stay, which the client has paused.
    fn answer(
        &self,
        call: impl FnOnce(&crate::ffi::Consumer) -> Result<(), crate::ffi::Failure>,
    ) -> Result<(), Error> {
        let sought = (self.partitions.0.iter())
            .filter(|held| held.phase == Phase::Reading && !self.ending)
            .try_for_each(|held| held.seek_to_position(&self.consumer));
        (call(&self.consumer).and(sought))
            .map_err(|failure| self.failed("a rebalance failed", &failure))
    }
}
