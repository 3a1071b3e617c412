//! The end of a source: wait for the pipeline and the revoke hooks, commit, leave the group, and
//! only then resolve.

use std::time::{Duration, Instant};

use super::checkpoint::Owed;
use super::committer::Committer;
use super::context::{Command, Context, Finish};
use super::custody::Terms;
use super::partitions::Partitions;
use super::session::Session;

/// For a source that was read by hand to its end, and so has no drain to set the limit.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(20);

/// The verdict must reach the pipeline before the pipeline gives up on it.
const MARGIN: Duration = Duration::from_millis(30);

/// Each stage after the first has the time at which the drain ended.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Closing {
    #[default]
    Draining,
    Parting(Instant),
    /// Also with the time at which the revoke hooks did.
    Committing(Instant, Instant),
    Leaving(Instant),
    Finished,
}

pub(super) struct Parts<'a> {
    pub(super) partitions: &'a mut Partitions,
    pub(super) committer: &'a mut Committer,
    pub(super) session: &'a mut Session,
    pub(super) is_rebalancing: bool,
    pub(super) is_lost: bool,
}

impl Closing {
    pub(super) fn advance(&mut self, parts: Parts<'_>, cx: &mut Context) {
        let Parts {
            partitions,
            committer,
            session,
            is_rebalancing,
            is_lost,
        } = parts;
        cx.wake_soon();
        if matches!(self, Self::Draining) && is_drained(partitions, cx) {
            partitions.leave_all(cx.steady());
            let is_lost = is_lost || committer.cannot_save(partitions);
            partitions.part(terms(is_lost, cx.steady(), cx), cx);
            cx.command(Command::StopWrites);
            *self = Self::Parting(cx.steady());
        }
        if let Self::Parting(began) = *self {
            if !partitions.part(terms(is_lost, began, cx), cx) {
                return;
            }
            *self = Self::Committing(began, cx.steady());
        }
        if let Self::Committing(began, since) = *self {
            let may_wait = cx.steady() < limit(began, cx) && !session.broken;
            if !committer.flush(partitions, since, cx) && may_wait {
                return;
            }
            if committer.owed(partitions, cx) == Owed::Progress {
                committer.gave_up(false, cx);
            }
            partitions.abandon_all(cx);
            *self = Self::Leaving(began);
        }
        if let Self::Leaving(began) = *self {
            let by = limit(began, cx);
            let outcome = if is_rebalancing {
                None
            } else {
                session.leave(cx)
            };
            let Some(left) = outcome.or((cx.steady() >= by).then_some(false)) else {
                return;
            };
            // Those of lost partitions, which nothing else has waited for.
            let has_hooks = cx.hooks.kinds().revoke;
            // An open transaction would hold up its readers and the next owner until it times out.
            let transactions = committer.transactions.as_ref();
            let is_aborting = transactions.is_some_and(|it| it.is_unfinished(cx));
            if (has_hooks || is_aborting) && cx.steady() < by {
                return;
            }
            if !left && !session.broken {
                tracing::warn!("could not leave the group: its session will have to time out");
            }
            committer.signposts.give_up();
            let result = committer.verdict();
            cx.command(Command::Finish(Finish { result, left, by }));
            *self = Self::Finished;
        }
    }
}

/// Whether every record that was handed out is settled, or the time for that is over.
fn is_drained(partitions: &Partitions, cx: &Context) -> bool {
    cx.pipeline.ending.is_some_and(|ending| {
        ending.intake_ended && partitions.iter().all(|held| held.ledger.pending() == 0)
            || ending.cut_off.is_some_and(|at| at <= cx.steady())
    })
}

/// The revoke hooks leave half of the time to the commit.
fn terms(is_lost: bool, began: Instant, cx: &Context) -> Terms {
    let half = limit(began, cx).saturating_duration_since(began) / 2;
    let left = half.saturating_sub(cx.since(began));
    Terms::new(is_lost, cx.settings.options.revoke_grace.min(left))
}

/// Asked each time: a stop may come while a source that was exhausted is closing.
fn limit(began: Instant, cx: &Context) -> Instant {
    let deadline = cx.pipeline.ending.and_then(|ending| ending.deadline);
    let deadline = deadline.unwrap_or(began + DEFAULT_PATIENCE);
    deadline.checked_sub(MARGIN).unwrap_or(deadline)
}
