//! What the sink tells a producer about a record, beyond the outcome of its ack.

use std::sync::{Arc, OnceLock};

use alo::adapter::Ticket;
use alo::{Ack, Error, ErrorKind};

use super::shared::Shared;
use crate::Receipt;

/// Filled in before the ack is settled: with the receipt, or with why the record is released.
pub(super) struct Slip(Arc<OnceLock<Result<Receipt, Error>>>);

impl Slip {
    /// If the slip is left blank, the answer is the sink's own failure.
    pub(super) fn for_ticket(ticket: Ticket<Receipt>, shared: &Arc<Shared>) -> (Self, Ack) {
        let slip = Arc::new(OnceLock::new());
        let (filled, shared) = (Arc::clone(&slip), Arc::downgrade(shared));
        let ack = ticket.into_ack(move |_| {
            filled.get().cloned().unwrap_or_else(|| {
                let failure = shared.upgrade().and_then(|it| it.failure.get().cloned());
                let text = "the Kafka producer gave up on the record before it was confirmed";
                Err(failure.unwrap_or_else(|| Error::new(ErrorKind::Sink, text)))
            })
        });
        (Self(slip), ack)
    }

    pub(super) fn fill(&self, answer: Result<Receipt, Error>) {
        let _ = self.0.set(answer);
    }
}
