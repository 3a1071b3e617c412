//! Times a workload from outside, so that the workload only counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub(crate) const WARM_UP: Duration = Duration::from_secs(1);

/// What one run measured.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sample {
    pub(crate) records: u64,
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_bytes: u64,
    /// For compaction: how many records went in and came out, the untimed ones included.
    pub(crate) flow: Option<(u64, u64)>,
    pub(crate) p99_millis: f64,
    /// How many records each pass over a Kafka topic counted, the untimed ones included.
    pub(crate) passes: Vec<u64>,
    /// How many transactions the output topic shows, the untimed ones included.
    pub(crate) transactions: u64,
}

/// Which part of a pass is timed. The loops in Java and Go keep to the same rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// It starts no sooner than this after the first record,
    pub(crate) warm_up: Duration,
    /// and no sooner than after this many records.
    pub(crate) ramp: u64,
    /// It lasts for this many seconds, or until the input ends.
    pub(crate) seconds: f64,
}

/// One pass over the input.
#[derive(Debug)]
pub(crate) struct Meter {
    /// Written by one thread only.
    count: AtomicU64,
    over: AtomicBool,
    stop: watch::Sender<bool>,
    total: u64,
}

impl Meter {
    /// Runs `pass` for as long as `timing` says, or until it has counted `total` records.
    /// Returns the steady part: neither joining nor filling the queues nor draining is in it.
    pub(crate) async fn pass(
        total: u64,
        timing: Timing,
        pass: impl AsyncFnOnce(&Arc<Meter>) -> Result<()>,
    ) -> Result<Sample> {
        let meter = Arc::new(Self {
            count: AtomicU64::new(0),
            over: AtomicBool::new(false),
            stop: watch::Sender::new(false),
            total,
        });
        let watched = Arc::clone(&meter);
        let watcher = std::thread::spawn(move || {
            let sample = watched.watch(timing);
            watched.end();
            sample
        });
        let result = pass(&meter).await;
        meter.end();
        result?;
        watcher.join().ok().context("the meter panicked")
    }

    fn watch(&self, timing: Timing) -> Sample {
        let (mut first_record, mut start, mut sample) = (None, None, Sample::default());
        while !self.over.load(Relaxed) && (start.is_none() || sample.seconds < timing.seconds) {
            std::thread::sleep(Duration::from_millis(5));
            let (count, now) = (self.count(), Instant::now());
            if count >= self.total {
                break;
            }
            let warm = count > 0 && now >= *first_record.get_or_insert(now) + timing.warm_up;
            if warm && count >= timing.ramp {
                let (from, since, cpu) = *start.get_or_insert((count, now, cpu_seconds()));
                sample.records = count - from;
                sample.seconds = (now - since).as_secs_f64();
                sample.cpu_seconds = cpu_seconds() - cpu;
            }
        }
        sample
    }

    fn end(&self) {
        self.over.store(true, Relaxed);
        self.stop.send_replace(true);
    }

    #[inline]
    pub(crate) fn tick(&self) {
        self.count.store(self.count() + 1, Relaxed);
    }

    #[inline]
    pub(crate) fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// For a loop: whether to take another record.
    #[inline]
    pub(crate) fn wants_more(&self) -> bool {
        self.count() < self.total && !self.over.load(Relaxed)
    }

    /// For a pipeline: resolves when it should stop.
    pub(crate) async fn ended(&self) {
        let _ = self.stop.subscribe().wait_for(|over| *over).await;
    }
}

/// The CPU time of all of this process's threads.
pub(crate) fn cpu_seconds() -> f64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

pub(crate) fn peak_bytes() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kilobytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kilobytes
        .context("the kernel gives no peak memory")?
        .parse::<u64>()?
        * 1024)
}
