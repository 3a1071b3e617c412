//! Makes a static member join again if what it is given does not fit what it subscribes to.
//!
//! Under the classic protocol, the broker gives a static member that comes back its old partitions
//! with no rebalance, though its topics may have changed or grown. So each client checks once.
//! Joining again every time would undo the point of being static.

use std::time::{Duration, Instant};

use super::context::Context;
use super::topics::{RECHECK, Topics};
use crate::client::{Answer, Failure, PartitionId, Query, Ticket};

/// If the group cannot be described for this long, a rebalance is the lesser evil.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coverage {
    Unassigned,
    Unchecked { since: Instant, ask_at: Instant },
    Checking { since: Instant, ticket: Ticket },
    Lacking,
    Settled,
}

impl Coverage {
    pub(super) fn new(cx: &Context) -> Self {
        if cx.settings.keeps_assignment {
            Self::Unassigned
        } else {
            Self::Settled
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        *self == Self::Settled
    }

    pub(super) fn assigned(&mut self, given: &[PartitionId], topics: &Topics, cx: &Context) {
        let is_wanted = |id: &PartitionId| {
            let exists = topics
                .get(&id.topic)
                .is_some_and(|t| id.index < t.layout.partitions);
            exists && topics.is_subscribed(&id.topic)
        };
        let (since, ask_at) = (cx.steady(), cx.steady());
        *self = match self {
            Self::Settled | Self::Lacking => return,
            _ if given.iter().all(is_wanted) => Self::Unchecked { since, ask_at },
            _ => Self::Lacking,
        };
    }

    /// Returns whether the member must join again now.
    pub(super) fn advance(&mut self, topics: &Topics, cx: &mut Context) -> bool {
        match *self {
            Self::Unchecked { since, ask_at } if ask_at <= cx.steady() => {
                let ticket = cx.ask(Query::Unowned(topics.names().to_vec()));
                *self = Self::Checking { since, ticket };
            }
            Self::Lacking => {
                tracing::info!("this static member's old partitions do not fit: joining again");
                *self = Self::Settled;
                return true;
            }
            _ => {}
        }
        false
    }

    pub(super) fn awaits(&self, answered: Ticket) -> bool {
        matches!(self, Self::Checking { ticket, .. } if *ticket == answered)
    }

    pub(super) fn answered(&mut self, result: Result<Answer, Failure>, cx: &Context) {
        let Self::Checking { since, .. } = *self else {
            return;
        };
        let ask_at = cx.steady() + RECHECK;
        *self = match result {
            Ok(Answer::Unowned(Some(unowned))) if unowned.is_empty() => Self::Settled,
            Ok(Answer::Unowned(Some(_))) => Self::Lacking,
            // A rebalance is under way.
            Ok(_) => Self::Unchecked { since, ask_at },
            Err(_) if cx.since(since) < PATIENCE => Self::Unchecked { since, ask_at },
            Err(_) => Self::Lacking,
        };
    }
}
