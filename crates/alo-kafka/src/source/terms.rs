//! The id, timeout and interval of a source's transactions, and what cannot go with them.

use std::time::Duration;

use alo::Error;

use super::machine::Options;
use crate::config::Config;

const INTERVAL: Duration = Duration::from_millis(500);

/// A dead member's open transaction holds up its readers and its successor for this long, and
/// until the broker next looks for such ones.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Terms {
    pub(super) id: String,
    pub(super) timeout: Duration,
    pub(super) interval: Duration,
}

impl Terms {
    /// `has_interval` is whether the user has chosen that of `options`.
    pub(super) fn of(
        config: &Config,
        group: &str,
        options: Options,
        has_interval: bool,
    ) -> Result<Self, Error> {
        let isolation = config.get("isolation.level").unwrap_or_default();
        if isolation.eq_ignore_ascii_case("read_uncommitted") {
            let because = "it would read aborted records, and offsets that are not final";
            return Err(refusal("`isolation.level=read_uncommitted`", because));
        }
        if options.remember_acks {
            let because = "every commit covers all that was handed out: remove it";
            return Err(refusal("`remember_acks`", because));
        }
        let interval = match has_interval {
            true => options.commit_interval,
            false => INTERVAL,
        };
        // The client would read `5000ms` as far as it is a number, and so never refuse it.
        let parse = |text: &str| {
            text.trim().parse().map(Duration::from_millis).map_err(|_| {
                Error::config(format!(
                    "`transaction.timeout.ms` must be a number of milliseconds, not `{text}`"
                ))
            })
        };
        let timeout = config
            .get("transaction.timeout.ms")
            .map(parse)
            .transpose()?;
        let by_default = TIMEOUT.max(interval.saturating_mul(4));
        let timeout = timeout.unwrap_or(by_default.min(Duration::from_millis(i32::MAX as u64)));
        if interval > timeout / 2 {
            return Err(Error::config(format!(
                "`commit_interval` ({interval:?}) must be at most half of \
                 `transaction.timeout.ms` ({timeout:?}), or no transaction could end in time"
            )));
        }
        // A static member that comes back fences its own last run, and need not wait for a timeout.
        let id = match (
            config.get("transactional.id"),
            config.get("group.instance.id"),
        ) {
            (Some(id), _) => id.to_owned(),
            (None, Some(instance)) => format!("{group}-{instance}"),
            (None, None) => format!("{group}-{:032x}", unique()),
        };
        Ok(Self {
            id,
            timeout,
            interval,
        })
    }
}

pub(super) fn refusal(what: &str, because: &str) -> Error {
    Error::config(format!(
        "{what} cannot be used with a transactional source, because {because}"
    ))
}

/// The standard library's hashers have keys from the operating system.
fn unique() -> u128 {
    use std::hash::{BuildHasher, RandomState};

    let half = || u128::from(RandomState::new().hash_one(()));
    half() << 64 | half()
}
