use std::time::Duration;

use tokio::time::Instant;

use crate::timer::after;

/// The time limits of a stop: work may finish until the cut-off, and the rest of the timeout is
/// kept for the last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    cut_off: Instant,
    deadline: Instant,
}

impl Drain {
    pub(crate) fn new(since: Instant, timeout: Duration, cancelled: bool) -> Self {
        let for_commit = (timeout / 4).min(Duration::from_secs(5));
        Self {
            cut_off: match cancelled {
                true => since,
                false => after(since, timeout - for_commit),
            },
            deadline: after(since, timeout),
        }
    }

    /// When unfinished work is cancelled and its messages are released.
    pub fn cut_off(&self) -> Instant {
        self.cut_off
    }

    /// When the source must have closed.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }
}
