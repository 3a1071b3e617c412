//! A token bucket with no clock of its own.

use std::time::Duration;

use tokio::time::Instant;

use crate::Rate;
use crate::timer::after;

/// Timers fire late. For this long past its turn a waiting message goes on earning tokens beyond
/// the burst, so that the lateness does not lower the rate.
const TIMER_SLACK: f64 = 0.02;

/// Rounding must not turn a whole token into a wait for the last millionth of one.
const ALMOST_ONE: f64 = 1.0 - 1e-6;

#[derive(Debug)]
pub(super) struct Bucket {
    tokens: f64,
    at: Instant,
}

impl Bucket {
    pub(super) fn full(rate: &Rate, now: Instant) -> Self {
        let tokens = f64::from(rate.burst());
        Self { tokens, at: now }
    }

    /// Adds what was earned since the last call. `waited` is whether a message waited all along.
    pub(super) fn refill(&mut self, rate: &Rate, now: Instant, waited: bool) {
        let elapsed = now.saturating_duration_since(self.at).as_secs_f64();
        self.at = now;
        let mut cap = f64::from(rate.burst());
        if rate.is_unlimited() {
            self.tokens = cap;
            return;
        }
        if waited {
            cap += rate.as_per_second() * TIMER_SLACK;
        }
        self.tokens = (self.tokens + elapsed * rate.as_per_second()).min(cap.max(self.tokens));
    }

    /// Earns at the old rate until now, and keeps no more than the new one allows.
    pub(super) fn change_rate(&mut self, old: &Rate, new: &Rate, now: Instant) {
        self.refill(old, now, false);
        self.tokens = self.tokens.min(f64::from(new.burst()));
    }

    pub(super) fn take(&mut self, rate: &Rate) -> bool {
        let granted = rate.as_per_second() > 0.0 && self.tokens >= ALMOST_ONE - 1e-9;
        if granted {
            self.tokens -= 1.0;
        }
        granted || rate.is_unlimited()
    }

    /// When [`take`](Self::take) will next succeed.
    pub(super) fn next_token(&self, rate: &Rate) -> Instant {
        self.reaches(ALMOST_ONE, rate)
    }

    /// When the bucket will be as good as new.
    pub(super) fn full_at(&self, rate: &Rate) -> Instant {
        self.reaches(f64::from(rate.burst()), rate)
    }

    fn reaches(&self, tokens: f64, rate: &Rate) -> Instant {
        let wait = match rate.as_per_second() {
            0.0 => Duration::MAX,
            _ if rate.is_unlimited() || self.tokens >= tokens => Duration::ZERO,
            // The nanosecond makes up for rounding down, which would wake too early for ever.
            per_second => Duration::try_from_secs_f64((tokens - self.tokens) / per_second)
                .map_or(Duration::MAX, |wait| {
                    wait.saturating_add(Duration::from_nanos(1))
                }),
        };
        after(self.at, wait)
    }
}
