//! The life of one client: it is closed at the end, or replaced when it can no longer be trusted.

use std::time::{Duration, Instant};

use super::committer::Committer;
use super::context::Context;
use super::handover::Handover;
use super::partitions::Partitions;
use super::rebalance::Rebalances;
use crate::client::Request;

/// Leaving is a courtesy to the group, and not worth a long wait.
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

/// How long to wait before joining again under an id that was in use.
const REJOIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Session {
    stage: Stage,
    /// Whether the client has failed for good, so that no commit can succeed.
    pub(super) broken: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum Stage {
    #[default]
    Open,
    /// It is to be replaced, and gives its partitions up first.
    HandingOver(Handover),
    Closing(Instant),
    /// With whether it closed in good order.
    Closed(bool),
    /// The group has refused it. Another may try at this time.
    Refused(Instant),
}

impl Session {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    pub(super) fn can_commit(&self) -> bool {
        matches!(self.stage, Stage::Open | Stage::HandingOver(_))
    }

    pub(super) fn renew(&mut self, partitions: &mut Partitions, cx: &Context) {
        // A commit that names a topic which has been replaced tells the next owner so, whoever it is.
        partitions.leave_all(cx.steady());
        self.stage = Stage::HandingOver(Handover::Grace(cx.steady()));
    }

    pub(super) fn refused(&mut self, cx: &Context) {
        if !matches!(self.stage, Stage::Refused(_)) {
            self.stage = Stage::Refused(cx.steady() + REJOIN_AFTER);
        }
    }

    pub(super) fn closed(&mut self, left: bool) {
        self.stage = Stage::Closed(left);
    }

    /// Moves a replacement on. Returns whether it is time for the new client.
    pub(super) fn advance(
        &mut self,
        partitions: &mut Partitions,
        committer: &mut Committer,
        rebalances: &Rebalances,
        cx: &mut Context,
    ) -> bool {
        let is_over = match &mut self.stage {
            Stage::Refused(until) => *until <= cx.steady(),
            Stage::HandingOver(handover) => {
                handover.advance(partitions, committer, rebalances.lost, cx)
                    && rebalances.is_idle()
                    && self.leave(cx).is_some()
            }
            _ => self.leave(cx).is_some(),
        };
        if is_over {
            *self = Self::default();
        }
        is_over
    }

    /// Closes the client. Once there is no more to wait for, says whether that went well.
    pub(super) fn leave(&mut self, cx: &mut Context) -> Option<bool> {
        match self.stage {
            Stage::Open | Stage::HandingOver(_) => {
                cx.request(Request::Close);
                self.stage = Stage::Closing(cx.steady());
            }
            Stage::Closing(since) if cx.since(since) >= LEAVE_PATIENCE => return Some(false),
            Stage::Closing(_) => {}
            Stage::Closed(left) => return Some(left),
            Stage::Refused(_) => return Some(true),
        }
        cx.wake_soon();
        None
    }
}
