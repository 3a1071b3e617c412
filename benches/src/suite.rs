//! Loads the data, and runs every job once a round so that a drift of the machine hits all alike.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::meter::{Sample, TIMED};
use crate::report::{self, Measured};
use crate::workloads::{Job, Side, Work};
use crate::{Args, chart, plan};

pub(crate) async fn run(args: &Args) -> Result<()> {
    let mut rows = plan::rows(args.smoke);
    rows.retain(|row| args.only.is_empty() || args.only.iter().any(|id| row.id.starts_with(id)));
    ensure!(
        !rows.is_empty(),
        "no row's id starts with any of {:?}",
        args.only
    );

    let mut jobs: Vec<(Job, Vec<Sample>)> = Vec::new();
    for job in rows
        .iter()
        .flat_map(|row| row.baseline.into_iter().chain([row.job]))
    {
        if !jobs.iter().any(|(known, _)| *known == job) {
            if !matches!(
                job.work,
                Work::RabbitRead | Work::RabbitPublish | Work::Latency | Work::Idle
            ) {
                job.input.load().await?;
            }
            jobs.push((job, Vec::new()));
        }
    }
    for round in 1..=if args.smoke { 1 } else { args.runs } {
        for (job, samples) in &mut jobs {
            let sample = run_child(job).with_context(|| format!("{job:?}"))?;
            let (side, work, data) = (job.side, job.work, job.input.data);
            eprintln!(
                "round {round}: {side:?} {work:?} {data:?}: {}",
                report::brief(&sample)
            );
            samples.push(sample);
        }
    }

    let samples_of = |job| {
        jobs.iter()
            .find(|(known, _)| Some(*known) == job)
            .map_or(&[][..], |(_, s)| s)
    };
    let measured = rows.iter().map(|row| Measured {
        row,
        samples: samples_of(Some(row.job)),
        baseline: samples_of(row.baseline),
    });
    let measured: Vec<_> = measured.collect();
    let table = report::table(&measured);
    match args.smoke {
        true => rows.iter().for_each(|row| println!("works: {}", row.title)),
        false => print!("{table}"),
    }
    if let Some(path) = &args.chart {
        std::fs::write(path, chart::draw(&measured))?;
    }
    Ok(())
}

fn run_child(job: &Job) -> Result<Sample> {
    let mut command = match job.side {
        Side::Java => java(job)?,
        _ => {
            let name = if job.system_allocator {
                "bench-system"
            } else {
                "bench"
            };
            let program = std::env::current_exe()?.with_file_name(name);
            let mut command = Command::new(if job.one_core {
                "taskset".into()
            } else {
                program.clone()
            });
            if job.one_core {
                command.args(["--cpu-list", &first_core()?]).arg(program);
            }
            command.arg("--child").arg(serde_json::to_string(job)?);
            command
        }
    };
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "the run ended with {}",
        output.status
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn first_core() -> Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let allowed = status
        .lines()
        .find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    let allowed = allowed
        .context("the kernel does not list the cores")?
        .trim();
    Ok(allowed.chars().take_while(char::is_ascii_digit).collect())
}

fn java(job: &Job) -> Result<Command> {
    let mut command = Command::new("java");
    let seconds = if job.input.smoke { 0 } else { TIMED.as_secs() };
    command
        .args([
            "-XX:+UseParallelGC",
            "-Xmx512m",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
            "-cp",
        ])
        .arg(format!("{}/*", crate::env("ALO_KAFKA_LIBS")?))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/java/ReadLoop.java"))
        .args([crate::env("ALO_KAFKA")?, job.input.topic()])
        .args([job.input.records().to_string(), seconds.to_string()]);
    Ok(command)
}
