//! Numbered inputs, topics for their outputs and dead letters, and pipelines between them.

use std::fmt::Display;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use alo::handler::with_state;
use alo::{AloStream, Control, Error};
use alo_kafka::{KafkaSink, KafkaSource, Outgoing, Record, SourceBuilder};
use alo_tests::{KafkaWitness, PATIENCE, Stored, TestRecord, eventually};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::support::*;

pub(super) const TIMEOUT: &str = "transaction.timeout.ms";

pub(super) const ID: &str = "transactional.id";

pub(super) const NOTHING: [&str; 0] = [];

/// Runs the cases at once. Each is boxed, since together they would overflow the stack.
macro_rules! side_by_side {
    ($($case:expr),+ $(,)?) => {
        tokio::join!($(Box::pin($case)),+)
    };
}
pub(super) use side_by_side;

/// The input `n` has the payload `n`, and is in the partition `n % partitions`.
pub(super) struct Rig {
    scene: Scene,
    partitions: u32,
    /// It has one partition, so it shows the order of the writes.
    pub(super) out: String,
    pub(super) dead: String,
}

impl Deref for Rig {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Rig {
    pub(super) async fn new(partitions: u32, inputs: u32) -> Self {
        Self::on(&KafkaWitness::shared(), partitions, inputs).await
    }

    pub(super) async fn on(witness: &KafkaWitness, partitions: u32, inputs: u32) -> Self {
        let (scene, out, dead) = tokio::join!(
            Scene::on(witness.clone(), partitions as i32, &[]),
            witness.topic("out", 1),
            witness.topic("dead", 1),
        );
        let rig = Self {
            scene,
            partitions,
            out,
            dead,
        };
        rig.add(0..inputs).await;
        rig
    }

    pub(super) async fn add(&self, inputs: impl IntoIterator<Item = u32>) {
        let record =
            |n: u32| TestRecord::new(n.to_string()).partition((n % self.partitions) as i32);
        let records = inputs.into_iter().map(record);
        self.witness.produce(&self.topic, records).await;
    }

    /// However slow the machine is, its transactions do not run out of time.
    pub(super) fn source(&self) -> SourceBuilder {
        self.scene.source().set(TIMEOUT, "800000")
    }

    /// Ends by itself, and has a dead-letter topic.
    pub(super) fn job(&self) -> SourceBuilder {
        self.source().dead_letter(&self.dead).until_caught_up()
    }

    /// Writes each value as a record of the output topic.
    pub(super) fn start<S>(&self, stream: S, sink: KafkaSink) -> Running
    where
        S: AloStream<Value: Display + Send> + Send + 'static,
    {
        let out = self.out.clone();
        let record = move |value: S::Value| Outgoing::to(&out).payload(value.to_string());
        Running::start(stream.map(record), sink)
    }

    /// Starts a member whose output is its input.
    pub(super) async fn relay(&self, source: SourceBuilder) -> Running {
        let (source, sink) = connect(source).await;
        self.start(source.map(number), sink)
    }

    /// As [`relay`](Self::relay) for ten inputs, once all but the last are written. That one waits
    /// at the gate, and so keeps the transaction open.
    pub(super) async fn hold_open(&self, source: SourceBuilder) -> (Running, Gate) {
        let ((source, sink), gate) = (connect(unhurried(source)).await, Gate::shut());
        let handle = with_state(gate.clone(), async |gate: Gate, n: u32| {
            if n == 9 {
                gate.pass().await;
            }
            anyhow::Ok(n)
        });
        let running = self.start(source.map(number).process(32, handle), sink);
        self.await_written(0..9).await;
        (running, gate)
    }

    /// The committed outputs in the order of their writes, once no transaction is open.
    pub(super) async fn outputs(&self) -> Vec<String> {
        payloads(&self.witness.read_settled(&self.out).await)
    }

    /// The outputs of all transactions, also aborted and open ones.
    pub(super) async fn written(&self) -> Vec<String> {
        payloads(&self.witness.read_uncommitted(&self.out).await)
    }

    pub(super) async fn await_written(&self, outputs: impl IntoIterator<Item: Display>) {
        let outputs = strings(outputs);
        let are_written = async || {
            let written = self.written().await;
            outputs.iter().all(|output| written.contains(output))
        };
        eventually(PATIENCE, &format!("{outputs:?} are written"), are_written).await;
    }

    /// Checks the outputs and the dead letters in any order, and that all inputs are committed.
    /// Gives the dead letters.
    pub(super) async fn assert_exact(
        &self,
        outputs: impl IntoIterator<Item: Display>,
        dead: &[u32],
    ) -> Vec<Stored> {
        let (found, letters, commits, ends) = tokio::join!(
            self.outputs(),
            self.witness.read_settled(&self.dead),
            self.commits(),
            self.witness.end_offsets(&self.topic),
        );
        assert_eq!(sorted(found), sorted(outputs), "the outputs");
        assert_eq!(sorted(payloads(&letters)), sorted(dead), "the dead letters");
        assert_eq!(commits, ends, "the commits");
        letters
    }
}

/// A source that commits only when it has to: at a revoke, at a stop, and each 10 s to keep its
/// commits fresh.
pub(super) fn unhurried(source: SourceBuilder) -> SourceBuilder {
    (source.set(TIMEOUT, "800000")).commit_interval(Duration::from_secs(400))
}

pub(super) async fn connect(source: SourceBuilder) -> (KafkaSource, KafkaSink) {
    source.connect_transactional().await.unwrap()
}

pub(super) fn number(record: Record) -> u32 {
    text(&record).parse().unwrap()
}

/// The two outputs of an input, such as `7a` and `7b`.
pub(super) fn halves(n: u32) -> [String; 2] {
    [format!("{n}a"), format!("{n}b")]
}

pub(super) fn except(inputs: Range<u32>, these: &[u32]) -> impl Iterator<Item = u32> {
    inputs.filter(|n| !these.contains(n))
}

pub(super) fn strings(values: impl IntoIterator<Item: Display>) -> Vec<String> {
    values.into_iter().map(|it| it.to_string()).collect()
}

pub(super) fn sorted(values: impl IntoIterator<Item: Display>) -> Vec<String> {
    let mut all = strings(values);
    all.sort();
    all
}

pub(super) fn payloads(records: &[Stored]) -> Vec<String> {
    strings(records.iter().map(Stored::text))
}

/// A pipeline on a task of its own.
pub(super) struct Running {
    pub(super) control: Control,
    task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub(super) fn start(
        stream: impl AloStream<Value = Outgoing> + Send + 'static,
        sink: KafkaSink,
    ) -> Self {
        let pipeline = stream.forward(sink);
        let control = pipeline.control();
        let task = tokio::spawn(pipeline);
        Self { control, task }
    }

    #[track_caller]
    pub(super) fn end(self) -> impl Future<Output = Result<(), Error>> {
        soon(async { self.task.await.unwrap() })
    }

    #[track_caller]
    pub(super) fn stop(self) -> impl Future<Output = Result<(), Error>> {
        self.control.stop();
        self.end()
    }
}

/// What handlers wait at, until the test opens it for good.
#[derive(Clone)]
pub(super) struct Gate(Arc<Semaphore>);

impl Gate {
    pub(super) fn shut() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    pub(super) fn open(&self) {
        self.0.close();
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.is_closed()
    }

    pub(super) async fn pass(&self) {
        assert!(self.0.acquire().await.is_err());
    }
}

/// What has happened, in order.
#[derive(Clone, Default)]
pub(super) struct Story(Arc<Mutex<Vec<String>>>);

impl Story {
    /// Gives how often it has happened now.
    pub(super) fn note(&self, line: impl Display) -> usize {
        self.0.lock().unwrap().push(line.to_string());
        self.count(line)
    }

    pub(super) fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub(super) fn count(&self, line: impl Display) -> usize {
        let (line, lines) = (line.to_string(), self.0.lock().unwrap());
        lines.iter().filter(|it| **it == line).count()
    }

    pub(super) async fn await_count(&self, line: impl Display, times: usize) {
        let what = format!("`{line}` has happened {times} times");
        eventually(PATIENCE, &what, async || self.count(&line) >= times).await;
    }

    /// The numbers of the source's records, which are noted as they are handed out.
    pub(super) fn numbers(&self, source: KafkaSource) -> impl AloStream<Value = u32> + use<> {
        let story = self.clone();
        source.map(number).inspect(move |n| _ = story.note(n))
    }
}
