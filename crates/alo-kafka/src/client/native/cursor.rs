//! Where fetching stands in one partition, and what each answer makes of that.

use std::time::{Duration, Instant};

use super::batch::{Checked, Rules, Span};
use super::net::{Leader, Served, TopicMetadata, Want};
use super::prefetch::{Item, Load};
use super::trouble::{OFFSET_OUT_OF_RANGE, Trouble, broker_error};
use crate::client::{Code, Edge, Failure, PartitionId, Position, Reset, Ticket};

/// How long every broker must name a leader from before our position's epoch until it is believed.
const STALE_FOR: Duration = Duration::from_secs(30);

/// A leader that has sent us away this often without settling a dispute never will.
const MAX_DISPUTES: u32 = 5;

pub(super) struct Cursor {
    pub(super) partition: PartitionId,
    pub(super) topic_id: u128,
    reset: Reset,
    /// After all that has been queued.
    next: Position,
    /// The size of the batch there, if the last fetch ended inside it.
    next_batch: Option<usize>,
    /// Whether the epoch of `next` is the broker's word, and not the seek's.
    knows_epoch: bool,
    /// Where each epoch began that has been fetched below `next`.
    epochs: Vec<Position>,
    /// The end that was queued last, if nothing has been since.
    ended_at: Option<Position>,
    pub(super) step: Step,
    pub(super) is_paused: bool,
    leader: Option<Leader>,
    stale_since: Option<Instant>,
    /// The broker that the leader has sent us to, and until when.
    replica: Option<(i32, Instant)>,
    dispute: Dispute,
    /// The request whose answer counts.
    pub(super) asked: Option<Ticket>,
    /// The last request that brought batches.
    pub(super) served_by: Ticket,
    pub(super) rests_until: Option<Instant>,
    pub(super) high_watermark: Option<i64>,
    pub(super) trouble: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Fetch,
    /// The position is outside the log.
    Find(Edge),
    /// Until the next seek.
    Halted,
}

/// A replica that denies the position may only be behind, and never hears of an epoch that has no
/// records. A leader that sends us to it has not looked at the position, so it must be made to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dispute {
    None,
    /// With how many times in a row.
    Open(u32),
    /// The present leader has accepted the position, and no replica is asked about its epoch.
    Settled,
}

/// A partition's part of the answer to a fetch, with its batches checked.
pub(super) struct Haul {
    pub(super) served: Served,
    pub(super) rules: Rules,
    pub(super) checked: Checked,
}

impl Cursor {
    pub(super) fn new(partition: PartitionId, topic_id: u128, at: Position, reset: Reset) -> Self {
        Self {
            partition,
            topic_id,
            reset,
            next: at,
            next_batch: None,
            knows_epoch: false,
            epochs: Vec::new(),
            ended_at: None,
            step: Step::Fetch,
            is_paused: false,
            leader: None,
            stale_since: None,
            replica: None,
            dispute: Dispute::None,
            asked: None,
            served_by: Ticket::default(),
            rests_until: None,
            high_watermark: None,
            trouble: None,
        }
    }

    /// Keeps what `earlier` knew of the partition. A leader that has not reached the new position's
    /// epoch would take the position for invalid.
    pub(super) fn succeed(&mut self, earlier: Self) {
        if earlier.topic_id == self.topic_id {
            self.leader = earlier.leader.filter(|leader| !self.is_stale(*leader));
            (self.high_watermark, self.epochs) = (earlier.high_watermark, earlier.epochs);
            let at = self.next;
            self.epochs
                .retain(|began| began.offset < at.offset && began.epoch <= at.epoch);
        }
    }

    /// Goes on from where it is, and says again where the end is.
    pub(super) fn resume(&mut self) {
        (self.is_paused, self.ended_at) = (false, None);
    }

    pub(super) fn leader(&self) -> Option<i32> {
        self.leader.map(|leader| leader.broker)
    }

    /// The broker to ask.
    pub(super) fn broker(&self) -> Option<i32> {
        let leader = self.leader()?;
        Some(self.replica.map_or(leader, |(replica, _)| replica))
    }

    pub(super) fn want(&self) -> Want {
        let leader_epoch = self.leader.map_or(Position::NO_EPOCH, |it| it.epoch);
        let mut from = self.next;
        if leader_epoch < 0 || self.replica.is_some() && self.dispute == Dispute::Settled {
            from.epoch = Position::NO_EPOCH;
        }
        Want {
            partition: self.partition.clone(),
            topic_id: self.topic_id,
            from,
            leader_epoch,
            first_batch: self.next_batch,
            needs_leader: matches!(self.dispute, Dispute::Open(_)),
        }
    }

    fn is_stale(&self, leader: Leader) -> bool {
        let known = self.leader.map_or(Position::NO_EPOCH, |it| it.epoch);
        (0..known.max(self.next.epoch)).contains(&leader.epoch)
    }

    /// Takes in what a broker says of the topic. An error does not stop fetching from the leader
    /// that is known, since the broker that spoke may be the one that is wrong.
    pub(super) fn learn(&mut self, topic: &TopicMetadata, now: Instant) -> Result<(), Failure> {
        if topic.error != 0 {
            return Err(broker_error(topic.error));
        }
        if topic.id != self.topic_id {
            let text = "the topic has another id than it had";
            return Err(Failure::new(Code::UnknownTopic, text));
        }
        let leader = topic.leaders.get(&self.partition.index).copied();
        let leader = leader.ok_or_else(|| Failure::new(Code::Other, "it has no leader"))?;
        if self.is_stale(leader) && now < *self.stale_since.get_or_insert(now) + STALE_FOR {
            let text = "the cluster names a leader that has been replaced";
            return Err(Failure::new(Code::Other, text));
        }
        self.stale_since = None;
        if self.leader.replace(leader) != Some(leader) {
            (self.replica, self.asked, self.rests_until) = (None, None, None);
            self.dispute = Dispute::None;
        }
        Ok(())
    }

    pub(super) fn end_lease_by(&mut self, now: Instant) {
        if self.replica.take_if(|(_, until)| *until <= now).is_some() {
            self.asked = None;
        }
    }

    pub(super) fn follow_replica(&mut self, broker: i32, until: Instant) {
        self.replica = Some((broker, until));
    }

    pub(super) fn suffer(&mut self, failure: Failure, now: Instant) {
        Trouble::note(&mut self.trouble, failure, now);
    }

    /// A request has failed. The next goes to the leader, at `again`.
    pub(super) fn back_off(&mut self, failure: Failure, now: Instant, again: Instant) {
        self.suffer(failure, now);
        (self.replica, self.asked, self.rests_until) = (None, None, Some(again));
    }

    /// An error is one to try again after.
    pub(super) fn fetched(&mut self, haul: Haul, items: &mut Vec<Item>) -> Result<(), Failure> {
        let served = &haul.served;
        if served.error != 0 || served.diverges.is_some() || haul.checked.bytes > 0 {
            self.next_batch = haul.checked.cut_off;
        }
        let is_misplaced = served.error == OFFSET_OUT_OF_RANGE || served.diverges.is_some();
        if is_misplaced && self.replica.is_some() {
            return self.dispute(items);
        }
        match (served.error, served.diverges) {
            (OFFSET_OUT_OF_RANGE, _) => self.step = Step::Find(Edge::Start),
            (0, Some(shared)) => self.diverge(shared, items)?,
            (0, None) => self.take(haul, items)?,
            (code, _) => match broker_error(code) {
                failure if failure.is_unreadable() || failure.code == Code::Uncovered => {
                    let text = format!("at offset {}: {failure}", self.next.offset);
                    self.halt(Failure { text, ..failure }, items);
                }
                failure => return Err(failure),
            },
        }
        (self.trouble, self.stale_since) = (None, None);
        Ok(())
    }

    fn dispute(&mut self, items: &mut Vec<Item>) -> Result<(), Failure> {
        let text = "a preferred replica does not have the position";
        self.dispute = match self.dispute {
            Dispute::Open(MAX_DISPUTES) => {
                self.halt(Failure::new(Code::Uncovered, text), items);
                return Ok(());
            }
            Dispute::Open(times) => Dispute::Open(times + 1),
            Dispute::None | Dispute::Settled => Dispute::Open(1),
        };
        Err(Failure::new(Code::Other, text))
    }

    fn take(&mut self, haul: Haul, items: &mut Vec<Item>) -> Result<(), Failure> {
        let (served, checked) = (haul.served, haul.checked);
        self.high_watermark = Some(served.high_watermark).filter(|offset| *offset >= 0);
        if self.dispute != Dispute::None {
            self.dispute = Dispute::Settled;
        }
        if let Some(next) = checked.next {
            let load = Load::of(served.batches.len(), checked.records);
            let batches = served.batches.slice(..checked.bytes);
            let span = Span::new(batches, haul.rules, served.aborted);
            items.push(Item::Batches(Box::new(span), load));
            let newest = self.epochs.last().map(|began| began.epoch);
            let is_new = |began: &Position| Some(began.epoch) > newest;
            self.epochs
                .extend(checked.epochs.into_iter().filter(is_new));
            (self.next, self.knows_epoch) = (next, true);
            (self.ended_at, self.dispute) = (None, Dispute::None);
        }
        if let Some(fault) = checked.fault {
            self.halt(fault, items);
        } else if (0..=self.next.offset).contains(&served.end) {
            if self.ended_at.replace(self.next) != Some(self.next) {
                items.push(Item::End {
                    at: self.next,
                    knows_epoch: self.knows_epoch,
                    high_watermark: self.high_watermark,
                });
            }
        } else if checked.next.is_none() && checked.bytes > 0 {
            let text = "the broker gives only batches from before the position";
            return Err(Failure::new(Code::Other, text));
        }
        Ok(())
    }

    /// The leader's log has `shared.epoch` up to `shared.offset`, and then none of our epochs.
    fn diverge(&mut self, shared: Position, items: &mut Vec<Item>) -> Result<(), Failure> {
        let kept = self.epochs.partition_point(|it| it.epoch <= shared.epoch);
        // Where we read a later epoch's records, the leader may have others of the shared one.
        let lost_from = self.epochs.drain(kept..).next().map(|began| began.offset);
        let (from, cut) = (self.next.offset, lost_from.unwrap_or(i64::MAX));
        let next = Position::new(from.min(shared.offset).min(cut), shared.epoch);
        if next == self.next {
            let text = "the broker disputes the position, and names no other";
            return Err(Failure::new(Code::Other, text));
        }
        if next.offset < from && self.reset == Reset::Error {
            let text = format!(
                "log truncation: it was cut back from offset {from} to {}, and \
                 `auto.offset.reset` is `error`",
                next.offset
            );
            self.halt(Failure::new(Code::LogTruncation, text), items);
        } else {
            (self.next, self.knows_epoch) = (next, false);
        }
        Ok(())
    }

    /// Takes the edge that [`Step::Find`] asked for. Returns the offsets of a move, from and to.
    pub(super) fn found(&mut self, edge: Position, items: &mut Vec<Item>) -> Option<(i64, i64)> {
        let from = self.next;
        // Beyond the end, a position with an epoch is told where the log was cut. If it was told
        // nothing, the leader has never had that epoch, and the cut may be anywhere.
        let is_cut = from.offset >= edge.offset && from.epoch != Position::NO_EPOCH;
        self.trouble = None;
        match (self.reset, self.step) {
            (Reset::Error, _) => {
                let (offset, start) = (from.offset, edge.offset);
                let text = format!(
                    "offset {offset} is out of range of the log, which starts at {start}, and \
                     `auto.offset.reset` is `error`"
                );
                self.halt(Failure::new(Code::AutoOffsetReset, text), items);
                None
            }
            (Reset::Latest, Step::Find(Edge::Start)) if !is_cut => {
                self.step = Step::Find(Edge::End);
                None
            }
            _ => {
                (self.next, self.knows_epoch) = (edge, edge.epoch >= 0);
                (self.step, self.epochs) = (Step::Fetch, Vec::new());
                Some((from.offset, edge.offset))
            }
        }
    }

    fn halt(&mut self, failure: Failure, items: &mut Vec<Item>) {
        self.step = Step::Halted;
        items.push(Item::Trouble(failure));
    }
}
