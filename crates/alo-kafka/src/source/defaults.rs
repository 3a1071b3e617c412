//! The settings that a source's client has unless the user gives others.

use std::time::Duration;

use alo::Error;

use super::machine::{COMMIT_PATIENCE, Options};
use crate::Kafka;
use crate::cluster::REFRESH_INTERVAL;
use crate::config::ClientConfig;

const DEFAULTS: &[(&str, &str)] = &[
    // The client's own second of rest after a full queue starves a fast pipeline.
    ("fetch.queue.backoff.ms", "1"),
    // A partition that resumes or rewinds waits for the fetch that is under way.
    ("fetch.wait.max.ms", "100"),
    // The prefetch: the client fetches while it holds less than both of these.
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "40000"),
    // As in Java's client. Without it, a damaged payload is handed out as if it were sound.
    ("check.crcs", "true"),
    REFRESH_INTERVAL,
];

/// How much the client fetches from a broker at once.
const FETCH_BYTES: u64 = 4 << 20;

/// What a revoke may take beyond its grace period and its commit.
const REVOKE_MARGIN: Duration = Duration::from_secs(10);

/// The longest `max.poll.interval.ms` that the client takes.
const MAX_POLL_INTERVAL: Duration = Duration::from_hours(24);

pub(super) fn client_config(
    kafka: &Kafka,
    group: &str,
    options: Options,
) -> Result<ClientConfig, Error> {
    let fetch_bytes = fetch_bytes(kafka);
    let mut defaults = [DEFAULTS, &[("fetch.max.bytes", &fetch_bytes)]].concat();

    // Under this protocol, a client whose heartbeat times out can miss a revoke, and the broker
    // then waits this long for it. The driver polls all the time, so only a revoke needs the time.
    let revoke = options
        .revoke_grace
        .saturating_add(COMMIT_PATIENCE + REVOKE_MARGIN);
    let revoke = revoke.min(MAX_POLL_INTERVAL).as_millis().to_string();
    if is_consumer_protocol(kafka.config.get("group.protocol")) {
        defaults.push(("max.poll.interval.ms", &revoke));
    }
    kafka.config.consumer(group, &defaults)
}

/// The settings for a client that is in no group, and never moves by itself: where the log does not
/// have its position, it says so. `more` are further defaults.
pub(crate) fn groupless_config(
    kafka: &Kafka,
    more: &[(&str, &str)],
) -> Result<ClientConfig, Error> {
    let (mut user, fetch_bytes) = (kafka.config.clone(), fetch_bytes(kafka));
    user.set("group.id", "");
    let defaults = [DEFAULTS, &[("fetch.max.bytes", &fetch_bytes)], more].concat();
    let mut config = user.consumer("none", &defaults)?;
    config.remove("group.id").remove("group.instance.id");
    config.set("auto.offset.reset", "error");
    Ok(config)
}

/// The client refuses a fetch size below the largest record that it may write.
fn fetch_bytes(kafka: &Kafka) -> String {
    let largest = kafka.config.get("message.max.bytes").map(str::parse);
    let bytes = FETCH_BYTES.max(largest.and_then(Result::ok).unwrap_or(0));
    bytes.to_string()
}

pub(super) fn is_consumer_protocol(protocol: Option<&str>) -> bool {
    protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
}
