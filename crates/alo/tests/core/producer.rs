//! `Producer`, over a sink whose confirms, failures and reconnects the test decides.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use alo::adapter::{Ticket, Transport, start_producer};
use alo::{Outcome, Producer};
use futures::future::{join_all, try_join_all};
use futures::{FutureExt, Sink, SinkExt};
use parking_lot::Mutex;

use crate::support::*;

/// A message is a number, which is also its size and its receipt. Taking `POISON` fails the sink.
#[derive(Clone, Default)]
pub(crate) struct Broker {
    held: Arc<Mutex<Vec<Alo<u64>>>>,
    taken: Arc<Mutex<Vec<u64>>>,
    is_down: Arc<AtomicBool>,
    is_closed: Arc<AtomicBool>,
    flushing: Arc<futures::task::AtomicWaker>,
    /// Lives as long as the first sink does.
    sink: Arc<Mutex<Weak<()>>>,
    _as_sink: Arc<()>,
}

pub(crate) const POISON: u64 = 13;

impl Broker {
    pub(crate) fn producer(&self, messages: usize, bytes: usize) -> Producer<u64, u64> {
        let _as_sink = Arc::new(());
        *self.sink.lock() = Arc::downgrade(&_as_sink);
        let sink = Self {
            _as_sink,
            ..self.clone()
        };
        let (producer, task) = start_producer(self.clone(), sink, messages, bytes, None);
        tokio::spawn(task);
        producer
    }

    pub(crate) fn taken(&self) -> Vec<u64> {
        self.taken.lock().clone()
    }

    pub(crate) fn has_sink(&self) -> bool {
        self.sink.lock().strong_count() > 0
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Settles a message that the sink has been given, and lets all that follows happen.
    pub(crate) async fn settle(&self, n: u64, how: fn(Alo<u64>)) {
        idle().await;
        let message = self
            .held
            .lock()
            .extract_if(.., |it| *it.value() == n)
            .next();
        how(message.expect("the sink has it"));
        self.flushing.wake();
        idle().await;
    }

    pub(crate) async fn confirm(&self, numbers: impl IntoIterator<Item = u64>) {
        for n in numbers {
            self.settle(n, Alo::ack).await;
        }
    }
}

pub(crate) fn refuse(message: Alo<u64>) {
    message.nack("refused");
}

impl Sink<Alo<u64>> for Broker {
    type Error = &'static str;

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        Poll::Ready(Ok(()))
    }

    fn start_send(self: Pin<&mut Self>, mut message: Alo<u64>) -> Result<(), &'static str> {
        let n = *message.value();
        if message.as_ack_mut().start() {
            self.taken.lock().push(n);
            self.held.lock().push(message);
        } else {
            message.release();
        }
        (n != POISON).then_some(()).ok_or("the sink broke")
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        self.flushing.register(cx.waker());
        match self.held.lock().is_empty() {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), &'static str>> {
        let is_closed = Arc::clone(&self.is_closed);
        (self.poll_flush(cx)).map_ok(|()| is_closed.store(true, Relaxed))
    }
}

impl Transport for Broker {
    type Outgoing = u64;
    type Receipt = u64;
    type Sink = Self;

    const SYSTEM: &'static str = "test";

    fn size(n: &u64) -> usize {
        *n as usize
    }

    fn set_header(_: &mut u64, _: &str, _: &[u8]) {}

    async fn reconnect(&mut self) -> Result<Self, Error> {
        match self.is_down.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Connect, "no broker")),
            false => Ok(self.clone()),
        }
    }

    fn start_send(&mut self, sink: &mut Self, n: u64, ticket: Ticket<u64>) -> Result<(), Error> {
        let ack = ticket.into_ack(move |outcome| match outcome {
            Outcome::Acked => Ok(n),
            _ => Err(Error::new(ErrorKind::Sink, "not its fault")),
        });
        let sent = sink.start_send_unpin(Alo::from_parts(n, ack));
        sent.map_err(|error| Error::wrap(ErrorKind::Sink, error))
    }
}

pub(crate) const ANY: usize = usize::MAX;

#[tokio::test(start_paused = true)]
async fn a_full_queue_holds_sends_back_by_count_or_by_size_in_the_order_of_the_calls() {
    for (messages, bytes) in [(2, ANY), (ANY, 10)] {
        let broker = Broker::default();
        let producer = broker.producer(messages, bytes);
        let sends = [4, 5, 6, 1].map(|n| producer.send(n));
        idle().await;
        assert_eq!(broker.taken(), [4, 5]);
        broker.confirm([5, 4, 1, 6]).await;
        assert_eq!(broker.taken(), [4, 5, 6, 1]);
        assert_eq!(in_time(try_join_all(sends)).await.unwrap(), [4, 5, 6, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_send_is_written_if_it_had_room_and_holds_up_nothing_if_not() {
    let broker = Broker::default();
    let producer = broker.producer(ANY, 10);
    drop(producer.send(5));
    let (large, small) = (producer.send(9), producer.send(1));
    drop(large);
    broker.confirm([1, 5]).await;
    assert_eq!(
        (in_time(small).await.unwrap(), broker.taken()),
        (1, vec![5, 1])
    );
    let error = in_time(producer.close()).await.unwrap_err().to_string();
    assert!(
        error.starts_with("1 send failed: the send was dropped"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn close_waits_for_every_send_and_reports_the_failures_that_nobody_has_seen() {
    let broker = Broker::default();
    let producer = broker.producer(1, ANY);
    let [seen, dropped, unseen, good] = [1, 2, 3, 4].map(|n| producer.send(n));
    let mut closing = Box::pin(producer.close());
    assert!((&mut closing).now_or_never().is_none());
    let late = in_time(producer.clone().send(5)).await.unwrap_err();
    assert_eq!(late.to_string(), "the producer is closed");

    broker.settle(1, refuse).await;
    assert_eq!(in_time(seen).await.unwrap_err().to_string(), "refused");
    broker.settle(2, Alo::release).await;
    drop(dropped);
    broker.settle(3, refuse).await;
    assert!((&mut closing).now_or_never().is_none());
    broker.confirm([4]).await;
    let error = in_time(closing).await.unwrap_err().to_string();
    assert_eq!(error, "2 sends failed, and the first: not its fault");
    assert!(broker.is_closed() && unseen.await.is_err() && good.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_clone_closes_it_once_all_is_written() {
    let broker = Broker::default();
    let producer = broker.producer(1, ANY);
    let sends = [1, 2].map(|n| producer.clone().send(n));
    drop(producer);
    broker.confirm([1]).await;
    assert!(!broker.is_closed());
    broker.confirm([2]).await;
    assert!(broker.is_closed());
    assert_eq!(in_time(try_join_all(sends)).await.unwrap(), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_sink_is_replaced_once_all_of_its_messages_are_settled() {
    let broker = Broker::default();
    let producer = broker.producer(ANY, ANY);
    let [poison, next] = [POISON, 1].map(|n| producer.send(n));
    sleep(HOUR).await;
    assert_eq!(broker.taken(), [POISON]);
    broker.settle(POISON, Alo::release).await;
    sleep(secs(1)).await;
    broker.confirm([1]).await;
    assert!(in_time(poison).await.is_err() && in_time(next).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn sends_fail_while_no_new_sink_can_be_made_and_later_ones_try_again() {
    let broker = Broker::default();
    let producer = broker.producer(1, ANY);
    broker.is_down.store(true, Relaxed);
    let sends = [POISON, 1, 2].map(|n| producer.send(n));
    broker.settle(POISON, Alo::release).await;
    let errors = in_time(join_all(sends)).await.into_iter();
    let kinds: Vec<_> = errors.map(|result| result.unwrap_err().kind()).collect();
    assert_eq!(
        kinds,
        [ErrorKind::Sink, ErrorKind::Connect, ErrorKind::Connect]
    );

    broker.is_down.store(false, Relaxed);
    let send = producer.send(3);
    sleep(secs(1)).await;
    broker.confirm([3]).await;
    assert_eq!(in_time(send).await.unwrap(), 3);
    in_time(producer.close()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn no_send_is_left_waiting_when_the_task_is_dropped() {
    let broker = Broker::default();
    let (producer, task) = start_producer(broker.clone(), broker, 1, ANY, None);
    let sends = [1, 2].map(|n| producer.send(n));
    drop(task);
    assert!(in_time(producer.close()).await.is_err());
    for result in in_time(join_all(sends)).await {
        assert!(result.unwrap_err().to_string().contains("task has ended"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_of_many_tasks_keeps_its_order_and_gets_its_own_receipts() {
    let broker = Collector::new();
    let producer = broker.producer(|position| position as usize);
    let task = |task| {
        let producer = producer.clone();
        tokio::spawn(async move {
            let sends = (0..3000).map(|n| producer.send((task, n)));
            try_join_all(sends).await.unwrap()
        })
    };
    let receipts = try_join_all((0..4).map(task)).await.unwrap();
    let written = broker.values();
    for (task, receipts) in receipts.into_iter().enumerate() {
        assert!(receipts.is_sorted());
        let found = receipts.into_iter().map(|position| written[position]);
        assert!(found.eq((0..3000).map(|n| (task, n))));
    }
}
