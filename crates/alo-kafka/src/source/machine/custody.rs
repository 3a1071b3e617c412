//! When the user's assign and revoke hooks are called, and what waits for them.
//!
//! They run elsewhere, so only records and commits wait for them, and the group never does for
//! longer than a revoke's grace period.

use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::context::{Command, Context};
use super::hook_calls::{HookCall, HookEnd, HookKind, HookSet};
use super::ledger::Resume;
use crate::client::{PartitionId, Ticket};

/// How far one partition is with its hooks.
#[derive(Clone, Debug)]
pub(super) enum Custody {
    /// The assign hook runs.
    Preparing(Ticket),
    Ready,
    /// The revoke hook runs. It has been told this commit, to which later acks must not add.
    Parting(Ticket, Resume, Instant),
    Parted(Resume),
    /// The user's state was not saved, so no more progress is committed.
    Forfeited,
    /// There is nothing to save, or no hook to do it.
    Gone,
}

impl Custody {
    pub(super) fn begin(partition: &PartitionId, offset: i64, cx: &mut Context) -> Self {
        let HookSet { assign, revoke } = cx.settings.hooks;
        if !assign && !revoke {
            return Self::Ready;
        }
        // With no assign hook, the call still waits for an earlier revoke hook of the partition,
        // which would drop the state that the new records make.
        let ticket = call(partition, offset, HookKind::Assign, cx);
        cx.hooks.assigning(ticket, partition.clone(), cx.now.steady);
        Self::Preparing(ticket)
    }

    pub(super) fn is_preparing(&self) -> bool {
        matches!(self, Self::Preparing(_))
    }

    pub(super) fn withholds_progress(&self) -> bool {
        matches!(self, Self::Parting(..) | Self::Forfeited)
    }

    /// The commit, once the revoke hook has been told it.
    pub(super) fn promised(&self) -> Option<&Resume> {
        match self {
            Self::Parting(_, resume, _) | Self::Parted(resume) => Some(resume),
            _ => None,
        }
    }

    /// Calls the revoke hook, unless that has been done. Returns whether there is no more to wait for.
    pub(super) fn part(
        &mut self,
        partition: &PartitionId,
        resume: impl FnOnce() -> Resume,
        terms: Terms,
        cx: &mut Context,
    ) -> bool {
        let HookSet { assign, revoke } = cx.settings.hooks;
        match *self {
            Self::Preparing(_) | Self::Ready if assign || revoke => {
                if let Self::Preparing(ticket) = self {
                    cx.hooks.ended(*ticket);
                }
                // Half-loaded state must not be saved over the whole.
                let is_lost = terms.is_lost || self.is_preparing();
                let (resume, within) = (resume(), terms.within);
                let kind = HookKind::Revoke { is_lost, within };
                let ticket = call(partition, resume.position.offset, kind, cx);
                let by = cx.steady() + within;
                if revoke {
                    cx.hooks.revoking(ticket, by);
                }
                *self = match *self {
                    Self::Ready if revoke && is_lost => Self::Forfeited,
                    Self::Ready if revoke => Self::Parting(ticket, resume, by),
                    _ => Self::Gone,
                };
            }
            Self::Parting(..) if terms.is_lost => self.forfeit(partition, cx),
            Self::Parting(.., by) if by <= cx.steady() || terms.within.is_zero() => {
                self.give_up(partition, cx)
            }
            _ => {}
        }
        !matches!(self, Self::Parting(..))
    }

    pub(super) fn awaits(&self, ended: Ticket) -> bool {
        matches!(self, Self::Preparing(ticket) | Self::Parting(ticket, ..) if *ticket == ended)
    }

    /// The hook that it [`awaits`](Self::awaits) has ended. A failure has been reported.
    pub(super) fn hook_ended(&mut self, partition: &PartitionId, end: &HookEnd, cx: &mut Context) {
        match (&*self, end) {
            (Self::Preparing(_), HookEnd::Done) => *self = Self::Ready,
            (Self::Preparing(_), HookEnd::Cancelled) => {
                cx.fail(format!(
                    "the runtime has shut down, and cannot run the hooks of {partition}"
                ));
            }
            (Self::Parting(_, resume, _), HookEnd::Done) => *self = Self::Parted(resume.clone()),
            (Self::Parting(..), HookEnd::Failed(_)) => *self = Self::Forfeited,
            (Self::Parting(..), HookEnd::Cancelled) => self.give_up(partition, cx),
            _ => {}
        }
    }

    /// A hook that went on could save its state over the next owner's.
    fn forfeit(&mut self, partition: &PartitionId, cx: &mut Context) {
        *self = Self::Forfeited;
        cx.command(Command::CancelHook(partition.clone()));
    }

    fn give_up(&mut self, partition: &PartitionId, cx: &mut Context) {
        self.forfeit(partition, cx);
        let text = format!("the revoke hook of {partition} did not end in time");
        tracing::warn!("{text}: what was finished since the last commit will be repeated");
        if cx.is_ending() {
            cx.fail_with(Error::new(ErrorKind::Commit, text));
        }
    }
}

/// How partitions leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) is_lost: bool,
    /// How long a revoke hook that begins now may take. Zero also ends the wait for any that runs.
    pub(super) within: Duration,
}

impl Terms {
    pub(super) fn new(is_lost: bool, within: Duration) -> Self {
        // The clock cannot add just any duration, and no group waits for this long.
        let within = within.min(Duration::from_hours(24 * 365));
        Self { is_lost, within }
    }

    pub(super) fn lost(cx: &Context) -> Self {
        Self::new(true, cx.settings.options.revoke_grace)
    }
}

fn call(partition: &PartitionId, offset: i64, kind: HookKind, cx: &mut Context) -> Ticket {
    let (ticket, partition) = (cx.ticket(), partition.clone());
    cx.command(Command::Hook(HookCall {
        ticket,
        partition,
        offset,
        kind,
    }));
    ticket
}
