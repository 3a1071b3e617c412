//! Settings as they are written for Java's client.

use super::*;
use crate::config::{build::Build, keys::Role};

/// What one client is given for `key`.
fn given(role: Role, settings: &[(&str, &str)], key: &str) -> Option<String> {
    let (client, _) = with(settings).prepare(role, &[], Build::this()).unwrap();
    client.get(key).map(str::to_owned)
}

#[test]
fn javas_words_for_no_limit_and_for_none_are_understood() {
    for (key, value, expected) in [
        ("connections.max.idle.ms", "-1", "0"),
        ("connections.max.idle.ms", "9223372036854775807", "0"),
        ("max.poll.interval.ms", "2147483647", "86400000"),
        ("fetch.max.bytes", "2147483647", "2147483135"),
        ("fetch.min.bytes", "0", "1"),
    ] {
        assert_eq!(consumer(&with(&[(key, value)])).get(key), Some(expected));
    }
    let size = given(Role::Producer, &[("batch.size", "0")], "batch.size");
    assert_eq!(size.unwrap(), "1");
    assert_has(&refusal(&with(&[("batch.size", "-1")])), "range");
}

#[test]
fn a_codecs_level_counts_only_for_that_codec() {
    let levels = [
        ("compression.gzip.level", "4"),
        ("compression.lz4.level", "9"),
        ("compression.zstd.level", "19"),
    ];
    let level = |more: &[_]| {
        given(
            Role::Producer,
            &[&levels, more].concat(),
            "compression.level",
        )
    };
    let (gzip, lz4) = (("compression.type", "GZIP"), ("compression.type", "lz4"));
    assert_eq!(level(&[]), None);
    assert_eq!(level(&[gzip]).unwrap(), "4");
    assert_eq!(level(&[gzip, ("compression.level", "2")]).unwrap(), "2");
    assert_eq!(level(&[lz4]), None);
    assert_eq!(
        level(&[lz4, ("compression.lz4.level", "17")]).unwrap(),
        "12"
    );
    let wordy = with(&[("compression.zstd.level", "high")]);
    assert_has(&refusal(&wordy), "`compression.zstd.level`: expected");
}

#[test]
fn the_timeout_of_requests_counts_for_reading_too() {
    let (java, own) = (
        ("request.timeout.ms", "20000"),
        ("socket.timeout.ms", "7000"),
    );
    assert_eq!(given(Role::Consumer, &[java], own.0).unwrap(), "20000");
    assert_eq!(
        given(Role::Consumer, &[(java.0, "1000")], own.0).unwrap(),
        "10000"
    );
    assert_eq!(given(Role::Consumer, &[java, own], own.0).unwrap(), "7000");
    assert_eq!(given(Role::Producer, &[java], java.0).unwrap(), "20000");
}

#[test]
#[cfg(feature = "tls")]
fn javas_names_of_ciphers_are_refused_with_advice() {
    let ciphers = |list| with(&[("security.protocol", "SSL"), ("ssl.cipher.suites", list)]);
    let javas = ciphers("TLS_AES_256_GCM_SHA384,TLS_AES_128_GCM_SHA256");
    assert_has(&refusal(&javas), "`ssl.cipher.suites`: it takes OpenSSL's");
    consumer(&ciphers(
        "TLS_AES_256_GCM_SHA384:ECDHE-RSA-AES256-GCM-SHA384",
    ));
}

/// The client, the key, whether it is the default, and the value.
#[cfg(all(feature = "tls", feature = "zstd"))]
fn javas_settings() -> Vec<[String; 4]> {
    let jars = std::env::var("ALO_KAFKA_LIBS").expect("tests/run sets it");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/config/tests/Settings.java"
    );
    let mut java = std::process::Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &format!("{jars}/*"),
        source,
    ]);
    let output = java.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let fields = |line: &str| Vec::from_iter(line.split('\t').map(str::to_owned)).try_into();
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| fields(line).unwrap()).collect()
}

#[test]
#[cfg(all(feature = "tls", feature = "zstd"))]
#[ignore = "needs Kafka's jars"]
fn every_setting_of_javas_clients_is_used_or_noted_or_refused_by_name() {
    let all = javas_settings();
    assert!(all.len() > 1000, "{}", all.len());
    for [client, key, kind, value] in all.iter().filter(|[.., value]| !value.is_empty()) {
        let role = match (&**client, keys::only_for(key)) {
            ("producer", _) | ("admin", Some(Role::Producer)) => Role::Producer,
            _ => Role::Consumer,
        };
        let prepare = |config: Config| config.prepare(role, &[], Build::this());
        match prepare(with(&[(key, value)])) {
            Ok((prepared, notes)) => {
                let (without, _) = prepare(with(&[])).unwrap();
                let is_used =
                    prepared.get(key).is_some() || prepared.config_map() != without.config_map();
                let is_noted = notes.contains_key(keys::canonical(key));
                assert!(is_used || is_noted, "a {client} drops {key}={value}");
            }
            Err(error) => {
                let text = error.to_string();
                let is_named = text.contains(keys::canonical(key)) || key == "buffer.memory";
                let is_clear = !text.contains("no such setting") && !text.contains("this build");
                assert!(is_named && is_clear, "{key}={value}: {text}");
                let is_usual = kind == "default" || value == "60000";
                assert!(!is_usual || key == "enable.auto.commit", "{text}");
            }
        }
    }

    // All defaults at once, since librdkafka also refuses settings that do not go together.
    for (client, role) in [("producer", Role::Producer), ("consumer", Role::Consumer)] {
        let defaults = all
            .iter()
            .filter(|it| it[0] == client && it[2] == "default");
        let mut config = with(&Vec::from_iter(defaults.map(|it| (&*it[1], &*it[3]))));
        config.set("bootstrap.servers", "127.0.0.1:1");
        config.set("enable.auto.commit", "false");
        let (mut prepared, _) = config.prepare(role, &[], Build::this()).unwrap();
        if role == Role::Consumer {
            crate::client::Fetcher::new(&prepared, &[], &Arc::default()).unwrap();
        }
        prepared.remove("bootstrap.servers");
        match role {
            Role::Producer => drop(
                prepared
                    .create::<rdkafka::producer::BaseProducer>()
                    .unwrap(),
            ),
            Role::Consumer => drop(
                prepared
                    .create::<rdkafka::consumer::BaseConsumer>()
                    .unwrap(),
            ),
        }
    }
}
