//! `throttle` and `throttle_by_key`.

mod bucket;
mod keyed;
mod single;

use tokio::time::Instant;

pub use self::keyed::ThrottleByKey;
pub use self::single::Throttle;
use super::TooLate;
use crate::Control;

/// Whether the pipeline is draining and a message due at `turn` would miss the cut-off.
fn misses_cut_off(control: &Control, turn: Instant) -> bool {
    control.drain().is_some_and(|drain| turn >= drain.cut_off())
}

fn record_wait(throttled: &metrics::Counter, since: Instant, now: Instant) {
    let waited = now.saturating_duration_since(since).as_micros();
    throttled.increment(u64::try_from(waited).unwrap_or(u64::MAX));
}

fn throttled_counter() -> metrics::Counter {
    metrics::counter!("alo_throttled_microseconds_total")
}
