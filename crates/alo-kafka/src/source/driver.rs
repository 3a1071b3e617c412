//! The thread behind one consumer. Nothing in its loop waits for the pipeline or for a broker.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use alo::adapter::Status;
use alo::{Error, ErrorKind, Live, Rate, Watch};

use super::builder::Options;
use super::catch_up::CatchUp;
use super::committer::Committer;
use super::handoff::Handoff;
use super::membership::Membership;
use super::partition::Partitions;
use super::reading::Reading;
use super::rebalance::Rebalance;
use super::subscription::Subscription;
use super::tracker::Member;
use crate::cluster::MAX_EVENTS;
use crate::ffi::{Consumer, Event, Failure};
use crate::{KafkaSink, background};

/// How often figures are reported, and commits and lookups are considered.
const TICK: Duration = Duration::from_millis(100);

/// How often to look while waiting for acks, which ring no bell.
pub(super) const IMPATIENT: Duration = Duration::from_millis(2);

pub(super) struct Parts {
    pub(super) consumer: Consumer,
    pub(super) member: Arc<Member>,
    pub(super) handoff: Arc<Handoff>,
    pub(super) subscription: Arc<Subscription>,
    pub(super) topics: Vec<String>,
    pub(super) options: Options,
    pub(super) starts_at_earliest: bool,
    pub(super) shaping_rate: Option<Live<Rate>>,
    pub(super) catch_up: Option<CatchUp>,
    pub(super) writer: Option<KafkaSink>,
}

pub(super) struct Driver {
    pub(super) consumer: Consumer,
    pub(super) member: Arc<Member>,
    pub(super) subscription: Arc<Subscription>,
    pub(super) options: Options,
    pub(super) starts_at_earliest: bool,
    pub(super) partitions: Partitions,
    pub(super) rebalances: VecDeque<Rebalance>,
    pub(super) committer: Committer,
    pub(super) membership: Membership,
    pub(super) writer: Option<KafkaSink>,
    /// Whether the source has been stopped, has failed or is exhausted.
    pub(super) ending: bool,
    /// Whether a rebalance took partitions during the ending before they could be committed.
    pub(super) left_uncommitted: bool,
    reading: Reading,
    pub(super) catch_up: Option<CatchUp>,
    watch: Watch,
    ticked_at: Instant,
}

impl Driver {
    pub(super) fn new(parts: Parts) -> Self {
        let options = parts.options;
        Self {
            watch: Watch::new().lifecycle(&parts.member.link.control()),
            consumer: parts.consumer,
            member: parts.member,
            membership: Membership::new(Arc::clone(&parts.subscription), parts.topics),
            subscription: parts.subscription,
            options,
            starts_at_earliest: parts.starts_at_earliest,
            partitions: Partitions::default(),
            rebalances: VecDeque::new(),
            committer: Committer::new(options.commit_interval, options.remember_acks),
            writer: parts.writer,
            ending: false,
            left_uncommitted: false,
            reading: Reading::new(parts.handoff, parts.shaping_rate),
            catch_up: parts.catch_up,
            ticked_at: Instant::now(),
        }
    }

    pub(super) fn run(mut self) {
        let member = Arc::clone(&self.member);
        let waker = Waker::from(Arc::clone(&member.doorbell));
        let served = catch_unwind(AssertUnwindSafe(|| {
            let cx = &mut Context::from_waker(&waker);
            self.tick();
            while !self.is_drained() {
                let rest = self.step(cx);
                if !rest.is_zero() {
                    member.doorbell.sleep(rest);
                }
            }
            self.close(cx);
        }));
        if served.is_err() {
            member.outbox.close();
            member.link.close(Err(background::panicked()));
        }
    }

    /// Does what can be done now, and returns how long there is nothing to do.
    pub(super) fn step(&mut self, cx: &mut Context<'_>) -> Duration {
        if self.watch.has_changed(cx) {
            self.ending = self.member.link.control().end().is_some();
        }
        self.serve_events();
        self.send_writes(cx);
        let rebalancing = self.rebalance();
        let impatient = self.or_fail(rebalancing) | self.ending;
        let (mut rewinding, mut rest) = (false, TICK);
        if !self.ending {
            let read = self.read();
            (rewinding, rest) = self.or_fail(read);
        }
        if self.ticked_at.elapsed() >= TICK {
            self.tick();
        }
        self.member.link.set_status(match self.membership.status() {
            // A partition has no assignment while it rewinds, and windows must wait for it.
            Status::Running if rewinding => Status::Rebalancing,
            other => other,
        });
        rest.min(match impatient || rewinding {
            true => IMPATIENT,
            false => TICK.saturating_sub(self.ticked_at.elapsed()),
        })
    }

    fn serve_events(&mut self) {
        for _ in 0..MAX_EVENTS {
            let Some(event) = self.consumer.next_event() else {
                return;
            };
            match event {
                Event::Assign(given) => {
                    self.membership.rebalancing();
                    (self.rebalances).push_back(Rebalance::Given(given, Instant::now()));
                }
                Event::Revoke(revoked) => self.rebalances.push_back(Rebalance::Asked(revoked)),
                Event::Committed(result, answers) => {
                    self.committer
                        .answered(result, &answers, &mut self.partitions);
                }
                Event::Error(failure) => {
                    let fatal = self.consumer.client().fatal_failure();
                    if fatal.is_none() && self.membership.survives(&failure) {
                        self.subscription.kafka.log(4, &failure.text);
                    } else {
                        let error =
                            self.failed("the Kafka consumer failed", &fatal.unwrap_or(failure));
                        self.member.link.fail(error);
                    }
                }
                Event::Log(level, text) => self.subscription.kafka.log(level, &text),
                Event::Other => {}
            }
        }
        // The client rings only for a queue that was empty.
        self.member.doorbell.ring();
    }

    fn send_writes(&mut self, cx: &mut Context<'_>) {
        if let Some(writer) = &mut self.writer
            && let Err(error) = self.member.outbox.pump(writer, cx)
        {
            self.member.link.fail(error);
            self.member.outbox.close();
            self.writer = None;
        }
    }

    fn is_flowing(&self) -> bool {
        !self.reading.handoff.is_full() && !self.member.outbox.is_backed_up()
    }

    /// Returns whether a rewind is waiting, and how long there is nothing to read.
    fn read(&mut self) -> Result<(bool, Duration), Error> {
        let kafka = &self.subscription.kafka;
        let failed = |failure| {
            kafka.error(
                ErrorKind::Source,
                "cannot move within a partition",
                &failure,
            )
        };
        let Options {
            revoke_grace,
            remember_acks,
            ..
        } = self.options;
        let mut rewinding = false;
        for held in &mut self.partitions.0 {
            rewinding |= held
                .rewind(&self.consumer, revoke_grace, remember_acks)
                .map_err(failed)?;
        }
        // Before the read too, or a backlog would take all the room from the records that wait.
        (self.reading)
            .release_waiting(&self.consumer, &mut self.partitions)
            .map_err(failed)?;
        let more = self.is_flowing()
            && self.reading.read(
                &self.consumer,
                &mut self.partitions,
                |partition, failure| {
                    let survives = self.membership.survives(&failure);
                    let error = kafka.error(
                        ErrorKind::Source,
                        &format!("cannot read {partition}"),
                        &failure,
                    );
                    match survives {
                        true => tracing::warn!(%error, "trying again"),
                        false => self.member.link.fail(error),
                    }
                    survives
                },
            );
        let wait = (self
            .reading
            .release_waiting(&self.consumer, &mut self.partitions))
        .map_err(failed)?;
        Ok((rewinding, if more { Duration::ZERO } else { wait }))
    }

    fn tick(&mut self) {
        let last = std::mem::replace(&mut self.ticked_at, Instant::now());
        let flowing = self.is_flowing() && self.membership.status() == Status::Running;
        for held in &mut self.partitions.0 {
            held.report(&self.consumer, flowing, last);
        }
        // A commit in mid-rebalance may carry an old generation, which costs the membership.
        if self.rebalances.is_empty() {
            self.committer.tick(&self.consumer, &mut self.partitions);
            self.membership.notice_join(&self.consumer);
        }
        if self.ending {
            return;
        }
        let doorbell = &Arc::clone(&self.member.doorbell);
        let subscribed = self.membership.tick(&self.consumer, doorbell);
        self.or_fail(subscribed);
        let done = |catch_up: &mut CatchUp| {
            catch_up.keep_only(self.membership.topics());
            catch_up.is_done(&self.partitions, self.consumer.client(), doorbell)
        };
        if self.catch_up.take_if(done).is_some() {
            self.reading.handoff.finish();
        }
    }

    /// After a failure nothing more is read, since the position can no longer be trusted.
    fn or_fail<T: Default>(&mut self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| {
            self.member.link.fail(error);
            self.ending = true;
            T::default()
        })
    }

    pub(super) fn failed(&self, what: &str, failure: &Failure) -> Error {
        self.subscription
            .kafka
            .error(ErrorKind::Source, what, failure)
    }
}
