//! Where OAuth tokens come from: the user's function, an OIDC endpoint, or librdkafka itself.

#[cfg(feature = "oidc")]
mod oidc;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use alo::Error;

use super::build::Build;
use super::client::{Rejection, understand};
use super::{Config, Notes, Setting, jaas, keys, mechanism};
use crate::sign_in::{Supplier, Timing, TokenFn, Tokens, check_extension};

const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const HANDLER: &str = "sasl.login.callback.handler.class";
const JAAS: &str = "sasl.jaas.config";
const METHOD: &str = "sasl.oauthbearer.method";
const UNSIGNED: &str = "enable.sasl.oauthbearer.unsecure.jwt";

/// A function takes their place, so that a file for Java's MSK or Azure plug-in needs no change.
const LOGIN_CLASSES: &str = "sasl.client.callback.handler.class sasl.login.class";

/// The settings that count for a function too.
const FOR_ANY_TOKEN: &str = "
    sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.retry.backoff.max.ms
    sasl.login.retry.backoff.ms sasl.oauthbearer.extensions";

impl Config {
    /// Turns OAUTHBEARER on. With no function, the settings say where tokens come from.
    pub(crate) fn use_tokens(&mut self, from: Option<TokenFn>) {
        self.token_fn = from.map(|get| Arc::new(AssertUnwindSafe(get)));
        self.tokens = Arc::default();
        self.set("sasl.mechanism", "OAUTHBEARER");
        self.set(UNSIGNED, "");
        if self.get("security.protocol").is_none() {
            self.set("security.protocol", "SASL_SSL");
        }
    }

    /// Once a client has been made that uses them.
    pub(crate) fn tokens(&self) -> Option<&Tokens> {
        self.tokens.get()
    }

    fn asks_for_oidc(&self) -> bool {
        self.get(METHOD)
            .is_some_and(|it| it.eq_ignore_ascii_case("oidc"))
    }

    fn leaves_oidc_to_librdkafka(&self, build: Build) -> bool {
        build.librdkafkas_oidc && self.asks_for_oidc() && self.token_fn.is_none()
    }

    fn millis(&self, key: &str, default: u64) -> Result<Duration, Error> {
        let millis = self.get(key).map_or(Ok(default), str::parse);
        let invalid = |_| self.fault(key, "expected a number of milliseconds");
        millis.map(Duration::from_millis).map_err(invalid)
    }

    /// To Java, a timeout of 0 is none. A try that never ended would be the last.
    fn timeout(&self, key: &str, default: u64) -> Result<Duration, Error> {
        let given = Some(self.millis(key, default)?).filter(|it| !it.is_zero());
        Ok(given.unwrap_or(Duration::from_millis(default)))
    }

    fn login_connect_timeout(&self) -> Result<Duration, Error> {
        self.timeout("sasl.login.connect.timeout.ms", 10_000)
    }

    fn jaas_options(&self) -> Result<BTreeMap<String, String>, Error> {
        let text = self.get(JAAS).filter(|text| jaas::is_for_oauth(text));
        let options = text.map_or(Ok(BTreeMap::new()), jaas::options);
        options.map_err(|cause| self.fault(JAAS, cause))
    }
}

/// Whether a change of this setting calls for other tokens.
pub(super) fn depends_on(key: &str) -> bool {
    let is_switch = matches!(key, "sasl.mechanism" | "security.protocol" | UNSIGNED);
    is_switch || keys::listed(keys::OAUTH, key)
}

/// Whether the setting is dealt with here, and kept from librdkafka.
pub(super) fn claims(config: &Config, key: &str, setting: &Setting, build: Build) -> bool {
    if config.token_fn.is_some() {
        return keys::listed(keys::OAUTH, key) || keys::listed(LOGIN_CLASSES, key);
    }
    let is_librdkafkas = || {
        config.leaves_oidc_to_librdkafka(build)
            && !matches!(understand(key, &setting.value), Err(Rejection::UnknownKey))
    };
    keys::listed(keys::OAUTH, key) && setting.refusal.is_none() && !is_librdkafkas()
}

/// Those to sign in with, unless that is done without any or left to librdkafka.
pub(super) fn tokens(
    config: &Config,
    build: Build,
    notes: &mut Notes,
) -> Result<Option<Tokens>, Error> {
    let mut ignore = |note, but: &str| {
        let claimed = (config.settings.iter()).filter(|(key, it)| claims(config, key, it, build));
        let unused = claimed.filter(|(key, _)| !keys::listed(but, key));
        notes.extend(unused.map(|(key, _)| (key.clone(), note)));
    };
    let is_named = config.get("sasl.mechanism") == Some("OAUTHBEARER");
    if !(is_named && mechanism::is_sasl(config)) {
        if config.get(ENDPOINT).is_some() && config.get("security.protocol").is_none() {
            let cause = "it would not be used: set `security.protocol` to SASL_SSL, and \
                         `sasl.mechanism` to OAUTHBEARER";
            return Err(config.fault(ENDPOINT, cause));
        }
        if config.token_fn.is_some() || config.get(ENDPOINT).is_some() {
            let text = "`security.protocol` or `sasl.mechanism` is not for OAUTHBEARER";
            tracing::warn!("no OAuth token is used: {text}");
        }
        ignore("ignored: it is for OAUTHBEARER, which is not in use", "");
        return Ok(None);
    }
    let is_unsigned = (config.get(UNSIGNED)).is_some_and(|value| {
        understand(UNSIGNED, value).is_ok_and(|understood| understood == "true")
    });
    if is_unsigned || config.leaves_oidc_to_librdkafka(build) {
        ignore("ignored: librdkafka gets the tokens", "");
        return Ok(None);
    }
    match config.token_fn {
        Some(_) => ignore("ignored: the function gives the tokens", FOR_ANY_TOKEN),
        None => check_oidc_is_meant(config, build)?,
    }
    if config.tokens().is_none() {
        // Of two that get here at once, one's is dropped before it has asked for anything.
        let _ = config.tokens.set(Tokens::start(supplier(config)?)?);
    }
    Ok(config.tokens().cloned())
}

fn check_oidc_is_meant(config: &Config, build: Build) -> Result<(), Error> {
    let has = |key| config.get(key).is_some();
    if !(has(ENDPOINT) || has(HANDLER) || config.asks_for_oidc()) {
        let cause = format!(
            "OAUTHBEARER has no source of tokens: give `Kafka::oauth` a function, or set \
             `{ENDPOINT}` and a client's id and secret for OIDC"
        );
        return Err(config.fault("sasl.mechanism", cause));
    }
    if !build.oidc {
        return Err(needs_feature());
    }
    Ok(())
}

fn needs_feature() -> Error {
    Error::config("the Kafka settings ask for OIDC, which needs alo-kafka's feature `oidc`")
}

fn supplier(config: &Config) -> Result<Supplier, Error> {
    let reading = config.timeout("sasl.login.read.timeout.ms", 20_000)?;
    let timing = Timing {
        timeout: config.login_connect_timeout()?.saturating_add(reading),
        first_backoff: config.millis("sasl.login.retry.backoff.ms", 100)?,
        longest_backoff: config.millis("sasl.login.retry.backoff.max.ms", 10_000)?,
    };
    let extensions = extensions(config)?;
    let get: TokenFn = match config.token_fn.clone() {
        Some(get) => Box::new(move || (get.0)()),
        #[cfg(feature = "oidc")]
        None => oidc::endpoint(config)?.into_token_fn()?,
        #[cfg(not(feature = "oidc"))]
        None => return Err(needs_feature()),
    };
    Ok(Supplier {
        get,
        extensions,
        timing,
    })
}

/// Java has them as options in JAAS, and librdkafka as `name=value,name=value`.
fn extensions(config: &Config) -> Result<BTreeMap<String, String>, Error> {
    let mut all = BTreeMap::new();
    let mut add = |key, name: &str, value: &str| {
        check_extension(name, value).map_err(|cause| config.fault(key, cause))?;
        all.insert(name.to_owned(), value.to_owned());
        Ok::<_, Error>(())
    };
    for (option, value) in config.jaas_options()? {
        if let Some(name) = option.strip_prefix("extension_") {
            add(JAAS, name, &value)?;
        }
    }
    for pair in split_list(config.get(EXTENSIONS).unwrap_or_default()) {
        let malformed = || config.fault(EXTENSIONS, "expected name=value,name=value");
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        add(EXTENSIONS, name.trim(), value.trim())?;
    }
    Ok(all)
}

/// At each comma that has no backslash before it.
fn split_list(list: &str) -> Vec<String> {
    let (mut items, mut item, mut chars) = (Vec::new(), String::new(), list.chars());
    while let Some(c) = chars.next() {
        match c {
            ',' => items.push(std::mem::take(&mut item)),
            '\\' => item.extend(chars.next()),
            _ => item.push(c),
        }
    }
    items.push(item);
    items.retain(|item| !item.trim().is_empty());
    items
}
