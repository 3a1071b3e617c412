//! The behaviour that every source must have, as a suite to run against a real broker.
//!
//! ```
//! use std::ops::Range;
//! use alo::testing::{Topic, TopicSource, conformance};
//!
//! struct InMemory(Topic<u64>);
//!
//! impl conformance::Fixture for InMemory {
//!     type Source = TopicSource<u64>;
//!
//!     async fn publish(&self, numbers: Range<u64>) {
//!         numbers.for_each(|number| self.0.send(number));
//!     }
//!
//!     async fn connect(&self) -> Self::Source {
//!         self.0.source()
//!     }
//!
//!     fn number(value: &u64) -> u64 {
//!         *value
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! conformance::check(async || InMemory(Topic::new())).await.unwrap();
//! # }
//! ```

mod lifecycle;
mod reading;
#[cfg(test)]
mod tests;
mod verdicts;

use std::fmt;
use std::ops::Range;
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::join_all;

use crate::{AloStream, Error};

/// One queue, or one topic of one partition, that starts empty.
///
/// Its methods panic when they fail, as a test's helpers do.
pub trait Fixture {
    /// The source under test.
    type Source: AloStream + Unpin;

    /// Appends a message for each number, in order, and returns once the broker has them all.
    fn publish(&self, numbers: Range<u64>) -> impl Future<Output = ()>;

    /// Starts a source with the default nack policy, where the last one left off. It must be able
    /// to hand out 100 messages before any is settled.
    fn connect(&self) -> impl Future<Output = Self::Source>;

    /// The number that a message was published for.
    fn number(value: &<Self::Source as AloStream>::Value) -> u64;
}

/// Runs every case at once, each on a fixture of its own. Each wait has a deadline of a minute.
///
/// # Errors
/// The cases that failed, and why.
pub async fn check<F: Fixture>(new_fixture: impl AsyncFn() -> F) -> Result<(), Failures> {
    macro_rules! cases {
        ($($module:ident::$case:ident),* $(,)?) => {[$(
            (stringify!($case), async { $module::$case(&new_fixture().await).await }.boxed_local())
        ),*]};
    }
    let cases = cases![
        verdicts::messages_come_in_order_and_know_their_origin,
        verdicts::acks_count_in_any_order_and_from_any_thread,
        verdicts::later_acks_never_cover_an_unsettled_message,
        verdicts::a_released_message_comes_again_while_running,
        verdicts::a_nack_fails_the_source_at_once_and_the_message_stays,
        verdicts::a_dropped_message_fails_the_source_and_stays,
        lifecycle::a_stop_lets_started_work_finish,
        lifecycle::the_drain_timeout_releases_stuck_work,
        lifecycle::a_dropped_pipeline_keeps_what_was_done_and_loses_nothing,
        lifecycle::a_pause_or_a_hold_delays_messages_and_loses_none,
        lifecycle::health_and_supply_follow_the_messages,
    ];
    let results = join_all(cases.map(async |(name, case)| {
        let caught = AssertUnwindSafe(case).catch_unwind().await;
        let result = caught.unwrap_or_else(|panic| Err(Error::panicked(panic).into()));
        result.err().map(|why| (name, why.to_string()))
    }));
    let failures: Vec<_> = results.await.into_iter().flatten().collect();
    match failures.is_empty() {
        true => Ok(()),
        false => Err(Failures(failures)),
    }
}

/// The cases that a source failed. It prints a line for each.
#[derive(Clone)]
pub struct Failures(Vec<(&'static str, String)>);

impl Failures {
    /// The names of the cases.
    pub fn cases(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| *name)
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the source does not conform:")?;
        (self.0.iter()).try_for_each(|(name, why)| write!(f, "\n  {name}: {why}"))
    }
}

impl fmt::Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failures {}
