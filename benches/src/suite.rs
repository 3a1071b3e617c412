//! Loads the data, and runs every job once a round so that a drift of the machine hits all alike.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::measured::{self, Measured};
use crate::meter::Sample;
use crate::plan::Row;
use crate::workloads::{self, Job, Side, Work};
use crate::{Args, chart, child, peers, plan, report, targets};

pub(crate) async fn run(args: &Args) -> Result<()> {
    let (rows, notes) = choose(args)?;
    let jobs = schedule(&rows);
    prepare(&jobs).await?;

    let rounds = if args.smoke { 1 } else { args.runs };
    let seconds = |job: &Job| match args.smoke {
        true => 0.0,
        false => f64::from(args.seconds.max(job.least_seconds)),
    };
    let mut samples: Vec<Vec<Sample>> = vec![Vec::new(); jobs.len()];
    for round in 1..=rounds {
        let (started, mut warm) = (Instant::now(), None);
        for (job, samples) in jobs.iter().zip(&mut samples) {
            if job.work.reads_the_input() && warm.replace(job.input) != Some(job.input) {
                workloads::preheat(job).await?;
            }
            let since = Instant::now();
            let sample = child::measure(*job, seconds(job)).await;
            let sample = sample.with_context(|| job.to_string())?;
            let (figures, took) = (measured::brief(&sample), since.elapsed());
            eprintln!("round {round}: {job}: {figures}, in {took:.1?}");
            samples.push(sample);
        }
        eprintln!("round {round} took {:.0?}", started.elapsed());
    }

    let samples_of = |job: &Job| {
        let index = jobs.iter().position(|known| known == job);
        &samples[index.expect("every job of a row is scheduled")][..]
    };
    let measured = rows.iter().map(|row| Measured {
        row,
        samples: samples_of(&row.job),
        baselines: (row.baselines.iter())
            .map(|job| (job.side, samples_of(job)))
            .collect(),
    });
    let measured: Vec<_> = measured.collect();
    let mut text = report::tables(&measured);
    if !args.no_targets {
        text += &targets::table(&measured);
    }
    if args.smoke {
        text = rows.iter().map(report::works).collect();
    }
    print!("{text}{notes}");
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&measured))?;
    }
    Ok(())
}

/// The rows that were asked for, and a note for each loop that they lack.
fn choose(args: &Args) -> Result<(Vec<Row>, String)> {
    let mut rows = plan::rows(args.smoke);
    rows.retain(|row| {
        let is_in = |names: &[String]| names.iter().any(|name| row.answers_to(name));
        (args.only.is_empty() || is_in(&args.only)) && !is_in(&args.skip)
    });
    ensure!(
        !rows.is_empty(),
        "no row is left of {:?}: `--help` lists the rows and groups",
        args.only
    );
    let mut notes = String::new();
    for side in Side::LOOPS {
        let reason = if args.without.contains(&side) {
            "as asked"
        } else if side == Side::Go && !peers::has_go() {
            "since Go is not installed"
        } else {
            continue;
        };
        notes += &format!("\nThe {} loops were left out, {reason}.\n", side.name());
        for row in &mut rows {
            row.baselines.retain(|job| job.side != side);
        }
    }
    Ok((rows, notes))
}

/// Each job once. Those on one topic run together, while it is in the page cache, and each as soon
/// after its baselines as can be, so that the machine drifts little between the sides of a ratio.
fn schedule(rows: &[Row]) -> Vec<Job> {
    let mut rows: Vec<_> = rows.iter().collect();
    let baselines: Vec<_> = rows.iter().map(|row| &row.baselines).collect();
    rows.sort_by_key(|row| baselines.iter().position(|first| **first == row.baselines));
    let mut jobs: Vec<Job> = Vec::new();
    for job in rows.iter().flat_map(|row| row.jobs()) {
        if !jobs.contains(job) {
            jobs.push(*job);
        }
    }
    // Plain reads get furthest into a topic, so they come while all of it is still warm.
    jobs.sort_by_key(|job| {
        (
            !job.work.reads_the_input(),
            job.input.data as u8,
            job.work != Work::Read,
        )
    });
    jobs
}

async fn prepare(jobs: &[Job]) -> Result<()> {
    for side in Side::LOOPS {
        if jobs.iter().any(|job| job.side == side) {
            peers::build(side)?;
        }
    }
    let mut loaded = Vec::new();
    for job in jobs.iter().filter(|job| job.work.reads_the_input()) {
        if !loaded.contains(&job.input) {
            job.input.load().await?;
            loaded.push(job.input);
        }
    }
    Ok(())
}
