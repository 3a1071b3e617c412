//! What the tests share. Each runs on one thread, with its mock and all its tasks.

use std::cell::RefCell;
use std::io;
use std::sync::{Once, mpsc};
use std::time::Duration;

pub(crate) use alo::testing::{Collector, TestMessage, Topic};
pub(crate) use alo::{AloStream, Control, Error, ErrorKind, Message};
use alo_schema::Decode;
pub(crate) use alo_schema::{Format, Registry, RegistryBuilder, Schema, SchemaStream, Subject};
pub(crate) use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub(crate) use crate::mock::{Ending, Mock, Reply};

pub(crate) const LONG: &str = r#""long""#;

/// It passes only where a test [skips](skip) that far.
pub(crate) const REQUEST_TIMEOUT: Duration = secs(3600);

/// Longer than any wait between two tries.
pub(crate) const BACKOFF: Duration = secs(61);

pub(crate) const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// Moves the clock on, and fires each timer on the way.
///
/// The clock cannot stay paused, since it would then jump whenever all tasks wait for a socket.
pub(crate) async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

/// While it lives, the clock moves only by [`advance`](Self::advance), and sockets still work.
pub(crate) struct Frozen {
    /// The paused clock does not jump for as long as a blocking task runs.
    _blocking: mpsc::Sender<()>,
}

impl Frozen {
    pub(crate) fn new() -> Self {
        let (done, is_done) = mpsc::channel();
        tokio::task::spawn_blocking(move || is_done.recv_timeout(secs(60)));
        tokio::time::pause();
        Self { _blocking: done }
    }

    pub(crate) async fn advance(&self, millis: u64) {
        tokio::time::advance(Duration::from_millis(millis)).await;
    }

    pub(crate) async fn until(&self, condition: impl Fn() -> bool) {
        let began = std::time::Instant::now();
        while !condition() {
            assert!(began.elapsed() < secs(60), "it has stalled");
            tokio::task::yield_now().await;
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        tokio::time::resume();
    }
}

/// Turns a stall into a failure.
pub(crate) async fn in_time<F: Future>(future: F) -> F::Output {
    let result = tokio::time::timeout(secs(60), future).await;
    result.expect("it has stalled")
}

pub(crate) async fn until(condition: impl Fn() -> bool) {
    in_time(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await;
}

pub(crate) fn framed(id: i32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

/// An Avro `long` below 64, which takes one byte.
pub(crate) fn long(id: i32, n: u8) -> TestMessage {
    TestMessage::new(framed(id, &[n * 2]))
}

/// A message for each id, whose numbers count from 0.
pub(crate) fn numbered(ids: &[i32]) -> Vec<TestMessage> {
    Vec::from_iter(ids.iter().zip(0..).map(|(id, n)| long(*id, n)))
}

pub(crate) fn number(message: &TestMessage) -> i64 {
    i64::from(message.payload().unwrap()[5] / 2)
}

pub(crate) fn numbers(messages: Vec<TestMessage>) -> Vec<i64> {
    messages.iter().map(number).collect()
}

/// A topic that stays open, with [`numbered`] messages.
pub(crate) fn open(ids: &[i32]) -> Topic<TestMessage> {
    let topic = Topic::new();
    numbered(ids).into_iter().for_each(|it| topic.send(it));
    topic
}

pub(crate) trait Longs: AloStream<Value: Message> + Sized {
    fn longs(self, registry: &Registry) -> Decode<Self, i64, i64> {
        self.decode(registry, Format::avro())
    }
}

impl<S: AloStream<Value: Message>> Longs for S {}

/// Reads a 7 that was written with this id.
pub(crate) async fn read(registry: &Registry, id: i32) -> Result<i64, Error> {
    let reader = registry.reader(Format::avro());
    Ok(in_time(reader.value(&long(id, 7))).await?.unwrap())
}

/// A pipeline on a task of its own.
pub(crate) struct Running<T> {
    pub(crate) control: Control,
    pub(crate) out: Collector<T>,
    pub(crate) task: JoinHandle<Result<(), Error>>,
}

pub(crate) fn start<S>(stream: S) -> Running<S::Value>
where
    S: AloStream<Value: Send> + Send + 'static,
{
    let out = Collector::new();
    // As long, so that a stop which waits for the registry stalls, and is not cut off.
    let pipeline = stream.forward(out.clone()).drain_timeout(REQUEST_TIMEOUT);
    Running {
        control: pipeline.control(),
        out,
        task: tokio::spawn(pipeline),
    }
}

impl<T: Clone> Running<T> {
    /// All that came out.
    pub(crate) async fn end(self) -> Result<Vec<T>, Error> {
        in_time(self.task).await.unwrap()?;
        Ok(self.out.values())
    }

    pub(crate) fn waiting_for(&self) -> Vec<String> {
        self.control.health().waiting_for().to_vec()
    }

    /// Asks for a stop, and lets the time pass that a stop gives the registry.
    pub(crate) async fn stop(&self) {
        self.control.stop();
        skip(secs(2)).await;
    }
}

#[track_caller]
pub(crate) fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

thread_local!(static LINES: RefCell<Vec<u8>> = RefCell::default());

/// All that this thread logs, at any level.
pub(crate) struct Log;

impl Log {
    pub(crate) fn capture() -> Self {
        // With a subscriber for each thread, one that has none can turn a call site off for all.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let format = tracing_subscriber::fmt().with_ansi(false).without_time();
            let format = format.with_max_level(tracing::Level::TRACE);
            format.with_writer(|| Self).init();
        });
        LINES.take();
        Self
    }

    pub(crate) fn text(&self) -> String {
        LINES.with_borrow(|lines| String::from_utf8_lossy(lines).into_owned())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let text = self.text();
        let ours = text.lines().filter(|it| it.contains("WARN alo_schema"));
        ours.map(str::to_owned).collect()
    }

    /// The first warning, once there is one.
    pub(crate) async fn warning(&self) -> String {
        until(|| !self.warnings().is_empty()).await;
        self.warnings().remove(0)
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
