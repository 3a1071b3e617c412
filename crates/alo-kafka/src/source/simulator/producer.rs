//! A model of a source's transactional producers, and the network between them and the cluster.

use std::cell::RefCell;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use alo::Alo;
use futures::Sink;

use super::cluster::{Cluster, Safeguard};
use super::coordinator::{Call, Output, Producer, TIMEOUT};
use crate::Outgoing;
use crate::client::{Code, Commit, Failure, Identity};
use crate::sink::{Producers, Report};

pub(super) const DEAD_LETTERS: &str = "dead";

/// The records that a client has not heard of yet.
type Queue = Rc<RefCell<Vec<Alo<Outgoing>>>>;

#[derive(Default)]
pub(super) struct Writer(Queue);

pub(super) struct Model {
    cluster: Rc<RefCell<Cluster>>,
    pub(super) producer: Producer,
    queue: Queue,
    /// With when it arrives.
    call: Option<(Duration, Call)>,
    report: Option<(Duration, Report<Writer>)>,
}

impl Model {
    pub(super) fn start(id: u32, cluster: &Rc<RefCell<Cluster>>) -> (Self, Writer) {
        let epoch = cluster.borrow_mut().transact((id, 0), Call::Init).unwrap();
        let writer = Writer::default();
        let model = Self {
            cluster: Rc::clone(cluster),
            producer: (id, epoch),
            queue: Rc::clone(&writer.0),
            call: None,
            report: None,
        };
        (model, writer)
    }

    fn call(&mut self, call: Call) {
        let is_free = self.call.is_none() && self.report.is_none();
        assert!(is_free, "two steps at once");
        self.call = Some((self.cluster.borrow_mut().arrival(), call));
    }

    /// A request that is given up on may arrive all the same, even after its successors.
    fn send(&self, call: Call, is_offline: bool, cluster: &mut Cluster) -> Result<u32, Failure> {
        if !is_offline && !cluster.mishap() {
            return cluster.transact(self.producer, call);
        }
        if cluster.rng.bool() {
            let at = cluster.now + TIMEOUT.mul_f64(2.0 * cluster.rng.f64().powi(3));
            cluster.coordinator.late.push((at, self.producer, call));
        }
        Err(Failure::new(Code::Other, "timed out"))
    }

    /// What the client's own threads do.
    pub(super) fn work(&mut self, is_offline: bool) {
        let shared = Rc::clone(&self.cluster);
        let cluster = &mut *shared.borrow_mut();
        for message in self.queue.take() {
            match is_offline || cluster.is_stormy && cluster.one_in(3) {
                true => self.queue.borrow_mut().push(message),
                false => self.write(message, cluster),
            }
        }
        while let Some((_, call)) = self.call.take_if(|(at, _)| *at <= cluster.now) {
            let report = match (self.send(call.clone(), is_offline, cluster), call) {
                (Ok(_), Call::Offsets(..)) => {
                    self.call = Some((cluster.arrival(), Call::End { commits: true }));
                    continue;
                }
                (Ok(epoch), Call::Init) => {
                    let writer = Writer::default();
                    (self.producer.1, self.queue) = (epoch, Rc::clone(&writer.0));
                    Ok(Some(writer))
                }
                (result, _) => result.map(|_| None),
            };
            self.report = Some((cluster.arrival(), report));
        }
    }

    fn write(&self, message: Alo<Outgoing>, cluster: &mut Cluster) {
        let (record, ack) = message.into_parts();
        let id = usize::from_le_bytes(record.key.as_deref().unwrap().try_into().unwrap());
        let output = match record.topic() {
            DEAD_LETTERS => Output::DeadLetter,
            part => Output::Part(part.parse().unwrap()),
        };
        if cluster.without != Some(Safeguard::Marks) {
            ack.mark_written();
        }
        match self.send(Call::Write(id, output), false, cluster) {
            Ok(_) => ack.ack(),
            Err(_) => ack.release(),
        }
    }

    /// The process ends. A commit that has left it may still arrive, and so may records.
    pub(super) fn vanish(&mut self) {
        let (cluster, id) = (&mut *self.cluster.borrow_mut(), self.producer.0);
        let late = &mut cluster.coordinator.late;
        late.extend((self.call.take()).map(|(at, call)| (at, self.producer, call)));
        // To the next process with this id, that would be a twin.
        late.retain(|(_, (of, _), call)| *of != id || !matches!(call, Call::Init));
        self.queue.take().into_iter().for_each(Alo::release);
    }
}

impl Producers for Model {
    type Writer = Writer;

    fn commit(&mut self, commits: Vec<Commit>, member: Identity) {
        assert!(self.queue.borrow().is_empty(), "a commit beside a write");
        self.call(Call::Offsets(commits, member));
    }

    fn abort(&mut self, _: Option<Writer>) {
        self.queue.take().into_iter().for_each(Alo::release);
        self.call(Call::End { commits: false });
    }

    fn renew(&mut self) {
        self.call(Call::Init);
    }

    fn next_report(&mut self) -> Option<Report<Writer>> {
        let now = self.cluster.borrow().now;
        Some(self.report.take_if(|(at, _)| *at <= now)?.1)
    }
}

impl Sink<Alo<Outgoing>> for Writer {
    type Error = Infallible;

    fn poll_ready(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        match self.0.borrow().len() {
            0..8 => Poll::Ready(Ok(())),
            _ => Poll::Pending,
        }
    }

    fn start_send(self: Pin<&mut Self>, message: Alo<Outgoing>) -> Result<(), Infallible> {
        self.0.borrow_mut().push(message);
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        unreachable!("the pipeline's model never flushes")
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        unreachable!("a door never closes its writer")
    }
}
