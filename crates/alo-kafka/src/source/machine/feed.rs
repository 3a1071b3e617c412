//! Keeps the client at a partition's position, and notices when it has moved by itself.

use std::time::{Duration, Instant};

use super::context::Context;
use crate::client::{Failure, PartitionId, Position, Request, TopicId};

const SEEK_AGAIN_AFTER: Duration = Duration::from_millis(5);

/// A client that refuses to seek for this long has given up on the partition.
const SEEK_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Feed {
    state: State,
    /// The far side of a gap that is being read a second time.
    doubted: Option<(i64, Option<i32>)>,
    refusal: Option<Refusal>,
    has_flowed: bool,
}

/// What comes from the client is thrown away, unless it is `Flowing`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Unsought,
    Seeking,
    Flowing,
    Paused,
}

struct Refusal {
    failure: Failure,
    first: Instant,
    last: Instant,
}

/// How something that was fetched stands to the position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Continuity {
    Follows,
    /// It must be thrown away.
    Unwanted,
    /// The log has lost its end, or was never as long as the commit said.
    WentBack,
}

impl Feed {
    pub(super) fn seek(
        &mut self,
        partition: &PartitionId,
        topic: Option<TopicId>,
        to: Position,
        cx: &mut Context,
    ) {
        if self.state != State::Unsought {
            return;
        }
        match self.refusal.as_ref().map(|r| r.last + SEEK_AGAIN_AFTER) {
            Some(due) if cx.steady() < due => cx.wake_by(due),
            _ => {
                self.state = State::Seeking;
                cx.request(Request::Seek(partition.clone(), topic, to));
            }
        }
    }

    pub(super) fn sought(&mut self, result: Result<(), Failure>, cx: &mut Context) {
        if self.state != State::Seeking {
            return;
        }
        let last = cx.steady();
        let first = self.refusal.take().map_or(last, |refusal| refusal.first);
        self.state = State::Flowing;
        if let Err(failure) = result {
            self.state = State::Unsought;
            self.refusal = Some(Refusal {
                failure,
                first,
                last,
            });
            cx.wake_by(last + SEEK_AGAIN_AFTER);
        }
    }

    /// Whether anything has come that follows on from the start.
    pub(super) fn has_flowed(&self) -> bool {
        self.has_flowed
    }

    pub(super) fn stuck_on(&self, cx: &Context) -> Option<&Failure> {
        let refusal = self.refusal.as_ref()?;
        let is_trying = cx.since(refusal.last) < SEEK_PATIENCE;
        (is_trying && refusal.last - refusal.first >= SEEK_PATIENCE).then_some(&refusal.failure)
    }

    /// The client resumes at its own idea of the position after a rebalance. After a rewind that is
    /// too far on, and the records between would look like a gap.
    pub(super) fn lose_place(&mut self) {
        if self.state != State::Paused {
            self.state = State::Unsought;
        }
    }

    pub(super) fn pause(&mut self, partition: &PartitionId, cx: &mut Context) {
        if self.state == State::Flowing {
            self.state = State::Paused;
            cx.request(Request::Pause(partition.clone()));
        }
    }

    pub(super) fn resume(&mut self, cx: &mut Context) {
        if self.state == State::Paused {
            self.state = State::Unsought;
            cx.wake_by(cx.steady());
        }
    }

    /// `offset` and `epoch` are those of the next record, or of the partition's end.
    ///
    /// A gap is most often markers or compaction. But a client that finds the log cut back drops
    /// what it had fetched and goes on at the cut, which may be ahead of us. The epoch differs
    /// there, so such a gap is believed only when a seek to its near side shows it again.
    pub(super) fn judge(&mut self, at: Position, offset: i64, epoch: Option<i32>) -> Continuity {
        if self.state != State::Flowing {
            return Continuity::Unwanted;
        }
        let is_seen_again = match self.doubted.take() {
            // An end with no epoch could be that of another cut, unless it is the very same.
            Some((before, None)) if epoch.is_none() => before == offset,
            Some((before, its_epoch)) => its_epoch == epoch && before <= offset,
            None => false,
        };
        // The same goes for no gap at all after two elections: the second may have cut the log at
        // our very offset, after the first had cut it lower.
        let is_plain = if offset == at.offset {
            at.epoch < 0 || epoch.is_none_or(|epoch| epoch.saturating_sub(at.epoch) < 2)
        } else {
            epoch == Some(at.epoch)
        };
        if offset < at.offset {
            Continuity::WentBack
        } else if is_plain || is_seen_again {
            self.has_flowed = true;
            Continuity::Follows
        } else {
            (self.state, self.doubted) = (State::Unsought, Some((offset, epoch)));
            Continuity::Unwanted
        }
    }
}
