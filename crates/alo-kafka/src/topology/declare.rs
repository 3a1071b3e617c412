//! Creates the topics that are missing, and compares those that are not.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use crate::Kafka;
use crate::client::rdkafka::Client;
use crate::client::{Code, Failure, Layout, NewTopic, TopicInfo};
use crate::cluster::name_all;

impl Kafka {
    /// Creates the missing ones of `topics`, and warns of the others where they fall short.
    pub(crate) fn declare_topics(
        &self,
        client: &Arc<Client>,
        topics: &[NewTopic],
    ) -> Result<(), Error> {
        let existing = self.create_missing(client, topics)?;
        let with_settings = existing.iter().filter(|(it, _)| !it.settings.is_empty());
        let names = Vec::from_iter(with_settings.map(|(topic, _)| Arc::clone(&topic.name)));
        // Reading them takes a right of its own, without which the topic can still be used.
        let settings = client.topic_settings(&names, self.connect_timeout);
        let settings = settings.unwrap_or_default();
        for (topic, layout) in existing {
            let found = settings.get(&topic.name).and_then(|it| it.as_ref().ok());
            let differences = differences(topic, &layout, found).join("; ");
            if !differences.is_empty() {
                let topic = &*topic.name;
                tracing::warn!(
                    topic,
                    differences,
                    "a topic is not as declared, and stays so"
                );
            }
        }
        Ok(())
    }

    /// Returns those that were there already.
    pub(crate) fn create_missing<'a>(
        &self,
        client: &Arc<Client>,
        topics: &'a [NewTopic],
    ) -> Result<Vec<(&'a NewTopic, Layout)>, Error> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let names = Vec::from_iter(topics.iter().map(|topic| Arc::clone(&topic.name)));
        let found = self.insist("cannot look up the topics", |wait| {
            client.describe(&names, wait)
        })?;
        let mut layouts = BTreeMap::from_iter(found.into_iter().map(|it| (it.name, it.layout)));
        let (mut existing, mut missing) = (Vec::new(), Vec::new());
        for topic in topics {
            match layouts.remove(&topic.name) {
                Some(Ok(layout)) => existing.push((topic, layout)),
                _ => missing.push(topic),
            }
        }
        if !missing.is_empty() {
            self.create(client, &missing)?;
        }
        Ok(existing)
    }

    fn create(&self, client: &Arc<Client>, topics: &[&NewTopic]) -> Result<(), Error> {
        let outcomes = self.insist("cannot create topics", |wait| client.create(topics, wait))?;
        let mut refused = Vec::new();
        for (topic, outcome) in outcomes {
            match outcome {
                Ok(true) => tracing::info!(%topic, "created a topic"),
                // Another instance of the service was quicker.
                Ok(false) => {}
                Err(failure) => refused.push((topic, failure)),
            }
        }
        if !refused.is_empty() {
            return Err(self.topics_error(&refused, "cannot be created"));
        }
        let names = Vec::from_iter(topics.iter().map(|topic| Arc::clone(&topic.name)));
        self.await_leaders(client, &names)
    }

    /// The controller's answer comes before the brokers know of the topics.
    fn await_leaders(&self, client: &Arc<Client>, names: &[Arc<str>]) -> Result<(), Error> {
        let started = Instant::now();
        loop {
            let mut waiting = self.insist("cannot look up the topics", |wait| {
                client.describe(names, wait)
            })?;
            waiting.retain(|topic| !is_led(topic));
            if waiting.is_empty() {
                return Ok(());
            }
            if started.elapsed() >= self.connect_timeout {
                let names = name_all(waiting.iter().map(|topic| &*topic.name));
                let cause = Failure::new(Code::Other, "a partition has no leader yet");
                let what = format!("created {names}, but cannot go on");
                return Err(self.error(ErrorKind::Connect, &what, &cause));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn is_led(topic: &TopicInfo) -> bool {
    let is_whole = |it: &Layout| it.partitions > 0 && it.leaders.len() == it.partitions as usize;
    topic.layout.as_ref().is_ok_and(is_whole)
}

/// More partitions or replicas than declared are an operator's doing, and no fault.
fn differences(
    declared: &NewTopic,
    layout: &Layout,
    settings: Option<&BTreeMap<String, String>>,
) -> Vec<String> {
    let counts = [
        ("partitions", declared.partitions, layout.partitions),
        ("replicas", declared.replicas, layout.replicas),
    ];
    let counts = counts.into_iter().filter_map(|(what, wanted, count)| {
        let wanted = wanted.filter(|wanted| *wanted > count)?;
        Some(format!("it has {count} {what}, not {wanted}"))
    });
    let settings = declared.settings.iter().filter_map(|(key, wanted)| {
        let value = settings?.get(key).filter(|value| *value != wanted)?;
        Some(format!("`{key}` is `{value}`, not `{wanted}`"))
    });
    counts.chain(settings).collect()
}
