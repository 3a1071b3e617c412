//! Which token is in use, and when to get the next. It has no clock of its own.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::Token;

/// A function with a cache of its own gives the same token, with ever less time left.
const MIN_REST: Duration = Duration::from_millis(100);

const MAX_REST: Duration = Duration::from_hours(24);

/// A token that a broker refuses is replaced, but not before it is this old.
const REPLACE_AFTER: Duration = Duration::from_secs(10);

/// librdkafka repeats a refusal only after 30 s, and does not say when it has got in again.
const REFUSAL_LASTS: Duration = Duration::from_secs(40);

/// A token with less left could expire in the middle of a `connect`.
const ENOUGH_TO_CONNECT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timing {
    /// For one try.
    pub(crate) timeout: Duration,
    pub(crate) first_backoff: Duration,
    pub(crate) longest_backoff: Duration,
}

/// A token expires by the wall clock, which may jump, and which goes on while a machine sleeps.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) steady: Instant,
    pub(super) wall: SystemTime,
}

pub(super) struct Schedule {
    timing: Timing,
    token: Option<Arc<Token>>,
    /// A broker's answer may still quote it.
    replaced: Option<Arc<Token>>,
    obtained_at: Instant,
    due: Instant,
    /// In a row.
    failures: u32,
    /// The last of those: when it was, and why.
    failure: Option<(Instant, String)>,
    refused_at: Option<Instant>,
}

impl Schedule {
    pub(super) fn new(timing: Timing, now: Now) -> Self {
        Self {
            timing,
            token: None,
            replaced: None,
            obtained_at: now.steady,
            due: now.steady,
            failures: 0,
            failure: None,
            refused_at: None,
        }
    }

    pub(super) fn valid(&self, now: Now) -> Option<&Arc<Token>> {
        self.token.as_ref().filter(|it| now.wall < it.expires_at)
    }

    pub(super) fn failure(&self) -> Option<&(Instant, String)> {
        self.failure.as_ref()
    }

    pub(super) fn is_overdue(&self, now: Now) -> bool {
        self.failure.is_some() || self.valid(now).is_none()
    }

    pub(super) fn was_refused_lately(&self, now: Now) -> bool {
        (self.refused_at).is_some_and(|at| now.steady < at + REFUSAL_LASTS)
    }

    /// How long until the next try.
    pub(super) fn rest(&self, now: Now) -> Duration {
        let due = match self.token.is_some() && self.valid(now).is_none() && self.failures == 0 {
            true => self.due.min(self.obtained_at + MIN_REST),
            false => self.due,
        };
        due.saturating_duration_since(now.steady)
    }

    /// Returns how many tries failed before it.
    pub(super) fn obtained(&mut self, token: Arc<Token>, now: Now) -> u32 {
        let life = token.expires_at.duration_since(now.wall);
        // Both fetchers sign in again later in a session than this, and so with the next token.
        let rest = (life.unwrap_or_default() / 3 * 2).clamp(MIN_REST, MAX_REST);
        self.replaced = self.token.replace(token).or(self.replaced.take());
        (self.obtained_at, self.due, self.failure) = (now.steady, now.steady + rest, None);
        std::mem::take(&mut self.failures)
    }

    /// `jitter` is from 0 to 1: the instances of a service fail together.
    pub(super) fn failed(&mut self, cause: String, jitter: f32, now: Now) {
        let backoff = (self.timing.first_backoff).saturating_mul(1 << self.failures.min(20));
        let backoff = backoff.min(self.timing.longest_backoff).min(MAX_REST);
        self.due = now.steady + backoff.mul_f32(1.0 - jitter / 4.0).max(MIN_REST / 10);
        self.failures = self.failures.saturating_add(1);
        self.failure = Some((now.steady, cause));
    }

    /// It may have been revoked, or end sooner than we were told.
    pub(super) fn refused(&mut self, now: Now) {
        self.refused_at = Some(now.steady);
        if self.failures == 0 {
            self.due = self.due.min(self.obtained_at + REPLACE_AFTER);
        }
    }

    /// A `connect` is waiting, and should not sit out a long back-off.
    pub(super) fn hurry(&mut self, now: Now) {
        if self.valid(now).is_none() {
            (self.due, self.failures) = (now.steady, self.failures.min(1));
        }
    }

    /// After a time with no client, in which no token was asked for.
    pub(super) fn resume(&mut self, now: Now) {
        if self.failures > 0 || self.rest(now).is_zero() {
            let spent = (self.token).take_if(|it| it.expires_at < now.wall + ENOUGH_TO_CONNECT);
            self.replaced = spent.or(self.replaced.take());
            (self.due, self.failures, self.failure) = (now.steady, 0, None);
        }
    }

    pub(super) fn redact(&self, text: &str) -> String {
        let known = self.token.iter().chain(&self.replaced);
        known.fold(text.to_owned(), |text, token| token.redact(&text))
    }
}
