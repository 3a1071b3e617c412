//! When a busy loop should read the clock again.

use std::time::Duration;

use tokio::time::Instant;

/// Steps count as quick while two readings are closer than this.
const QUICK: Duration = Duration::from_micros(50);

/// The most steps that share a reading, and so the most by which a deadline is noticed late if
/// the steps suddenly turn slow.
const LONGEST: u32 = 16;

/// Reading the clock costs as much as a simple operator does, so quick steps share a reading. Slow
/// steps each get their own.
#[derive(Debug, Default)]
pub(crate) struct Stride {
    last: Option<Instant>,
    length: u32,
    left: u32,
}

impl Stride {
    /// Counts a step, and returns whether the clock should be read for it.
    #[inline]
    pub(crate) fn step(&mut self) -> bool {
        self.left = self.left.saturating_sub(1);
        self.left == 0
    }

    /// Starts the next stride at a reading.
    pub(crate) fn begin(&mut self, now: Instant) {
        let is_quick = self
            .last
            .replace(now)
            .is_some_and(|last| now < last + QUICK);
        self.length = if is_quick {
            LONGEST.min(2 * self.length)
        } else {
            1
        };
        self.left = self.length;
    }

    /// Any amount of time may have passed, so the next step reads the clock.
    #[inline]
    pub(crate) fn interrupt(&mut self) {
        self.left = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `steps` steps, each as long as `each`, read the clock.
    fn readings(stride: &mut Stride, now: &mut Instant, steps: u32, each: Duration) -> u32 {
        let mut readings = 0;
        for _ in 0..steps {
            *now += each;
            if stride.step() {
                stride.begin(*now);
                readings += 1;
            }
        }
        readings
    }

    #[test]
    fn quick_steps_share_a_reading_until_they_turn_slow() {
        let (stride, now) = (&mut Stride::default(), &mut Instant::now());
        let (quick, slow) = (Duration::from_nanos(100), Duration::from_millis(1));
        readings(stride, now, 100, quick);
        assert_eq!(readings(stride, now, 10 * LONGEST, quick), 10);
        assert_ne!(readings(stride, now, LONGEST, slow), 0);
        assert_eq!(readings(stride, now, 100, slow), 100);
    }
}
