//! What a child process runs.

mod kafka_alo;
mod kafka_bare;
mod latency;
mod rabbitmq;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::data::{self, Input};
use crate::meter::{Meter, Sample, TIMED, WARM_UP, peak_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Work {
    Read,
    /// The baseline of the next two.
    Decode,
    ByKey(Strain),
    Compact(Strain),
    WaitingHandlers,
    ComputingHandlers,
    Relay,
    RelayJson,
    RabbitRead,
    RabbitPublish,
    Latency,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Strain {
    None,
    /// Only the bound on keys is raised.
    ManyKeys,
    TenTimesInFlight,
    StuckHeads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Side {
    Alo,
    Bare,
    Java,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) side: Side,
    pub(crate) work: Work,
    pub(crate) input: Input,
    pub(crate) system_allocator: bool,
    pub(crate) one_core: bool,
}

/// The names that one pass over a Kafka topic uses.
struct Pass {
    input: Input,
    group: String,
    output: String,
}

/// Passes over the input as often as it takes to have timed enough.
pub(crate) async fn run(job: &Job) -> Result<Sample> {
    let mut total = Sample::default();
    let mut warm_up = WARM_UP;
    loop {
        let left = TIMED.saturating_sub(Duration::from_secs_f64(total.seconds));
        let times = (std::mem::take(&mut warm_up), left);
        let sample = match job.work {
            Work::Latency => latency::latency(job).await?,
            Work::Idle => latency::idle(job).await?,
            Work::RabbitRead | Work::RabbitPublish => rabbitmq::pass(job, times).await?,
            _ => kafka_pass(job, times).await?,
        };
        total.records += sample.records;
        total.seconds += sample.seconds;
        total.cpu_seconds += sample.cpu_seconds;
        total.flow = total.flow.or(sample.flow);
        total.p99_millis = sample.p99_millis;
        if job.input.smoke || total.seconds >= TIMED.as_secs_f64() {
            total.peak_bytes = peak_bytes()?;
            return Ok(total);
        }
    }
}

async fn kafka_pass(job: &Job, times: (Duration, Duration)) -> Result<Sample> {
    let pass = Pass {
        input: job.input,
        group: crate::unique("group"),
        output: crate::unique("output"),
    };
    let relays = matches!(job.work, Work::Relay | Work::RelayJson);
    if relays {
        data::create_topic(&pass.output, 8).await?;
    }
    let (mut counted, mut came_out) = (0, None);
    let mut sample = Meter::pass(job.input.records(), times, async |meter| {
        came_out = match job.side {
            Side::Alo => kafka_alo::run(job.work, &pass, meter).await?,
            Side::Bare => kafka_bare::run(job.work, &pass, meter)
                .await
                .map(|()| None)?,
            Side::Java => bail!("the Java loop is a program of its own"),
        };
        counted = meter.count();
        Ok(())
    })
    .await?;
    sample.flow = came_out.map(|out| (counted, out));

    let committed = data::committed(&pass.group, job.input)?;
    ensure!(
        counted > 0 && committed == counted,
        "{counted} records were counted and {committed} committed"
    );
    if relays {
        let written = data::written(&pass.output, 8)?;
        ensure!(
            written == counted,
            "{counted} records were read and {written} written"
        );
        data::delete_topic(&pass.output).await?;
    }
    Ok(sample)
}
