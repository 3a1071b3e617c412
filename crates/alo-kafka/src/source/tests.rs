//! The shape of the source, and the settings that it gives its client.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::defaults::client_config;
use super::machine::{Reset, Settings};
use crate::Kafka;

/// The code of each module in a folder under `src`, without tests and comments.
fn modules(folder: &str) -> BTreeMap<String, String> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src")
        .join(folder);
    let code = |path: PathBuf| {
        let name = path.file_stem()?.to_str()?.to_owned();
        let text = std::fs::read_to_string(path).ok()?;
        let lines = text.split("#[cfg(test)]\nmod tests").next()?.lines();
        let lines: Vec<_> = lines.filter(|l| !l.trim().starts_with("//")).collect();
        (name != "tests").then(|| (name, lines.join("\n")))
    };
    let entries = std::fs::read_dir(folder).unwrap();
    let modules = BTreeMap::from_iter(entries.filter_map(|entry| code(entry.unwrap().path())));
    assert!(modules.len() > 5);
    modules
}

#[test]
fn the_machine_has_no_client_thread_or_clock() {
    let barred = [
        "rdkafka",
        "Consumer",
        "background",
        "thread",
        "tokio",
        "::now(",
        ".elapsed(",
    ];
    for (name, code) in modules("source/machine") {
        let found = barred.iter().find(|word| code.contains(**word));
        assert_eq!(found, None, "in machine/{name}.rs");
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for folder in ["source", "source/machine"] {
        let mut imports = BTreeMap::new();
        for (name, code) in modules(folder) {
            // Whatever is not a sibling's name comes from the parent, which imports them all.
            let used = code.split("super::").skip(1).map(|path| {
                let first = path
                    .split(|c: char| !c.is_ascii_lowercase() && c != '_')
                    .next();
                first.unwrap().to_owned()
            });
            let used: BTreeSet<_> = used.collect();
            assert!(
                !used.contains(""),
                "{folder}/{name}.rs imports from its parent"
            );
            imports.insert(name, used);
        }
        while let Some(leaf) = imports
            .iter()
            .find(|(_, used)| used.iter().all(|other| !imports.contains_key(other)))
            .map(|(name, _)| name.clone())
        {
            imports.remove(&leaf);
        }
        assert_eq!(imports, BTreeMap::new(), "in {folder}");
    }
}

#[test]
fn under_the_consumer_protocol_the_poll_interval_is_what_a_revoke_can_take() {
    let interval = |kafka: &Kafka, revoke_grace| {
        let mut options = Settings::for_tests(Reset::Earliest).options;
        options.revoke_grace = revoke_grace;
        let config = client_config(kafka, "group", options).unwrap();
        config.get("max.poll.interval.ms").map(str::to_owned)
    };
    let (classic, grace) = (Kafka::new("localhost:9092"), Duration::from_secs(10));
    let consumer = classic.clone().set("group.protocol", "consumer");
    let chosen = consumer.clone().set("max.poll.interval.ms", "7000");
    assert_eq!(interval(&classic, grace), None);
    assert_eq!(interval(&consumer, grace).unwrap(), "30000");
    assert_eq!(interval(&consumer, Duration::MAX).unwrap(), "86400000");
    assert_eq!(interval(&chosen, grace).unwrap(), "7000");
}
