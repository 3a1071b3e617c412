//! What goes wrong, besides the requests that are delayed, lost or answered out of order.

use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::group::SESSION_TIMEOUT;
use super::log::{Log, Topic};
use super::worker::Worker;
use crate::client::PartitionId;

#[derive(Clone, Copy, Debug)]
pub(super) enum LogFault {
    /// A new leader that has the whole log.
    Election,
    /// A new leader that lacks the end of the log.
    Truncation,
    Retention,
    Compaction,
    NoLeader,
    Growth,
    Recreation,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum WorkerFault {
    Stop,
    /// The process and its client stand still, perhaps until the group has expelled it.
    Freeze,
    Disconnection,
    /// The pipeline takes and settles nothing.
    Stall,
    /// An operator holds a partition back, or lets all go.
    Hold,
    /// An operator revokes an assignment.
    Revoke,
    /// The same, and the client has stopped fetching, with its word of that lost.
    Wedge,
}

impl LogFault {
    pub(super) const ALL: [Self; 8] = [
        Self::Election,
        Self::Truncation,
        Self::Truncation,
        Self::Retention,
        Self::Compaction,
        Self::NoLeader,
        Self::Growth,
        Self::Recreation,
    ];

    /// Returns whether it gives `auto.offset.reset=error` cause to fail.
    pub(super) fn strike(self, cluster: &mut Cluster) -> bool {
        let at = cluster.rng.usize(..cluster.topics.0.len());
        let (rng, topic) = (&mut cluster.rng, &mut cluster.topics.0[at]);
        let (name, mut index) = (Arc::clone(&topic.name), rng.usize(..topic.logs.len()));
        let log = &mut topic.logs[index];
        let mut gives_cause = false;
        match self {
            Self::Election => log.elect(log.end),
            Self::Truncation => {
                let ends = log.entries.iter().map(|entry| entry.offset + 1);
                let ends: Vec<_> = ends
                    .chain([log.start])
                    .filter(|end| *end >= log.floor)
                    .collect();
                log.elect(rng.choice(ends).unwrap_or(log.end));
                gives_cause = true;
            }
            Self::Retention => {
                log.trim(rng.i64(log.start..=log.end));
                gives_cause = true;
            }
            Self::Compaction => {
                let last = log.end - 1;
                log.entries
                    .retain(|entry| entry.offset == last || rng.bool());
            }
            Self::NoLeader => log.offline = !log.offline,
            Self::Growth => {
                index = topic.logs.len();
                topic.logs.push(Log::default());
                gives_cause = topic.begun_with.is_none();
            }
            Self::Recreation => {
                *topic = Topic::new(Arc::clone(&name), rng.u128(1..), rng.usize(1..4));
                (topic.is_replacement, index, gives_cause) = (true, 0, true);
                cluster.group.commits.retain(|id, _| id.topic != name);
                cluster.coordinator.forget(&name);
            }
        }
        let Log {
            start, end, epoch, ..
        } = cluster.topics.0[at].logs[index];
        let log = format_args!("{start}..{end}, epoch {epoch}");
        cluster.note(format_args!(
            "FAULT {self:?} leaves {name}-{index} at {log}"
        ));
        let count = cluster.rng.usize(..16).saturating_sub(4);
        cluster.write(at, index, count);
        gives_cause
    }
}

impl WorkerFault {
    pub(super) const ALL: [Self; 7] = [
        Self::Stop,
        Self::Freeze,
        Self::Disconnection,
        Self::Stall,
        Self::Hold,
        Self::Revoke,
        Self::Wedge,
    ];

    pub(super) fn strike(self, number: usize, worker: &mut Worker, cluster: &mut Cluster) {
        let longest = 2 * SESSION_TIMEOUT.as_millis() as u64;
        let until = cluster.now + Duration::from_millis(cluster.rng.u64(..longest));
        cluster.note(format_args!(
            "FAULT {self:?} on worker {number}, until {until:?}"
        ));
        let assignment = cluster.rng.choice(worker.control.assignments());
        match self {
            Self::Stop => worker.control.stop(),
            Self::Freeze => worker.frozen_until = until,
            Self::Disconnection => worker.client().offline_until = until,
            Self::Stall => worker.stalled_until = until,
            Self::Hold if worker.holds.is_empty() => {
                worker.holds.extend(assignment.map(|a| a.hold()))
            }
            Self::Hold => worker.holds.clear(),
            Self::Revoke | Self::Wedge => {
                let Some(assignment) = assignment else { return };
                assignment.revoke();
                if let (Self::Wedge, of) = (self, assignment.partition()) {
                    let partition = PartitionId::new(of.name(), of.index().unwrap());
                    worker.client().give_up(&partition);
                }
            }
        }
    }
}
