use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;

fn starting_at(offset: i64, ranges: Vec<Range<i64>>) -> Ledger {
    Ledger::new(Resume {
        position: Position::new(offset, 0),
        done: Done { ranges, epoch: 0 },
    })
}

fn read(ledger: &mut Ledger, offsets: &[i64], epoch: i32) -> Arc<Slots> {
    let slots = Arc::new(Slots::new(offsets.iter().copied(), epoch));
    let next = Position::new(offsets.last().unwrap() + 1, epoch);
    ledger.enter_epoch(epoch);
    ledger.read_to(next, Some(Arc::clone(&slots)));
    slots
}

#[test]
fn a_commit_carries_the_epoch_of_the_record_that_it_stops_at_or_after() {
    let mut ledger = starting_at(0, Vec::new());
    let (old, new) = (read(&mut ledger, &[0], 4), read(&mut ledger, &[1], 5));
    new.settle(0, Verdict::Done);
    assert_eq!(ledger.resume_at(0).position, Position::new(0, 4));
    assert_eq!(ledger.resume_at(1).done.epoch, 5);
    old.settle(0, Verdict::Done);
    assert_eq!(ledger.resume_at(0).position, Position::new(2, 5));
}

#[test]
fn inherited_acks_do_not_count_for_records_of_a_later_epoch() {
    let mut ledger = starting_at(0, vec![1..5, 7..9]);
    read(&mut ledger, &[0], 0);
    assert!(ledger.was_done(3));
    ledger.enter_epoch(1);
    assert!(!ledger.was_done(3));
    assert_eq!(ledger.resume_at(usize::MAX).done.ranges, []);
}

#[test]
fn finished_chunks_behind_a_stuck_record_cost_no_memory() {
    let mut ledger = starting_at(0, Vec::new());
    read(&mut ledger, &[0], 0);
    for offset in 1..10_000 {
        read(&mut ledger, &[offset], 0).settle(0, Verdict::Done);
    }
    ledger.tidy();
    assert_eq!(ledger.open.len(), 1);
    let done = ledger.resume_at(usize::MAX).done.ranges;
    assert_eq!((done.len(), &done[0]), (1, &(1..10_000)));
}

#[test]
fn a_commit_never_passes_a_record_that_another_thread_has_yet_to_ack() {
    const COUNT: usize = 20_000;
    let mut ledger = starting_at(0, Vec::new());
    let slots = read(&mut ledger, &Vec::from_iter(0..COUNT as i64), 0);
    std::thread::scope(|scope| {
        for parity in 0..2 {
            let mine = (parity..COUNT).step_by(2).filter(|at| *at != COUNT - 2);
            scope.spawn(|| mine.for_each(|index| slots.settle(index, Verdict::Done)));
        }
        let mut last = 0;
        while last < COUNT as i64 - 2 {
            ledger.tidy();
            let offset = ledger.resume_at(0).position.offset;
            assert!((last..=COUNT as i64 - 2).contains(&offset));
            last = offset;
        }
    });
    assert_eq!(ledger.unfinished(), 1);
}

#[derive(Clone, Debug)]
enum Step {
    /// Reads up to this many records, or else the end of the partition.
    Read(usize),
    HandOut(usize),
    Settle(Index, Verdict),
    Tidy,
    /// A rewind or a new owner, starting from a commit with at most this many ranges.
    Restart(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let verdict = prop_oneof![
        30 => Just(Verdict::Done),
        1 => Just(Verdict::Released),
        1 => Just(Verdict::Failed),
    ];
    let step = prop_oneof![
        6 => (1..8usize).prop_map(Step::Read),
        6 => (1..10usize).prop_map(Step::HandOut),
        24 => (any::<Index>(), verdict).prop_map(|(at, verdict)| Step::Settle(at, verdict)),
        3 => Just(Step::Tidy),
        1 => prop_oneof![0..3usize, Just(usize::MAX)].prop_map(Step::Restart),
    ];
    vec(step, 0..250)
}

/// A ledger beside a plain account of the same partition.
struct Model {
    /// The offsets that hold a record, and the end of the partition.
    log: Vec<i64>,
    end: i64,
    ledger: Ledger,
    position: i64,
    queued: VecDeque<(Arc<Slots>, usize)>,
    pending: Vec<(Arc<Slots>, usize)>,
    /// Since the last restart: read and not done, and nacked.
    unfinished: BTreeSet<i64>,
    failed: BTreeSet<i64>,
    ever_done: BTreeSet<i64>,
    /// The ranges that the last restart began with.
    remembered: Vec<Range<i64>>,
    committed: i64,
}

impl Model {
    /// `present` says which offsets hold a record.
    fn new(present: &[bool]) -> Self {
        let log = (0..).zip(present).filter(|(_, present)| **present);
        Self {
            log: log.map(|(offset, _)| offset).collect(),
            end: present.len() as i64,
            ledger: starting_at(0, Vec::new()),
            position: 0,
            queued: VecDeque::new(),
            pending: Vec::new(),
            unfinished: BTreeSet::new(),
            failed: BTreeSet::new(),
            ever_done: BTreeSet::new(),
            remembered: Vec::new(),
            committed: 0,
        }
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Read(count) => self.read(count),
            Step::HandOut(count) => {
                for (slots, index) in self.queued.drain(..count.min(self.queued.len())) {
                    slots.hand_out(index);
                    self.pending.push((slots, index));
                }
            }
            Step::Settle(_, _) if self.pending.is_empty() => {}
            Step::Settle(at, verdict) => self.settle(at.index(self.pending.len()), verdict),
            Step::Tidy => self.ledger.tidy(),
            Step::Restart(max_ranges) => {
                let resume = self.ledger.resume_at(max_ranges);
                self.position = resume.position.offset;
                self.remembered.clone_from(&resume.done.ranges);
                self.ledger = Ledger::new(resume);
                self.queued.clear();
                self.pending.clear();
                self.unfinished.clear();
                self.failed.clear();
            }
        }
        self.check_commit();
        self.check_figures();
    }

    fn read(&mut self, count: usize) {
        let unread = self.log.iter().filter(|offset| **offset >= self.position);
        let mut offsets: Vec<_> = unread.take(count).copied().collect();
        self.position = offsets.last().map_or(self.end, |last| last + 1);
        offsets.retain(|offset| {
            let skipped = self.ledger.was_done(*offset);
            assert_eq!(skipped, covers(&self.remembered, *offset));
            !skipped
        });
        let slots = (!offsets.is_empty()).then(|| Arc::new(Slots::new(offsets.iter().copied(), 0)));
        if let Some(slots) = &slots {
            let each = (0..slots.len()).map(|index| (Arc::clone(slots), index));
            self.queued.extend(each);
        }
        self.unfinished.extend(offsets);
        self.ledger.read_to(Position::new(self.position, 0), slots);
    }

    fn settle(&mut self, at: usize, verdict: Verdict) {
        let (slots, index) = self.pending.swap_remove(at);
        let offset = slots.offset(index);
        slots.settle(index, verdict);
        if verdict == Verdict::Done {
            self.unfinished.remove(&offset);
            self.ever_done.insert(offset);
        } else if verdict == Verdict::Failed {
            self.failed.insert(offset);
        }
    }

    fn check_commit(&mut self) {
        let resume = self.ledger.resume_at(usize::MAX);
        let (offset, done) = (resume.position.offset, resume.done.ranges);
        assert_eq!(offset, *self.unfinished.first().unwrap_or(&self.position));
        assert!(offset >= self.committed, "the commit went back");
        self.committed = offset;

        let nack = self.failed.first().copied().unwrap_or(i64::MAX);
        for record in &self.log {
            let skipped = *record < offset || covers(&done, *record);
            assert!(!skipped || self.ever_done.contains(record), "lost {record}");
            let finished = match *record < self.position {
                true => !self.unfinished.contains(record),
                false => covers(&self.remembered, *record),
            };
            assert_eq!(skipped, finished && *record < nack, "record {record}");
        }
        let mut end = offset;
        for range in &done {
            assert!(end <= range.start && range.start < range.end, "{done:?}");
            end = range.end;
        }
        for max_ranges in 0..3 {
            let capped = self.ledger.resume_at(max_ranges);
            assert_eq!(capped.position.offset, offset);
            assert!(capped.done.ranges.len() <= max_ranges);
            let mut offsets = capped.done.ranges.into_iter().flatten();
            assert!(offsets.all(|offset| covers(&done, offset)));
        }
    }

    fn check_figures(&self) {
        let offset = |(slots, index): &(Arc<Slots>, usize)| slots.offset(*index);
        assert_eq!(self.ledger.pending(), self.pending.len() as u64);
        assert_eq!(self.ledger.unfinished(), self.unfinished.len() as u64);
        let oldest = self.pending.iter().map(offset).min();
        assert_eq!(self.ledger.oldest_pending(), oldest);
        let delivered = self.queued.front().map_or(self.position, offset);
        assert_eq!(self.ledger.delivered(), delivered);
    }
}

fn covers(ranges: &[Range<i64>], offset: i64) -> bool {
    ranges.iter().any(|range| range.contains(&offset))
}

proptest! {
    #[test]
    fn the_commit_skips_only_what_is_done_and_reaches_the_end(
        present in vec(prop::bool::weighted(0.7), 0..120),
        steps in steps(),
    ) {
        let mut model = Model::new(&present);
        steps.into_iter().for_each(|step| model.apply(step));

        model.apply(Step::Restart(usize::MAX));
        while model.position < model.end {
            model.apply(Step::Read(16));
        }
        model.apply(Step::HandOut(usize::MAX));
        while !model.pending.is_empty() {
            model.settle(0, Verdict::Done);
        }
        model.apply(Step::Tidy);
        prop_assert_eq!(model.committed, model.end);
        prop_assert!(model.ledger.open.is_empty() && model.ledger.inherited_end().is_none());
    }
}
