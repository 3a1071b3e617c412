//! What the tests share.

use std::sync::Arc;
use std::time::Duration;

pub(crate) use alo::testing::{Collector, Topic};
pub(crate) use alo::{Ack, Alo, AloStream, Control, Error, ErrorKind, Live, Pipeline};
pub(crate) use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
pub(crate) use tokio::time::{Instant, sleep};

pub(crate) const HOUR: Duration = secs(3600);

pub(crate) const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub(crate) const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// On a paused clock, lets every task run until it has nothing to do. It takes a millisecond.
pub(crate) async fn idle() {
    sleep(ms(1)).await;
}

/// On a paused clock, takes this long without yielding, as a computation does.
pub(crate) fn block_for(time: Duration) {
    // The clock moves at the first poll.
    let _ = futures::FutureExt::now_or_never(tokio::time::advance(time));
}

/// A key whose hash tells nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Colliding(pub(crate) u32);

impl std::hash::Hash for Colliding {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

/// On a paused clock, turns a stall into a failure.
pub(crate) async fn in_time<F: Future>(future: F) -> F::Output {
    let result = tokio::time::timeout(100 * HOUR, future).await;
    result.expect("it has stalled")
}

/// A topic that stays open, with these values in partition 0.
pub(crate) fn open<T: Clone + Send + 'static>(values: impl IntoIterator<Item = T>) -> Topic<T> {
    let topic = Topic::new();
    topic.add_partition(0);
    values.into_iter().for_each(|value| topic.send(value));
    topic
}

/// The next message, which must come.
pub(crate) async fn next<S: AloStream + Unpin>(stream: &mut S) -> Alo<S::Value> {
    let message = in_time(stream.recv()).await;
    message.expect("it has failed").expect("it has ended")
}

/// Runs `stream` to its end and returns what came out.
pub(crate) async fn collect<S: AloStream<Value: Clone>>(stream: S) -> Vec<S::Value> {
    let out = Collector::new();
    in_time(stream.forward(out.clone())).await.unwrap();
    out.values()
}

/// Runs `stream` until it fails.
pub(crate) async fn failure<S: AloStream>(stream: S) -> Error {
    in_time(stream.forward(Collector::new())).await.unwrap_err()
}

pub(crate) fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

/// A handler that passes its value on.
pub(crate) async fn pass<T>(value: T) -> anyhow::Result<T> {
    Ok(value)
}

/// A pipeline on a task of its own.
pub(crate) struct Running {
    pub(crate) control: Control,
    pub(crate) task: JoinHandle<Result<(), Error>>,
}

/// Spawns `pipeline` and lets it do all that it can at once.
pub(crate) async fn start<W>(pipeline: Pipeline<W>) -> Running
where
    W: Future<Output = ()> + Send + 'static,
{
    let (control, task) = (pipeline.control(), tokio::spawn(pipeline));
    idle().await;
    Running { control, task }
}

impl Running {
    pub(crate) async fn end(self) -> Result<(), Error> {
        in_time(self.task).await.unwrap()
    }

    pub(crate) async fn stop(self) -> Result<(), Error> {
        self.control.stop();
        self.end().await
    }
}

/// A list that closures append to. Clones share it.
#[derive(Clone)]
pub(crate) struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    pub(crate) fn push(&self, entry: T) {
        self.0.lock().push(entry);
    }

    pub(crate) fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }
}

/// A message whose outcome is written to `log`.
pub(crate) fn logged<T>(value: T, log: &Log<&'static str>) -> Alo<T> {
    let (acks, others) = (log.clone(), log.clone());
    Alo::with_callbacks(
        value,
        move || acks.push("ack"),
        move |error| match error.is_released() {
            true => others.push("release"),
            false => others.push("nack"),
        },
    )
}

/// What became of the calls of the handlers that it makes.
#[derive(Clone)]
pub(crate) struct Calls<T> {
    pub(crate) started: Log<T>,
    pub(crate) finished: Log<T>,
    pub(crate) cancelled: Log<T>,
}

impl<T: Clone + Send + 'static> Calls<T> {
    pub(crate) fn new() -> Self {
        Self {
            started: Log::new(),
            finished: Log::new(),
            cancelled: Log::new(),
        }
    }

    /// A handler that passes each value on after as long as `time` says.
    pub(crate) fn taking(
        &self,
        time: fn(&T) -> Duration,
    ) -> impl Fn(T) -> futures::future::BoxFuture<'static, anyhow::Result<T>> + use<T> {
        let calls = self.clone();
        move |value| {
            calls.started.push(value.clone());
            let mut ending = Ending(value.clone(), calls.cancelled.clone());
            let finished = calls.finished.clone();
            Box::pin(async move {
                sleep(time(&value)).await;
                ending.report_to(finished);
                Ok(value)
            })
        }
    }
}

struct Ending<T: Clone>(T, Log<T>);

impl<T: Clone> Ending<T> {
    fn report_to(&mut self, log: Log<T>) {
        self.1 = log;
    }
}

impl<T: Clone> Drop for Ending<T> {
    fn drop(&mut self) {
        self.1.push(self.0.clone());
    }
}
