use alo::decorate::{Arrival, Attachment, Decorator};
use tracing::Span;

use crate::span::{self, batch_span, message_span};

/// Gives each message a `tracing` span, from receipt to settlement.
///
/// The span is named `message` and has the target `alo`. Its fields are `topic`, `partition` and
/// `offset`, or `queue` and `delivery`, and at the end `outcome` and `error`. A batch or window has
/// a span named `batch`, which follows from those of its first 128 members.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tracing;

impl Tracing {
    /// The decorator.
    pub fn new() -> Self {
        Self
    }
}

impl Decorator for Tracing {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        let origin = arrival.as_ack().origin();
        let span = message_span!(origin.as_ref());
        if !span.is_disabled() {
            arrival.attach(Spanned(span.clone()));
            arrival.on_settle(move |outcome| span::record_outcome(&span, outcome));
        }
    }
}

struct Spanned(Span);

impl Attachment for Spanned {
    fn enter(&self) {
        span::enter(&self.0);
    }

    fn exit(&self) {
        span::exit(&self.0);
    }

    fn merge(members: &[&Self]) -> Option<Self> {
        let batch = batch_span!(members.len());
        for member in span::links(members.iter().filter_map(|member| member.0.id())) {
            batch.follows_from(member);
        }
        Some(Self(batch))
    }
}
