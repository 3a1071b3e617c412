//! Spans that continue a trace from a message's headers, and pass it on.

mod headers;

use alo::decorate::{Arrival, Attachment, Decorator};
use alo::{ErrorKind, Message, Origin, Outcome};
use opentelemetry::Context;
use opentelemetry::trace::{Status, TraceContextExt};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use self::headers::Format;
use crate::span::{self, batch_span, message_span};

/// All that [`Tracing`](crate::Tracing) does, so use it in place of that, and OpenTelemetry too.
///
/// A message's span continues the trace in its W3C `traceparent`, `tracestate` and `baggage`
/// headers, and sinks, retries and dead letters carry it on. A malformed header is ignored. A batch
/// or window starts a new trace, which links its first 128 members and has no baggage.
///
/// A [producer](alo::Producer) that has this decorator carries on the span in which `send` is called.
///
/// The subscriber needs a `tracing-opentelemetry` layer of the version that this crate uses.
/// Without one, nothing is exported and the incoming trace is passed on as it came.
#[derive(Clone, Debug, Default)]
pub struct OpenTelemetry {
    format: Format,
}

impl OpenTelemetry {
    /// Reads and writes the W3C headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads and writes headers with OpenTelemetry's global propagator instead, for a format such
    /// as B3.
    #[must_use]
    pub fn global_propagator(mut self) -> Self {
        self.format = Format::Global;
        self
    }
}

impl Decorator for OpenTelemetry {
    fn decorate(&mut self, arrival: &mut Arrival<'_>) {
        let origin = arrival.as_ack().origin();
        let incoming = match arrival.message() {
            Some(message) => self.format.extract(message),
            // A message that comes out of another pipeline stays in that one's trace.
            None => (arrival.as_ack().context()).map_or_else(Context::new, |outer| {
                outer.scope(|| Span::current().context())
            }),
        };
        let span = message_span!(
            origin.as_ref(),
            otel.name = match &origin {
                Some(origin) => format!("process {}", origin.partition().name()),
                None => "process".to_owned(),
            },
            otel.kind = "consumer"
        );
        if span.set_parent(incoming.clone()).is_ok() {
            describe(&span, origin.as_ref(), arrival.message());
        }
        let own = span.context();
        arrival.attach(Traced {
            span: span.clone(),
            context: if is_traced(&own) { own } else { incoming },
            format: self.format,
        });
        arrival.on_settle(move |outcome| {
            span::record_outcome(&span, outcome);
            if let Outcome::Nacked(error) = outcome {
                span.set_attribute("error.type", error_type(error.kind()));
                span.set_status(Status::error(error.to_string()));
            }
        });
    }

    fn decorate_send(&mut self, write: &mut dyn FnMut(&str, &[u8])) {
        // A program may make its spans with `tracing`, or with OpenTelemetry's own API.
        let current = Some(Span::current().context()).filter(is_traced);
        (self.format).inject(&current.unwrap_or_else(Context::current), write);
    }
}

/// Sets the attributes of the messaging conventions. They are not fields, to keep log lines short.
/// A record's key is left out, because keys are often personal data.
fn describe(span: &Span, origin: Option<&Origin>, message: Option<&dyn Message>) {
    describe_operation(span);
    let Some(origin) = origin else { return };
    let place = origin.partition();
    span.set_attribute("messaging.system", place.system());
    span.set_attribute("messaging.destination.name", place.name().to_owned());
    if let Some(index) = place.index() {
        span.set_attribute("messaging.destination.partition.id", index.to_string());
    }
    match (place.system(), message) {
        ("kafka", _) => {
            span.set_attribute("messaging.kafka.offset", origin.position().cast_signed());
            if message.is_some_and(|message| message.payload().is_none()) {
                span.set_attribute("messaging.kafka.message.tombstone", true);
            }
        }
        ("rabbitmq", Some(message)) => {
            if let Some(key) = message.key().filter(|key| !key.is_empty()) {
                let key = String::from_utf8_lossy(key).into_owned();
                span.set_attribute("messaging.rabbitmq.destination.routing_key", key);
            }
        }
        _ => {}
    }
}

fn describe_operation(span: &Span) {
    span.set_attribute("messaging.operation.name", "process");
    span.set_attribute("messaging.operation.type", "process");
}

fn error_type(kind: ErrorKind) -> String {
    format!("{kind:?}").to_lowercase()
}

fn is_traced(context: &Context) -> bool {
    context.span().span_context().is_valid()
}

struct Traced {
    span: Span,
    /// What outgoing messages continue: the span's own, or else the one that came in.
    context: Context,
    format: Format,
}

impl Attachment for Traced {
    fn enter(&self) {
        span::enter(&self.span);
    }

    fn exit(&self) {
        span::exit(&self.span);
    }

    fn write_headers(&self, write: &mut dyn FnMut(&str, &[u8])) {
        self.format.inject(&self.context, write);
    }

    fn merge(members: &[&Self]) -> Option<Self> {
        let size = members.len();
        let batch = batch_span!(size, otel.name = "process batch", otel.kind = "consumer");
        describe_operation(&batch);
        batch.set_attribute("messaging.batch.message_count", size as i64);
        // The layer turns each of these into a link.
        for member in span::links(members.iter().filter_map(|member| member.span.id())) {
            batch.follows_from(member);
        }
        Some(Self {
            context: batch.context(),
            span: batch,
            format: members.first()?.format,
        })
    }
}
