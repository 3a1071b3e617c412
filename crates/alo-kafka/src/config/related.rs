//! Java's settings whose meaning to librdkafka depends on others.

use alo::Error;

use super::keys::{self, Role};
use super::{ClientConfig, Config, MAX_SOCKET_TIMEOUT_MS, Notes};

pub(super) fn is_level(key: &str) -> bool {
    keys::listed(keys::LEVELS, key)
}

pub(super) fn settle(
    config: &Config,
    role: Role,
    client: &mut ClientConfig,
    notes: &mut Notes,
) -> Result<(), Error> {
    let number = |client: &ClientConfig, key| client.get(key)?.parse::<i64>().ok();
    // Java then waits for the longer time, and librdkafka refuses the pair.
    let longest = number(client, "reconnect.backoff.max.ms");
    let first = number(client, "reconnect.backoff.ms").unwrap_or(100);
    if first > longest.unwrap_or(10_000) {
        client.set("reconnect.backoff.max.ms", first.to_string());
        let note = "raised to `reconnect.backoff.ms`";
        notes.insert("reconnect.backoff.max.ms".to_owned(), note);
    }
    match role {
        Role::Consumer => {
            request_timeout(config, client, notes);
            // librdkafka refuses to fetch less than it may write, though a source writes nothing.
            let written = number(client, "message.max.bytes").unwrap_or(1_000_000);
            if let Some(fetched) = number(client, "fetch.max.bytes").filter(|it| *it < written) {
                client.set("message.max.bytes", fetched.to_string());
            }
        }
        Role::Producer => {
            for key in keys::LEVELS.split_ascii_whitespace() {
                level(config, key, client, notes).map_err(|cause| config.fault(key, cause))?;
            }
        }
    }
    check_ciphers(config)
}

/// librdkafka's setting of that name is only for writes.
fn request_timeout(config: &Config, client: &mut ClientConfig, notes: &mut Notes) {
    const KEY: &str = "request.timeout.ms";
    let Some(given) = config.get(KEY).and_then(|it| it.parse::<u32>().ok()) else {
        return;
    };
    if config.get("socket.timeout.ms").is_some() {
        let note = "ignored for reading: `socket.timeout.ms` is set";
        notes.insert(KEY.to_owned(), note);
        return;
    }
    // A limit that was tuned for writes could be too short for any fetch over a slow link.
    let millis = given.clamp(10_000, MAX_SOCKET_TIMEOUT_MS);
    client.set("socket.timeout.ms", millis.to_string());
    if millis != given {
        notes.insert(KEY.to_owned(), "kept within 10 s and 5 minutes for reading");
    }
}

fn level(
    config: &Config,
    key: &str,
    client: &mut ClientConfig,
    notes: &mut Notes,
) -> Result<(), &'static str> {
    let Some(given) = config.get(key) else {
        return Ok(());
    };
    let given: i32 = given.parse().map_err(|_| "expected a whole number")?;
    let codec = client.get("compression.type").unwrap_or_default();
    let codec = codec.to_ascii_lowercase();
    let level = match (&*codec, given) {
        _ if key != format!("compression.{codec}.level") => {
            Err("ignored: that codec is not in use")
        }
        _ if config.get("compression.level").is_some() => {
            Err("ignored: `compression.level` is set")
        }
        // Java's defaults. For lz4 that is its fast mode, which to librdkafka 9 is not.
        ("gzip", -1) | ("lz4", 9) | ("zstd", 0) => return Ok(()),
        ("gzip", _) => Ok(given.clamp(1, 9)),
        _ => Ok(given.clamp(1, 12)),
    };
    let note = level.map(|level| {
        client.set("compression.level", level.to_string());
        (level != given).then_some("beyond librdkafka's range: the nearest level is used")
    });
    notes.extend(note.unwrap_or_else(Some).map(|note| (key.to_owned(), note)));
    Ok(())
}

/// Which names OpenSSL knows depends on its version, so it is asked.
#[cfg(feature = "tls")]
fn check_ciphers(config: &Config) -> Result<(), Error> {
    use openssl::ssl::{SslContext, SslMethod};

    const KEY: &str = "ssl.cipher.suites";
    let protocol = config.get("security.protocol").unwrap_or_default();
    let uses_tls = protocol.to_ascii_lowercase().ends_with("ssl");
    let Some(list) = config.get(KEY).filter(|_| uses_tls) else {
        return Ok(());
    };
    let context = SslContext::builder(SslMethod::tls_client());
    if context.is_ok_and(|mut context| context.set_cipher_list(list).is_err()) {
        let cause = "it takes OpenSSL's names of suites up to TLS 1.2, such as \
                     ECDHE-RSA-AES256-GCM-SHA384, and not Java's, which start with TLS_: \
                     `openssl ciphers -stdname` lists both. Those of TLS 1.3 are set in openssl.cnf";
        return Err(config.fault(KEY, cause));
    }
    Ok(())
}

#[cfg(not(feature = "tls"))]
fn check_ciphers(_: &Config) -> Result<(), Error> {
    Ok(())
}
