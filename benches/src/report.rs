//! The results, as Markdown tables for the docs. They hold no targets.

use crate::measured::{Measured, cpu_nanos, megabytes, rate, spread};
use crate::meter::Sample;
use crate::plan::{Measure, Row};
use crate::workloads::{Side, Work};

const COSTS: &str = "CPU a record, ns | Peak memory, MB";

type Figure = fn(&Sample) -> f64;

fn thousands(sample: &Sample) -> f64 {
    rate(sample) / 1e3
}

fn median<'a>(
    samples: impl IntoIterator<Item = &'a Sample>,
    figure: Figure,
    decimals: usize,
) -> String {
    let median = spread(samples.into_iter().map(figure));
    median.map_or_else(String::new, |[_, median, _]| format!("{median:.decimals$}"))
}

/// "Ours / the fastest baseline's".
fn pair(measured: &Measured<'_>, figure: Figure, decimals: usize) -> String {
    let ours = median(measured.samples, figure, decimals);
    let fastest = measured.fastest().map(|(_, sample)| sample);
    let theirs = median(fastest, figure, decimals);
    if theirs.is_empty() {
        ours
    } else {
        format!("{ours} / {theirs}")
    }
}

fn ratio(spread: Option<[f64; 3]>) -> String {
    let text = spread.map(|[low, median, high]| format!("**{median:.2}** ({low:.2} to {high:.2})"));
    text.unwrap_or_default()
}

/// As [`cells`], for a transactional pipeline beside the plain one and Java's transactional loop.
fn transaction_cells(measured: &Measured<'_>) -> (String, String) {
    let ours = measured.samples;
    let [plain, java] = [Side::Alo, Side::Java].map(|side| measured.baseline(side));
    let each = |sides: &[&[Sample]], figure: Figure, between| {
        let medians = sides.iter().map(|side| median(*side, figure, 0));
        Vec::from_iter(medians).join(between)
    };
    let cells = [
        each(&[ours, plain, java], thousands, " | "),
        ratio(measured.result()),
        ratio(measured.against(java.iter())),
        each(&[ours, java], |sample| sample.transactions as f64, " / "),
        each(&[ours, plain, java], cpu_nanos, " / "),
        each(&[ours, plain, java], megabytes, " / "),
    ];
    let sides = "alo | alo, plain | Java | alo / plain | alo / Java";
    (
        format!("1,000 records a second | {sides} | Transactions | {COSTS}"),
        cells.join(" | "),
    )
}

/// The table's heading, and the row's cells after its title.
fn cells(measured: &Measured<'_>) -> (String, String) {
    let result = ratio(measured.result());
    let costs = [cpu_nanos, megabytes].map(|figure| pair(measured, figure, 0));
    let costs = costs.join(" | ");
    let against_one = |sides: &str, ratio: &str| {
        let rates = pair(measured, thousands, 0);
        (
            format!(
                "{sides} | 1,000 records a second | {costs} | {ratio}",
                costs = COSTS
            ),
            format!("{rates} | {costs} | {result}"),
        )
    };
    let excess = "alo / rdkafka | Measure | Excess".to_owned();
    match (measured.row.measure, measured.row.job.work) {
        (Measure::OverPlain, _) => transaction_cells(measured),
        (Measure::Growth, _) => against_one("Strained / plain", "Ratio of CPU"),
        (Measure::Latency, _) => {
            let times = pair(measured, |sample| sample.p99_millis, 2);
            (excess, format!("{times} ms | {result}"))
        }
        (Measure::Idle, _) => (excess, format!("% of a core | {result}")),
        (_, Work::RabbitRead | Work::RabbitPublish | Work::ComputingHandlers) => {
            against_one("alo / baseline", "Ratio of rates")
        }
        _ => {
            let ours = median(measured.samples, thousands, 0);
            let loops = Side::LOOPS.map(|side| median(measured.baseline(side), thousands, 0));
            let (names, winners) = (Side::LOOPS.map(Side::name).join(" | "), winners(measured));
            (
                format!(
                    "1,000 records a second | alo | {names} | Fastest loop | alo / fastest | {COSTS}"
                ),
                format!(
                    "{ours} | {} | {winners} | {result} | {costs}",
                    loops.join(" | ")
                ),
            )
        }
    }
}

/// Each loop that was the fastest in some round.
fn winners(measured: &Measured<'_>) -> String {
    let has_won = |side: &Side| measured.fastest().any(|(fastest, _)| fastest == *side);
    let names: Vec<_> = Side::LOOPS
        .into_iter()
        .filter(has_won)
        .map(Side::name)
        .collect();
    names.join(", ")
}

pub(crate) fn tables(measured: &[Measured<'_>]) -> String {
    let mut tables: Vec<(String, String)> = Vec::new();
    for one in measured {
        let (heading, cells) = cells(one);
        let flow = one.samples[0].flow.filter(|_| one.row.is_main());
        let flow = flow.map(|(came_in, came_out)| format!(" ({came_out} out of {came_in})"));
        let (title, flow) = (&one.row.title, flow.unwrap_or_default());
        let line = format!("| {title}{flow} | {cells} |\n");
        match tables.iter_mut().find(|(known, _)| *known == heading) {
            Some((_, lines)) => *lines += &line,
            None => tables.push((heading, line)),
        }
    }
    let table = |(heading, lines): (String, String)| {
        let rule = "|---".repeat(heading.split('|').count());
        format!("\n| {heading} |\n{rule}|\n{lines}")
    };
    tables.into_iter().map(table).collect()
}

/// All that a run on a tiny input shows.
pub(crate) fn works(row: &Row) -> String {
    let clients = row.baselines.iter().filter_map(|job| match job.side {
        Side::Java => Some(", beside Java's KafkaConsumer"),
        Side::Go => Some(", beside franz-go"),
        Side::Alo | Side::Bare => None,
    });
    format!("works: {}{}\n", row.title, clients.collect::<String>())
}
