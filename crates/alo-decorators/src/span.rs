//! The spans of messages and batches, with or without OpenTelemetry.

use std::collections::HashSet;
use std::hash::Hash;

use alo::Outcome;
use tracing::{Span, field};

use crate::outcome_name;

/// The most members that a batch links. OpenTelemetry's SDKs drop links past this by default.
const MAX_LINKS: usize = 128;

/// The span of a message from an `Option<&Origin>`, with any further fields.
///
/// It has no parent, or a whole run would be one trace. Its level is `ERROR`, because a filter
/// that lets a warning through must not strip it of the message that it is about.
macro_rules! message_span {
    ($origin:expr $(, $($fields:tt)+)?) => {{
        let origin: Option<&::alo::Origin> = $origin;
        let place = origin.map(::alo::Origin::partition);
        let partition = place.and_then(::alo::Partition::index);
        let name = place.map(::alo::Partition::name);
        let position = origin.map(::alo::Origin::position);
        ::tracing::error_span!(
            target: "alo",
            parent: None,
            "message",
            topic = name.filter(|_| partition.is_some()),
            partition,
            offset = position.filter(|_| partition.is_some()),
            queue = name.filter(|_| partition.is_none()),
            delivery = position.filter(|_| partition.is_none()),
            outcome = ::tracing::field::Empty,
            error = ::tracing::field::Empty,
            $($($fields)+)?
        )
    }};
}

/// The span of a batch or window of so many members, with any further fields.
macro_rules! batch_span {
    ($size:expr $(, $($fields:tt)+)?) => {
        ::tracing::error_span!(target: "alo", parent: None, "batch", size = $size, $($($fields)+)?)
    };
}

pub(crate) use {batch_span, message_span};

/// A guard cannot be used: it would have to be kept between two calls, on a shared attachment.
pub(crate) fn enter(span: &Span) {
    span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
}

pub(crate) fn exit(span: &Span) {
    span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
}

pub(crate) fn record_outcome(span: &Span, outcome: &Outcome) {
    span.record("outcome", outcome_name(outcome));
    if let Outcome::Nacked(error) = outcome {
        span.record("error", field::display(error));
    }
    // Entered even if the event is off: exporters end a span at its last exit.
    span.in_scope(|| tracing::debug!(target: "alo", "settled"));
}

/// The members to link: each once, up to the cap.
pub(crate) fn links<T: Clone + Eq + Hash>(all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut seen = HashSet::new();
    all.filter(move |member| seen.insert(member.clone()))
        .take(MAX_LINKS)
}
