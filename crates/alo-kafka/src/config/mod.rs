//! The user's client settings: where they come from, and what a client is given.
//!
//! Settings are collected first and judged when a client is made, so that a later `set` can put
//! right what a shared file got wrong.

mod build;
mod client;
mod env;
mod fetcher;
mod jaas;
mod java;
mod keys;
mod mechanism;
mod oauth;
mod prepared;
mod ranges;
mod related;
mod stores;
#[cfg(test)]
mod tests;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::{collections::BTreeMap, fmt, path::Path};

use alo::Error;
use alo::properties::read_capped;

pub(crate) use self::fetcher::FetcherChoice;
pub(crate) use self::prepared::ClientConfig;
use crate::sign_in::{TokenFn, Tokens};

/// The most that the client takes for `socket.timeout.ms`.
pub(crate) const MAX_SOCKET_TIMEOUT_MS: u32 = 300_000;

const HIDDEN: &str = "***";

/// Client settings under one name each, whichever alias or Java name they were given by.
#[derive(Clone, Default)]
pub(crate) struct Config {
    settings: BTreeMap<String, Setting>,
    notes: Notes,
    /// The user's, which comes before any setting that says how to get a token.
    token_fn: Option<Arc<AssertUnwindSafe<TokenFn>>>,
    /// Begun with the first client, and shared by the clones that sign in alike.
    tokens: Arc<AssertUnwindSafe<OnceLock<Tokens>>>,
}

/// What became of each setting that is not used as it was given.
type Notes = BTreeMap<String, &'static str>;

#[derive(Clone)]
struct Setting {
    value: String,
    /// The line or variable that it came from, unless that was code.
    origin: Option<String>,
    /// Why it could not be translated from Java's form.
    refusal: Option<&'static str>,
}

impl Config {
    pub(crate) fn new(brokers: &str) -> Self {
        let mut config = Self::default();
        config.set("bootstrap.servers", brokers);
        config
    }

    /// Reads `KAFKA_BOOTSTRAP_SERVERS` as `bootstrap.servers`, and so on.
    pub(crate) fn from_env() -> Result<Self, Error> {
        env::read(std::env::vars_os())
    }

    /// Reads a `client.properties` file, written for librdkafka or for Java's client.
    pub(crate) fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let name = path.as_ref().display();
        let entries = alo::properties::load(path.as_ref())?;
        let mut config = Self::default();
        for entry in entries {
            let value = match (entry.key(), entry.value()) {
                // Java's way to turn the check off. Anywhere else, an empty value means unset.
                ("ssl.endpoint.identification.algorithm", "") => "none",
                (_, value) => value,
            };
            let origin = format!("{name}, line {}", entry.line());
            config.insert(entry.key(), value, Some(origin));
        }
        Ok(config)
    }

    /// Replaces a setting. An empty value removes it.
    pub(crate) fn set(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        self.insert(key.as_ref(), value.as_ref(), None);
    }

    /// What the user set, under this name or any alias of it.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let setting = self.settings.get(keys::canonical(key))?;
        Some(&setting.value)
    }

    /// Takes every secret out of a client's error or log text.
    pub(crate) fn redact(&self, text: &str) -> String {
        let mut secrets: Vec<&str> = (self.settings.iter())
            .filter(|(key, setting)| keys::is_secret(key, &setting.value))
            // Every unlisted setting counts as secret, but hiding its `0` would garble the text.
            .filter(|(key, setting)| key.contains("pass") || setting.value.len() > "false".len())
            .map(|(_, setting)| setting.value.as_str())
            .collect();
        // Longest first, or a secret that contains another would be left half visible.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let hide = |text: String, secret| text.replace(secret, HIDDEN);
        let text = self.tokens().map_or(text.to_owned(), |it| it.redact(text));
        secrets.into_iter().fold(text, hide)
    }

    /// An error that names a setting, and where it came from.
    fn fault(&self, key: &str, cause: impl fmt::Display) -> Error {
        let origin = self.settings.get(key).and_then(|it| it.origin.as_ref());
        let origin = origin.map(|at| format!(" ({at})")).unwrap_or_default();
        let key = keys::printable(key);
        Error::config(format!("Kafka setting `{key}`{origin}: {cause}"))
    }

    fn insert(&mut self, key: &str, value: &str, origin: Option<String>) {
        let key = keys::canonical(key.trim());
        // A secret that was mounted from a file often ends with a line break.
        let value = match keys::is_secret(key, value) {
            true => value.trim_end_matches(['\r', '\n']),
            false => value.trim(),
        };
        if oauth::depends_on(key) && self.get(key) != Some(value) {
            self.tokens = Arc::default();
        }
        self.settings.remove(key);
        self.notes.remove(key);
        let (pairs, refusal) = match java::translate(key, value) {
            Some(Ok(pairs)) if pairs.is_empty() && !value.is_empty() => {
                let note = "ignored: it is for Java's client, or for a serializer";
                self.notes.insert(key.to_owned(), note);
                return;
            }
            Some(Ok(pairs)) => (pairs, None),
            Some(Err(_)) if value.is_empty() => return,
            Some(Err(refusal)) => (vec![(key, value.to_owned())], Some(refusal)),
            None => (vec![(key, value.to_owned())], None),
        };
        for (key, mut value) in pairs {
            self.settings.remove(key);
            self.notes.remove(key);
            if let Some(nearest) = ranges::fit(key, &value) {
                let note = "beyond librdkafka's range: the nearest value is used";
                self.notes.insert(key.to_owned(), note);
                value = nearest.to_string();
            }
            if !value.is_empty() {
                let setting = Setting {
                    value,
                    origin: origin.clone(),
                    refusal,
                };
                self.settings.insert(key.to_owned(), setting);
            }
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.settings.iter().map(|(key, setting)| {
            let shown = !keys::is_secret(key, &setting.value);
            let value = if shown { &setting.value } else { HIDDEN };
            (keys::printable(key), value)
        });
        f.debug_map().entries(entries).finish()
    }
}
