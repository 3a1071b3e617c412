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
}

impl Progress {
    /// Returns whether `time` is believable: one step from the progress, or not in the future.
    pub(super) fn observe(&mut self, time: Millis, step: Millis, time_of_day: Millis) -> bool {
        if self.trusted.is_some_and(|trusted| time <= trusted + step) {
            self.trusted = self.trusted.max(Some(time));
            self.leap = None;
            return true;
        }
        if time > time_of_day + step {
            return false;
        }
        match self.leap {
            // The same time again may be a producer's duplicate, which proves nothing.
            Some(leap) if leap != time => {
                let (low, high) = (leap.min(time), leap.max(time));
                (self.trusted, self.leap) = match high <= low + step {
                    true => (Some(high), None),
                    false => (Some(low), Some(high)),
                };
            }
            _ => self.leap = Some(time),
        }
        true
    }

    pub(super) fn trusted(&self) -> Option<Millis> {
        self.trusted
    }

    /// The progress if no event follows, so that nothing can contradict a last leap.
    pub(super) fn at_end(&self) -> Option<Millis> {
        self.trusted.max(self.leap)
    }
}
