//! Sends commits, one at a time so that a retry inside the client cannot reorder them.

use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::cause::Cause;
use super::checkpoint::{Format, Owed};
use super::context::Context;
use super::metadata::{MAX_BYTES, MAX_STAMP_BYTES};
use super::partition::Partition;
use super::partitions::Partitions;
use super::signposts::Signposts;
use super::transactions::Transactions;
use crate::SYSTEM;
use crate::client::{Code, Failure, PartitionId, Request};

/// The wait after a failure. It doubles with each, for commits that nobody is waiting for.
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// How long a partition's leaving waits for a commit that saves no work.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Committer {
    pub(super) signposts: Signposts,
    /// If it has these, every commit is one of them, at a barrier.
    pub(super) transactions: Option<Transactions>,
    format: Format,
    /// The length of the longest metadata in the commit that is under way.
    in_flight: Option<usize>,
    /// The partitions of the transaction that is being committed.
    sent: Vec<PartitionId>,
    sent_at: Instant,
    progress_sent_at: Instant,
    /// Why the last commit failed, and how many have in a row.
    failure: Option<(Failure, u32)>,
    /// Why finished work was left uncommitted while the source was ending.
    shortfall: Option<String>,
}

impl Committer {
    pub(super) fn new(cx: &Context) -> Self {
        let remembers = cx.settings.options.remember_acks;
        let max_bytes = if remembers { MAX_BYTES } else { 0 };
        let transacting = cx.settings.transacting.as_ref();
        Self {
            signposts: Signposts::default(),
            transactions: transacting.map(|it| Transactions::new(it, cx.steady())),
            format: Format::Stamped { max_bytes },
            in_flight: None,
            sent: Vec::new(),
            sent_at: cx.steady(),
            progress_sent_at: cx.steady(),
            failure: None,
            shortfall: None,
        }
    }

    pub(super) fn format(&self) -> Format {
        self.format
    }

    pub(super) fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Partitions have gone with finished work that is not committed.
    pub(super) fn gave_up(&mut self, were_lost: bool, cx: &Context) {
        if cx.is_ending() {
            self.shortfall = Some(match &self.failure {
                _ if were_lost => "the group has given this member's partitions to others".into(),
                Some((failure, _)) => failure.text.clone(),
                None => "the broker did not answer in time".into(),
            });
        }
    }

    /// How the source ends, as far as commits go.
    pub(super) fn verdict(&self) -> Result<(), Error> {
        let what = "the last commit failed, so finished records will be delivered again";
        let failed = |cause| Err(Error::new(ErrorKind::Commit, format!("{what}: {cause}")));
        self.shortfall.as_ref().map_or(Ok(()), failed)
    }

    pub(super) fn forget_client(&mut self, cx: &Context) {
        self.failure = None;
        self.forget_commit(cx);
    }

    fn forget_commit(&mut self, cx: &Context) {
        self.in_flight = None;
        self.signposts.forget_client(cx);
    }

    /// Commits progress on the interval, starts at once, and the rest now and then.
    pub(super) fn advance(&mut self, partitions: &mut Partitions, ticks: bool, cx: &mut Context) {
        let is_due = match &self.transactions {
            Some(transactions) => transactions.is_due(partitions, cx),
            None => ticks && cx.since(self.progress_sent_at) >= cx.settings.options.commit_interval,
        };
        let failures = self.failure.as_ref().map(|(_, count)| *count);
        let rest = failures.map_or(Duration::ZERO, |count| RETRY_AFTER * (1 << count.min(4)));
        let needs_upkeep =
            |held: &Partition| held.may_commit() && held.checkpoint.needs_upkeep(cx.steady());
        let has_upkeep = self.signposts.is_needed() || partitions.iter().any(needs_upkeep);
        if is_due || has_upkeep && cx.since(self.sent_at) >= rest {
            self.send(partitions, is_due, cx);
        }
    }

    /// Commits now, and again after a failure. Returns whether there is no more to wait for, for the
    /// partitions that have been leaving `since` then.
    pub(super) fn flush(
        &mut self,
        partitions: &mut Partitions,
        since: Instant,
        cx: &mut Context,
    ) -> bool {
        // A revoke hook has failed, so no barrier can be reached: the transaction must be aborted.
        if (partitions.leaving()).any(|held| held.is_uncovered() && !held.may_commit()) {
            return true;
        }
        let was_refused = self.failure.is_some() && !self.is_busy() && self.sent_at >= since;
        let committable = partitions.leaving().filter(|held| held.may_commit());
        match self.owed_to(committable, cx) {
            Owed::Nothing => return true,
            Owed::Upkeep if was_refused || cx.since(since) >= UPKEEP_PATIENCE => return true,
            Owed::Upkeep | Owed::Progress => {}
        }
        if self.failure.is_none() || cx.since(self.sent_at) >= RETRY_AFTER {
            self.send(partitions, true, cx);
        }
        cx.wake_soon();
        false
    }

    /// Whether the partitions that leave have work that a revoke's grace period is for.
    pub(super) fn awaits_work(&self, partitions: &Partitions) -> bool {
        match self.transactions {
            Some(_) => self.cannot_save(partitions),
            None => partitions.leaving().any(|held| held.tenure.is_busy()),
        }
    }

    /// Whether giving them up now would abort a transaction.
    pub(super) fn cannot_save(&self, partitions: &Partitions) -> bool {
        (self.transactions.as_ref()).is_some_and(|it| it.holds_up_leaving(partitions))
    }

    /// Aborts the transaction if it cannot be committed. Returns the partitions that then need
    /// their starts looked up.
    pub(super) fn review(
        &mut self,
        partitions: &mut Partitions,
        is_lost: bool,
        cx: &mut Context,
    ) -> Option<Vec<PartitionId>> {
        let cause = self
            .transactions
            .as_mut()?
            .review(partitions, is_lost, cx)?;
        let has_progress = self.owed_to(partitions.iter(), cx) == Owed::Progress;
        if has_progress && (is_lost || matches!(cause, Cause::Commit(_))) {
            self.gave_up(is_lost, cx);
        }
        // One that was put together and not sent.
        self.forget_commit(cx);
        Some(self.transactions.as_mut()?.abort(&cause, partitions, cx))
    }

    /// Takes the report of a transaction's step.
    pub(super) fn reported(
        &mut self,
        result: Result<(), Failure>,
        partitions: &mut Partitions,
        cx: &mut Context,
    ) {
        if (self.transactions.as_mut()).is_some_and(|it| it.reported(&result, cx)) {
            let sent = std::mem::take(&mut self.sent).into_iter();
            let refuse = |id| Some((id, result.clone().err()?));
            self.answered(&Vec::from_iter(sent.filter_map(refuse)), partitions, cx);
        }
    }

    /// The most that any leaving partition is owed.
    pub(super) fn owed(&self, partitions: &Partitions, cx: &Context) -> Owed {
        self.owed_to(partitions.leaving(), cx)
    }

    fn owed_to<'a>(&self, partitions: impl Iterator<Item = &'a Partition>, cx: &Context) -> Owed {
        let owed = partitions.filter_map(|held| {
            let wanted = held.commit(self.format)?;
            Some(held.checkpoint.owed(&wanted, cx.steady()))
        });
        let signposts = (!self.signposts.is_empty()).then_some(Owed::Upkeep);
        owed.chain(signposts).max().unwrap_or(Owed::Nothing)
    }

    fn send(&mut self, partitions: &mut Partitions, with_progress: bool, cx: &mut Context) {
        let is_held_up = |it: &mut Transactions| !it.reach_barrier(partitions, cx);
        if self.is_busy() || self.transactions.as_mut().is_some_and(is_held_up) {
            return;
        }
        let with_progress = with_progress || self.transactions.is_some();
        let now = cx.steady();
        if with_progress {
            self.progress_sent_at = now;
        }
        let mut commits = self.signposts.begin_saving(partitions, now);
        for held in partitions.iter_mut() {
            if (with_progress || held.checkpoint.needs_upkeep(now))
                && held.may_commit()
                && let Some(wanted) = held.commit(self.format)
            {
                commits.extend(held.checkpoint.begin_saving(wanted, with_progress, now));
            }
        }
        self.in_flight = commits.iter().map(|commit| commit.metadata.len()).max();
        if self.is_busy() {
            self.sent_at = now;
        }
        match &mut self.transactions {
            Some(transactions) => {
                self.sent = commits.iter().map(|it| it.partition.clone()).collect();
                transactions.commit(commits, partitions, cx);
            }
            None if commits.is_empty() => {}
            None => cx.request(Request::Commit(commits)),
        }
    }

    pub(super) fn answered(
        &mut self,
        refused: &[(PartitionId, Failure)],
        partitions: &mut Partitions,
        cx: &Context,
    ) {
        let longest = self.in_flight.take().unwrap_or_default();
        self.signposts.end_saving(refused, cx.steady());
        for (partition, _) in refused {
            if let Some(held) = partitions.get_mut(partition) {
                held.checkpoint.end_saving(false, cx.steady());
            }
        }
        for held in partitions.iter_mut() {
            held.checkpoint.end_saving(true, cx.steady());
        }

        let before = self.failure.take();
        let Some((partition, failure)) = refused.first() else {
            return;
        };
        metrics::counter!("alo_commit_failures_total", "system" => SYSTEM).increment(1);
        let is_too_large = |(_, why): &(_, Failure)| why.code == Code::OffsetMetadataTooLarge;
        if refused.iter().any(is_too_large) {
            self.save_less(longest);
        } else if self.transactions.is_none()
            && before.as_ref().is_none_or(|(f, _)| f.code != failure.code)
        {
            tracing::warn!(%partition, error = %failure, "a commit failed and will be tried again");
        }
        let count = before.map_or(0, |(_, count)| count.saturating_add(1));
        self.failure = Some((failure.clone(), count));
    }

    /// The broker refuses the offset along with its metadata.
    fn save_less(&mut self, refused_bytes: usize) {
        self.format = match self.format {
            Format::Stamped { max_bytes } if max_bytes >= refused_bytes => {
                let max_bytes = max_bytes / 8;
                tracing::warn!(max_bytes, "the broker caps commit metadata: saving less");
                Format::Stamped { max_bytes }
            }
            _ => {
                tracing::warn!(
                    "the broker's `offset.metadata.max.bytes` is below {MAX_STAMP_BYTES}: commits \
                     cannot say which topic they are for, so a topic that is created again or grows \
                     while no member runs may have records skipped"
                );
                self.signposts.give_up();
                Format::Bare
            }
        };
    }
}
