//! Sends commits, one at a time so that a retry inside the client cannot reorder them.

use std::time::{Duration, Instant};

use super::done_ranges::MAX_BYTES;
use super::partition::{Partition, Partitions};
use crate::SYSTEM;
use crate::ffi::{Code, Consumer, Failure, Position};

const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(super) struct Committer {
    interval: Duration,
    /// How much metadata a commit may carry: none unless acks are remembered.
    metadata_bytes: usize,
    in_flight: bool,
    sent_at: Instant,
    /// Why the last commit failed, if it did.
    pub(super) failure: Option<Failure>,
}

impl Committer {
    pub(super) fn new(interval: Duration, remember_acks: bool) -> Self {
        Self {
            interval,
            metadata_bytes: if remember_acks { MAX_BYTES } else { 0 },
            in_flight: false,
            sent_at: Instant::now(),
            failure: None,
        }
    }

    /// Commits if the interval has passed.
    pub(super) fn tick(&mut self, consumer: &Consumer, partitions: &mut Partitions) {
        if self.sent_at.elapsed() >= self.interval {
            self.send(consumer, partitions);
        }
    }

    /// Commits now, and again after a failure. Returns whether the partitions that are leaving
    /// have nothing left to commit.
    pub(super) fn flush(&mut self, consumer: &Consumer, partitions: &mut Partitions) -> bool {
        let unsaved = |held: &Partition| {
            held.committing.is_some() || held.uncommitted(self.metadata_bytes).is_some()
        };
        if !partitions.leaving().any(unsaved) {
            return true;
        }
        if self.failure.is_none() || self.sent_at.elapsed() >= RETRY_AFTER {
            self.send(consumer, partitions);
        }
        false
    }

    fn send(&mut self, consumer: &Consumer, partitions: &mut Partitions) {
        if self.in_flight {
            return;
        }
        self.sent_at = Instant::now();
        let mut offsets = Vec::new();
        for held in &mut partitions.0 {
            held.committing = held.uncommitted(self.metadata_bytes);
            offsets.extend(held.committing.clone());
        }
        if offsets.is_empty() {
            return;
        }
        // Others own the partitions now, and the client does not check that for explicit offsets.
        let sent = match consumer.assignment_lost() {
            true => Err(Failure {
                code: Code::AssignmentLost,
                text: "the group has given this member's partitions to others".to_owned(),
            }),
            false => consumer.commit(&offsets),
        };
        match sent {
            Ok(()) => self.in_flight = true,
            Err(failure) => self.answered(Err(failure), &[], partitions),
        }
    }

    pub(super) fn answered(
        &mut self,
        result: Result<(), Failure>,
        answers: &[Position],
        partitions: &mut Partitions,
    ) {
        self.in_flight = false;
        let partial = answers.iter().find_map(|answer| answer.failure.clone());
        for answer in answers
            .iter()
            .filter(|a| result.is_ok() && a.failure.is_none())
        {
            if let Some(held) = partitions.get_mut(&answer.topic, answer.partition)
                && let Some(sent) = held.committing.take()
            {
                held.committed = sent;
            }
        }
        partitions
            .0
            .iter_mut()
            .for_each(|held| held.committing = None);

        let repeated = self.failure.take().map(|failure| failure.code);
        self.failure = result.err().or(partial);
        let Some(failure) = &self.failure else { return };
        metrics::counter!("alo_commit_failures_total", "system" => SYSTEM).increment(1);
        if failure.code == Code::OffsetMetadataTooLarge {
            // The broker refuses the offset along with its metadata.
            self.metadata_bytes /= 8;
            tracing::warn!(
                bytes = self.metadata_bytes,
                "the broker caps commit metadata: saving less"
            );
        } else if repeated != Some(failure.code) {
            tracing::warn!(error = %failure, "a commit failed and will be tried again");
        }
    }
}
