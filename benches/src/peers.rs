//! The loops in other languages: building them, and telling one what to run.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::data::Login;
use crate::workloads::{Run, Side};

/// The JVM needs this many times as long as the others to compile its loop.
const JAVA_WARM_UP: u32 = 4;

fn sources(language: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(language)
}

fn built(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

fn class_path() -> Result<String> {
    let (libraries, classes) = (crate::env("ALO_KAFKA_LIBS")?, built("bench-java")?);
    Ok(format!("{}:{libraries}/*", classes.display()))
}

pub(crate) fn has_go() -> bool {
    let version = Command::new("go").arg("version").output();
    !version.is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// Does nothing for a side that is part of this program.
pub(crate) fn build(side: Side) -> Result<()> {
    let mut command;
    match side {
        Side::Alo | Side::Bare => return Ok(()),
        Side::Java => {
            command = Command::new("javac");
            command.args(["-proc:none", "-cp", &class_path()?, "-d"]);
            command.arg(built("bench-java")?);
            for source in sources("java").read_dir()? {
                command.arg(source?.path());
            }
        }
        Side::Go => {
            command = Command::new("go");
            command.current_dir(sources("go"));
            command.args(["build", "-buildvcs=false", "-o"]);
            command.arg(built("bench-go")?);
        }
    }
    let (compiler, name) = (command.get_program().display().to_string(), side.name());
    let status = command.status();
    let status = status.with_context(|| format!("cannot start {compiler}"))?;
    ensure!(
        status.success(),
        "the {name} loop did not build; `--without {}` leaves it out",
        name.to_lowercase()
    );
    Ok(())
}

pub(crate) fn java(run: &Run) -> Result<Command> {
    let mut command = Command::new("java");
    command
        .args(["-XX:+UseParallelGC", "-Xms512m", "-Xmx512m"])
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error")
        .args(["-cp", &class_path()?, "KafkaLoop"])
        .arg(task(run, JAVA_WARM_UP)?);
    Ok(command)
}

pub(crate) fn go(run: &Run) -> Result<Command> {
    let mut command = Command::new(built("bench-go")?);
    command.arg(task(run, 1)?);
    Ok(command)
}

fn task(run: &Run, warm_ups: u32) -> Result<String> {
    let (input, login) = (run.job.input, run.job.tls.then(Login::new).transpose()?);
    let task = json!({
        "work": run.job.work,
        "transactional": run.job.transactional,
        "brokers": run.job.brokers()?,
        "login": login,
        "topic": input.topic(),
        "records": input.records(),
        "ramp": input.ramp(),
        "window": input.sends_in_flight(),
        "group": run.group,
        "output": run.output,
        "warm_up": (run.warm_up() * warm_ups).as_secs_f64(),
        "timed": run.seconds,
    });
    Ok(task.to_string())
}
