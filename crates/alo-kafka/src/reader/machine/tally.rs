//! What has become of the records that one assignment has read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::client::Position;
use crate::source::{Slots, Verdict};

/// Only chunks with a record that is not acked are kept.
#[derive(Default)]
pub(super) struct Tally(VecDeque<Open>);

struct Open {
    slots: Arc<Slots>,
    /// By each of these times, that many records had been handed out. Sampling spares the stream a
    /// clock reading for each record.
    handed_out: Vec<(Instant, usize)>,
}

impl Tally {
    pub(super) fn add(&mut self, slots: Arc<Slots>) {
        let handed_out = Vec::new();
        self.0.push_back(Open { slots, handed_out });
    }

    /// Lets go of what is finished, and notes what has been handed out.
    pub(super) fn sample(&mut self, now: Instant) {
        self.0.retain(|open| open.slots.unfinished() > 0);
        for Open { slots, handed_out } in &mut self.0 {
            let count = slots.handed_out();
            if count > handed_out.last().map_or(0, |(_, before)| *before) {
                handed_out.push((now, count));
            }
        }
    }

    fn chunks(&self) -> impl Iterator<Item = &Slots> {
        self.0.iter().map(|open| &*open.slots)
    }

    pub(super) fn first_unfinished(&self) -> Option<Position> {
        self.chunks().find_map(|slots| {
            let (offset, _) = slots.verdicts().find(|(_, it)| *it != Verdict::Done)?;
            Some(Position::new(offset, slots.epoch))
        })
    }

    pub(super) fn is_handed_out(&self) -> bool {
        self.chunks().all(|slots| slots.handed_out() == slots.len())
    }

    /// How many records have been handed out and are not settled, and how many are not acked.
    pub(super) fn counts(&self) -> (u64, u64) {
        self.chunks().fold((0, 0), |(pending, unfinished), slots| {
            (
                pending + slots.pending() as u64,
                unfinished + slots.unfinished() as u64,
            )
        })
    }

    pub(super) fn oldest_pending_since(&self) -> Option<Instant> {
        let open = self.0.iter().find(|open| open.slots.pending() > 0)?;
        let index = (open.slots.verdicts()).position(|(_, verdict)| verdict == Verdict::Open)?;
        let sample = open.handed_out.iter().find(|(_, count)| index < *count);
        sample.map(|(at, _)| *at)
    }
}
