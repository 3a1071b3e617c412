//! Leaves word in the group that a topic has been replaced, for `auto.offset.reset=latest`.
//!
//! The broker deletes a topic's commits with it. Until the new topic's partitions have been given
//! out and started, only the running members know that the group is not new to it. So such a member
//! makes a commit for the first partition, whoever has that, that reads as one for an earlier topic.
//! It goes on trying, with a new client too, until the topic has a commit of any kind.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use super::metadata::{self, Metadata, Stamp};
use super::partitions::Partitions;
use super::topics::Topics;
use crate::client::{Answer, Commit, Failure, PartitionId, Position, Query, Ticket, TopicId};

/// Kafka keeps this id for its own metadata, so it is never the present topic's.
const NO_TOPIC: u128 = 1;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Signposts(Vec<(Commit, State)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The topic's commits are to be looked up at this time.
    Due(Instant),
    Asking(Ticket),
    Needed,
    Sent,
}

impl Signposts {
    pub(super) fn add(&mut self, topic: &Arc<str>, cluster: u32, cx: &Context) {
        let partition = PartitionId::new(Arc::clone(topic), 0);
        // What was asked or sent before may have been for the topic that has gone.
        self.0.retain(|(post, _)| post.partition != partition);
        let uuid = NO_TOPIC;
        let metadata = Metadata {
            stamp: Some(Stamp {
                topic: Some(TopicId { cluster, uuid }),
                original: 0,
            }),
            ..Metadata::default()
        };
        let commit = Commit {
            metadata: metadata::encode(&partition, 0, &metadata, 0),
            position: Position::new(0, Position::NO_EPOCH),
            partition,
        };
        self.0.push((commit, State::Due(cx.steady())));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_needed(&self) -> bool {
        self.0.iter().any(|(_, it)| *it == State::Needed)
    }

    /// Whether any will be settled without another [`advance`](Self::advance).
    pub(super) fn is_under_way(&self) -> bool {
        self.0.iter().any(|(_, it)| !matches!(it, State::Due(_)))
    }

    pub(super) fn forget_client(&mut self, cx: &Context) {
        for (_, state) in &mut self.0 {
            *state = State::Due(cx.steady());
        }
    }

    pub(super) fn give_up(&mut self) {
        for (post, _) in self.0.drain(..) {
            tracing::warn!(
                "could not tell the group that the topic `{}` was created again: unless another \
                 member has, `auto.offset.reset=latest` will skip what it holds",
                post.partition.topic
            );
        }
    }

    pub(super) fn advance(&mut self, topics: &Topics, cx: &mut Context) {
        self.0.retain_mut(|(post, state)| {
            let topic = &post.partition.topic;
            let Some(known) = topics.get(topic) else {
                return false;
            };
            if matches!(*state, State::Due(at) if at <= cx.steady()) {
                let id = |index| PartitionId::new(Arc::clone(topic), index);
                let (of, peers) = ((0..known.layout.partitions).map(id).collect(), false);
                *state = State::Asking(cx.ask(Query::Commits { of, peers }));
            }
            true
        });
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.0.iter().any(|(_, it)| *it == State::Asking(ticket))
    }

    /// In doubt it is made, since overwriting a commit only repeats records. With transactions
    /// that is too much, and the lookup may have failed because the owner is committing.
    pub(super) fn answered(
        &mut self,
        ticket: Ticket,
        result: &Result<Answer, Failure>,
        cx: &Context,
    ) {
        let next = match result {
            Err(_) if cx.settings.transacting.is_some() => {
                State::Due(cx.steady() + ASK_AGAIN_AFTER)
            }
            _ => State::Needed,
        };
        let has_commit = matches!(result, Ok(Answer::Commits { own, .. }) if !own.is_empty());
        self.0.retain_mut(|(_, state)| {
            let is_answered = *state == State::Asking(ticket);
            if is_answered {
                *state = next;
            }
            !(is_answered && has_commit)
        });
    }

    /// If this member has the partition, its own commit there will say as much.
    pub(super) fn begin_saving(&mut self, held: &Partitions, now: Instant) -> Vec<Commit> {
        let needed = self.0.iter_mut().filter(|(_, it)| *it == State::Needed);
        let begin = |(post, state): &mut (Commit, State)| {
            *state = match held.get(&post.partition) {
                Some(_) => State::Due(now + ASK_AGAIN_AFTER),
                None => State::Sent,
            };
            (*state == State::Sent).then(|| post.clone())
        };
        needed.filter_map(begin).collect()
    }

    pub(super) fn end_saving(&mut self, refused: &[(PartitionId, Failure)], now: Instant) {
        for (post, state) in &mut self.0 {
            if *state == State::Sent && refused.iter().any(|(id, _)| *id == post.partition) {
                *state = State::Due(now + ASK_AGAIN_AFTER);
            }
        }
        self.0.retain(|(_, state)| *state != State::Sent);
    }
}

#[cfg(test)]
mod tests;
