//! From the client's queue to the hand-off: copying records out, and holding back those that must wait.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use alo::adapter::Supply;
use alo::{Live, Rate};

use super::handoff::{Handoff, Run};
use super::partition::{Partition, Partitions, Phase};
use super::policy::{Kind, until_due};
use super::quota::Allowance;
use super::slots::Slots;
use super::tracker::Tracker;
use crate::ffi::{Code, Consumer, Failure, Fetched};
use crate::headers;
use crate::record::{Chunk, ChunkWriter};

/// One read takes this many records at most, and about this many bytes.
const MAX_RECORDS: usize = 1024;
const READ_BYTES: usize = 1 << 20;

/// A chunk is closed at this size, since one record that is held keeps all of it in memory.
const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Reading {
    pub(super) handoff: Arc<Handoff>,
    /// How many records to ask for, going by the size of the last ones.
    batch: usize,
    shaping: Option<(Live<Rate>, Allowance)>,
    /// Which partition is served first, so that none keeps the shaping rate to itself.
    turn: usize,
    /// Whether any partition may have records waiting or be paused.
    holding_back: bool,
}

impl Reading {
    pub(super) fn new(handoff: Arc<Handoff>, shaping_rate: Option<Live<Rate>>) -> Self {
        Self {
            handoff,
            batch: 16,
            shaping: shaping_rate.map(|rate| (rate, Allowance::new(1.0, Instant::now()))),
            turn: 0,
            holding_back: false,
        }
    }

    /// Reads one batch, and returns whether there was one. `trouble` hears of errors in a
    /// partition, and says whether reading it can go on.
    pub(super) fn read(
        &mut self,
        consumer: &Consumer,
        partitions: &mut Partitions,
        mut trouble: impl FnMut(&alo::Partition, Failure) -> bool,
    ) -> bool {
        let fetched = consumer.read(self.batch);
        let (mut rest, mut bytes) = (&fetched[..], 0);
        while let Some(first) = rest.first() {
            let partition = partitions.get_mut(first.topic(), first.partition());
            let Some(partition) = partition.filter(|held| held.phase == Phase::Reading) else {
                rest = &rest[1..];
                continue;
            };
            let kind = first.check();
            let is_position = kind
                .as_ref()
                .err()
                .is_none_or(|f| f.code == Code::PartitionEOF);
            partition.fetching |= is_position;
            let mut taken = 1;
            match kind {
                Err(failure) if !is_position => {
                    // The client may skip what it cannot read, and the commit must not follow it.
                    if !trouble(&partition.name, failure) {
                        partition.retire(Phase::Leaving);
                    }
                }
                _ if partition
                    .ledger
                    .position()
                    .is_some_and(|at| first.offset() < at) =>
                {
                    let (name, offset) = (&partition.name, first.offset());
                    tracing::warn!(partition = %name, offset, "the log went back: reading it again");
                    let (since, to) = (Instant::now(), Some(offset));
                    partition.retire(Phase::Rewinding { since, to });
                }
                Err(_) => {
                    partition.ledger.read_to(first.offset(), None, None);
                    let high = consumer
                        .client()
                        .high_watermark(first.topic(), first.partition());
                    partition.drained_at = high.max(Some(first.offset()));
                }
                Ok(()) => {
                    let chunk = copy(rest, partition);
                    (taken, bytes) = (chunk.entries.len(), bytes + chunk.size());
                    self.accept(partition, chunk, first.epoch());
                }
            }
            rest = &rest[taken..];
        }
        if let Some(fitting) = (fetched.len() * READ_BYTES).checked_div(bytes) {
            self.batch = fitting.clamp(1, MAX_RECORDS);
        }
        !fetched.is_empty()
    }

    fn accept(&mut self, partition: &mut Partition, mut chunk: Chunk, epoch: i32) {
        let tenure = Arc::clone(&partition.tenure);
        let (policy, ledger) = (&tenure.member.policy, &mut partition.ledger);
        let next = chunk
            .entries
            .last()
            .map_or(0, |last| last.offset.saturating_add(1));
        let inherited_end = ledger.inherited_end();
        if inherited_end.is_some() {
            chunk.retain(|_, entry| !ledger.was_done(entry.offset));
        }
        if !tenure.role.is_main() {
            chunk.retain(|chunk, entry| policy.is_ours(chunk.header(entry, headers::GROUP)));
        }
        if tenure.role.kind == Kind::Retry {
            policy.warn_of_overlong_wait(&partition.name, &chunk);
        }
        if partition.drained_at.take().is_some() {
            tenure.assignment.set_supply(Supply::Backlog);
        }
        if chunk.entries.is_empty() {
            return ledger.read_to(next, Some(epoch), None);
        }
        let chunk = Arc::new(chunk);
        let tracker = Arc::new(Tracker {
            slots: Arc::new(Slots::new(chunk.entries.iter().map(|e| e.offset), epoch)),
            chunk: policy.writes_nacks().then(|| Arc::clone(&chunk)),
            tenure: Arc::clone(&tenure),
            inherited_end,
        });
        ledger.read_to(next, Some(epoch), Some(Arc::clone(&tracker)));
        let indices = 0..chunk.entries.len();
        let run = Run {
            chunk,
            tracker,
            indices,
        };
        if tenure.role.is_main() && partition.waiting.is_empty() && !tenure.assignment.is_held() {
            self.handoff.push(run);
        } else {
            partition.waiting.push_back(run);
            self.holding_back = true;
        }
    }

    /// Hands over the waiting records whose time has come. Returns how long until the next one's does.
    pub(super) fn release_waiting(
        &mut self,
        consumer: &Consumer,
        partitions: &mut Partitions,
    ) -> Result<Duration, Failure> {
        let mut soonest = Duration::MAX;
        if !std::mem::take(&mut self.holding_back) {
            return Ok(soonest);
        }
        let (count, first) = (partitions.0.len(), self.turn);
        for index in (first..first + count).map(|index| index % count) {
            let partition = &mut partitions.0[index];
            while let Some(run) = partition.waiting.front_mut()
                && !run.assignment().is_held()
                && !self.handoff.is_full()
            {
                let (ready, wait) = self.ready(run);
                if ready > 0 {
                    self.handoff.push(run.split_off_front(ready));
                    self.turn = index + 1;
                }
                if !run.indices.is_empty() {
                    soonest = soonest.min(wait);
                    break;
                }
                partition.waiting.pop_front();
            }
            partition.limit_waiting(consumer)?;
            self.holding_back |= !partition.waiting.is_empty();
        }
        Ok(soonest.max(Duration::from_millis(1)))
    }

    /// How many of the run's records may go now, and how long until the next may.
    fn ready(&mut self, run: &Run) -> (usize, Duration) {
        match (run.tracker.tenure.role.kind, &mut self.shaping) {
            (Kind::Retry, _) => {
                let now = SystemTime::now();
                let waits = (run.chunk.entries[run.indices.clone()].iter())
                    .map(|entry| until_due(run.chunk.header(entry, headers::DUE), now));
                let early = waits.enumerate().find(|(_, wait)| !wait.is_zero());
                early.unwrap_or((run.indices.len(), Duration::ZERO))
            }
            // What gathered in the hand-off during a pause would all go out at once after it.
            (Kind::Shaping, _) if run.tracker.tenure.member.link.is_paused() => (0, Duration::MAX),
            (Kind::Shaping, Some((rate, allowance))) => {
                let rate = rate.get();
                // A little more than the burst, so that waking late does not lower the rate.
                let burst = f64::from(rate.burst()) + (rate.as_per_second() / 50.0).min(1e6);
                let ready = allowance
                    .refill(&rate, burst, Instant::now())
                    .min(run.indices.len());
                allowance.spend(ready);
                (ready, allowance.wait(&rate))
            }
            _ => (run.indices.len(), Duration::ZERO),
        }
    }
}

/// Copies the first records, as far as they are of one partition, rise, and fit a chunk.
fn copy(fetched: &[Fetched<'_>], partition: &Partition) -> Chunk {
    let (mut count, mut bytes, mut last) = (0, 0, i64::MIN);
    for record in fetched {
        if bytes >= CHUNK_BYTES || !record.continues(&fetched[0]) || record.offset() <= last {
            break;
        }
        let len = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        bytes += len(record.key()) + len(record.payload());
        (count, last) = (count + 1, record.offset());
    }
    let mut writer = ChunkWriter::with_capacity(count, bytes);
    for record in &fetched[..count.max(1)] {
        record.for_each_header(|name, value| writer.header(name, value));
        writer.record(
            record.offset(),
            record.timestamp(),
            record.key(),
            record.payload(),
        );
        if writer.bytes() >= CHUNK_BYTES {
            break;
        }
    }
    writer.finish(
        partition.name.clone(),
        partition.tenure.role.kind == Kind::Retry,
    )
}
