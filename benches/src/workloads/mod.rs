//! What a child process runs.

mod kafka_alo;
mod kafka_bare;
mod latency;
mod rabbitmq;

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::data::{Input, Login};
use crate::meter::{Meter, Sample, Timing, WARM_UP, peak_bytes};

pub(crate) const OUTPUT_PARTITIONS: i32 = 8;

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
    /// Handlers that wait, and whose results are written.
    WaitingRelay,
    RabbitRead,
    RabbitPublish,
    Latency,
    Idle,
}

impl Work {
    /// Whether it reads one of the loaded topics.
    pub(crate) fn reads_the_input(self) -> bool {
        !matches!(
            self,
            Self::RabbitRead | Self::RabbitPublish | Self::Latency | Self::Idle
        )
    }

    /// Whether it writes a record to Kafka for each that it reads.
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Relay | Self::RelayJson | Self::WaitingRelay)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Strain {
    None,
    /// Only the bound on keys is raised.
    ManyKeys,
    TenTimesInFlight,
    StuckHeads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub(crate) enum Side {
    #[value(skip)]
    Alo,
    /// On rdkafka, or on lapin for RabbitMQ.
    #[value(name = "rdkafka")]
    Bare,
    Java,
    #[value(name = "franz-go")]
    Go,
}

impl Side {
    pub(crate) const LOOPS: [Self; 3] = [Self::Bare, Self::Java, Self::Go];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Alo => "alo",
            Self::Bare => "rdkafka",
            Self::Java => "Java",
            Self::Go => "franz-go",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) side: Side,
    pub(crate) work: Work,
    pub(crate) input: Input,
    pub(crate) system_allocator: bool,
    pub(crate) one_core: bool,
    #[serde(default)]
    pub(crate) tls: bool,
    #[serde(default)]
    pub(crate) librdkafka_fetcher: bool,
    #[serde(default)]
    pub(crate) transactional: bool,
    /// It is timed for this long even if the suite is asked for less.
    #[serde(default)]
    pub(crate) least_seconds: u32,
}

impl Job {
    pub(crate) fn brokers(&self) -> Result<String> {
        crate::env(if self.tls {
            "ALO_KAFKA_TLS"
        } else {
            "ALO_KAFKA"
        })
    }

    /// What alo and the rdkafka loop need beside the brokers' addresses.
    fn security(&self) -> Result<Vec<(&'static str, String)>> {
        if !self.tls {
            return Ok(Vec::new());
        }
        let login = Login::new()?;
        Ok(vec![
            ("security.protocol", "SASL_SSL".to_owned()),
            ("ssl.ca.location", login.ca),
            ("sasl.mechanism", "PLAIN".to_owned()),
            ("sasl.username", login.user.to_owned()),
            ("sasl.password", login.password.to_owned()),
        ])
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} {:?}", self.side, self.work, self.input.data)?;
        let variants = [
            (self.system_allocator, "the system's allocator"),
            (self.one_core, "one core"),
            (self.tls, "TLS"),
            (self.librdkafka_fetcher, "librdkafka's fetcher"),
            (self.transactional, "transactional"),
        ];
        let mut variants = variants.iter().filter(|(applies, _)| *applies);
        variants.try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

/// A job, with what is particular to one run of it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    #[serde(flatten)]
    pub(crate) job: Job,
    /// For how long to time it.
    pub(crate) seconds: f64,
    /// The start of its groups' names.
    pub(crate) group: String,
    /// The topic that a relay writes to, which must exist.
    pub(crate) output: String,
}

impl Run {
    /// Each pass reads from the start, as a new group.
    pub(crate) fn group(&self, pass: usize) -> String {
        format!("{}-{pass}", self.group)
    }

    pub(crate) fn warm_up(&self) -> Duration {
        WARM_UP * u32::from(!self.job.input.smoke)
    }
}

/// What one pass over a Kafka topic uses.
struct Pass<'a> {
    job: Job,
    group: String,
    output: &'a str,
}

pub(crate) async fn run(run: &Run) -> Result<Sample> {
    let mut sample = match run.job.work {
        Work::Latency => latency::latency(&run.job).await?,
        Work::Idle => latency::idle(run).await?,
        _ => passes(run).await?,
    };
    sample.peak_bytes = peak_bytes()?;
    Ok(sample)
}

/// Reads all of a job's input, or the first side to run would wait for the disk and no other would.
pub(crate) async fn preheat(job: &Job) -> Result<()> {
    let run = Run {
        job: Job {
            side: Side::Alo,
            work: Work::Read,
            tls: false,
            librdkafka_fetcher: false,
            transactional: false,
            ..*job
        },
        seconds: f64::INFINITY,
        group: crate::unique("preheat"),
        output: String::new(),
    };
    let timing = Timing {
        warm_up: Duration::ZERO,
        ramp: 0,
        seconds: run.seconds,
    };
    kafka_pass(&run, 0, timing).await.map(drop)
}

/// Passes over the input as often as it takes to have timed enough.
async fn passes(run: &Run) -> Result<Sample> {
    let (mut total, started) = (Sample::default(), Instant::now());
    let mut timing = Timing {
        warm_up: run.warm_up(),
        ramp: 0,
        seconds: run.seconds,
    };
    loop {
        let sample = if run.job.work.reads_the_input() {
            kafka_pass(run, total.passes.len(), timing).await?
        } else {
            rabbitmq::pass(&run.job, timing).await?
        };
        total.records += sample.records;
        total.seconds += sample.seconds;
        total.cpu_seconds += sample.cpu_seconds;
        total.flow = total.flow.or(sample.flow);
        total.passes.extend(sample.passes);
        if run.job.input.smoke || total.seconds >= run.seconds {
            return Ok(total);
        }
        timing = Timing {
            warm_up: run.warm_up().saturating_sub(started.elapsed()),
            ramp: run.job.input.ramp(),
            seconds: run.seconds - total.seconds,
        };
    }
}

async fn kafka_pass(run: &Run, number: usize, timing: Timing) -> Result<Sample> {
    let pass = Pass {
        job: run.job,
        group: run.group(number),
        output: &run.output,
    };
    let (mut counted, mut came_out) = (0, None);
    let mut sample = Meter::pass(run.job.input.records(), timing, async |meter| {
        match run.job.side {
            Side::Alo => came_out = kafka_alo::run(&pass, meter).await?,
            Side::Bare => kafka_bare::run(&pass, meter).await?,
            Side::Java | Side::Go => bail!("that loop is a program of its own"),
        }
        counted = meter.count();
        Ok(())
    })
    .await?;
    sample.flow = came_out.map(|out| (counted, out));
    sample.passes = vec![counted];
    Ok(sample)
}
