//! One queue on one channel, as the stream, the acks and the driver share it.
//!
//! An ack holds its tenure, and a new channel gets a new one. So a tag can only ever be sent on
//! the channel that issued it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use alo::adapter::{Acknowledger, Assignment, Supply};
use alo::decorate::Context;
use alo::{Ack, Error, ErrorKind, Origin, Outcome, Partition};
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shared;
use super::depth::Depth;
use super::ledger::{Ledger, Verdict};
use super::policy::{self, Decision, LastResort, Policy, Reason};
use crate::connection::Fault;
use crate::{Delivery, Outgoing, SYSTEM};

/// Marks the token of a delivery that newer ones may have passed. Tags never get this high.
const RETRY: u64 = 1 << 63;
/// Marks the token of a delivery that the broker has made before.
const REDELIVERED: u64 = 1 << 62;
const TAG: u64 = !(RETRY | REDELIVERED);

pub(super) struct Tenure {
    pub(super) assignment: Assignment,
    pub(super) driver: AtomicWaker,
    this: Weak<Self>,
    source: Arc<Shared>,
    policy: Arc<Policy>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) ledger: Ledger,
    pub(super) depth: Depth,
    /// The prefetch counts for each consumer, and the present one got the tags after this.
    pub(super) consumer_since: u64,
    /// Received, and not yet handed out.
    buffer: VecDeque<Delivery>,
    /// Handed out at these times. The delivery is kept only if a nack may copy it.
    out: BTreeMap<u64, (Instant, Option<Delivery>)>,
    /// To go back to the queue at these times, in order.
    requeues: VecDeque<(Instant, u64)>,
    /// Too close to the delivery limit to go back, and their fresh copies were refused.
    worn: BTreeMap<u64, Delivery>,
    /// The highest tag handed out.
    newest_out: u64,
    /// How many copies await their confirms.
    moving: usize,
    /// As last reported.
    supply: Option<Supply>,
}

impl State {
    /// Whether a verdict that the broker should hear may still come.
    pub(super) fn expects_verdicts(&self) -> bool {
        !self.out.is_empty() || self.moving > 0
    }

    /// Gives back what has not been handed out.
    pub(super) fn requeue_buffer(&mut self) {
        while let Some(delivery) = self.buffer.pop_front() {
            self.requeue(delivery.tag());
        }
    }

    /// Gives back what has waited long enough, and tells when there will be more.
    pub(super) fn requeue_due(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, tag)) = self.requeues.pop_front_if(|(due, _)| *due <= now) {
            match self.worn.contains_key(&tag) {
                true => self.buffer_worn(tag),
                false => self.requeue(tag),
            }
        }
        self.requeues.front().map(|(due, _)| *due)
    }

    fn buffer_worn(&mut self, tag: u64) {
        if let Some(delivery) = self.worn.get(&tag) {
            let place = self.buffer.partition_point(|other| other.tag() < tag);
            self.buffer.insert(place, delivery.clone());
        }
    }

    fn settle(&mut self, tag: u64, verdict: Verdict) {
        self.worn.remove(&tag);
        self.ledger.settle(tag, verdict);
    }

    fn requeue(&mut self, tag: u64) {
        self.settle(tag, Verdict::Requeue);
        self.depth.disturbed();
    }
}

impl Tenure {
    pub(super) fn new(source: &Arc<Shared>, queue: &str, policy: &Arc<Policy>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            assignment: source.link.assign(Partition::of_queue(SYSTEM, queue)),
            driver: AtomicWaker::new(),
            source: Arc::clone(source),
            policy: Arc::clone(policy),
            state: Mutex::default(),
        })
    }

    pub(super) fn partition(&self) -> &Partition {
        self.assignment.partition()
    }

    /// Changes the state. The supply follows under the same lock, so a window that has just acked
    /// never finds the prefetch still full.
    pub(super) fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let was_empty = state.buffer.is_empty();
        let result = change(&mut state);
        let mut news = was_empty && !state.buffer.is_empty();
        let prefetch = usize::from(self.source.prefetch);
        let ledger = &state.ledger;
        let supply =
            if ledger.open() >= prefetch && ledger.open_after(state.consumer_since) >= prefetch {
                Supply::PrefetchFull(prefetch as u64)
            } else if state.depth.is_drained() && state.requeues.is_empty() && state.moving == 0 {
                Supply::Drained
            } else {
                Supply::Backlog
            };
        if state.supply.replace(supply) != Some(supply) {
            self.assignment.set_supply(supply);
            news |= supply == Supply::Drained;
        }
        drop(state);
        if news {
            self.source.stream.wake();
        }
        result
    }

    /// Takes in what the channel has delivered, in order.
    pub(super) fn receive(&self, deliveries: &mut Vec<Delivery>) -> Result<(), Fault> {
        let mut worn = Vec::new();
        let complete = self.change(|state| {
            state.depth.disturbed();
            for delivery in deliveries.drain(..) {
                if !state.ledger.deliver(delivery.tag()) {
                    return false;
                }
                match self.policy.on_delivery(&delivery) {
                    None => state.buffer.push_back(delivery),
                    Some(copy) => {
                        state.moving += 1;
                        worn.push((delivery, copy));
                    }
                }
            }
            true
        });
        if !complete {
            return Err(Fault::passing("a delivery went missing in the client"));
        }
        if !worn.is_empty() {
            tracing::warn!(
                queue = self.partition().name(),
                messages = worn.len(),
                "republishing messages that are close to the queue's delivery limit"
            );
        }
        for (delivery, copy) in worn {
            self.publish(copy, delivery.tag(), |tenure| Renewal { tenure, delivery });
        }
        self.source.stream.wake();
        Ok(())
    }

    pub(super) fn is_polled(&self) -> bool {
        self.source.is_polled()
    }

    pub(super) fn is_single_active(&self) -> bool {
        self.policy.single_active
    }

    pub(super) fn has_buffered(&self) -> bool {
        !self.state.lock().buffer.is_empty()
    }

    /// Whether no delivery is on its way.
    pub(super) fn is_quiet(&self) -> bool {
        let state = self.state.lock();
        state.depth.is_drained() || matches!(state.supply, Some(Supply::PrefetchFull(_)))
    }

    /// Whether everything that the queue had has been handed out.
    pub(super) fn is_caught_up(&self) -> bool {
        let state = self.state.lock();
        state.buffer.is_empty() && state.supply == Some(Supply::Drained)
    }

    pub(super) fn hand_out(self: &Arc<Self>) -> Option<(Delivery, Ack)> {
        if !self.assignment.is_current() || self.assignment.is_held() {
            return None;
        }
        let mut state = self.state.lock();
        let delivery = state.buffer.pop_front()?;
        let kept = self.policy.copies().then(|| delivery.clone());
        state.out.insert(delivery.tag(), (Instant::now(), kept));
        let passed = delivery.is_republished() || delivery.tag() < state.newest_out;
        state.newest_out = state.newest_out.max(delivery.tag());
        drop(state);
        let token = delivery.tag()
            | if passed { RETRY } else { 0 }
            | if delivery.is_redelivered() {
                REDELIVERED
            } else {
                0
            };
        Some((delivery, Ack::new(Arc::clone(self) as _, token)))
    }

    /// Refreshes the figures in `health`.
    pub(super) fn report(&self) {
        let state = self.state.lock();
        self.assignment.report(|progress| {
            progress.pending = state.out.len() as u64;
            progress.lag = (state.depth.ready()).map(|ready| ready + state.ledger.open() as u64);
            progress.oldest_unsettled = state.out.values().next().map(|(since, _)| *since);
        });
    }

    /// The channel is gone, and the broker has taken back all that was unsettled.
    pub(super) fn end(&self) {
        self.assignment.cancel();
        self.assignment
            .report(|progress| *progress = Default::default());
        self.state.lock().buffer.clear();
    }

    /// Ends a message's time with the user.
    fn take_back(&self, tag: u64, then: impl FnOnce(&mut State)) {
        self.change(|state| {
            state.out.remove(&tag);
            then(state);
        });
        self.driver.wake();
    }

    /// After a delay, since a message that fails at once would otherwise spin.
    fn requeue_later(&self, tag: u64) {
        self.take_back(tag, |state| {
            let due = Instant::now() + self.policy.requeue_delay;
            state.requeues.push_back((due, tag));
        });
    }

    fn nacked(&self, tag: u64, error: Error) {
        let kept = (self.state.lock().out.get_mut(&tag)).and_then(|(_, kept)| kept.take());
        let decision = match kept {
            Some(delivery) => self.policy.on_nack(&delivery, &error, epoch_millis()),
            None => Decision::LastResort(self.policy.last_resort),
        };
        match decision {
            Decision::Move(reason, copy) => {
                match reason {
                    Reason::Retry => tracing::debug!(%error, "retrying a message later"),
                    Reason::DeadLetter => tracing::warn!(%error, "dead-lettering a message"),
                }
                self.take_back(tag, |state| state.moving += 1);
                let copy = copy.in_context(Context::current().as_ref());
                self.publish(copy, tag, |tenure| Move { tenure, reason });
            }
            Decision::LastResort(LastResort::Fail) => {
                // It stays unacked, and goes back in its place when the channel closes.
                self.source.link.fail(error);
                self.take_back(tag, |_| {});
            }
            Decision::LastResort(LastResort::Skip) => {
                tracing::warn!(%error, "skipping a message");
                metrics::counter!("alo_skipped_total", "system" => SYSTEM).increment(1);
                self.take_back(tag, |state| state.settle(tag, Verdict::Ack));
            }
            Decision::LastResort(LastResort::Requeue) => {
                tracing::warn!(%error, "requeueing a message");
                self.requeue_later(tag);
            }
            Decision::LastResort(LastResort::Reject) => {
                tracing::warn!(%error, "rejecting a message");
                self.take_back(tag, |state| state.settle(tag, Verdict::Reject));
            }
        }
    }

    /// Publishes `copy`, which the caller has counted as moving.
    fn publish<A: Acknowledger + 'static>(
        &self,
        copy: Outgoing,
        tag: u64,
        listener: impl FnOnce(Arc<Self>) -> A,
    ) {
        if let Some(tenure) = self.this.upgrade() {
            let ack = Ack::new(Arc::new(listener(tenure)), tag);
            let copy = policy::fit(copy, self.source.frame_max);
            self.source.publisher.send(copy, ack);
        }
    }

    /// Ends the wait for a copy. Only a confirm acks the original.
    fn published(&self, tag: u64, outcome: &Outcome, otherwise: impl FnOnce(&mut State)) {
        self.change(|state| {
            state.moving -= 1;
            state.depth.disturbed();
            match outcome {
                Outcome::Acked => state.settle(tag, Verdict::Ack),
                Outcome::Nacked(_) | Outcome::Released => otherwise(state),
            }
        });
        self.driver.wake();
    }

    /// Why the publish of a copy failed, unless the broker has taken the original back anyway.
    fn publish_failure(&self, outcome: &Outcome) -> Option<Error> {
        let failure = match outcome {
            Outcome::Acked => None,
            Outcome::Nacked(error) => Some(error.clone()),
            Outcome::Released => self.source.publisher.failure(),
        };
        failure.filter(|_| !self.assignment.is_cancelled())
    }
}

impl Acknowledger for Tenure {
    fn settle(&self, token: u64, outcome: Outcome) {
        let tag = token & TAG;
        match outcome {
            Outcome::Acked => self.take_back(tag, |state| state.settle(tag, Verdict::Ack)),
            // A cancelled message is delivered again, and that delivery gets the verdict.
            Outcome::Nacked(error) if !self.assignment.is_cancelled() => self.nacked(tag, error),
            Outcome::Nacked(_) | Outcome::Released => self.requeue_later(tag),
        }
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }

    fn position(&self, token: u64) -> u64 {
        token & TAG
    }

    fn is_redelivered(&self, token: u64) -> bool {
        token & REDELIVERED != 0
    }

    fn is_retry(&self, token: u64) -> bool {
        token & RETRY != 0
    }
}

/// Hears how the publish of a retry or a dead letter went.
struct Move {
    tenure: Arc<Tenure>,
    reason: Reason,
}

impl Acknowledger for Move {
    fn settle(&self, tag: u64, outcome: Outcome) {
        let Self { tenure, reason } = self;
        let (counter, what) = match reason {
            Reason::Retry => ("alo_retried_total", "move it to its retry queue"),
            Reason::DeadLetter => ("alo_dead_lettered_total", "dead-letter it"),
        };
        if let Some(cause) = tenure.publish_failure(&outcome) {
            let error = Error::new(ErrorKind::Sink, format!("could not {what}")).caused_by(cause);
            let origin = Origin::new(tenure.partition().clone(), tag);
            tenure.source.link.fail(error.at(origin));
        }
        if matches!(outcome, Outcome::Acked) {
            metrics::counter!(counter, "system" => SYSTEM).increment(1);
        }
        tenure.published(tag, &outcome, |_| {});
    }

    /// With none, the copy is still sent after the pipeline has failed, as the drain expects.
    fn assignment(&self, _: u64) -> Option<&Assignment> {
        None
    }
}

/// Hears how the publish of a fresh copy went, for a delivery that is close to the delivery limit.
///
/// If it failed, the delivery is handed out. To fail the pipeline would use up the rest of the
/// limit, restart by restart, with no handler ever seeing the message.
struct Renewal {
    tenure: Arc<Tenure>,
    delivery: Delivery,
}

impl Acknowledger for Renewal {
    fn settle(&self, tag: u64, outcome: Outcome) {
        let Self { tenure, delivery } = self;
        if let Some(error) = tenure.publish_failure(&outcome) {
            tracing::error!(
                queue = tenure.partition().name(),
                %error,
                "could not republish a message that is close to the queue's delivery limit: \
                 handing it out, and the broker will drop it if the pipeline keeps restarting"
            );
        }
        tenure.published(tag, &outcome, |state| {
            if !tenure.assignment.is_cancelled() {
                state.worn.insert(tag, delivery.clone());
                state.buffer_worn(tag);
            }
        });
    }

    /// As for a [`Move`].
    fn assignment(&self, _: u64) -> Option<&Assignment> {
        None
    }
}

fn epoch_millis() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as u64)
}
