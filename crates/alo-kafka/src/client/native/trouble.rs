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

pub(super) struct Trouble {
    /// The latest that has not been reported.
    news: Option<Failure>,
    since: Instant,
    reported_at: Option<Instant>,
}

impl Trouble {
    pub(super) fn note(trouble: &mut Option<Self>, failure: Failure, now: Instant) {
        let begun = Self {
            news: None,
            since: now,
            reported_at: None,
        };
        trouble.get_or_insert(begun).news = Some(failure);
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
