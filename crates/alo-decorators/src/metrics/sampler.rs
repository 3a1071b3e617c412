//! Which messages are timed.

use std::time::Duration;

use tokio::time::Instant;

/// Up to this many messages a second, all are timed.
const PER_SECOND: u32 = 10_000;
/// Bounds how many messages go untimed when a flood ends, since only a timed one sees the clock.
const MAX_STRIDE: u32 = 64;

/// Two readings of the clock and a histogram entry cost more than all the counts together, and the
/// exporter keeps each entry in memory for a while. A fast source therefore times a sample.
#[derive(Clone, Debug, Default)]
pub(super) struct Sampler {
    /// On average one message in this many is timed. It is constant within a period.
    stride: u32,
    /// How many messages to pass over before the next is timed.
    skip: u32,
    period: Option<Period>,
}

#[derive(Clone, Debug)]
struct Period {
    start: Instant,
    timed: u32,
}

impl Sampler {
    /// The time now, if this message is to be timed.
    #[inline]
    pub(super) fn sample(&mut self) -> Option<Instant> {
        match self.skip.checked_sub(1) {
            Some(left) => {
                self.skip = left;
                None
            }
            None => Some(self.take()),
        }
    }

    fn take(&mut self) -> Instant {
        let now = Instant::now();
        let fresh = Period {
            start: now,
            timed: 0,
        };
        let period = self.period.get_or_insert(fresh.clone());
        period.timed += 1;
        let elapsed = now.saturating_duration_since(period.start);
        if period.timed > PER_SECOND || elapsed >= Duration::from_secs(1) {
            let rate = f64::from(period.timed * self.stride.max(1)) / elapsed.as_secs_f64();
            self.stride = ((rate / f64::from(PER_SECOND)).ceil() as u32).min(MAX_STRIDE);
            *period = fresh;
        }
        if self.stride > 1 {
            // Random, so that the sample cannot fall in step with a batch size.
            self.skip = fastrand::u32(..2 * self.stride - 1);
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many messages are timed in a second of this many a millisecond.
    async fn timed(sampler: &mut Sampler, per_millisecond: usize) -> usize {
        let mut timed = 0;
        for _ in 0..1000 {
            timed += (0..per_millisecond)
                .filter_map(|_| sampler.sample())
                .count();
            tokio::time::advance(Duration::from_millis(1)).await;
        }
        timed
    }

    #[tokio::test(start_paused = true)]
    async fn all_are_timed_except_in_a_flood() {
        fastrand::seed(1);
        let mut sampler = Sampler::default();
        for _ in 0..3 {
            assert_eq!(timed(&mut sampler, 9).await, 9000);
        }
        timed(&mut sampler, 200).await;
        timed(&mut sampler, 200).await;
        assert!((8000..11_000).contains(&timed(&mut sampler, 200).await));
        timed(&mut sampler, 1).await;
        timed(&mut sampler, 1).await;
        timed(&mut sampler, 1).await;
        assert_eq!(timed(&mut sampler, 1).await, 1000);
    }
}
