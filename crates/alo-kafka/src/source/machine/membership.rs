//! How a member stands with the cluster: which errors end it, and what `health` shows.

use std::time::{Duration, Instant};

use alo::adapter::Status;

use super::context::Context;
use super::topics::{RECHECK, Topics};
use crate::SYSTEM;
use crate::client::{Code, Failure};

/// A broker that is starting may deny a password for a moment.
const REFUSED_FOR: Duration = Duration::from_secs(30);

/// How long a dead member may keep its `group.instance.id`. Brokers end its session after 45 s,
/// and unless they are set otherwise allow no group more than 60 s.
const ID_PATIENCE: Duration = Duration::from_secs(90);

pub(super) struct Membership {
    group: Status,
    /// Whether the rebalance is over for the group, and only the new partitions have yet to start.
    is_starting: bool,
    down_since: Option<Instant>,
    id_taken_since: Option<Instant>,
}

impl Default for Membership {
    fn default() -> Self {
        Self {
            group: Status::Connecting,
            is_starting: false,
            down_since: None,
            id_taken_since: None,
        }
    }
}

impl Membership {
    pub(super) fn status(&self, has_no_topics: bool) -> Status {
        match self.down_since {
            Some(_) => Status::Connecting,
            None if has_no_topics => Status::Running,
            None => self.group,
        }
    }

    pub(super) fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub(super) fn is_starting(&self) -> bool {
        self.is_starting
    }

    pub(super) fn is_in_group(&self) -> bool {
        self.is_starting || self.group == Status::Running
    }

    pub(super) fn reconnecting(&mut self) {
        (self.group, self.is_starting) = (Status::Connecting, false);
    }

    pub(super) fn rebalancing(&mut self) {
        self.is_starting = false;
        if self.group == Status::Running {
            self.group = Status::Rebalancing;
        }
    }

    pub(super) fn assigned(&mut self) {
        (self.is_starting, self.id_taken_since) = (true, None);
    }

    pub(super) fn started(&mut self) {
        (self.group, self.is_starting) = (Status::Running, false);
    }

    pub(super) fn cluster_answered(&mut self) {
        if self.down_since.take().is_some() {
            metrics::counter!("alo_reconnects_total", "system" => SYSTEM).increment(1);
            tracing::info!("the Kafka cluster answers again");
        }
    }

    /// Another member has this one's `group.instance.id`. Returns whether it may yet be a dead one.
    pub(super) fn waits_for_id(&mut self, cx: &Context) -> bool {
        self.reconnecting();
        let since = *self.id_taken_since.get_or_insert_with(|| {
            tracing::warn!(
                "another member has this `group.instance.id`: waiting for its session to end"
            );
            cx.steady()
        });
        cx.since(since) < ID_PATIENCE
    }

    /// Whether the source can go on after this error. The client retries most of them itself.
    pub(super) fn survives(
        &mut self,
        failure: &Failure,
        topics: &mut Topics,
        cx: &Context,
    ) -> bool {
        match failure.code {
            Code::AllBrokersDown => {
                if self.down_since.is_none() {
                    self.down_since = Some(cx.steady());
                    topics.look_by(cx.steady());
                }
                true
            }
            Code::Authentication => self.down_since.is_none_or(|at| cx.since(at) < REFUSED_FOR),
            Code::Fatal
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidGroupId
            | Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::GroupMaxSizeReached
            | Code::FencedInstanceId
            | Code::AutoOffsetReset
            | Code::LogTruncation => false,
            _ if failure.is_unreadable() => false,
            // The client says this once and then nothing, so it is looked into.
            _ if failure.is_missing() || failure.code == Code::UnknownPartition => {
                topics.look_by(cx.steady() + RECHECK);
                true
            }
            _ => true,
        }
    }
}
