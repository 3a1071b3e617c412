//! The five properties, judged from a lane's history alone.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::history::{Attempt, Event, Fate, History, Time};

const NEVER: Time = Time::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Property {
    NothingLost,
    KeyOrder,
    OneAtATime,
    NoEarlyCommit,
    CleanStop,
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NothingLost => "every message was handled, superseded or dead-lettered",
            Self::KeyOrder => "each key's messages were handled in order",
            Self::OneAtATime => "no key ran twice at once",
            Self::NoEarlyCommit => "no commit passed unfinished work",
            Self::CleanStop => "a graceful stop repeated no finished work",
        })
    }
}

pub(crate) struct Violation {
    pub(crate) property: Property,
    pub(crate) id: usize,
    pub(crate) detail: String,
}

#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) violations: Vec<Violation>,
    /// By round: how often a message that had been handled was handled again.
    pub(crate) duplicates: Vec<usize>,
    pub(crate) handled: usize,
    pub(crate) superseded: usize,
    pub(crate) dead_lettered: usize,
    retried: usize,
    /// Handled by a worker in the round in which it then stopped.
    handled_before_stop: usize,
}

impl Findings {
    /// Counts that must not be zero, or part of the check was empty.
    pub(crate) fn coverage(&self) -> [(&'static str, usize); 4] {
        [
            ("a superseded message", self.superseded),
            ("a dead letter", self.dead_lettered),
            ("a retry", self.retried),
            ("a stop under load", self.handled_before_stop),
        ]
    }
}

/// One run of the handler. A killed worker's last runs have no end.
struct Run {
    worker: usize,
    attempt: Attempt,
    start: Time,
    end: Option<(Time, Event)>,
}

impl Run {
    fn handled_at(&self) -> Option<Time> {
        let (time, event) = self.end?;
        (event == Event::Handled).then_some(time)
    }
}

/// The earliest time of something, for each attempt of each message.
struct Earliest(Vec<[Time; 2]>);

impl Earliest {
    fn of(history: &History, times: impl Iterator<Item = (Time, Attempt)>) -> Self {
        let mut earliest = vec![[NEVER; 2]; history.sent.len()];
        for (time, attempt) in times {
            let known = &mut earliest[attempt.id][usize::from(attempt.is_retry)];
            *known = time.min(*known);
        }
        Self(earliest)
    }

    fn at(&self, attempt: Attempt) -> Time {
        self.0[attempt.id][usize::from(attempt.is_retry)]
    }
}

pub(crate) fn check(history: &History) -> Findings {
    let mut checker = Checker {
        history,
        runs: &runs(history),
        findings: Findings::default(),
    };
    checker.nothing_lost();
    checker.key_order();
    checker.one_at_a_time();
    checker.no_early_commit();
    checker.clean_stops();
    checker.count_duplicates();
    checker.findings
}

/// In order of their starts.
fn runs(history: &History) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for (worker, journal) in history.journals.iter().enumerate() {
        let mut open: HashMap<Attempt, Vec<usize>> = HashMap::new();
        for &(time, event, attempt) in &journal.entries {
            match event {
                Event::SupersededBy(_) => {}
                Event::Started => {
                    open.entry(attempt).or_default().push(runs.len());
                    runs.push(Run {
                        worker,
                        attempt,
                        start: time,
                        end: None,
                    });
                }
                Event::Handled | Event::Failed | Event::Cancelled => {
                    let run = open.get_mut(&attempt).and_then(Vec::pop);
                    runs[run.expect("a start before each end")].end = Some((time, event));
                }
            }
        }
    }
    runs.sort_by_key(|run| run.start);
    runs
}

struct Checker<'a> {
    history: &'a History,
    runs: &'a [Run],
    findings: Findings,
}

impl<'a> Checker<'a> {
    fn violation(&mut self, property: Property, id: usize, detail: String) {
        self.findings.violations.push(Violation {
            property,
            id,
            detail,
        });
    }

    fn name(&self, run: &Run) -> &'a str {
        &self.history.journals[run.worker].worker
    }

    fn round(&self, run: &Run) -> usize {
        self.history.sent[run.attempt.id].round
    }

    fn noted(&self, wanted: fn(Event) -> bool) -> impl Iterator<Item = (Time, Attempt)> + use<'a> {
        let entries = self.history.journals.iter().flat_map(|j| &j.entries);
        entries.filter_map(move |&(time, event, attempt)| wanted(event).then_some((time, attempt)))
    }

    /// Only a later message of the same key can supersede one, so each key's last message must
    /// itself be handled or dead-lettered.
    fn nothing_lost(&mut self) {
        let History { sent, broker, .. } = self.history;
        let handled = Earliest::of(self.history, self.noted(|event| event == Event::Handled));
        let dead: HashSet<_> = broker.dead.iter().collect();
        let mut superseded = vec![false; sent.len()];
        for (_, event, Attempt { id, .. }) in self.history.journals.iter().flat_map(|j| &j.entries)
        {
            if let Event::SupersededBy(winner) = event {
                superseded[*id] |= winner > id && sent[*winner].key == sent[*id].key;
            }
        }
        for (id, superseded) in superseded.into_iter().enumerate() {
            let retried = handled.at(Attempt::retry(id)) != NEVER;
            self.findings.retried += usize::from(retried);
            if retried || handled.at(Attempt::first(id)) != NEVER {
                self.findings.handled += 1;
            } else if dead.contains(&id) && sent[id].fate == Fate::Poison {
                self.findings.dead_lettered += 1;
            } else if superseded {
                self.findings.superseded += 1;
            } else {
                self.violation(Property::NothingLost, id, "is lost".to_owned());
            }
        }
    }

    /// A replay may go back, but no message may start until all before it in its key have had
    /// their turn. A failure counts as a turn, since retrying gives up the order.
    fn key_order(&mut self) {
        let had_turn = self.noted(|event| !matches!(event, Event::Started | Event::Cancelled));
        let turns = Earliest::of(self.history, had_turn);
        // For each message, the one before it in its key whose turn ended last.
        let mut slowest: HashMap<u32, (Time, usize)> = HashMap::new();
        let mut waits_for = Vec::new();
        for sent in &self.history.sent {
            let slowest = slowest.entry(sent.key).or_default();
            waits_for.push(*slowest);
            *slowest = (turns.at(Attempt::first(sent.id)), sent.id).max(*slowest);
        }
        for run in self.runs.iter().filter(|run| !run.attempt.is_retry) {
            let (allowed, earlier) = waits_for[run.attempt.id];
            if run.start < allowed {
                let detail = format!("overtook {earlier} in {} at {}", self.name(run), run.start);
                self.violation(Property::KeyOrder, run.attempt.id, detail);
            }
        }
    }

    /// Within a worker, always. Between workers, in rounds in which no member was expelled, and
    /// apart from retries, whose partition may have another owner.
    fn one_at_a_time(&mut self) {
        let mut running: HashMap<u32, Vec<&Run>> = HashMap::new();
        for run in self.runs {
            let others = running.entry(self.history.sent[run.attempt.id].key);
            let others = others.or_default();
            others.retain(|other| other.end.is_some_and(|(end, _)| end > run.start));
            let exclusive = |run: &Run| {
                !run.attempt.is_retry && self.history.faults[self.round(run)].is_graceful()
            };
            let clashes =
                |other: &&&Run| other.worker == run.worker || exclusive(other) && exclusive(run);
            if let Some(other) = others.iter().find(clashes) {
                let (here, there, id) = (self.name(run), self.name(other), other.attempt.id);
                let detail = format!(
                    "started in {here} at {} while {id} ran in {there}",
                    run.start
                );
                self.violation(Property::OneAtATime, run.attempt.id, detail);
            }
            others.push(run);
        }
    }

    /// An attempt that failed is finished only once the broker has its copy.
    fn no_early_commit(&mut self) {
        let History { sent, broker, .. } = self.history;
        let done = self.noted(|event| matches!(event, Event::Handled | Event::SupersededBy(_)));
        let finished = Earliest::of(self.history, done.chain(broker.copied.iter().copied()));
        let settled = Earliest::of(self.history, broker.settled.iter().copied());
        for id in 0..sent.len() {
            assert_ne!(
                settled.at(Attempt::first(id)),
                NEVER,
                "saw no commit of {id}"
            );
            for attempt in [Attempt::first(id), Attempt::retry(id)] {
                let (settled, finished) = (settled.at(attempt), finished.at(attempt));
                if settled < finished {
                    let detail = match finished {
                        NEVER => format!("was committed at {settled} and never finished"),
                        _ => format!("was committed at {settled} and finished at {finished}"),
                    };
                    self.violation(Property::NoEarlyCommit, id, detail);
                }
            }
        }
    }

    /// What a worker handled in the round in which it was stopped must never start again.
    fn clean_stops(&mut self) {
        let mut finished = HashMap::new();
        for run in self.runs {
            if let Some(by) = finished.get(&run.attempt) {
                let detail = format!("was handled by {by} and again by {}", self.name(run));
                self.violation(Property::CleanStop, run.attempt.id, detail);
            }
            let round = self.round(run);
            if self.history.journals[run.worker].stopped_in == Some(round)
                && self.history.faults[round].is_graceful()
                && run.handled_at().is_some()
            {
                finished.insert(run.attempt, self.name(run));
            }
        }
        self.findings.handled_before_stop = finished.len();
    }

    fn count_duplicates(&mut self) {
        let mut duplicates = vec![0; self.history.faults.len()];
        let mut seen = vec![false; self.history.sent.len()];
        for run in self.runs.iter().filter(|run| run.handled_at().is_some()) {
            let again = std::mem::replace(&mut seen[run.attempt.id], true);
            duplicates[self.round(run)] += usize::from(again);
        }
        self.findings.duplicates = duplicates;
    }
}
