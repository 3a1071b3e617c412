//! The properties of a lane with windows.

use std::collections::HashSet;

use super::{Findings, NEVER, Property};
use crate::history::{Attempt, Event, Fate, History, Sent, Time};
use crate::lane::WINDOW_INTERVAL;

/// What the journals say of one event in one of its windows.
#[derive(Clone, Copy)]
struct Handled {
    /// When the first result that held it was handled.
    earliest: Time,
    /// How many results held its first attempt.
    times: usize,
}

/// The starts of the two windows that an event belongs in.
fn windows(event: &Sent) -> [u64; 2] {
    let last = event.stamp - event.stamp % WINDOW_INTERVAL;
    [last - WINDOW_INTERVAL, last]
}

/// Only an event that was stamped too old may be late, for both its windows or for the first.
/// The others are out of order by less than the wait, which no fault can change.
fn may_be_late(event: &Sent) -> bool {
    event.fate == Fate::Poison
}

pub(super) fn check(history: &History) -> Findings {
    let mut findings = Findings::default();
    let never = Handled {
        earliest: NEVER,
        times: 0,
    };
    let mut handled = vec![[never; 2]; history.sent.len()];
    let mut retried = 0;
    for &(time, event, attempt) in history.journals.iter().flat_map(|j| &j.entries) {
        let Event::InWindow(start) = event else {
            panic!("a lane with windows noted {event:?}");
        };
        let sent = &history.sent[attempt.id];
        let Some(which) = windows(sent).iter().position(|own| *own == start) else {
            let detail = format!("is stamped {} and was in the window {start}", sent.stamp);
            findings.violation(Property::RightWindow, attempt.id, detail);
            continue;
        };
        let handled = &mut handled[attempt.id][which];
        handled.earliest = time.min(handled.earliest);
        handled.times += usize::from(!attempt.is_retry);
        retried += usize::from(attempt.is_retry);
    }

    let dead: HashSet<_> = history.broker.dead.iter().collect();
    let mut done = Vec::new();
    findings.duplicates = vec![0; history.faults.len()];
    for (sent, [first, last]) in history.sent.iter().zip(handled) {
        let finished = if may_be_late(sent) {
            last.earliest
        } else {
            last.earliest.max(first.earliest)
        };
        // A window that was handled once needs nothing more, whichever attempt it held.
        done.extend([Attempt::first(sent.id), Attempt::retry(sent.id)].map(|a| (finished, a)));
        findings.duplicates[sent.round] += first.times.max(last.times).saturating_sub(1);
        if finished != NEVER {
            findings.handled += 1;
        } else if may_be_late(sent) && dead.contains(&sent.id) {
            findings.dead_lettered += 1;
        } else {
            let missed = windows(sent)[usize::from(last.earliest == NEVER)];
            let detail = format!("missed the window {missed}{}", history.trace(sent.id));
            findings.violation(Property::NothingLost, sent.id, detail);
        }
    }
    findings.check_commits(history, done.into_iter());
    findings.coverage = vec![
        ("a late event", findings.dead_lettered),
        ("a retry", retried),
        ("a repeated window", findings.duplicates.iter().sum()),
    ];
    findings
}

/// Mistakes that are too fine to stage with a flawed pipeline.
mod tests {
    use super::*;
    use crate::history::{Journal, Testimony};
    use crate::lane::Pipeline;
    use crate::schedule::Fault;

    const FIRST: u64 = 9 * WINDOW_INTERVAL;
    const LAST: u64 = 10 * WINDOW_INTERVAL;
    const COMMIT: Time = 50;

    /// What is broken for one event whose windows were handled at these times.
    fn broken(fate: Fate, results: &[(Time, u64)], is_dead: bool) -> Vec<Property> {
        let (attempt, mut event) = (
            Attempt::first(0),
            Sent::draw(0, 0, 60_000, &mut Default::default()),
        );
        (event.fate, event.stamp) = (fate, LAST);
        let entry = |&(time, start)| (time, Event::InWindow(start), attempt);
        let history = History {
            pipeline: Pipeline::Windowed,
            sent: vec![event],
            faults: vec![Fault::Kill],
            journals: vec![Journal {
                worker: String::new(),
                entries: results.iter().map(entry).collect(),
                stopped_in: None,
            }],
            broker: Testimony {
                settled: vec![(COMMIT, attempt)],
                copied: Vec::from_iter(is_dead.then_some((1, attempt))),
                dead: Vec::from_iter(is_dead.then_some(0)),
                ..Testimony::default()
            },
        };
        let violations = check(&history).violations;
        violations.iter().map(|found| found.property).collect()
    }

    #[test]
    fn a_commit_must_wait_for_both_windows() {
        assert_eq!(broken(Fate::Fine, &[(1, FIRST), (2, LAST)], false), []);
        for [early, late] in [[FIRST, LAST], [LAST, FIRST]] {
            let found = broken(Fate::Fine, &[(1, early), (COMMIT + 1, late)], false);
            assert_eq!(found, [Property::NoEarlyCommit]);
            let found = broken(Fate::Fine, &[(1, early)], false);
            assert_eq!(found, [Property::NothingLost, Property::NoEarlyCommit]);
        }
    }

    #[test]
    fn only_an_old_event_may_be_late_and_it_must_be_dead_lettered() {
        assert_eq!(broken(Fate::Poison, &[], true), []);
        assert_eq!(broken(Fate::Poison, &[(1, LAST)], false), []);
        assert_eq!(broken(Fate::Fine, &[], true), [Property::NothingLost]);
        assert!(broken(Fate::Poison, &[], false).contains(&Property::NothingLost));
    }

    #[test]
    fn an_event_must_be_in_no_other_window() {
        let results = [(1, FIRST), (2, LAST), (3, LAST + WINDOW_INTERVAL)];
        assert_eq!(broken(Fate::Fine, &results, false), [Property::RightWindow]);
    }
}
