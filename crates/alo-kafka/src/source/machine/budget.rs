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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_only_when_used_up_in_good_time() {
        let after = |records, seconds| {
            let mut budget = Budget(100);
            let [age, deadline] = [seconds, 24].map(Duration::from_secs);
            budget.finished(records, age, deadline);
            budget.0
        };
        assert_eq!(
            [after(100, 2), after(100, 3), after(100, 8)],
            [400, 200, 100]
        );
        assert_eq!(after(99, 0), 100);
    }

    #[test]
    fn an_abort_leaves_half_of_what_was_done_and_never_nothing() {
        let mut budget = Budget(1000);
        budget.aborted(90);
        assert_eq!(budget, Budget(45));
        budget.aborted(0);
        assert_eq!(budget, Budget(1));
    }
}
