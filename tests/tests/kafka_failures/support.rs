use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use alo::{AloStream, Control, Error, Message};
use alo_kafka::{Kafka, Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, TestRecord, eventually, soon};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::task::JoinHandle;

pub(crate) const MOMENT: Duration = Duration::from_millis(200);

/// A delay that no test outlasts.
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// A topic, whose name is also its group's, and the topics that go with it.
pub(crate) struct Scene {
    pub(crate) kafka: KafkaWitness,
    pub(crate) topic: String,
}

impl Scene {
    /// The topic, and one of a single partition for each suffix.
    pub(crate) async fn new(partitions: i32, suffixes: &[&str]) -> Self {
        listen();
        let kafka = KafkaWitness::shared();
        let topic = kafka.topic("failures", partitions).await;
        let scene = Self { kafka, topic };
        for suffix in suffixes {
            scene.kafka.create_topic(&scene.name(suffix), 1, &[]).await;
        }
        scene
    }

    pub(crate) fn name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.topic)
    }

    pub(crate) fn source(&self) -> SourceBuilder {
        self.source_in(&self.topic)
    }

    pub(crate) fn source_in(&self, group: &str) -> SourceBuilder {
        let source = Kafka::new(self.kafka.brokers()).source(group);
        (source.topic(&self.topic)).commit_interval(Duration::from_millis(50))
    }

    pub(crate) async fn produce(&self, payloads: &[&str]) {
        let records = payloads.iter().map(|payload| TestRecord::new(*payload));
        self.kafka.produce(&self.topic, records).await;
    }

    pub(crate) async fn count(&self, suffix: &str) -> i64 {
        let ends = self.kafka.end_offsets(&self.name(suffix)).await;
        ends.iter().sum()
    }

    pub(crate) async fn lag(&self, suffix: &str) -> i64 {
        self.kafka.lag(&self.topic, &self.name(suffix)).await
    }

    /// Waits until the group has committed all of these topics, each fed by those before it.
    pub(crate) async fn committed(&self, suffixes: &[&str]) {
        for suffix in suffixes {
            let what = format!("all of {} is committed", self.name(suffix));
            eventually(PATIENCE, &what, async || self.lag(suffix).await == 0).await;
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub(crate) record: Record,
    pub(crate) at: SystemTime,
}

/// A running pipeline with one handler slot, which notes each attempt.
pub(crate) struct Worker {
    pub(crate) control: Control,
    attempts: Arc<Mutex<Vec<Attempt>>>,
    task: JoinHandle<Result<(), Error>>,
}

impl Worker {
    pub(crate) async fn start(
        source: SourceBuilder,
        verdict: impl Fn(&Record) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let attempts = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&attempts);
        let handler = move |record: Record| {
            let (at, verdict) = (SystemTime::now(), verdict(&record));
            noted.lock().unwrap().push(Attempt { record, at });
            std::future::ready(verdict)
        };
        let pipeline = source.connect().await.unwrap().process(1, handler).run();
        // Longer than `end` waits, so that a stop which needs its timeout fails the test.
        let pipeline = pipeline.drain_timeout(HOUR);
        Self {
            control: pipeline.control(),
            attempts,
            task: tokio::spawn(pipeline),
        }
    }

    pub(crate) fn attempts(&self) -> Vec<Attempt> {
        self.attempts.lock().unwrap().clone()
    }

    pub(crate) async fn await_attempts(&self, count: usize) -> Vec<Attempt> {
        let enough = async || self.attempts.lock().unwrap().len() >= count;
        eventually(PATIENCE, &format!("{count} attempts"), enough).await;
        self.attempts()
    }

    /// Waits until the source knows of at least `count` records that are not done.
    pub(crate) async fn await_lag(&self, count: u64) {
        let shown = async || self.control.health().lag() >= Some(count);
        eventually(PATIENCE, &format!("a lag of {count}"), shown).await;
    }

    pub(crate) async fn end(&mut self) -> Result<(), Error> {
        soon(&mut self.task).await.unwrap()
    }

    pub(crate) async fn stop(mut self) -> Vec<Attempt> {
        self.control.stop();
        self.end().await.unwrap();
        self.attempts()
    }
}

pub(crate) fn text(record: &Record) -> &str {
    str::from_utf8(record.payload().unwrap()).unwrap()
}

/// Each attempt as its payload and the number of failures before it.
pub(crate) fn story(attempts: &[Attempt]) -> Vec<(&str, u32)> {
    let records = attempts.iter().map(|attempt| &attempt.record);
    records.map(|r| (text(r), r.failed_attempts())).collect()
}

pub(crate) fn succeed(_: &Record) -> anyhow::Result<()> {
    Ok(())
}

pub(crate) fn fail(_: &Record) -> anyhow::Result<()> {
    anyhow::bail!("the bank is down")
}

/// Fails as many attempts as the payload has exclamation marks.
pub(crate) fn as_marked(record: &Record) -> anyhow::Result<()> {
    match text(record).matches('!').count() > record.failed_attempts() as usize {
        true => fail(record),
        false => Ok(()),
    }
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    log.with_ansi(false).with_writer(|| Log).init();
    PrometheusBuilder::new().install_recorder().unwrap()
});

/// Begins to keep warnings and metrics.
pub(crate) fn listen() {
    LazyLock::force(&METRICS);
}

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        eprint!("{}", String::from_utf8_lossy(bytes));
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Whether one warning, of any test, has all these parts.
pub(crate) fn warned(parts: &[&str]) -> bool {
    let log = String::from_utf8_lossy(&LOG.lock().unwrap()).into_owned();
    (log.lines()).any(|line| parts.iter().all(|part| line.contains(part)))
}

/// A counter, which all tests add to.
pub(crate) fn counter(name: &str) -> u64 {
    let (page, series) = (METRICS.render(), format!("{name}{{system=\"kafka\"}} "));
    let value = page.lines().find_map(|line| line.strip_prefix(&series));
    value.map_or(0, |value| value.parse().unwrap())
}
