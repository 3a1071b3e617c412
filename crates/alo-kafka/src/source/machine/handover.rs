//! Gives up the partitions that are leaving: started work ends, the revoke hook runs, and what is
//! done is committed.

use std::time::{Duration, Instant};

use super::checkpoint::Owed;
use super::committer::Committer;
use super::context::Context;
use super::custody::Terms;
use super::partitions::Partitions;

/// How long a handover waits for its commit. Without it, the next owner repeats finished work.
pub(crate) const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Handover {
    /// Work that has started may finish.
    Grace(Instant),
    /// With when the last revoke hook was seen to run.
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
        let grace = cx.settings.options.revoke_grace;
        // Work that hangs must leave the hook some time.
        let has_hook = cx.settings.hooks.revoke;
        let for_hook = if has_hook { grace / 4 } else { Duration::ZERO };
        let (since, left) = match *self {
            Self::Grace(since) => {
                if !lost && committer.awaits_work(partitions) {
                    if cx.since(since) < grace - for_hook {
                        cx.wake_soon();
                        return false;
                    }
                    tracing::warn!("the revoke's grace period is over: cancelling unfinished work");
                }
                (cx.steady(), grace.saturating_sub(cx.since(since)))
            }
            Self::Committing(since) => (since, Duration::ZERO),
        };
        let lost = lost || committer.cannot_save(partitions);
        let terms = match lost {
            true => Terms::lost(cx),
            false => Terms::new(false, left.max(for_hook)),
        };
        // Asked each time, since more partitions may have begun to leave.
        if !partitions.part(terms, cx) {
            *self = Self::Committing(cx.steady());
            cx.wake_soon();
            return false;
        }
        *self = Self::Committing(since);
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
        partitions.remove_leaving(cx);
        true
    }
}
