//! What a broker cannot be made to do at will.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use alo::State;
use alo::adapter::{Intake, Link};
use proptest::prelude::*;

use super::{Command, Extent, Machine, Plan, Start};
use crate::client::{Answer, Event, Fetched, PartitionId, Position, Query, Request, Ticket};
use crate::record::ChunkWriter;

/// A machine with one partition, whose log ended at offset 10 at the start.
struct Rig {
    machine: Machine,
    link: Link,
    _intake: Intake,
    now: Instant,
    seeks: Vec<i64>,
    delivered: Vec<i64>,
    gaps: usize,
    as_of: Option<Instant>,
    question: Option<Ticket>,
}

fn partition() -> PartitionId {
    PartitionId::new("t", 0)
}

impl Rig {
    fn new(extent: Extent) -> Self {
        let ((link, intake), now) = (Link::new(), Instant::now());
        let start = Start {
            partition: partition(),
            position: Position::new(0, 0),
            extent,
            is_from_start: true,
            end: 10,
        };
        let plan = Plan {
            starts: vec![start],
            topics: BTreeMap::new(),
            since: None,
            measured_at: now,
            pulse: Duration::from_secs(1),
            refresh_interval: Duration::MAX,
        };
        let mut rig = Self {
            machine: Machine::new(plan, link.clone(), now),
            link,
            _intake: intake,
            now,
            seeks: Vec::new(),
            delivered: Vec::new(),
            gaps: 0,
            as_of: None,
            question: None,
        };
        rig.wait(0);
        rig
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.machine.look(usize::MAX, self.now);
        while let Some(command) = self.machine.poll_command() {
            match command {
                Command::Client(Request::Seek(id, _, to)) => {
                    self.seeks.push(to.offset);
                    self.machine.on_event(Event::Sought(id, Ok(()))).unwrap();
                }
                Command::Client(Request::Ask(ticket, Query::Offsets(_))) => {
                    self.question = Some(ticket);
                }
                Command::Deliver(run) => {
                    (self.delivered).extend(run.chunk.entries.iter().map(|it| it.offset));
                }
                Command::Gap => self.gaps += 1,
                Command::UpToDate(as_of) => self.as_of = Some(as_of),
                _ => {}
            }
        }
    }

    fn fetch(&mut self, offsets: impl IntoIterator<Item = i64>) -> Result<(), alo::Error> {
        let mut records = ChunkWriter::with_capacity(0, 0);
        (offsets.into_iter()).for_each(|offset| records.record(offset, 0, None, None));
        let fetched = Fetched::Records { records, epoch: 0 };
        self.machine.on_fetched(&partition(), fetched)?;
        self.wait(0);
        Ok(())
    }

    fn answer(&mut self, end: Option<i64>) -> Result<(), alo::Error> {
        let ends = Vec::from_iter(end.map(|end| (partition(), Position::new(end, 0))));
        let answer = Event::Answer(self.question.take().unwrap(), Ok(Answer::Offsets(ends)));
        self.machine.on_event(answer)?;
        self.wait(0);
        Ok(())
    }
}

#[test]
fn it_is_up_to_date_as_of_a_question_once_it_has_read_up_to_the_answer() {
    let mut rig = Rig::new(Extent::open(None));
    let began = rig.now;
    rig.fetch(0..9).unwrap();
    assert_eq!(rig.as_of, None);
    rig.fetch([9]).unwrap();
    assert_eq!((rig.as_of, rig.gaps), (Some(began), 0));

    rig.wait(1);
    let asked_at = rig.now;
    rig.wait(1);
    rig.answer(Some(20)).unwrap();
    assert_eq!(rig.as_of, Some(began));
    rig.fetch([10, 19]).unwrap();
    assert_eq!((rig.as_of, rig.gaps), (Some(asked_at), 1));
}

#[test]
fn a_partition_with_no_leader_shows_in_health_and_is_not_up_to_date() {
    let mut rig = Rig::new(Extent::open(None));
    rig.fetch(0..10).unwrap();
    let loaded_at = rig.as_of;
    for _ in 0..5 {
        rig.wait(1);
        rig.answer(None).unwrap();
    }
    assert_eq!(rig.link.control().health().state(), State::Connecting);
    assert_eq!(rig.as_of, loaded_at);
    rig.wait(1);
    rig.answer(Some(10)).unwrap();
    rig.wait(1);
    assert_eq!(rig.link.control().health().state(), State::Running);
    assert!(rig.as_of > loaded_at);
}

#[test]
fn a_cut_between_the_position_and_the_end_is_an_error_and_no_wait() {
    let mut rig = Rig::new(Extent::open(None).up_to(10));
    rig.fetch(0..3).unwrap();
    rig.wait(1);
    let error = rig.answer(Some(5)).unwrap_err().to_string();
    assert!(
        error.contains("cut back: it now ends at offset 5"),
        "{error}"
    );
}

#[test]
fn with_no_end_such_a_cut_only_lowers_what_there_is_to_read() {
    let mut rig = Rig::new(Extent::open(None));
    rig.fetch(0..5).unwrap();
    rig.wait(1);
    rig.answer(Some(5)).unwrap();
    rig.wait(1);
    assert!(rig.as_of.is_some());
    assert_eq!(
        rig.link.control().health().lag(),
        Some(5),
        "read and not acked"
    );
}

#[test]
fn what_comes_from_a_client_that_has_lost_its_place_counts_for_nothing() {
    let mut rig = Rig::new(Extent::open(None));
    rig.fetch(0..3).unwrap();
    rig.machine.on_event(Event::Displaced).unwrap();
    rig.fetch(6..8).unwrap();
    rig.fetch(3..5).unwrap();
    assert_eq!(
        (&rig.seeks, &rig.delivered),
        (&vec![0, 3], &vec![0, 1, 2, 3, 4])
    );
    assert!(rig.fetch([4]).is_err());
}

proptest! {
    #[test]
    fn a_record_in_range_is_missed_only_behind_more_later_ones_than_the_look_ahead(
        times in prop::collection::vec(0..9i64, 0..40),
        look_ahead in 0..5usize,
    ) {
        let (since, until) = (3, 6);
        let mut extent = Extent::open(Some(since)).up_to(99).before(until, 0, look_ahead as u64);
        let is_over = |before: &[i64]| {
            (before.windows(look_ahead + 1)).any(|row| row.iter().all(|time| *time >= until))
        };
        for (offset, time) in times.iter().enumerate() {
            let expected = (since..until).contains(time) && !is_over(&times[..offset]);
            prop_assert_eq!(extent.admits(offset as i64, *time), expected);
        }
        prop_assert_eq!(extent.is_over(times.len() as i64), is_over(&times));
    }
}
