//! One run, as a process of its own, with its counts checked against the broker.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::meter::Sample;
use crate::workloads::{Job, OUTPUT_PARTITIONS, Run, Side};
use crate::{data, output, peers};

/// With fewer, where a run happens to start and end would decide its rate.
const LEAST_TRANSACTIONS: u64 = 10;

pub(crate) async fn measure(job: Job, seconds: f64) -> Result<Sample> {
    let run = Run {
        job,
        seconds,
        group: crate::unique("group"),
        output: crate::unique("output"),
    };
    if !job.work.writes() {
        return sample(&run);
    }
    data::create_topic(&run.output, OUTPUT_PARTITIONS).await?;
    let sample = sample(&run).and_then(|sample| check_output(&run, sample));
    data::delete_topic(&run.output).await?;
    sample
}

fn check_output(run: &Run, mut sample: Sample) -> Result<Sample> {
    let written;
    if run.job.transactional {
        (written, sample.transactions) = output::records_and_transactions(&run.output)?;
        ensure!(
            run.job.input.smoke || sample.transactions >= LEAST_TRANSACTIONS,
            "the run made only {} transactions: raise `--seconds`",
            sample.transactions
        );
    } else {
        written = data::written(&run.output, OUTPUT_PARTITIONS)?;
    }
    let read: u64 = sample.passes.iter().sum();
    ensure!(
        written == read,
        "{read} records were read and {written} written"
    );
    Ok(sample)
}

fn sample(run: &Run) -> Result<Sample> {
    let mut command = match run.job.side {
        Side::Alo | Side::Bare => rust(run)?,
        Side::Java => peers::java(run)?,
        Side::Go => peers::go(run)?,
    };
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "the run ended with {}",
        output.status
    );
    let sample: Sample = serde_json::from_slice(&output.stdout)?;
    if run.job.work.reads_the_input() {
        check_commits(run, &sample.passes)?;
    }
    Ok(sample)
}

fn check_commits(run: &Run, passes: &[u64]) -> Result<()> {
    ensure!(!passes.is_empty(), "the run made no pass over its input");
    std::thread::scope(|scope| {
        let ask = |pass| scope.spawn(move || data::committed(&run.group(pass), run.job.input));
        let answers: Vec<_> = (0..passes.len()).map(ask).collect();
        for (answer, &counted) in answers.into_iter().zip(passes) {
            let committed = answer.join().ok().context("a check panicked")??;
            ensure!(
                counted > 0 && committed == counted,
                "{counted} records were counted and {committed} committed"
            );
        }
        Ok(())
    })
}

fn rust(run: &Run) -> Result<Command> {
    let name = if run.job.system_allocator {
        "bench-system"
    } else {
        "bench"
    };
    let program = std::env::current_exe()?.with_file_name(name);
    let mut command = if run.job.one_core {
        let mut pinned = Command::new("taskset");
        pinned.args(["--cpu-list", &first_core()?]).arg(program);
        pinned
    } else {
        Command::new(program)
    };
    command.arg("--child").arg(serde_json::to_string(run)?);
    Ok(command)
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
