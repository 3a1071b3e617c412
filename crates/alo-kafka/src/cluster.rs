//! The checks behind `connect`, and what becomes of the client's log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use crate::Kafka;
use crate::client::rdkafka::{self, Client, MAX_NOTICES, Notice};
use crate::client::{Code, Failure, TopicInfo, is_topic_name};

/// How long a refused connection, a failing token or a missing topic must last to be believed: a
/// server may be restarting, and a new topic takes a moment to reach all brokers.
const PATIENCE: Duration = Duration::from_secs(2);

impl Kafka {
    pub(crate) fn error(&self, kind: ErrorKind, what: &str, failure: &Failure) -> Error {
        Error::new(
            kind,
            format!("{what}: {}", self.config.redact(&failure.text)),
        )
    }

    pub(crate) fn client_error(&self, failure: &Failure) -> Error {
        self.error(ErrorKind::Config, "cannot create the Kafka client", failure)
    }

    pub(crate) fn log(&self, level: i32, text: &str) {
        rdkafka::log(&self.config, level, text);
    }

    /// How often partition counts and topic patterns are looked up again.
    pub(crate) fn refresh_interval(&self) -> Duration {
        let set = self.config.get(REFRESH_INTERVAL.0);
        let millis = set.unwrap_or(REFRESH_INTERVAL.1).parse().unwrap_or(30_000);
        Duration::from_millis(millis).max(Duration::from_millis(100))
    }

    /// The first step of every `connect`: waits until a broker answers, and declares the topology.
    pub(crate) fn reach(
        &self,
        client: &Arc<Client>,
        next_notice: impl FnMut() -> Option<Notice>,
    ) -> Result<(), Error> {
        let topics = self.topology.checked()?;
        if let Some(tokens) = client.tokens() {
            tokens.await_valid(PATIENCE, self.connect_timeout)?;
        }
        self.await_broker(client, next_notice)?;
        self.declare_topics(client, &topics)
    }

    /// The client alone would accept any address without a word.
    fn await_broker(
        &self,
        client: &Client,
        mut next_notice: impl FnMut() -> Option<Notice>,
    ) -> Result<(), Error> {
        let started = Instant::now();
        let mut wait = Duration::from_millis(500);
        let (mut cause, mut all_down) = (None, false);
        let mut token_refusal: Option<(Failure, Instant)> = None;
        loop {
            let left = self.connect_timeout.saturating_sub(started.elapsed());
            let Err(failure) = client.ping(wait.min(left)) else {
                return Ok(());
            };
            let mut refused = false;
            for notice in std::iter::from_fn(&mut next_notice).take(MAX_NOTICES) {
                match notice {
                    Notice::Error(failure) if failure.code == Code::AllBrokersDown => {
                        all_down = true
                    }
                    Notice::Error(failure) if !refused => {
                        refused = failure.is_refusal();
                        // The next token may be let in, so this is believed only if it lasts.
                        if failure.code == Code::TokenRefused {
                            token_refusal = Some((
                                failure.clone(),
                                token_refusal.map_or_else(Instant::now, |it| it.1),
                            ));
                        }
                        cause = Some(failure);
                    }
                    Notice::Log(3, text) if cause.is_none() => {
                        cause = Some(Failure {
                            text,
                            ..failure.clone()
                        });
                    }
                    Notice::Log(level, text) => self.log(level, &text),
                    _ => {}
                }
            }
            let waited = started.elapsed();
            let is_down = match &token_refusal {
                Some((_, since)) => since.elapsed() >= PATIENCE,
                None => all_down && waited >= PATIENCE,
            };
            if refused || is_down || waited >= self.connect_timeout {
                let brokers = self.config.get("bootstrap.servers").unwrap_or_default();
                let what = format!("cannot connect to Kafka at {brokers}");
                let text = match all_down {
                    true => "the broker closed the connection: if it expects SSL or SASL, set \
                             `security.protocol`"
                        .to_owned(),
                    false => format!("no broker answered within {waited:.1?}"),
                };
                let cause = token_refusal.map(|(refusal, _)| refusal).or(cause);
                let cause = cause.unwrap_or(Failure { text, ..failure });
                return Err(self.error(ErrorKind::Connect, &what, &cause));
            }
            // With every broker down, a ping fails at once.
            std::thread::sleep(Duration::from_millis(20));
            wait = wait.saturating_mul(2);
        }
    }

    /// Repeats a request that fails while leaders move, for as long as `connect` may take.
    pub(crate) fn insist<T>(
        &self,
        what: &str,
        mut request: impl FnMut(Duration) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let started = Instant::now();
        loop {
            let failure = match request(self.connect_timeout.saturating_sub(started.elapsed())) {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let limit = match failure.is_missing() {
                true => PATIENCE.min(self.connect_timeout),
                false => self.connect_timeout,
            };
            if started.elapsed() >= limit {
                return Err(self.error(ErrorKind::Connect, what, &failure));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// The number of partitions of each of these topics, or an error that names all that are missing.
    pub(crate) fn require_topics(
        &self,
        client: &Arc<Client>,
        topics: &[impl AsRef<str>],
    ) -> Result<Vec<i32>, Error> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let names = BTreeSet::from_iter(topics.iter().map(AsRef::as_ref));
        names.iter().try_for_each(|name| check_topic_name(name))?;
        let names = Vec::from_iter(names.into_iter().map(Arc::from));
        let mut unusable = Vec::new();
        let counts = self.insist("cannot look up the topics", |wait| {
            let found = client.describe(&names, wait)?;
            let mut counts = BTreeMap::new();
            unusable.clear();
            for TopicInfo { name, layout } in found {
                match layout {
                    Ok(layout) => drop(counts.insert(name, layout.partitions)),
                    Err(failure) => unusable.push((name, failure)),
                }
            }
            // Unlike a description, this makes a broker create the topic, if it and the client's
            // `allow.auto.create.topics` permit.
            let asked_at = Instant::now();
            for (name, _) in &unusable {
                let _ = client.partitions(name, wait.saturating_sub(asked_at.elapsed()));
            }
            if let Some((_, failure)) = unusable.first() {
                return Err(failure.clone());
            }
            let count = |topic: &str| counts.get(topic).copied();
            let counts = topics.iter().map(|topic| count(topic.as_ref()));
            let left_out = || Failure::new(Code::Other, "the broker left a topic out");
            counts.collect::<Option<_>>().ok_or_else(left_out)
        });
        counts.map_err(|error| match unusable.len() {
            0 => error,
            1 => self.topics_error(&unusable, "does not exist or cannot be used"),
            _ => self.topics_error(&unusable, "do not exist or cannot be used"),
        })
    }

    /// Names every topic, and each cause once.
    pub(crate) fn topics_error(&self, topics: &[(Arc<str>, Failure)], what: &str) -> Error {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (topic, failure) in topics {
            by_cause.entry(&failure.text).or_default().push(&**topic);
        }
        let is_one = by_cause.len() == 1;
        let causes = by_cause.into_iter().map(|(cause, names)| match is_one {
            true => self.config.redact(cause),
            false => format!("for {}, {}", name_all(names), self.config.redact(cause)),
        });
        let causes = Vec::from_iter(causes).join("; ");
        let names = name_all(topics.iter().map(|(topic, _)| &**topic));
        Error::new(ErrorKind::Connect, format!("{names} {what}: {causes}"))
    }
}

/// As in "the topics `a`, `b`".
pub(crate) fn name_all<'a>(topics: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(topics.into_iter().map(|topic| format!("`{topic}`")));
    let plural = if names.len() == 1 { "" } else { "s" };
    format!("the topic{plural} {}", names.join(", "))
}

/// The client's own five minutes would leave a new partition unread for that long.
pub(crate) const REFRESH_INTERVAL: (&str, &str) = ("topic.metadata.refresh.interval.ms", "30000");

pub(crate) fn check_topic_name(name: &str) -> Result<(), Error> {
    if is_topic_name(name) {
        return Ok(());
    }
    Err(Error::config(format!(
        "{name:?} is no name for a topic: it takes 1 to 249 letters, digits, `.`, `_` or `-`"
    )))
}
