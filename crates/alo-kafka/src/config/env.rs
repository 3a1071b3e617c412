//! Settings from `KAFKA_*` variables.
//!
//! The prefix is not ours alone: Kafka's scripts read `KAFKA_HEAP_OPTS`, Kubernetes sets
//! `KAFKA_PORT` for a service of that name, and applications have their `KAFKA_TOPIC`. So a name
//! that is no setting is passed over, with a warning if it is nearly one. Only a near miss of a
//! setting for TLS is an error.

use std::{collections::BTreeMap, ffi::OsString};

use alo::Error;

use super::{
    Config,
    client::{Rejection, understand},
    java, keys,
};

pub(super) fn read(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Config, Error> {
    // Sorted, so that the result does not depend on the order of the environment.
    let variables: BTreeMap<String, OsString> = variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value)))
        .filter(|(name, value)| name.starts_with("KAFKA_") && !value.is_empty())
        .collect();
    let mut config = Config::default();
    let mut strangers = Vec::new();
    for (name, value) in &variables {
        let key = match &name["KAFKA_".len()..] {
            "LOG_LEVEL" => "log_level".to_owned(),
            rest => rest.to_ascii_lowercase().replace('_', "."),
        };
        if !is_setting(keys::canonical(&key), &value.to_string_lossy()) {
            strangers.push((name, key));
            continue;
        }
        let not_text = || Error::config(format!("the variable {name} is not UTF-8"));
        let value = value.to_str().ok_or_else(not_text)?;
        config.insert(&key, value, Some(format!("from {name}")));
    }
    for (name, key) in strangers {
        match keys::nearest(&key) {
            Some(known) if known != key && config.get(known).is_none() => {
                // Going on without it could mean no encryption, or trusting other certificates.
                let is_for_tls =
                    |key: &str| key.starts_with("ssl.") || key.starts_with("security.");
                let is_risky = is_for_tls(&key) && is_for_tls(known);
                let known = known.to_ascii_uppercase().replace('.', "_");
                if is_risky {
                    let text = format!("{name} is no Kafka setting; did you mean KAFKA_{known}?");
                    return Err(Error::config(text));
                }
                let text = format!("ignored: it is no Kafka setting; did you mean KAFKA_{known}?");
                tracing::warn!(variable = name, "{text}");
            }
            _ if let Some(reason) = java::lacking(&key) => {
                tracing::warn!(variable = name, "ignored: {reason}");
            }
            _ if ["sasl.", "ssl.", "security."]
                .iter()
                .any(|p| key.starts_with(p)) =>
            {
                tracing::warn!(variable = name, "ignored: it is no Kafka setting");
            }
            _ => tracing::debug!(variable = name, "ignored: it is no Kafka setting"),
        }
    }
    Ok(config)
}

fn is_setting(key: &str, value: &str) -> bool {
    match key {
        // Kafka's scripts and images use these two names for the JVM, with values such as `y`.
        "debug" | "log_level" => understand(key, value).is_ok(),
        _ => {
            keys::all().any(|known| known == key)
                || java::translate(key, value).is_some()
                || !matches!(understand(key, value), Err(Rejection::UnknownKey))
        }
    }
}
