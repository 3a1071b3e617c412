//! The properties of a lane that must write each message's outputs, or its dead letter, exactly once.

use std::collections::HashSet;

use super::{Findings, Property};
use crate::history::{Event, Fate, History, Step};
use crate::lane::OUTPUTS;

/// How often a `read_committed` consumer found each record that can come of one message.
#[derive(Clone, Copy, Default)]
struct Found {
    outputs: [usize; OUTPUTS],
    dead: usize,
}

impl Found {
    fn broken(self, fate: Fate) -> impl Iterator<Item = Property> {
        let Self { outputs, dead } = self;
        let present = outputs.iter().filter(|count| **count > 0).count();
        // A dead letter is no excuse for a message that the pipeline could have relayed.
        let is_excused = dead > 0 && fate == Fate::Poison;
        let is_repeated = dead > 1 || outputs.iter().any(|count| *count > 1);
        let verdicts = [
            (Property::NothingLost, present == 0 && !is_excused),
            (Property::NothingTwice, is_repeated),
            (Property::AllOrNone, (1..OUTPUTS).contains(&present)),
            (Property::NeverBoth, present > 0 && dead > 0),
        ];
        (verdicts.into_iter()).filter_map(|(property, is_broken)| is_broken.then_some(property))
    }
}

pub(super) fn check(history: &History) -> Findings {
    let History { sent, broker, .. } = history;
    let mut found = vec![Found::default(); sent.len()];
    for &(id, number) in &broker.outputs {
        found[id].outputs[number] += 1;
    }
    for &id in &broker.dead {
        found[id].dead += 1;
    }

    let mut findings = Findings {
        duplicates: duplicates(history),
        coverage: coverage(history),
        ..Findings::default()
    };
    for (sent, found @ Found { outputs, dead }) in sent.iter().zip(found) {
        findings.handled += usize::from(!outputs.contains(&0));
        findings.dead_lettered += usize::from(dead > 0);
        for property in found.broken(sent.fate) {
            let (fate, step) = (sent.fate, sent.step());
            let detail =
                format!("({fate:?}, {step:?}) has its outputs {outputs:?} times, and {dead} dead");
            findings.violation(property, sent.id, detail);
        }
    }
    findings.violations.sort_by_key(|found| found.property);
    findings
}

/// Handlers do run again. Only what they write is exact.
fn duplicates(history: &History) -> Vec<usize> {
    let mut duplicates = vec![0; history.faults.len()];
    let mut seen = HashSet::new();
    for (_, event, attempt) in history.journals.iter().flat_map(|j| &j.entries) {
        let again = *event == Event::Handled && !seen.insert(attempt);
        duplicates[history.sent[attempt.id].round] += usize::from(again);
    }
    duplicates
}

fn coverage(history: &History) -> Vec<(&'static str, usize)> {
    let History { sent, broker, .. } = history;
    let is = |id: usize, kind| (sent[id].fate, sent[id].step()) == kind;
    let count = |kind| (0..sent.len()).filter(|id| is(*id, kind)).count();
    let written = |kind| {
        broker
            .written
            .iter()
            .filter(|(id, _)| is(*id, kind))
            .count()
    };
    vec![
        ("a retry", count((Fate::Flaky, Step::Handler))),
        ("a dead letter", count((Fate::Poison, Step::Handler))),
        (
            "a retry after an output",
            count((Fate::Flaky, Step::Output)),
        ),
        (
            "an output that the sink refused",
            count((Fate::Poison, Step::Sink)),
        ),
        (
            "a dead letter after an output that the broker stored",
            written((Fate::Poison, Step::Output)) + written((Fate::Poison, Step::Sink)),
        ),
        ("a transaction that timed out", broker.timed_out),
    ]
}

#[test]
fn only_every_output_once_or_one_dead_letter_passes() {
    use Property::*;
    let broken = |fate, outputs, dead| Vec::from_iter(Found { outputs, dead }.broken(fate));
    assert_eq!(broken(Fate::Fine, [1, 1, 1], 0), []);
    assert_eq!(broken(Fate::Poison, [0, 0, 0], 1), []);
    assert_eq!(broken(Fate::Poison, [0, 0, 0], 0), [NothingLost]);
    assert_eq!(broken(Fate::Flaky, [0, 0, 0], 1), [NothingLost]);
    assert_eq!(broken(Fate::Fine, [1, 2, 1], 0), [NothingTwice]);
    assert_eq!(broken(Fate::Poison, [0, 0, 0], 2), [NothingTwice]);
    assert_eq!(broken(Fate::Fine, [1, 0, 1], 0), [AllOrNone]);
    assert_eq!(broken(Fate::Poison, [1, 1, 1], 1), [NeverBoth]);
}
