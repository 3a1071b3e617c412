//! The gauges of the partitions that a source holds.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use alo::adapter::Progress;
use alo::{Control, Partition, Watch};
use metrics::{Gauge, Label, Unit, describe_gauge, gauge};

use super::flow::Flows;
use super::with_label;

const LAG: &str = "alo_lag";
const COMMITTED: &str = "alo_committed_offset";
const OLDEST: &str = "alo_oldest_unsettled_seconds";

pub(super) fn describe() {
    describe_gauge!(LAG, "Messages that are not done, read or unread");
    describe_gauge!(COMMITTED, "The offset last committed");
    describe_gauge!(OLDEST, Unit::Seconds, "Age of the oldest unsettled message");
}

/// Refreshes the gauges until the source closes.
pub(super) async fn follow(control: Control, flows: Arc<Flows>, interval: Duration) {
    let mut shown = HashMap::<Partition, Gauges>::new();
    let mut revocations = Watch::new().revocations(&control);
    let mut closed = pin!(control.closed());
    loop {
        tokio::select! {
            biased;
            _ = &mut closed => return,
            () = revocations.changed() => {}
            () = tokio::time::sleep(interval) => {}
        }
        let mut before = std::mem::take(&mut shown);
        for assignment in control.assignments() {
            let place = assignment.partition();
            let gauges = shown.entry(place.clone()).or_insert_with(|| {
                (before.remove(place)).unwrap_or_else(|| Gauges::new(place, &flows))
            });
            gauges.show(assignment.progress());
        }
        flows.keep_alive();
    }
}

/// One partition's gauges. Dropping them sets them to zero, so that a sum over all instances gives
/// the figure of the partition's new owner.
struct Gauges {
    labels: Vec<Label>,
    /// Each is registered when it is first known: a queue has no offset, and a zero would be false.
    registered: HashMap<&'static str, Gauge>,
}

impl Gauges {
    fn new(place: &Partition, flows: &Flows) -> Self {
        // This also registers the topic's counters, so that they read 0 before its first message.
        let (flow, _) = flows.of(Some(place));
        let index = place.index().unwrap_or(0).to_string();
        Self {
            labels: with_label(&flow.labels, "partition", index),
            registered: HashMap::new(),
        }
    }

    fn show(&mut self, progress: Progress) {
        let oldest = progress.oldest_unsettled.map(|since| since.elapsed());
        self.set(OLDEST, oldest.unwrap_or_default().as_secs_f64());
        for (name, value) in [(LAG, progress.lag), (COMMITTED, progress.committed)] {
            match (value, self.registered.get(name)) {
                (Some(value), _) => self.set(name, value as f64),
                // The last figure stands, and must not be expired as idle.
                (None, Some(gauge)) => gauge.increment(0.0),
                (None, None) => {}
            }
        }
    }

    fn set(&mut self, name: &'static str, value: f64) {
        let register = || gauge!(name, self.labels.clone());
        self.registered
            .entry(name)
            .or_insert_with(register)
            .set(value);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.registered.values().for_each(|gauge| gauge.set(0.0));
    }
}
