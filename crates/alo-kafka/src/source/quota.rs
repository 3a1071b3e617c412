//! Which keys are over their rate, and how fast the shaping topic is read. Neither reads a clock.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use alo::Rate;

/// At most twice this many keys are remembered. A key that floods is seen again long before it is
/// forgotten, and forgetting one only gives it a fresh allowance.
const GENERATION: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Allowance {
    tokens: f64,
    at: Instant,
}

impl Allowance {
    pub(super) fn new(tokens: f64, at: Instant) -> Self {
        Self { tokens, at }
    }

    /// How many may pass now, if no more than `burst` can be saved up.
    pub(super) fn refill(&mut self, rate: &Rate, burst: f64, now: Instant) -> usize {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.at, now));
        self.tokens = match rate.as_per_second() {
            0.0 => 0.0,
            _ if rate.is_unlimited() => burst,
            rate => (self.tokens + elapsed.as_secs_f64() * rate).min(burst),
        };
        self.tokens as usize
    }

    pub(super) fn spend(&mut self, count: usize) {
        self.tokens -= count as f64;
    }

    /// How long until the next one may pass.
    pub(super) fn wait(&self, rate: &Rate) -> Duration {
        let seconds = (1.0 - self.tokens).max(0.0) / rate.as_per_second();
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

#[derive(Debug, Default)]
pub(super) struct KeyQuota {
    /// By the hash of the key, so that a long key costs no more than a short one.
    recent: HashMap<u64, Allowance>,
    older: HashMap<u64, Allowance>,
    hasher: RandomState,
}

impl KeyQuota {
    /// Whether the key is within `rate`. It may use a second's worth at once, since records
    /// arrive in batches.
    pub(super) fn admit(&mut self, key: &[u8], rate: &Rate, now: Instant) -> bool {
        if rate.is_unlimited() {
            return true;
        }
        let burst = f64::from(rate.burst()).max(rate.as_per_second());
        let hash = self.hasher.hash_one(key);
        if self.recent.len() >= GENERATION && !self.recent.contains_key(&hash) {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        let first_seen = || (self.older.remove(&hash)).unwrap_or(Allowance::new(burst, now));
        let allowance = self.recent.entry(hash).or_insert_with(first_seen);
        let admitted = allowance.refill(rate, burst, now) > 0;
        allowance.spend(usize::from(admitted));
        admitted
    }
}
