use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep};

/// `start + wait`, where a wait too long to add is as good as never.
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    const THIRTY_YEARS: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);
    start + wait.min(THIRTY_YEARS)
}

/// A reusable sleep that is `Unpin` and needs no runtime until it is first polled.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub(crate) fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self
            .0
            .get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(cx)
    }
}

/// A rule for [`Live::require`](crate::Live::require).
pub(crate) fn is_not_zero(limit: &Duration) -> Result<(), String> {
    match limit.is_zero() {
        true => Err("must be longer than zero".to_owned()),
        false => Ok(()),
    }
}
