//! What a nack leads to, and the topics and headers of retries, dead letters and shaping.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use alo::{Error, Message};

use super::machine::{Kind, Role};
use crate::{Outgoing, Record, headers};

#[cfg(test)]
mod tests;

const MAX_ERROR_BYTES: usize = 1024;

#[derive(Clone, Debug, Default)]
pub(super) struct Policy {
    /// The group as the user named it, which all of its buckets share.
    pub(super) group: String,
    /// One for each retry.
    pub(super) delays: Vec<Duration>,
    pub(super) retry_topic: Option<String>,
    pub(super) dead_letter: Option<String>,
    pub(super) skip: bool,
    pub(super) shapes: bool,
    pub(super) shaping_topic: Option<String>,
}

#[derive(Debug)]
pub(super) enum Action {
    Fail,
    Skip,
    Write(Write),
}

/// A record that takes the place of the one that was read, once its write is confirmed.
#[derive(Debug)]
pub(super) struct Write {
    pub(super) record: Outgoing,
    /// The metric that counts it.
    pub(super) counter: &'static str,
}

impl Policy {
    pub(super) fn writes_nacks(&self) -> bool {
        !self.delays.is_empty() || self.dead_letter.is_some()
    }

    /// Whether the source can go on after a nack.
    pub(super) fn recovers(&self) -> bool {
        self.writes_nacks() || self.skip
    }

    /// A topic that would be both a retry and a shaping topic.
    pub(super) fn clash(&self, mains: &[String]) -> Option<String> {
        let is_for_retries = |topic: &String| {
            (mains.iter()).any(|main| {
                self.delays
                    .iter()
                    .any(|d| self.retry_topic(main, *d) == *topic)
            })
        };
        let mut shaping = mains.iter().map(|main| self.shaping_topic(main));
        shaping.find(|topic| self.shapes && is_for_retries(topic))
    }

    /// The retry and shaping topics of these topics.
    pub(super) fn side_topics(&self, mains: &[String]) -> BTreeMap<String, Role> {
        let mut topics = BTreeMap::new();
        for main in mains {
            let role = |kind| Role {
                kind,
                ..Role::main(main)
            };
            for delay in &self.delays {
                topics.insert(self.retry_topic(main, *delay), role(Kind::Retry));
            }
            if self.shapes {
                topics.insert(self.shaping_topic(main), role(Kind::Shaping));
            }
        }
        topics
    }

    fn retry_topic(&self, main: &str, delay: Duration) -> String {
        let name = (self.retry_topic.clone()).unwrap_or_else(|| format!("{main}-retry"));
        if self.delays.iter().all(|other| *other == delay) {
            return name;
        }
        match delay.as_millis() {
            millis if millis > 0 && millis % 1000 == 0 => format!("{name}-{}s", millis / 1000),
            millis => format!("{name}-{millis}ms"),
        }
    }

    fn shaping_topic(&self, main: &str) -> String {
        (self.shaping_topic.clone()).unwrap_or_else(|| format!("{main}-shaping"))
    }

    pub(super) fn on_nack(&self, record: Option<&Record>, role: &Role, error: &Error) -> Action {
        let write = record.and_then(|record| self.write(record, role, error, SystemTime::now()));
        match write {
            Some(write) => Action::Write(write),
            None if self.skip => Action::Skip,
            None => Action::Fail,
        }
    }

    fn write(&self, record: &Record, role: &Role, error: &Error, now: SystemTime) -> Option<Write> {
        let failed = record.failed_attempts();
        let delay = (self.delays.get(failed as usize)).filter(|_| !error.is_permanent());
        let (topic, counter) = match delay {
            Some(delay) => (self.retry_topic(&role.main, *delay), "alo_retried_total"),
            None => (self.dead_letter.clone()?, "alo_dead_lettered_total"),
        };
        let mut copy = self.copy(record, role, &topic);
        copy.replace_header(headers::ATTEMPTS, failed.saturating_add(1).to_string());
        let mut text = error.to_string();
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        copy.replace_header(headers::ERROR, text);
        if let Some(delay) = delay {
            // Rounded up, so that it is never early.
            let due = since_1970(now)
                .saturating_add(*delay)
                .as_nanos()
                .div_ceil(1_000_000);
            let due = u64::try_from(due).unwrap_or(u64::MAX);
            copy.replace_header(headers::DUE, due.to_string());
        }
        Some(Write {
            record: copy,
            counter,
        })
    }

    pub(super) fn shape(&self, record: &Record, role: &Role) -> Write {
        Write {
            record: self.copy(record, role, &self.shaping_topic(&role.main)),
            counter: "alo_shaped_total",
        }
    }

    fn copy(&self, record: &Record, role: &Role, topic: &str) -> Outgoing {
        let stale = [headers::ATTEMPTS, headers::DUE, headers::ERROR];
        let mut copy =
            (stale.iter()).fold(Outgoing::copy(record, topic), |c, h| c.without_header(h));
        copy.replace_header(headers::GROUP, self.group.clone());
        if role.is_main() || record.header(headers::ORIGIN_TOPIC).is_none() {
            copy.replace_header(headers::ORIGIN_TOPIC, record.topic().to_owned());
            copy.replace_header(headers::ORIGIN_PARTITION, record.partition().to_string());
            copy.replace_header(headers::ORIGIN_OFFSET, record.offset().to_string());
        }
        copy
    }
}

fn since_1970(time: SystemTime) -> Duration {
    (time.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or_default()
}
