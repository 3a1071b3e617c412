//! How many records one transaction may take.
//!
//! All that has been handed out must finish before the deadline, and operators read thousands
//! ahead. So the number begins low, and rises only while transactions end in good time.

use std::time::Duration;

const FIRST: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Budget(pub(super) usize);

impl Default for Budget {
    fn default() -> Self {
        Self(FIRST)
    }
}

impl Budget {
    /// This many records were all done, `age` after the first write.
    pub(super) fn finished(&mut self, records: usize, age: Duration, deadline: Duration) {
        let factor = match age {
            _ if records < self.0 => 1,
            age if age < deadline / 8 => 4,
            age if age < deadline / 3 => 2,
            _ => 1,
        };
        self.0 = self.0.saturating_mul(factor);
    }

    /// Only this many were done when a record or the deadline ended the transaction.
    pub(super) fn aborted(&mut self, done: usize) {
        self.0 = (done / 2).max(1);
    }
}
