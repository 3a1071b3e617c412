//! Follows the topics as they grow, go, or are replaced under their names.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::Error;

use super::context::{Context, failure};
use crate::client::{Answer, Failure, PartitionId, Query, Ticket, TopicId, TopicInfo};

/// How often the cluster is asked while something is amiss.
const RECHECK: Duration = Duration::from_secs(1);

/// A broker that is starting may deny a topic for a moment.
const MISSING_FOR: Duration = Duration::from_secs(5);

/// A topic that is read, in whole or in part.
pub(crate) struct Watched {
    pub(crate) id: Option<TopicId>,
    pub(crate) partitions: i32,
    /// Whether partitions that are added to it are read too.
    pub(crate) grows: bool,
}

pub(super) struct Survey {
    topics: BTreeMap<Arc<str>, Watched>,
    interval: Duration,
    asked_at: Instant,
    ticket: Option<Ticket>,
    is_in_doubt: bool,
    missing_since: Option<Instant>,
}

impl Survey {
    pub(super) fn new(
        topics: BTreeMap<Arc<str>, Watched>,
        interval: Duration,
        now: Instant,
    ) -> Self {
        Self {
            topics,
            interval,
            asked_at: now,
            ticket: None,
            is_in_doubt: false,
            missing_since: None,
        }
    }

    pub(super) fn id_of(&self, topic: &str) -> Option<TopicId> {
        self.topics.get(topic)?.id
    }

    pub(super) fn may_grow(&self) -> bool {
        self.topics.values().any(|topic| topic.grows)
    }

    /// Something has happened that a change to a topic would explain.
    pub(super) fn doubt(&mut self) {
        self.is_in_doubt = true;
    }

    /// Asks about the topics that grow or still have something to be read, if it is time.
    pub(super) fn advance(&mut self, is_unread: impl Fn(&str) -> bool, cx: &mut Context) {
        let waited = cx.since(self.asked_at);
        let is_due = waited >= self.interval || self.is_in_doubt && waited >= RECHECK;
        if self.ticket.is_none() && is_due {
            let wanted = (self.topics.iter()).filter(|(name, it)| it.grows || is_unread(name));
            let names = wanted.map(|(name, _)| Arc::clone(name)).collect();
            self.ticket = Some(cx.ask(Query::Topics(names)));
            (self.asked_at, self.is_in_doubt) = (cx.now, false);
        }
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.ticket == Some(ticket)
    }

    /// Gives the partitions that are new.
    pub(super) fn answered(
        &mut self,
        result: Result<Answer, Failure>,
        cx: &Context,
    ) -> Result<Vec<PartitionId>, Error> {
        self.ticket = None;
        let (mut added, missing_since) = (Vec::new(), self.missing_since.take());
        let Ok(Answer::Topics(found)) = result else {
            self.doubt();
            return Ok(added);
        };
        for TopicInfo { name, layout } in found {
            self.is_in_doubt |= layout.is_err();
            match (self.topics.get_mut(&name), layout) {
                (Some(known), Ok(layout)) => {
                    if known.id.zip(layout.id).is_some_and(|(old, new)| old != new) {
                        return Err(replaced(&name));
                    }
                    // A topic only grows, so a lower count is a broker's stale view.
                    let new = (known.partitions..layout.partitions).filter(|_| known.grows);
                    added.extend(new.map(|index| PartitionId::new(Arc::clone(&name), index)));
                    known.partitions = known.partitions.max(layout.partitions);
                }
                (Some(_), Err(cause)) if cause.is_missing() => {
                    let since = self.missing_since.insert(missing_since.unwrap_or(cx.now));
                    if cx.since(*since) >= MISSING_FOR {
                        let what = "was deleted or can no longer be read";
                        return Err(failure(format!("the topic `{name}` {what}: {cause}")));
                    }
                }
                _ => {}
            }
        }
        Ok(added)
    }
}

pub(super) fn replaced(topic: &str) -> Error {
    failure(format!(
        "the topic `{topic}` was deleted and created again while it was being read"
    ))
}
