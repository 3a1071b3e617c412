//! What keeps a partition from being fetched, and when to say so.

use std::time::{Duration, Instant};

use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use crate::client::{Code, Failure};

pub(super) const OFFSET_OUT_OF_RANGE: i16 = 1;

/// A leader's move is over sooner, and not worth a word.
const QUIET_FOR: Duration = Duration::from_secs(2);

const REPORT_EVERY: Duration = Duration::from_secs(10);

/// It is what makes the source look whether a topic was deleted or replaced.
const REPORT_MISSING_EVERY: Duration = Duration::from_secs(2);

/// A broker that is starting may deny a password for a moment.
const REFUSED_FOR: Duration = Duration::from_secs(30);

/// A refusal this long after the last begins a new row, unless nothing else has failed between.
const REFUSALS_APART: Duration = Duration::from_secs(20);

pub(super) struct Trouble {
    /// The latest that has not been reported.
    news: Option<Failure>,
    since: Instant,
    noted_at: Instant,
    reported_at: Option<Instant>,
    /// The first and the last of a row of refusals.
    refused: Option<(Instant, Instant)>,
    lasting_refusal: Option<Failure>,
}

impl Trouble {
    pub(super) fn note(trouble: &mut Option<Self>, failure: Failure, now: Instant) {
        let begun = Self {
            news: None,
            since: now,
            noted_at: now,
            reported_at: None,
            refused: None,
            lasting_refusal: None,
        };
        let trouble = trouble.get_or_insert(begun);
        if failure.is_refusal() {
            let is_near = |last| last == trouble.noted_at || now < last + REFUSALS_APART;
            let row = trouble.refused.filter(|(_, last)| is_near(*last));
            let first = row.map_or(now, |(first, _)| first);
            trouble.refused = Some((first, now));
            trouble.lasting_refusal = (first + REFUSED_FOR <= now).then(|| failure.clone());
        }
        (trouble.news, trouble.noted_at) = (Some(failure), now);
    }

    /// librdkafka may have a connection from before the refusals, or be let in where we are not.
    pub(super) fn lasting_refusal(&mut self) -> Option<Failure> {
        self.lasting_refusal.take()
    }

    pub(super) fn has_lasted(&self, now: Instant) -> bool {
        self.since + QUIET_FOR <= now
    }

    /// The failure, if it is time to report it.
    pub(super) fn report(&mut self, now: Instant) -> Option<Failure> {
        let due = match (self.reported_at, self.news.as_ref()?.is_missing()) {
            (None, true) => self.since,
            (None, false) => self.since + QUIET_FOR,
            (Some(last), true) => last + REPORT_MISSING_EVERY,
            (Some(last), false) => last + REPORT_EVERY,
        };
        let failure = self.news.take_if(|_| due <= now)?;
        self.reported_at = Some(now);
        Some(failure)
    }
}

/// A broker's error code for one partition or topic.
pub(super) fn broker_error(code: i16) -> Failure {
    use RDKafkaErrorCode as Known;
    let Ok(known) = RDKafkaRespErr::try_from(i32::from(code)).map(Known::from) else {
        return Failure::new(Code::Other, format!("the broker gives the error {code}"));
    };
    let code = match known {
        Known::InvalidMessage => Code::InvalidMessage,
        Known::UnknownTopicOrPartition | Known::UnknownTopicId | Known::InconsistentTopicId => {
            Code::UnknownTopicOrPartition
        }
        Known::TopicAuthorizationFailed => Code::TopicAuthorizationFailed,
        Known::UnsupportedVersion | Known::UnsupportedCompressionType => Code::Uncovered,
        _ => Code::Other,
    };
    Failure::new(code, known.to_string())
}
