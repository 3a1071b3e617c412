//! The steps that the cases share.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Fixture;
use crate::{Alo, AloStream, BoxError, Error};

const PATIENCE: Duration = Duration::from_secs(60);

/// Published last, so that its arrival shows that nothing else is left.
const MARKER: u64 = 1_000;

pub(super) type Checked<T = ()> = Result<T, BoxError>;

pub(super) fn require(holds: bool, otherwise: impl Into<BoxError>) -> Checked {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

pub(super) async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> Checked<T> {
    let result = timeout(PATIENCE, future).await;
    result.map_err(|_| format!("waited in vain for {what}").into())
}

pub(super) async fn eventually(what: &str, mut holds: impl FnMut() -> bool) -> Checked {
    let polling = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    in_time(what, polling).await
}

/// A source that is read by hand.
pub(super) struct Reader<F: Fixture>(pub(super) F::Source);

impl<F: Fixture> Reader<F> {
    /// Publishes the numbers below `count`, and connects.
    pub(super) async fn of(fixture: &F, count: u64) -> Self {
        fixture.publish(0..count).await;
        Self(fixture.connect().await)
    }

    pub(super) async fn next(&mut self, what: &str) -> Checked<Alo<u64>> {
        let message = in_time(what, self.0.recv()).await??;
        let message = message.ok_or_else(|| format!("the stream ended before {what}"))?;
        Ok(message.map(|value| F::number(&value)))
    }

    /// The next messages, which must be exactly these.
    pub(super) async fn expect(&mut self, numbers: Range<u64>) -> Checked<Vec<Alo<u64>>> {
        let mut messages = Vec::new();
        for expected in numbers {
            let message = self.next(&format!("message {expected}")).await?;
            let came = *message.value();
            require(came == expected, format!("{came} came, not {expected}"))?;
            messages.push(message);
        }
        Ok(messages)
    }

    /// Drops the stream, and gives how the source closed.
    pub(super) async fn close(self) -> Checked<Result<(), Error>> {
        let control = self.0.control();
        drop(self);
        in_time("the source to close", control.closed()).await
    }
}

/// Checks that a new source gets all of `kept` and nothing below `done`. Others may come or not,
/// since a broker that commits offsets cannot record acks beyond a gap.
pub(super) async fn expect_after_restart<F: Fixture>(
    fixture: &F,
    done: u64,
    kept: impl IntoIterator<Item = u64>,
) -> Checked {
    fixture.publish(MARKER..MARKER + 1).await;
    let mut reader = Reader::<F>(fixture.connect().await);
    let mut missing: BTreeSet<_> = kept.into_iter().chain([MARKER]).collect();
    while let Some(first) = missing.first() {
        let message = (reader.next(&format!("message {first} after a restart"))).await?;
        let (number, ack) = message.into_parts();
        ack.ack();
        require(number >= done, format!("{number} was acked and came again"))?;
        missing.remove(&number);
    }
    Ok(reader.close().await??)
}
