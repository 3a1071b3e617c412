//! Whether each row meets its targets, as a table of its own.

use crate::measured::{Measured, megabytes, spread};
use crate::plan::Target;
use crate::workloads::Side;

pub(crate) fn table(measured: &[Measured<'_>]) -> String {
    let mut text = "\n| Row | Target | Median | |\n|---|---|---|---|\n".to_owned();
    for one in measured {
        for target in &one.row.targets {
            let (wording, figure) = match *target {
                Target::AtLeast(least) => (format!("≥ {least}"), one.result()),
                Target::AtMost(most) => (format!("≤ {most}"), one.result()),
                Target::OverRdkafka(least) => (
                    format!("≥ {least} against rdkafka"),
                    one.against(one.baseline(Side::Bare).iter()),
                ),
                Target::Megabytes(most) => (
                    format!("≤ {most} MB"),
                    spread(one.samples.iter().map(megabytes)),
                ),
            };
            let Some([_, median, _]) = figure else {
                continue;
            };
            let is_met = match *target {
                Target::AtLeast(least) | Target::OverRdkafka(least) => median >= least,
                Target::AtMost(most) | Target::Megabytes(most) => median <= most,
            };
            let (title, verdict) = (&one.row.title, if is_met { "met" } else { "**missed**" });
            text += &format!("| {title} | {wording} | {median:.2} | {verdict} |\n");
        }
    }
    text
}
