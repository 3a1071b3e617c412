//! What the retry, shaping and dead-letter topics that a source creates are like.
//!
//! Once a copy is written there, its original is committed. So they must be no less safe than the
//! topics that the source reads, whatever the broker's defaults are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alo::Error;

use crate::Kafka;
use crate::client::rdkafka::Client;
use crate::client::{Layout, NewTopic};

/// Kafka's own default.
const LEAST_RETENTION: Duration = Duration::from_hours(7 * 24);

/// One of the topics that the source reads.
struct Model {
    layout: Layout,
    settings: BTreeMap<String, String>,
}

/// Creates the missing ones of `wanted`. Each comes with the longest that a record must wait there
/// before it is read, or `None` if the source never reads it.
pub(super) fn create(
    kafka: &Kafka,
    client: &Arc<Client>,
    mains: &[Arc<str>],
    wanted: &[(&str, Option<Duration>)],
) -> Result<(), Error> {
    let names = Vec::from_iter(wanted.iter().map(|(name, _)| Arc::from(*name)));
    let look_up =
        |names| kafka.insist("cannot look up the topics", |it| client.describe(names, it));
    // Then it takes no right to read settings or to create.
    if look_up(&names)?.iter().all(|topic| topic.layout.is_ok()) {
        return Ok(());
    }
    if mains.is_empty() {
        return Err(Error::config(
            "`create_topics` follows the topics that the source reads, and its pattern matches \
             none yet: declare the retry, shaping and dead-letter topics in a `Topology`",
        ));
    }
    let what = "cannot read the settings that the topics to create are to follow";
    let models = kafka.insist(what, |wait| {
        let mut settings = client.topic_settings(mains, wait)?;
        let models = client.describe(mains, wait)?.into_iter().map(|topic| {
            let settings = settings
                .remove(&topic.name)
                .transpose()?
                .unwrap_or_default();
            let layout = topic.layout?;
            Ok(Model { layout, settings })
        });
        models.collect::<Result<Vec<_>, _>>()
    })?;
    let topics = wanted.iter().map(|(name, wait)| plan(name, *wait, &models));
    kafka
        .create_missing(client, &Vec::from_iter(topics))
        .map(drop)
}

fn plan(name: &str, wait: Option<Duration>, models: &[Model]) -> NewTopic {
    let numbers = |key: &'static str| {
        let values = models.iter().filter_map(move |it| it.settings.get(key));
        values.filter_map(|value| value.parse::<i64>().ok())
    };
    let millis = |time: Duration| i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
    let is_for_good = numbers("retention.ms").any(|retention| retention < 0);
    let retention = wait.filter(|_| !is_for_good).map_or(-1, |wait| {
        let longest = numbers("retention.ms").fold(millis(LEAST_RETENTION), i64::max);
        longest.saturating_add(millis(wait))
    });
    let mut settings = BTreeMap::from([
        // Compaction would drop all but the last of a key's copies.
        ("cleanup.policy".to_owned(), "delete".to_owned()),
        ("retention.bytes".to_owned(), "-1".to_owned()),
        ("retention.ms".to_owned(), retention.to_string()),
    ]);
    for key in ["max.message.bytes", "min.insync.replicas"] {
        settings.extend(
            numbers(key)
                .max()
                .map(|it| (key.to_owned(), it.to_string())),
        );
    }
    let most = |count: fn(&Layout) -> i32| {
        let counts = models.iter().map(|model| count(&model.layout));
        counts.max().filter(|count| *count > 0)
    };
    NewTopic {
        name: name.into(),
        partitions: most(|layout| layout.partitions),
        replicas: most(|layout| layout.replicas),
        settings,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(partitions: i32, replicas: i32, settings: &[(&str, &str)]) -> Model {
        let settings = settings.iter().map(|(k, v)| (k.to_string(), v.to_string()));
        Model {
            layout: Layout {
                id: None,
                partitions,
                replicas,
                leaders: BTreeMap::new(),
            },
            settings: settings.collect(),
        }
    }

    #[test]
    fn a_side_topic_is_as_safe_as_the_safest_topic_that_is_read() {
        let models = [
            model(
                12,
                2,
                &[("min.insync.replicas", "1"), ("retention.ms", "1000")],
            ),
            model(
                3,
                3,
                &[("min.insync.replicas", "2"), ("cleanup.policy", "compact")],
            ),
        ];
        let retry = plan("retry", Some(Duration::from_secs(60)), &models);
        assert_eq!((retry.partitions, retry.replicas), (Some(12), Some(3)));
        assert_eq!(retry.settings["min.insync.replicas"], "2");
        assert_eq!(retry.settings["cleanup.policy"], "delete");
        assert_eq!(retry.settings["retention.ms"], "604860000");
        assert_eq!(plan("dlq", None, &models).settings["retention.ms"], "-1");

        let for_good = [model(1, 1, &[("retention.ms", "-1")])];
        let retry = plan("retry", Some(Duration::ZERO), &for_good);
        assert_eq!(retry.settings["retention.ms"], "-1");
        let unmodelled = plan("retry", Some(Duration::MAX), &[]);
        assert_eq!((unmodelled.partitions, unmodelled.replicas), (None, None));
    }
}
