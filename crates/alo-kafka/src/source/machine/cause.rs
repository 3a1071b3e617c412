//! Why a transaction is aborted, and how that is told.

use super::budget::Budget;
use super::partitions::Partitions;
use crate::SYSTEM;
use crate::client::{Failure, PartitionId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Released(PartitionId),
    Deadline,
    /// A partition has gone, or been given to another, with work that is not committed.
    Revoked,
    Commit(Failure),
}

impl Cause {
    pub(super) fn report(&self, partitions: &Partitions, Budget(budget): Budget) {
        let (label, why) = match self {
            Self::Released(partition) => (
                "release",
                format!("a record of {partition} was released, or failed after it had outputs"),
            ),
            Self::Deadline => {
                let name = |(of, offset)| format!(", with offset {offset} of {of} unfinished");
                let straggler = partitions.oldest_pending().map(name).unwrap_or_default();
                let why = format!("it has come near `transaction.timeout.ms`{straggler}");
                ("deadline", why)
            }
            Self::Revoked => ("revoke", "a partition has gone before its commit".into()),
            Self::Commit(failure) => ("commit", format!("its commit failed: {failure}")),
        };
        metrics::counter!("alo_transaction_aborts_total", "system" => SYSTEM, "cause" => label)
            .increment(1);
        tracing::warn!(
            budget,
            "aborting a transaction, whose records will be read again: {why}"
        );
    }
}
