//! The one setting that is alo's own, and never reaches librdkafka.

use super::Config;

pub(super) const KEY: &str = "alo.fetcher";

/// Who fetches a source's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FetcherChoice {
    /// The native fetcher, unless it does not cover a setting, a broker or a batch.
    Auto,
    Native,
    Librdkafka,
}

pub(super) fn parse(value: &str) -> Result<FetcherChoice, String> {
    match &*value.to_ascii_lowercase() {
        "auto" => Ok(FetcherChoice::Auto),
        "native" => Ok(FetcherChoice::Native),
        "librdkafka" => Ok(FetcherChoice::Librdkafka),
        _ => Err("expected `auto`, `native` or `librdkafka`, with no quotes".to_owned()),
    }
}

impl Config {
    /// A bad value is refused with the client's settings.
    pub(crate) fn fetcher(&self) -> FetcherChoice {
        let chosen = self.get(KEY).and_then(|value| parse(value).ok());
        chosen.unwrap_or(FetcherChoice::Auto)
    }
}
