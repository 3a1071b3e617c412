//! The task that keeps a source connected, whatever its stream does.

use std::future::poll_fn;
use std::sync::Arc;

use alo::adapter::{Link, Status};
use alo::{Error, ErrorKind, Watch};
use futures::future::try_join_all;
use lapin::types::ShortString;
use lapin::{Connection, Consumer};
use tokio::time::sleep_until;

use super::channel::QueueChannel;
use super::lane::Lane;
use super::policy::Policy;
use super::tenure::Tenure;
use super::{Shared, Tenures};
use crate::SYSTEM;
use crate::connection::{self, Connector, Fault, Pacer};

/// What a source reads, and how.
pub(super) struct Plan {
    pub(super) connector: Connector,
    pub(super) queues: Vec<(ShortString, Arc<Policy>)>,
    pub(super) dead_letter: Option<ShortString>,
    pub(super) prefetch: u16,
}

/// A connection, and a channel for each queue of the plan.
pub(super) type Session = (Arc<Connection>, Vec<(QueueChannel, Option<Consumer>)>);

impl Plan {
    pub(super) async fn connect(
        &self,
        connector: &Connector,
        subscribe: bool,
    ) -> Result<Session, Fault> {
        let set_up = |connection: Arc<Connection>| async move {
            if let Some(queue) = &self.dead_letter {
                let found = QueueChannel::open(&connection, queue.clone(), 1).await;
                found.map_err(|fault| fault.context("the dead-letter queue"))?;
            }
            let mut lanes = Vec::new();
            for (queue, _) in &self.queues {
                let channel = QueueChannel::open(&connection, queue.clone(), self.prefetch).await?;
                lanes.push((channel, None));
            }
            // Only now, since each failed attempt would count against a delivery limit.
            for (channel, consumer) in lanes.iter_mut().filter(|_| subscribe) {
                *consumer = Some(channel.subscribe().await?);
            }
            Ok(lanes)
        };
        connector.connect(set_up).await
    }
}

pub(super) struct Driver {
    plan: Plan,
    source: Arc<Shared>,
    tenures: Tenures,
    /// How the source closes when this is dropped, which a runtime's shutdown may do at any time.
    result: Result<(), Error>,
}

impl Driver {
    pub(super) fn spawn(plan: Plan, source: Arc<Shared>, tenures: Tenures, session: Session) {
        let ended = Error::new(ErrorKind::Source, "the RabbitMQ source's task has ended");
        let driver = Self {
            plan,
            source,
            tenures,
            result: Err(ended),
        };
        driver.begin_tenures();
        tokio::spawn(driver.drive(session));
    }

    async fn drive(mut self, session: Session) {
        let late = || commit_failed(Fault::passing("the broker did not answer in time"));
        self.result = tokio::select! {
            result = self.run(session) => result,
            () = deadline(&self.source.link) => Err(late()),
        };
        drop(self);
    }

    /// They begin before their channels do, so that a window knows of queues that it must wait for.
    fn begin_tenures(&self) {
        let begin =
            |(queue, policy): &(ShortString, _)| Tenure::new(&self.source, queue.as_str(), policy);
        let fresh = self.plan.queues.iter().map(begin).collect();
        let old = std::mem::replace(&mut *self.tenures.lock(), fresh);
        old.iter().for_each(|tenure| tenure.end());
    }

    async fn run(&self, mut session: Session) -> Result<(), Error> {
        let link = &self.source.link;
        let mut pacer = self.plan.connector.pacer();
        loop {
            let (connection, channels) = session;
            let tenures = self.tenures.lock().clone();
            let lanes = (channels.into_iter().zip(tenures)).map(|((channel, consumer), tenure)| {
                Lane::new(channel, consumer, tenure, link.clone()).run()
            });
            let Err(fault) = try_join_all(lanes).await else {
                connection::close(&connection).await;
                self.close_publisher().await;
                return Ok(());
            };
            if link.intake_ended() {
                return Err(commit_failed(fault));
            }
            link.set_status(Status::Connecting);
            let had_deliveries = (self.tenures.lock().iter())
                .any(|tenure| tenure.change(|state| state.ledger.last_tag() > 0));
            // Acks are not confirmed, so nobody knows which of them arrived before the loss.
            let stopped = match had_deliveries {
                true => Err(fault.clone()),
                false => Ok(()),
            };
            self.begin_tenures();
            session = tokio::select! {
                session = self.reconnect(connection, fault, &mut pacer) => {
                    session.map_err(|fault| fault.into_error(ErrorKind::Source))?
                }
                () = intake_ended(link) => return stopped.map_err(commit_failed),
            };
            link.set_status(Status::Running);
        }
    }

    async fn reconnect(
        &self,
        lost: Arc<Connection>,
        mut fault: Fault,
        pacer: &mut Pacer,
    ) -> Result<Session, Fault> {
        // If only the consumer or channel ended, its queue may have been deleted, and declaring
        // that anew would hide the loss.
        let connector = match lost.status().connected() {
            true => self.plan.connector.without_topology(),
            false => self.plan.connector.clone(),
        };
        // First, so that what its other channels hold is back in order before we read on.
        connection::close(&lost).await;
        loop {
            pacer.wait(fault).await?;
            let subscribe = self.source.is_polled() && !self.source.link.is_paused();
            fault = match self.plan.connect(&connector, subscribe).await {
                Ok(session) => {
                    pacer.reconnected();
                    return Ok(session);
                }
                Err(fault) => fault,
            };
        }
    }

    /// A courtesy to the broker's log: no original is acked from here on.
    async fn close_publisher(&self) {
        let publisher = &self.source.publisher;
        if publisher.is_idle() {
            let _ = poll_fn(|cx| publisher.poll_close(cx)).await;
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let tenures = std::mem::take(&mut *self.tenures.lock());
        tenures.iter().for_each(|tenure| tenure.end());
        self.source.link.close(self.result.clone());
        self.source.publisher.abandon();
    }
}

fn commit_failed(fault: Fault) -> Error {
    metrics::counter!("alo_commit_failures_total", "system" => SYSTEM).increment(1);
    let what = "the last acks may not have reached RabbitMQ, so finished messages may come again";
    fault.context(what).into_error(ErrorKind::Commit)
}

async fn intake_ended(link: &Link) {
    let mut watch = Watch::new().lifecycle(&link.control());
    while !link.intake_ended() {
        watch.changed().await;
    }
}

/// Resolves when the drain's time is up.
async fn deadline(link: &Link) {
    let mut watch = Watch::new().lifecycle(&link.control());
    loop {
        match link.drain() {
            None => watch.changed().await,
            Some(drain) => tokio::select! {
                () = sleep_until(drain.deadline()) => return,
                () = watch.changed() => {}
            },
        }
    }
}
