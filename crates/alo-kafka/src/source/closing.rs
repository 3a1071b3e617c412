//! The end of a consumer: wait for the pipeline, commit, leave the group, and only then resolve.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};
use futures::Sink;

use super::driver::{Driver, IMPATIENT};
use super::partition::Phase;

/// For a source that was read by hand to its end, and so has no drain to set the limit.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(20);

/// The verdict must reach the pipeline before the pipeline gives up on it.
const MARGIN: Duration = Duration::from_millis(30);

/// Leaving is a courtesy to the group, and not worth a long wait.
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

impl Driver {
    /// Whether every record that was handed out is settled, or the time for that is over.
    pub(super) fn is_drained(&self) -> bool {
        if !self.ending {
            return false;
        }
        let link = &self.member.link;
        let settled = || {
            self.partitions
                .0
                .iter()
                .all(|held| held.ledger.pending() == 0)
        };
        link.intake_ended() && settled()
            || (link.drain()).is_some_and(|drain| drain.cut_off().into_std() <= Instant::now())
    }

    pub(super) fn close(mut self, cx: &mut Context<'_>) {
        for held in &mut self.partitions.0 {
            held.retire(Phase::Leaving);
            held.tenure.assignment.cancel();
        }
        self.member.outbox.close();
        let link = self.member.link.clone();
        let began = Instant::now();
        // Asked each time: a stop may come while a source that was exhausted is closing.
        let has_time = || {
            let limit = link
                .drain()
                .map_or(began + DEFAULT_PATIENCE, |d| d.deadline().into_std());
            Instant::now() + MARGIN < limit
        };

        let committed = self.commit_last(cx, has_time);
        let left = self.leave(cx, has_time);
        // Destroying the client takes a moment if it has left, and the process must not exit in
        // the middle of that. If it has not, there is no telling how long it takes.
        if left {
            drop(self);
        }
        link.close(committed);
    }

    fn commit_last(
        &mut self,
        cx: &mut Context<'_>,
        has_time: impl Fn() -> bool,
    ) -> Result<(), Error> {
        while !self.committer.flush(&self.consumer, &mut self.partitions) {
            if !has_time() || self.consumer.client().fatal_failure().is_some() {
                self.left_uncommitted = true;
                break;
            }
            self.member.doorbell.sleep(IMPATIENT);
            self.step(cx);
        }
        if !self.left_uncommitted {
            return Ok(());
        }
        let what = "the last commit failed, so finished records will be delivered again";
        Err(match &self.committer.failure {
            Some(failure) => self
                .subscription
                .kafka
                .error(ErrorKind::Commit, what, failure),
            None => Error::new(
                ErrorKind::Commit,
                format!("{what}: the broker did not answer in time"),
            ),
        })
    }

    fn leave(&mut self, cx: &mut Context<'_>, has_time: impl Fn() -> bool) -> bool {
        for held in self.partitions.0.drain(..) {
            held.clear_figures();
        }
        let began = Instant::now();
        self.step(cx);
        if self.consumer.close().is_err() {
            return false;
        }
        loop {
            self.step(cx);
            // The writes that are left belong to records that were not committed.
            self.writer
                .take_if(|writer| Pin::new(&mut *writer).poll_flush(cx).is_pending());
            self.writer
                .take_if(|writer| Pin::new(writer).poll_close(cx).is_ready());
            if self.consumer.is_closed() && self.writer.is_none() {
                return true;
            }
            if !has_time() || began.elapsed() >= LEAVE_PATIENCE {
                tracing::warn!("could not leave the group: its session will have to time out");
                return false;
            }
            self.member.doorbell.sleep(IMPATIENT);
        }
    }
}
