//! The results, as Markdown tables.

use crate::meter::Sample;
use crate::plan::{Row, Target};

pub(crate) struct Measured<'a> {
    pub(crate) row: &'a Row,
    /// One for each round.
    pub(crate) samples: &'a [Sample],
    pub(crate) baseline: &'a [Sample],
}

fn rate(sample: &Sample) -> f64 {
    sample.records as f64 / sample.seconds
}

fn cpu_nanos(sample: &Sample) -> f64 {
    sample.cpu_seconds * 1e9 / sample.records as f64
}

fn megabytes(sample: &Sample) -> f64 {
    sample.peak_bytes as f64 / 1e6
}

/// The lowest, the median and the highest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

pub(crate) fn brief(sample: &Sample) -> String {
    format!(
        "{:.0}/s, {:.0} ns, {:.0} MB",
        rate(sample),
        cpu_nanos(sample),
        megabytes(sample)
    )
}

impl Measured<'_> {
    /// The figure that the target is about, taken round by round.
    pub(crate) fn result(&self) -> [f64; 3] {
        spread(self.samples.iter().enumerate().map(|(round, sample)| {
            let baseline = || &self.baseline[round];
            match self.row.target {
                Target::Faster(_) | Target::None => rate(sample) / rate(baseline()),
                Target::OfLimit(_, limit) => rate(sample) / limit,
                Target::Growth(_) => cpu_nanos(sample) / cpu_nanos(baseline()),
                Target::Latency(_) => sample.p99_millis - baseline().p99_millis,
                Target::Idle(_) => 100.0 * sample.cpu_seconds / sample.seconds,
            }
        }))
    }

    /// "Ours / the baseline's", each a median.
    fn pair(&self, figure: fn(&Sample) -> f64, decimals: usize) -> String {
        let sides = [self.samples, self.baseline]
            .into_iter()
            .filter(|side| !side.is_empty());
        let medians =
            sides.map(|side| format!("{:.decimals$}", spread(side.iter().map(figure))[1]));
        medians.collect::<Vec<_>>().join(" / ")
    }

    fn line(&self) -> String {
        let [low, median, high] = self.result();
        let verdict = |sign, bound: f64, met| {
            format!("{sign} {bound}{}", if met { "" } else { ", **missed**" })
        };
        let target = match self.row.target {
            Target::Faster(least) | Target::OfLimit(least, _) => {
                verdict("≥", least, median >= least)
            }
            Target::Growth(most) | Target::Latency(most) | Target::Idle(most) => {
                verdict("≤", most, median <= most)
            }
            Target::None => String::new(),
        };
        let figures = match self.row.target {
            Target::Latency(_) => format!("{} ms", self.pair(|s| s.p99_millis, 2)),
            Target::Idle(_) => "% of a core".to_owned(),
            _ => [
                self.pair(|s| rate(s) / 1e3, 0),
                self.pair(cpu_nanos, 0),
                self.pair(megabytes, 0),
            ]
            .join(" | "),
        };
        let flow = self.samples[0].flow.filter(|_| self.row.is_main());
        let flow = flow.map(|(came_in, came_out)| format!(" ({came_out} out of {came_in})"));
        let (title, flow) = (&self.row.title, flow.unwrap_or_default());
        format!(
            "| {title}{flow} | {figures} | **{median:.2}** ({low:.2} to {high:.2}) | {target} |\n"
        )
    }
}

pub(crate) fn table(measured: &[Measured<'_>]) -> String {
    const FIGURES: &str = "1,000 records a second | CPU a record, ns | Peak memory, MB";
    let (mut text, mut last) = (String::new(), String::new());
    for row in measured {
        let heading = match row.row.target {
            Target::Growth(_) => {
                format!("| Strained / plain | {FIGURES} | Ratio of CPU | Target |")
            }
            Target::Latency(_) | Target::Idle(_) => {
                "| alo / baseline | Measure | Excess | Target |".to_owned()
            }
            _ => format!("| alo / baseline | {FIGURES} | Ratio of rates | Target |"),
        };
        if heading != last {
            let rule = "|---".repeat(heading.matches('|').count() - 1);
            text += &format!("\n{heading}\n{rule}|\n");
            last = heading;
        }
        text += &row.line();
    }
    text
}
