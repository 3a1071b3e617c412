//! Says that a producer waits: in metrics, in the log, and in the health of its pipelines.

use std::convert::Infallible;
use std::time::Duration;

use metrics::Gauge;
use tokio::time::sleep;

use super::Queue;

/// Time is counted in ticks, so that a process that stood still blames no broker.
const TICK: Duration = Duration::from_secs(1);
/// After so many, a message that has no answer is worth a word.
const NOTABLE_TICKS: u64 = 5;
const TICKS_BETWEEN_LOGS: u64 = 30;

/// A pipeline that publishes through the producer.
pub(crate) trait Onlooker: Send + Sync {
    /// Called at each tick, with whether some message has waited long for its answer.
    fn producer_is_slow(&self, is_slow: bool);
}

#[derive(Clone, Copy, Default)]
pub(super) struct Figures {
    pub(super) waiting: usize,
    pub(super) unconfirmed: usize,
    /// Whether a message that was there at the last tick without a lag is still there.
    pub(super) is_lagging: bool,
}

pub(super) struct Vigil {
    waiting: Gauge,
    unconfirmed: Gauge,
    /// What it has added to the gauges, which all producers of a system share.
    shown: Figures,
}

impl Vigil {
    pub(super) fn new(system: &'static str) -> Self {
        Self {
            waiting: metrics::gauge!("alo_sends_waiting", "system" => system),
            unconfirmed: metrics::gauge!("alo_sends_unconfirmed", "system" => system),
            shown: Figures::default(),
        }
    }

    pub(super) async fn keep<M, R>(mut self, queue: &Queue<M, R>) -> Infallible {
        let (mut lag, mut quiet) = (0, 0_u64);
        loop {
            sleep(TICK).await;
            let (figures, onlookers) = queue.survey();
            self.show(figures);
            lag = if figures.is_lagging { lag + 1 } else { 0 };
            for onlooker in onlookers {
                onlooker.producer_is_slow(lag >= NOTABLE_TICKS);
            }
            let (system, waiting, unconfirmed) =
                (queue.system, figures.waiting, figures.unconfirmed);
            if lag % TICKS_BETWEEN_LOGS == NOTABLE_TICKS {
                tracing::warn!(
                    system,
                    unconfirmed,
                    seconds = lag,
                    "a producer is waiting for the broker to confirm a message"
                );
            }
            quiet = quiet.saturating_sub(1);
            if waiting > 0 && quiet == 0 {
                quiet = TICKS_BETWEEN_LOGS;
                tracing::warn!(
                    system,
                    waiting,
                    unconfirmed,
                    "a producer's queue is full: sends are waiting for room"
                );
            }
        }
    }

    fn show(&mut self, now: Figures) {
        let before = std::mem::replace(&mut self.shown, now);
        (self.waiting).increment(now.waiting as f64 - before.waiting as f64);
        (self.unconfirmed).increment(now.unconfirmed as f64 - before.unconfirmed as f64);
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        self.show(Figures::default());
    }
}
