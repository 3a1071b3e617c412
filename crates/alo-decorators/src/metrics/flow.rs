//! How many messages of a topic or queue came, and how they ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use alo::decorate::Listener;
use alo::{Outcome, Partition};
use metrics::{Counter, Gauge, Histogram, Label, Unit};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{names, with_label};

const RECEIVED: &str = "alo_received_total";
const SETTLED: &str = "alo_settled_total";
const IN_FLIGHT: &str = "alo_in_flight";
const SETTLE_TIME: &str = "alo_settle_seconds";

pub(super) fn describe() {
    describe_counter!(RECEIVED, "Messages handed out, redeliveries included");
    describe_counter!(SETTLED, "Messages settled, by outcome");
    describe_gauge!(IN_FLIGHT, "Messages handed out and not settled");
    describe_histogram!(
        SETTLE_TIME,
        Unit::Seconds,
        "Time from receipt to settlement"
    );
}

/// The handles of one topic or queue, kept because finding one by its labels is slow.
#[derive(Debug)]
pub(super) struct Flow {
    system: &'static str,
    source: String,
    pub(super) labels: Vec<Label>,
    received: Counter,
    acked: Counter,
    nacked: Counter,
    released: Counter,
    in_flight: Gauge,
    settle_time: Histogram,
}

impl Flow {
    fn new(system: &'static str, source: &str, own: &[Label]) -> Self {
        let labels = with_label(
            &with_label(own, "system", system),
            "source",
            source.to_owned(),
        );
        let settled = |outcome| counter!(SETTLED, with_label(&labels, "outcome", outcome));
        Self {
            system,
            source: source.to_owned(),
            received: counter!(RECEIVED, labels.clone()),
            acked: settled("acked"),
            nacked: settled("nacked"),
            released: settled("released"),
            in_flight: gauge!(IN_FLIGHT, labels.clone()),
            settle_time: histogram!(SETTLE_TIME, labels.clone()),
            labels,
        }
    }

    pub(super) fn is_of(&self, place: Option<&Partition>) -> bool {
        names(place) == (self.system, &self.source)
    }

    pub(super) fn received(&self) {
        self.received.increment(1);
        self.in_flight.increment(1.0);
    }

    pub(super) fn settled(&self, outcome: &Outcome, since: Option<Instant>) {
        let count = match outcome {
            Outcome::Acked => &self.acked,
            Outcome::Nacked(_) => &self.nacked,
            Outcome::Released => &self.released,
        };
        count.increment(1);
        self.in_flight.decrement(1.0);
        if let Some(since) = since {
            self.settle_time.record(since.elapsed());
        }
    }
}

/// A flow, and what counts the outcomes of its messages that are not timed.
type Known = (Arc<Flow>, Listener);

/// The flows of one source.
#[derive(Debug, Default)]
pub(super) struct Flows {
    labels: Vec<Label>,
    /// By system, then by topic or queue.
    known: Mutex<BTreeMap<&'static str, BTreeMap<String, Known>>>,
}

impl Flows {
    pub(super) fn new(labels: Vec<Label>) -> Self {
        let known = Mutex::default();
        Self { labels, known }
    }

    pub(super) fn of(&self, place: Option<&Partition>) -> Known {
        let (system, source) = names(place);
        let mut known = self.known.lock();
        let flows = known.entry(system).or_default();
        if let Some(found) = flows.get(source) {
            return found.clone();
        }
        let flow = Arc::new(Flow::new(system, source, &self.labels));
        let counted = Arc::clone(&flow);
        let untimed = Listener::new(move |outcome| counted.settled(outcome, None));
        flows
            .entry(source.to_owned())
            .or_insert((flow, untimed))
            .clone()
    }

    /// An exporter that expires idle gauges would forget a quiet topic's handle for good.
    pub(super) fn keep_alive(&self) {
        for (flow, _) in self.known.lock().values().flat_map(BTreeMap::values) {
            flow.in_flight.increment(0.0);
        }
    }
}
