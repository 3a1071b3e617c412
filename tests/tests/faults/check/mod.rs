//! The properties, judged from a lane's history alone.

mod keyed;
mod relay;
mod windowed;

use std::fmt;

use crate::history::{Attempt, History, Time};
use crate::lane::Pipeline;

const NEVER: Time = Time::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Property {
    NothingLost,
    KeyOrder,
    OneAtATime,
    NoEarlyCommit,
    CleanStop,
    WithinLimit,
    RightWindow,
    NothingTwice,
    AllOrNone,
    NeverBoth,
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NothingLost => "every message was handled, superseded or dead-lettered",
            Self::KeyOrder => "each key's messages were handled in order",
            Self::OneAtATime => "no key ran twice at once",
            Self::NoEarlyCommit => "no commit passed unfinished work",
            Self::CleanStop => "a graceful stop repeated no finished work",
            Self::WithinLimit => "no worker ran more handlers than its limit",
            Self::RightWindow => "each result held only events of its window",
            Self::NothingTwice => "no output or dead letter was there twice",
            Self::AllOrNone => "each message had all of its outputs or none",
            Self::NeverBoth => "no message had both an output and a dead letter",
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
    /// Counts that must not be zero, or part of the check was empty.
    pub(crate) coverage: Vec<(&'static str, usize)>,
}

pub(crate) fn check(history: &History) -> Findings {
    match history.pipeline {
        Pipeline::Keyed { limit } => keyed::check(history, limit),
        Pipeline::Windowed => windowed::check(history),
        Pipeline::Relay { .. } => relay::check(history),
    }
}

impl Findings {
    fn violation(&mut self, property: Property, id: usize, detail: String) {
        self.violations.push(Violation {
            property,
            id,
            detail,
        });
    }

    /// An attempt that failed is finished only once the broker has its copy.
    fn check_commits(&mut self, history: &History, done: impl Iterator<Item = (Time, Attempt)>) {
        let History { sent, broker, .. } = history;
        let finished = Earliest::of(history, done.chain(broker.copied.iter().copied()));
        let settled = Earliest::of(history, broker.settled.iter().copied());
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
