//! When a transaction is committed, when it is aborted, and how the source goes on after that.
//!
//! A transaction holds the outputs of exactly the records that its offsets cover. Acks come in any
//! order, so the offsets are taken only at a *barrier*: the [`Turnstile`] is shut, and every record
//! that was handed out is done. The next records go out while the commit is under way, and their
//! outputs wait at the sink's door.
//!
//! Anything else ends in an abort, and every abort goes one way. All partitions are dropped as if
//! they were lost, a new producer fences the old one, and only then is the broker asked where to
//! start. So nothing depends on knowing how a commit went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::budget::Budget;
use super::cause::Cause;
use super::context::{Command, Context, Step};
use super::partition::Partition;
use super::partitions::Partitions;
use super::settings::Transacting;
use super::turnstile::Turnstile;
use crate::SYSTEM;
use crate::client::{Code, Commit, Failure, PartitionId};

/// A wait that is longer than this shows in `health`.
const NOTABLE: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(10);

/// How long after it was given up a request may still reach the broker.
const REQUEST_LIFE: Duration = Duration::from_secs(60);

/// The rest before a new producer grows by this with each setback in a row, up to ten times.
const REST: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Open,
    /// The turnstile is shut, and the barrier is near.
    Flushing,
    Committing,
    Aborting,
    /// There is no producer. The next is made at this time, unless the source is ending.
    Resting(Instant),
    Renewing,
}

pub(super) struct Transactions {
    turnstile: Arc<Turnstile>,
    id: String,
    timeout: Duration,
    budget: Budget,
    stage: Stage,
    /// When the flush, the commit or the abort began.
    since: Instant,
    warn_at: Instant,
    /// When the turnstile's count began.
    counted_from: Instant,
    /// The broker's transaction is no older than this.
    unwritten_at: Instant,
    /// Why the last commit failed, until that has led to its abort.
    failure: Option<Failure>,
    /// Aborts and failed producers since the last commit.
    setbacks: u32,
    /// When a step last took so long that a request may have been sent twice.
    slow_at: Option<Instant>,
    /// Whether such a request may have arrived since the producer's last success, and fenced it.
    may_fence_itself: bool,
}

impl Transactions {
    pub(super) fn new(settings: &Transacting, now: Instant) -> Self {
        settings.turnstile.reset(Budget::default().0);
        Self {
            turnstile: Arc::clone(&settings.turnstile),
            id: settings.id.clone(),
            timeout: settings.timeout,
            budget: Budget::default(),
            stage: Stage::Open,
            since: now,
            warn_at: now,
            counted_from: now,
            unwritten_at: now,
            failure: None,
            setbacks: 0,
            slow_at: None,
            may_fence_itself: false,
        }
    }

    /// The rest of the timeout is for the commit.
    fn deadline(&self) -> Duration {
        self.timeout - self.timeout / 5
    }

    /// Whether there is a producer, and nothing is being asked of it.
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::Flushing) && self.failure.is_none()
    }

    /// Whether the broker has a transaction that is still to be ended.
    pub(super) fn is_unfinished(&self, cx: &Context) -> bool {
        matches!(self.stage, Stage::Committing | Stage::Aborting)
            || matches!(self.stage, Stage::Open | Stage::Flushing)
                && (cx.has_orphans || self.failure.is_some())
    }

    pub(super) fn is_flushing(&self, partitions: &Partitions) -> bool {
        self.stage == Stage::Flushing || partitions.leaving().next().is_some()
    }

    pub(super) fn is_waiting(&self, cx: &Context) -> bool {
        let waited = cx.since(self.since);
        match self.stage {
            Stage::Open => self.setbacks > 1 && waited < 2 * self.timeout,
            _ => self.setbacks > 1 || waited >= NOTABLE,
        }
    }

    fn enter(&mut self, stage: Stage, cx: &Context) {
        (self.stage, self.since) = (stage, cx.steady());
        self.warn_at = cx.steady() + WARN_EVERY;
    }

    /// The first thing at each look. `is_lost` says that the group has given the partitions away.
    pub(super) fn review(
        &mut self,
        partitions: &Partitions,
        is_lost: bool,
        cx: &mut Context,
    ) -> Option<Cause> {
        if let Some(failure) = self.failure.take() {
            return Some(Cause::Commit(failure));
        }
        match self.stage {
            Stage::Open | Stage::Flushing => {
                if let Some(cause) = self.cause_to_abort(partitions, is_lost, cx) {
                    return Some(cause);
                }
            }
            Stage::Resting(_) if cx.is_ending() => {}
            Stage::Resting(until) if cx.steady() < until => cx.wake_by(until),
            Stage::Resting(_) => {
                self.stage = Stage::Renewing;
                cx.command(Command::Transact(Step::Renew));
            }
            Stage::Committing | Stage::Aborting | Stage::Renewing => {}
        }
        let may_read = matches!(self.stage, Stage::Open | Stage::Committing);
        (self.turnstile).set_open(may_read && !self.is_flushing(partitions));
        if self.warn_at <= cx.steady() {
            self.warn_at = cx.steady() + WARN_EVERY;
            self.warn_of_wait(partitions);
        }
        None
    }

    fn warn_of_wait(&self, partitions: &Partitions) {
        match self.stage {
            Stage::Open | Stage::Resting(_) => {}
            Stage::Flushing => {
                if let Some((partition, offset)) = partitions.oldest_pending() {
                    tracing::warn!(%partition, offset, "no more is read until this record is finished");
                }
            }
            step @ (Stage::Committing | Stage::Aborting | Stage::Renewing) => {
                tracing::warn!(
                    id = self.id,
                    ?step,
                    "a transaction still waits for the cluster"
                );
            }
        }
    }

    fn cause_to_abort(
        &mut self,
        partitions: &Partitions,
        is_lost: bool,
        cx: &Context,
    ) -> Option<Cause> {
        // One whose work is all done can still be committed on its way out.
        let is_spoilt = |held: &&Partition| {
            !held.tenure.assignment.is_current()
                && held.is_uncovered()
                && !(held.ledger.is_all_done() && (held.is_leaving() || cx.is_ending()))
        };
        if !cx.pipeline.has_written {
            self.unwritten_at = cx.steady();
        }
        if cx.has_orphans || is_lost && partitions.iter().any(Partition::is_uncovered) {
            Some(Cause::Revoked)
        } else if let Some(held) = partitions.iter().find(is_spoilt) {
            Some(Cause::Released(held.id.clone()))
        } else {
            (cx.since(self.unwritten_at) >= self.deadline()).then_some(Cause::Deadline)
        }
    }

    pub(super) fn is_due(&self, partitions: &Partitions, cx: &mut Context) -> bool {
        let due_at = self.counted_from + cx.settings.options.commit_interval;
        if cx.steady() < due_at {
            cx.wake_by(due_at);
        }
        self.stage == Stage::Flushing
            || self.turnstile.is_full()
            || due_at <= cx.steady() && partitions.iter().any(Partition::is_uncovered)
    }

    /// Whether the partitions that leave have work that cannot be committed yet.
    pub(super) fn holds_up_leaving(&self, partitions: &Partitions) -> bool {
        if partitions.leaving().next().is_none() {
            return false;
        }
        self.turnstile.set_open(false);
        partitions.leaving().any(Partition::is_uncovered)
            && !partitions.iter().all(|held| held.ledger.is_all_done())
    }

    /// Shuts the turnstile. Returns whether the offsets may be taken now.
    pub(super) fn reach_barrier(&mut self, partitions: &Partitions, cx: &mut Context) -> bool {
        if !self.is_ready() {
            return false;
        }
        if self.stage == Stage::Open {
            self.enter(Stage::Flushing, cx);
        }
        self.turnstile.set_open(false);
        cx.wake_soon();
        let is_still = |held: &Partition| {
            held.ledger.is_all_done() && (held.may_commit() || !held.is_uncovered())
        };
        !cx.has_orphans && partitions.iter().all(is_still)
    }

    /// At the barrier.
    pub(super) fn commit(
        &mut self,
        commits: Vec<Commit>,
        partitions: &mut Partitions,
        cx: &mut Context,
    ) {
        // As for a topic that has been replaced. Outputs with no offset would be written again.
        if !partitions.iter_mut().all(|held| held.cover(&commits)) {
            cx.has_orphans = true;
            return;
        }
        let age = cx.since(self.unwritten_at);
        (self.budget).finished(self.turnstile.passed(), age, self.deadline());
        self.begin_count(cx);
        if commits.is_empty() {
            return self.enter(Stage::Open, cx);
        }
        // The turnstile opens at the next look, when the door has been shut.
        cx.wake_by(cx.steady());
        self.enter(Stage::Committing, cx);
        cx.command(Command::Transact(Step::Commit(commits)));
    }

    fn begin_count(&mut self, cx: &Context) {
        self.turnstile.reset(self.budget.0);
        self.counted_from = cx.steady();
    }

    /// Returns the partitions whose starts must be looked up again.
    pub(super) fn abort(
        &mut self,
        cause: &Cause,
        partitions: &mut Partitions,
        cx: &mut Context,
    ) -> Vec<PartitionId> {
        self.turnstile.set_open(false);
        if matches!(cause, Cause::Released(_) | Cause::Deadline) {
            let undone: usize = partitions.iter().map(|held| held.ledger.undone()).sum();
            (self.budget).aborted(self.turnstile.passed().saturating_sub(undone));
        }
        cause.report(partitions, self.budget);
        let kept = partitions.start_over(*cause == Cause::Deadline, cx);
        cx.has_orphans = false;
        self.setbacks = self.setbacks.saturating_add(1);
        self.enter(Stage::Aborting, cx);
        cx.command(Command::Transact(Step::Abort));
        kept
    }

    /// Takes the report of the last step. Returns whether that was a commit.
    pub(super) fn reported(&mut self, result: &Result<(), Failure>, cx: &mut Context) -> bool {
        let (stage, age) = (self.stage, cx.since(self.unwritten_at));
        let took = cx.since(self.since);
        if let Err(failure) = result
            && (failure.is_denial() || failure.code == Code::InvalidTransactionTimeout)
        {
            let text = format!("the cluster refuses the source's transactions: {failure}");
            cx.fail_with(Error::new(ErrorKind::Sink, text));
        }
        match (stage, result) {
            (Stage::Committing, Ok(())) => {
                metrics::counter!("alo_transaction_commits_total", "system" => SYSTEM).increment(1);
                metrics::histogram!("alo_transaction_commit_seconds", "system" => SYSTEM)
                    .record(took);
                record_age(age, "committed");
                self.setbacks = 0;
                self.open(age, cx);
            }
            (Stage::Committing, Err(failure)) => {
                (self.stage, self.failure) = (Stage::Flushing, Some(failure.clone()));
            }
            (Stage::Aborting, _) => {
                record_age(age, "aborted");
                let is_fenced = result.as_ref().is_err_and(|it| it.code == Code::Fenced);
                // The broker's timeout looks the same, but cannot come this early.
                if is_fenced && age < self.deadline() && !self.may_fence_itself {
                    cx.fail(format!(
                        "another producer has taken the `transactional.id` `{}`, and so has \
                         fenced this source: give each running instance an id of its own",
                        self.id
                    ));
                }
                self.rest(cx);
            }
            (Stage::Renewing, Ok(())) => {
                metrics::histogram!("alo_transaction_abort_seconds", "system" => SYSTEM)
                    .record(took);
                self.begin_count(cx);
                self.open(took, cx);
            }
            (Stage::Renewing, Err(failure)) => {
                tracing::warn!(%failure, "cannot begin a transaction: trying again");
                self.slow_at = Some(cx.steady());
                self.setbacks = self.setbacks.saturating_add(1);
                self.rest(cx);
            }
            (Stage::Open | Stage::Flushing | Stage::Resting(_), _) => {}
        }
        stage == Stage::Committing
    }

    /// After a step that has succeeded.
    fn open(&mut self, took: Duration, cx: &Context) {
        if took >= self.timeout / 2 {
            self.slow_at = Some(cx.steady());
        }
        self.may_fence_itself = self.slow_at.is_some_and(|at| cx.since(at) < REQUEST_LIFE);
        self.unwritten_at = cx.steady();
        self.enter(Stage::Open, cx);
    }

    fn rest(&mut self, cx: &Context) {
        let rest = REST * self.setbacks.saturating_sub(1).min(10);
        self.stage = Stage::Resting(cx.steady() + rest);
    }
}

fn record_age(age: Duration, outcome: &'static str) {
    metrics::histogram!("alo_transaction_seconds", "system" => SYSTEM, "outcome" => outcome)
        .record(age);
}
