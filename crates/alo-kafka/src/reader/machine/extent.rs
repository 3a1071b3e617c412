//! Which of a partition's records are wanted, and when there can be no more.

#[derive(Clone, Debug)]
pub(crate) struct Extent {
    since: Option<i64>,
    /// The first offset that is not wanted. It is never beyond the log's end at `connect`.
    stop: Option<i64>,
    until: Option<Until>,
}

/// An end in time. A broker can find the first record that has reached a time, but not the last
/// that has not, so the records themselves must show that the time is over.
#[derive(Clone, Debug)]
struct Until {
    millis: i64,
    /// The offset of the first record that has reached it.
    first: i64,
    look_ahead: u64,
    /// How many of the latest records in a row have reached it.
    reached: u64,
}

impl Extent {
    /// All that comes, except records with a timestamp before `since`.
    pub(crate) fn open(since: Option<i64>) -> Self {
        let (stop, until) = (None, None);
        Self { since, stop, until }
    }

    pub(crate) fn up_to(mut self, stop: i64) -> Self {
        self.stop = Some(stop);
        self
    }

    pub(crate) fn before(mut self, millis: i64, first: i64, look_ahead: u64) -> Self {
        self.until = Some(Until {
            millis,
            first,
            look_ahead,
            reached: 0,
        });
        self
    }

    pub(super) fn stop(&self) -> Option<i64> {
        self.stop
    }

    /// Where the wanted records end if their timestamps are in order.
    pub(super) fn likely_stop(&self) -> Option<i64> {
        let first = self.until.as_ref().map_or(i64::MAX, |until| until.first);
        self.stop.map(|stop| stop.min(first))
    }

    /// To be asked about each record, in order.
    pub(super) fn admits(&mut self, offset: i64, timestamp: i64) -> bool {
        if self.is_over(offset) {
            return false;
        }
        if let Some(until) = &mut self.until {
            if timestamp >= until.millis {
                until.reached += 1;
                return false;
            }
            until.reached = 0;
        }
        self.since.is_none_or(|since| since <= timestamp)
    }

    /// Whether nothing is wanted from `offset` on, given the records before it.
    pub(super) fn is_over(&self, offset: i64) -> bool {
        self.stop.is_some_and(|stop| stop <= offset)
            || (self.until.as_ref()).is_some_and(|until| until.reached > until.look_ahead)
    }

    /// The next record is one that was admitted before.
    pub(super) fn rewind(&mut self) {
        self.until.iter_mut().for_each(|until| until.reached = 0);
    }
}
