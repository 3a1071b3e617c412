//! One partition's progress in event time.

use super::Millis;

/// The newest time that the partition has shown, leaving out lone leaps.
///
/// A leap of more than one step may be a gap in the data or a wrong clock. It counts once the next
/// event leaps too, and never while it lies in the future.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    trusted: Option<Millis>,
    leap: Option<Millis>,
    /// The earliest of the latest events, if all of them were dated in the future.
    ahead: Option<Millis>,
}

impl Progress {
    /// Returns whether `time` is believable: one step from the progress, or not in the future.
    pub(super) fn observe(&mut self, time: Millis, step: Millis, time_of_day: Millis) -> bool {
        if time <= self.trusted.unwrap_or(time_of_day).max(time_of_day) + step {
            self.ahead = None;
            self.advance(time, step);
            return true;
        }
        // A partition whose every event is dated ahead moves on as their times come.
        if let Some(come) = self.ahead.take_if(|ahead| *ahead <= time_of_day) {
            self.advance(come, step);
        }
        self.ahead = Some(self.ahead.map_or(time, |ahead| ahead.min(time)));
        false
    }

    fn advance(&mut self, time: Millis, step: Millis) {
        if self.trusted.is_some_and(|trusted| time <= trusted + step) {
            self.trusted = self.trusted.max(Some(time));
            self.leap = None;
            return;
        }
        (self.trusted, self.leap) = match self.leap {
            Some(leap) if time < leap || leap < time && time <= leap + step => (Some(time), None),
            Some(leap) if leap < time => (Some(leap), Some(time)),
            // The same time again may be a producer's duplicate, which proves nothing.
            _ => (self.trusted, Some(time)),
        };
    }

    pub(super) fn trusted(&self) -> Option<Millis> {
        self.trusted
    }

    /// The progress if no event follows, so that nothing can contradict a last leap.
    pub(super) fn at_end(&self) -> Option<Millis> {
        self.trusted.max(self.leap)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Otherwise an event that waited in a window could be late when it is delivered again.
        #[test]
        fn a_replay_from_any_offset_is_never_further_on(times in vec(0..60_i64, 0..20)) {
            for offset in 0..times.len() {
                let (mut first, mut replay) = (Progress::default(), Progress::default());
                for (index, &time) in times.iter().enumerate() {
                    let before = first.trusted();
                    first.observe(time, 10, 40);
                    if index >= offset {
                        replay.observe(time, 10, 40);
                    }
                    prop_assert!(before.max(replay.trusted()) <= first.trusted());
                }
            }
        }
    }
}
