//! Prints what the checker found, and the duplicates that each kind of fault cost.

use std::io::Write;

use crate::check::Findings;
use crate::schedule::{Fault, Plan};
use crate::stage::Run;

const EXAMPLES: usize = 5;

/// Goes past the test harness, which would hide the text of a test that passes.
pub(crate) fn say(text: &str) {
    let lines = format!("{text}\n");
    std::io::stdout().write_all(lines.as_bytes()).unwrap();
}

pub(crate) fn print(plan: &Plan, run: &Run, findings: &[Findings]) {
    let total = |count: fn(&Findings) -> usize| findings.iter().map(count).sum::<usize>();
    let mut lines = vec![
        format!(
            "\n{}, seed {}: {} faults and {} messages in {} s",
            run.broker,
            plan.seed,
            plan.faults.len(),
            run.histories.iter().map(|h| h.sent.len()).sum::<usize>(),
            run.took.as_secs(),
        ),
        format!(
            "{} handled, {} superseded, {} dead-lettered; {} violations",
            total(|found| found.handled),
            total(|found| found.superseded),
            total(|found| found.dead_lettered),
            total(|found| found.violations.len()),
        ),
        "Duplicates for each fault, mean (most):".to_owned(),
    ];
    let names: String = run.lanes.iter().map(|name| format!("{name:>16}")).collect();
    lines.push(format!("{:<20}{:>6}{names}", "fault", "times"));
    for kind in Fault::ALL.iter().filter(|kind| plan.faults.contains(kind)) {
        let rounds = (0..plan.faults.len()).filter(|round| plan.faults[*round] == *kind);
        let times = rounds.clone().count();
        let cell = |found: &Findings| {
            let costs = rounds.clone().map(|round| found.duplicates[round]);
            let mean = costs.clone().sum::<usize>() as f64 / times as f64;
            format!("{:>16}", format!("{mean:.0} ({})", costs.max().unwrap()))
        };
        let cells: String = findings.iter().map(cell).collect();
        lines.push(format!("{kind:<20}{times:>6}{cells}"));
    }
    for ((lane, history), found) in run.lanes.iter().zip(&run.histories).zip(findings) {
        for alike in found.violations.chunk_by(|a, b| a.property == b.property) {
            let (property, count) = (alike[0].property, alike.len());
            lines.push(format!("{lane} broke, {count} times, that {property}:"));
            for violation in alike.iter().take(EXAMPLES) {
                let (id, detail) = (violation.id, &violation.detail);
                let round = history.sent[id].round;
                let fault = history.faults[round];
                lines.push(format!("  round {round} ({fault}): message {id} {detail}"));
            }
        }
    }
    say(&lines.join("\n"));
}
