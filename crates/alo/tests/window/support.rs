//! Events are their own times, in seconds since 1970.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alo::adapter::{Acknowledger, Assignment, Intake, Link};
use alo::window::{Builder, Window};
use alo::{Ack, Alo, AloStream, Control, Outcome, Partition};
use tokio::time::Instant;

/// A result: its start, its sorted events, and whether it is partial.
pub(crate) type Seen = (i64, Vec<i64>, bool);

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn at(second: i64) -> SystemTime {
    match second < 0 {
        true => UNIX_EPOCH - secs(second.unsigned_abs()),
        false => UNIX_EPOCH + secs(second.unsigned_abs()),
    }
}

pub(crate) fn second_of(time: SystemTime) -> i64 {
    (time.duration_since(UNIX_EPOCH)).map_or_else(
        |before| -(before.duration().as_secs() as i64),
        |after| after.as_secs() as i64,
    )
}

/// A time of day that shows `second` now, and follows tokio's clock.
pub(crate) fn clock_from(second: i64) -> impl FnMut() -> SystemTime + Send + 'static {
    let began = Instant::now();
    move || at(second) + began.elapsed()
}

/// On a paused clock, takes this long without yielding, as a computation does.
pub(crate) fn block_for(time: Duration) {
    // The clock moves at the first poll.
    let _ = futures::FutureExt::now_or_never(tokio::time::advance(time));
}

/// Windows of 10 s in event time.
pub(crate) fn tens<S: AloStream<Value = i64>>(stream: S) -> Builder<S, i64> {
    stream.window(secs(10)).time(|second| at(*second))
}

pub(crate) fn seen<K>(window: &Window<Vec<Arc<i64>>, K>) -> Seen {
    let mut events: Vec<_> = window.value().iter().map(|event| **event).collect();
    events.sort_unstable();
    assert_eq!(events.len(), window.count());
    (second_of(window.start()), events, window.is_partial())
}

pub(crate) fn whole(start: i64, events: &[i64]) -> Seen {
    (start, events.to_vec(), false)
}

pub(crate) fn partial(start: i64, events: &[i64]) -> Seen {
    (start, events.to_vec(), true)
}

/// The results that come within `millis`, unsettled.
pub(crate) async fn take<S: AloStream + Unpin>(stream: &mut S, millis: u64) -> Vec<Alo<S::Value>> {
    let deadline = Instant::now() + Duration::from_millis(millis);
    let mut results = Vec::new();
    while let Ok(next) = tokio::time::timeout_at(deadline, stream.recv()).await {
        let Some(result) = next.unwrap() else { break };
        results.push(result);
    }
    results
}

/// The results that come within `millis`, each acked at once.
pub(crate) async fn watch<S, K>(stream: &mut S, millis: u64) -> Vec<Seen>
where
    S: AloStream<Value = Window<Vec<Arc<i64>>, K>> + Unpin,
{
    let deadline = Instant::now() + Duration::from_millis(millis);
    let mut results = Vec::new();
    while let Ok(next) = tokio::time::timeout_at(deadline, stream.recv()).await {
        let Some(result) = next.unwrap() else { break };
        results.push(seen(result.value()));
        result.ack();
    }
    results
}

pub(crate) fn sorted(mut events: Vec<i64>) -> Vec<i64> {
    events.sort_unstable();
    events
}

/// A broker whose every report is up to the test.
pub(crate) struct Broker {
    pub(crate) link: Link,
    inbox: Arc<Mutex<Inbox>>,
}

#[derive(Default)]
struct Inbox {
    messages: VecDeque<Alo<i64>>,
    waker: Option<Waker>,
}

pub(crate) struct BrokerSource {
    intake: Intake,
    inbox: Arc<Mutex<Inbox>>,
}

struct Delivery {
    assignment: Assignment,
    retry: bool,
}

impl Broker {
    pub(crate) fn new() -> (Self, BrokerSource) {
        let (link, intake) = Link::new();
        link.close(Ok(()));
        let inbox = Arc::<Mutex<Inbox>>::default();
        let source = BrokerSource {
            intake,
            inbox: Arc::clone(&inbox),
        };
        (Self { link, inbox }, source)
    }

    /// A queue that is read from its start, and has a backlog until the test says otherwise.
    pub(crate) fn assign(&self, name: &str) -> Assignment {
        let assignment = self.link.assign(Partition::of_queue("test", name));
        assignment.set_from_start();
        assignment
    }

    pub(crate) fn deliver(&self, assignment: &Assignment, events: impl IntoIterator<Item = i64>) {
        (events.into_iter()).for_each(|event| self.push(assignment, event, false));
    }

    pub(crate) fn push(&self, assignment: &Assignment, event: i64, retry: bool) {
        let assignment = assignment.clone();
        let ack = Ack::new(Arc::new(Delivery { assignment, retry }), 0);
        let mut inbox = self.inbox.lock().unwrap();
        inbox.messages.push_back(Alo::from_parts(event, ack));
        inbox.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Acknowledger for Delivery {
    fn settle(&self, _: u64, _: Outcome) {}

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }

    fn is_retry(&self, _: u64) -> bool {
        self.retry
    }
}

impl AloStream for BrokerSource {
    type Value = i64;

    fn poll_recv(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<i64>>> {
        if !ready!(self.intake.poll_open(cx)) {
            return Poll::Ready(None);
        }
        let mut inbox = self.inbox.lock().unwrap();
        inbox.waker = Some(cx.waker().clone());
        (inbox.messages.pop_front()).map_or(Poll::Pending, |message| Poll::Ready(Some(message)))
    }

    fn control(&self) -> Control {
        self.intake.control()
    }
}

pub(crate) fn send(topic: &alo::testing::Topic<i64>, partition: i32, events: &[i64]) {
    (events.iter()).for_each(|event| topic.send_to(partition, *event));
}
