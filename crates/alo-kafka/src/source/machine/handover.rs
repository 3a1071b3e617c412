//! Gives up the partitions that are leaving: started work ends, and what is done is committed.

use std::time::{Duration, Instant};

use super::checkpoint::Owed;
use super::committer::Committer;
use super::context::Context;
use super::partition::Partitions;

/// How long a handover waits for its commit. Without it, the next owner repeats finished work.
pub(crate) const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Handover {
    /// Work that has started may finish.
    Grace(Instant),
    Committing(Instant),
}

impl Handover {
    /// Returns whether the partitions are gone. Those that are `lost` are not waited for.
    pub(super) fn advance(
        &mut self,
        partitions: &mut Partitions,
        committer: &mut Committer,
        lost: bool,
        cx: &mut Context,
    ) -> bool {
        let since = match *self {
            Self::Grace(since) => {
                if !lost && partitions.leaving().any(|held| held.tenure.is_busy()) {
                    if cx.since(since) < cx.settings.options.revoke_grace {
                        cx.wake_soon();
                        return false;
                    }
                    tracing::warn!("the revoke's grace period is over: cancelling unfinished work");
                }
                for held in partitions.leaving() {
                    held.tenure.assignment.cancel();
                }
                *self = Self::Committing(cx.steady());
                cx.steady()
            }
            Self::Committing(since) => since,
        };
        let may_wait = !lost && cx.since(since) < COMMIT_PATIENCE;
        if may_wait && !committer.flush(partitions, since, cx) {
            return false;
        }
        if committer.owed(partitions, cx) == Owed::Progress {
            tracing::warn!(
                "giving partitions up uncommitted: their finished work will be repeated"
            );
            committer.gave_up(lost, cx);
        }
        partitions.remove_leaving();
        true
    }
}
