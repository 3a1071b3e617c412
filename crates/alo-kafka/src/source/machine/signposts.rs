//! Leaves word in the group that a topic has been replaced, for `auto.offset.reset=latest`.
//!
//! The broker deletes a topic's commits with it. Until the new topic's partitions have been given
//! out and started, only the running members know that the group is not new to it. So such a member
//! commits the start of the first partition, whoever has that, unless the topic has a commit.

use std::sync::Arc;

use super::context::Context;
use super::metadata::{self, Metadata, Stamp};
use super::topics::Known;
use crate::client::{Answer, Commit, Failure, PartitionId, Position, Query, Ticket};

#[derive(Default)]
pub(super) struct Signposts(Vec<(Commit, State)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Asking(Ticket),
    Needed,
    Sent,
}

impl Signposts {
    /// `known` may be the old topic or the new: either way, all partitions then count as new.
    pub(super) fn add(&mut self, topic: &Arc<str>, known: &Known, cx: &mut Context) {
        let partition = PartitionId::new(Arc::clone(topic), 0);
        if self.0.iter().any(|(post, _)| post.partition == partition) {
            return;
        }
        let all = (0..known.layout.partitions).map(|i| PartitionId::new(Arc::clone(topic), i));
        let (of, peers) = (all.collect(), false);
        let ticket = cx.ask(Query::Commits { of, peers });
        let metadata = Metadata {
            stamp: Some(Stamp {
                topic: known.layout.id,
                original: 0,
            }),
            ..Metadata::default()
        };
        let commit = Commit {
            metadata: metadata::encode(&partition, 0, &metadata, 0),
            position: Position::new(0, Position::NO_EPOCH),
            partition,
        };
        self.0.push((commit, State::Asking(ticket)));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.0.iter().any(|(_, it)| *it == State::Asking(ticket))
    }

    /// In doubt it is made, since overwriting a commit only repeats records.
    pub(super) fn answered(&mut self, ticket: Ticket, result: &Result<Answer, Failure>) {
        let has_commit = matches!(result, Ok(Answer::Commits { own, .. }) if !own.is_empty());
        self.0.retain_mut(|(_, state)| {
            let is_answered = *state == State::Asking(ticket);
            if is_answered {
                *state = State::Needed;
            }
            !(is_answered && has_commit)
        });
    }

    pub(super) fn begin_saving(&mut self) -> impl Iterator<Item = Commit> {
        let needed = self.0.iter_mut().filter(|(_, it)| *it == State::Needed);
        needed.map(|(commit, state)| {
            *state = State::Sent;
            commit.clone()
        })
    }

    pub(super) fn end_saving(&mut self, refused: &[(PartitionId, Failure)]) {
        for (commit, state) in &mut self.0 {
            if *state == State::Sent && refused.iter().any(|(id, _)| *id == commit.partition) {
                *state = State::Needed;
            }
        }
        self.0.retain(|(_, state)| *state != State::Sent);
    }
}
