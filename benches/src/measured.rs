//! A row's samples, and the figures that are taken from them.

use crate::meter::Sample;
use crate::plan::{Measure, Row};
use crate::workloads::Side;

pub(crate) struct Measured<'a> {
    pub(crate) row: &'a Row,
    /// One for each round, as each baseline has.
    pub(crate) samples: &'a [Sample],
    pub(crate) baselines: Vec<(Side, &'a [Sample])>,
}

pub(crate) fn rate(sample: &Sample) -> f64 {
    sample.records as f64 / sample.seconds
}

pub(crate) fn cpu_nanos(sample: &Sample) -> f64 {
    sample.cpu_seconds * 1e9 / sample.records as f64
}

pub(crate) fn megabytes(sample: &Sample) -> f64 {
    sample.peak_bytes as f64 / 1e6
}

/// The lowest, the median and the highest, unless there are no values.
pub(crate) fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some([0, values.len() / 2, last].map(|index| values[index]))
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
    /// The fastest baseline of each round.
    pub(crate) fn fastest(&self) -> impl Iterator<Item = (Side, &Sample)> {
        (0..self.samples.len()).filter_map(|round| {
            let sides = self.baselines.iter();
            let sides = sides.map(|(side, samples)| (*side, &samples[round]));
            sides.max_by(|(_, left), (_, right)| rate(left).total_cmp(&rate(right)))
        })
    }

    /// Empty if the row has no such baseline.
    pub(crate) fn baseline(&self, side: Side) -> &[Sample] {
        let found = self.baselines.iter().find(|(other, _)| *other == side);
        found.map_or(&[], |(_, samples)| samples)
    }

    /// The row's figure, taken round by round. `None` if all of its baselines were left out.
    pub(crate) fn result(&self) -> Option<[f64; 3]> {
        match self.row.measure {
            Measure::OverPlain => self.against(self.baseline(Side::Alo).iter()),
            _ => self.against(self.fastest().map(|(_, sample)| sample)),
        }
    }

    /// The same, against one sample of the caller's choice for each round.
    pub(crate) fn against<'a>(
        &self,
        mut baseline: impl Iterator<Item = &'a Sample>,
    ) -> Option<[f64; 3]> {
        spread(self.samples.iter().filter_map(|sample| {
            Some(match self.row.measure {
                Measure::Rate | Measure::OverPlain => rate(sample) / rate(baseline.next()?),
                Measure::ShareOf(limit) => rate(sample) / limit,
                Measure::Growth => cpu_nanos(sample) / cpu_nanos(baseline.next()?),
                Measure::Latency => sample.p99_millis - baseline.next()?.p99_millis,
                Measure::Idle => 100.0 * sample.cpu_seconds / sample.seconds,
            })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{plan, report, targets};

    fn rates(rates: [u64; 3]) -> [Sample; 3] {
        rates.map(|thousands| Sample {
            records: thousands * 1000,
            seconds: 1.0,
            ..Sample::default()
        })
    }

    #[test]
    fn a_ratio_is_against_the_fastest_loop_of_its_own_round() {
        let rows = plan::rows(false);
        let [alo, bare, go] = [[60, 60, 60], [30, 10, 10], [20, 20, 60]].map(rates);
        let mut measured = Measured {
            row: &rows[0],
            samples: &alo,
            baselines: vec![(Side::Bare, &bare), (Side::Go, &go)],
        };
        assert_eq!(measured.result(), Some([1.0, 2.0, 3.0]));
        let table = report::tables(std::slice::from_ref(&measured));
        let expected = "| 60 | 10 |  | 20 | rdkafka, franz-go | **2.00** (1.00 to 3.00) |";
        assert!(table.contains(expected), "{table}");
        assert!(!table.contains("Target") && !table.contains("missed"));
        assert!(targets::table(std::slice::from_ref(&measured)).contains("missed"));

        measured.baselines.clear();
        assert_eq!(measured.result(), None);
    }

    #[test]
    fn transactions_are_held_against_the_plain_pipeline_even_if_java_is_faster() {
        let rows = plan::rows(false);
        let [exact, plain, java] = [[40, 40, 40], [40, 50, 80], [100, 100, 100]].map(rates);
        let measured = [Measured {
            row: rows.iter().find(|it| it.id == "transaction-relay").unwrap(),
            samples: &exact,
            baselines: vec![(Side::Java, &java), (Side::Alo, &plain)],
        }];
        let table = report::tables(&measured);
        let expected = "| 40 | 50 | 100 | **0.80** (0.50 to 1.00) | **0.40** (0.40 to 0.40) |";
        assert!(table.contains(expected), "{table}");
        assert!(targets::table(&measured).contains("| ≥ 0.75 | 0.80 | met |"));
    }
}
