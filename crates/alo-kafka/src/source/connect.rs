//! From a builder to running consumers, with every check that can be made beforehand.

use std::collections::BTreeMap;
use std::sync::Arc;

use alo::adapter::{Link, Status};
use alo::{Error, Rate};
use rdkafka::ClientConfig;
use regex_lite::Regex;

use super::catch_up::CatchUp;
use super::driver::{Driver, Parts};
use super::handoff::Handoff;
use super::policy::Role;
use super::reroute::Outbox;
use super::stream::Reader;
use super::subscription::{Bucket, Subscription};
use super::tracker::Member;
use super::{KafkaSource, SourceBuilder};
use crate::background::{self, Doorbell};
use crate::cluster::{REFRESH_INTERVAL, check_topic_name};
use crate::ffi::Consumer;
use crate::{Kafka, KafkaSink};

pub(super) const MAX_RETRIES: usize = 10_000;

const DEFAULTS: &[(&str, &str)] = &[
    // The client's own second of rest after a full queue starves a fast pipeline.
    ("fetch.queue.backoff.ms", "1"),
    // A partition that resumes or rewinds waits for the fetch that is under way.
    ("fetch.wait.max.ms", "100"),
    // The prefetch: the client fetches while it holds less than both of these.
    ("queued.max.messages.kbytes", "16384"),
    ("queued.min.messages", "40000"),
    REFRESH_INTERVAL,
];

/// How much the client fetches from a broker at once.
const FETCH_BYTES: u64 = 4 << 20;

pub(super) fn connect(builder: SourceBuilder) -> Result<KafkaSource, Error> {
    check(&builder)?;
    let (kafka, policy) = (&builder.kafka, &builder.policy);
    let bucket_topic = builder.bucket.as_ref().map(|bucket| bucket.topic.clone());

    let mut mains = builder.topics.clone();
    mains.extend(bucket_topic.clone());
    // A pattern's retry and shaping topics have set names, which any stand-in will produce.
    mains.extend(builder.pattern.clone().filter(|_| mains.is_empty()));
    let mut named = policy.side_topics(&mains);
    let mut destinations: Vec<_> = named.keys().chain(&policy.dead_letter).cloned().collect();
    destinations.sort();
    let twice = destinations
        .windows(2)
        .find(|pair| pair[0] == pair[1])
        .map(|pair| &pair[0]);
    let clash = policy.clash(&mains);
    let twice = twice.or(clash.as_ref());
    if let Some(topic) = twice.or(mains.iter().find(|main| destinations.contains(main))) {
        return Err(Error::config(format!(
            "the topic `{topic}` has two jobs: the topics to read and the retry, shaping and \
             dead-letter topics must all differ"
        )));
    }
    let others = builder
        .topics
        .iter()
        .filter(|t| Some(*t) != bucket_topic.as_ref());
    named.extend(others.map(|topic| (topic.clone(), Role::main(topic))));

    let mut consumers = Vec::new();
    if let Some(bucket) = &builder.bucket {
        consumers.push(for_bucket(kafka, &policy.group, bucket)?);
    }
    if !named.is_empty() || builder.pattern.is_some() {
        let subscription = Subscription {
            kafka: kafka.clone(),
            named,
            pattern: builder.pattern.as_deref().map(compile).transpose()?,
            excluded: policy
                .dead_letter
                .iter()
                .cloned()
                .chain(bucket_topic)
                .collect(),
            bucket: None,
        };
        consumers.push((client_config(kafka, &policy.group)?, subscription));
    }
    let readers = (consumers.into_iter())
        .map(|(config, subscription)| start(&builder, &config, subscription, &destinations));
    readers.collect::<Result<_, _>>().map(KafkaSource::new)
}

fn check(builder: &SourceBuilder) -> Result<(), Error> {
    let policy = &builder.policy;
    let retries = !policy.delays.is_empty();
    if let Some((per_key, shaping)) = &builder.quota {
        per_key.require("the rate for each key of `quota`", Rate::check)?;
        shaping.require("the shaping rate of `quota`", Rate::check)?;
    }
    let problem =
        if builder.topics.is_empty() && builder.pattern.is_none() && builder.bucket.is_none() {
            "the source has nothing to read: give it a `topic`, a `pattern` or a `bucket`"
        } else if policy.delays.len() > MAX_RETRIES {
            "`retry` takes at most 10,000 delays"
        } else if policy.retry_topic.is_some() && !retries {
            "`retry_topic` does nothing without the delays of `retry`"
        } else if policy.shaping_topic.is_some() && !policy.shapes {
            "`shaping_topic` does nothing without a `quota`"
        } else if builder.pattern.is_some() && retries && policy.retry_topic.is_none() {
            "a source with a `pattern` needs a `retry_topic` to retry through"
        } else if builder.pattern.is_some() && policy.shapes && policy.shaping_topic.is_none() {
            "a source with a `pattern` needs a `shaping_topic` for its quota"
        } else if builder.options.commit_interval.is_zero() {
            "`commit_interval` must be more than zero"
        } else {
            return Ok(());
        };
    Err(Error::config(problem))
}

fn compile(pattern: &str) -> Result<Regex, Error> {
    let invalid =
        |cause| Error::config(format!("the topic pattern `{pattern}` is invalid")).caused_by(cause);
    Regex::new(pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .map_err(invalid)
}

fn client_config(kafka: &Kafka, group: &str) -> Result<ClientConfig, Error> {
    // The client refuses a fetch size below the largest record that it may write.
    let largest = kafka.config.get("message.max.bytes").map(str::parse);
    let fetch_bytes = FETCH_BYTES.max(largest.and_then(Result::ok).unwrap_or(0));
    let fetch = ("fetch.max.bytes", &*fetch_bytes.to_string());
    let mut config = (kafka.config).consumer(group, &[DEFAULTS, &[fetch]].concat())?;
    // The end of a partition is the only sign that its last offsets were transaction markers.
    config.set("enable.partition.eof", "true");
    Ok(config)
}

fn for_bucket(
    kafka: &Kafka,
    group: &str,
    bucket: &Bucket,
) -> Result<(ClientConfig, Subscription), Error> {
    bucket.buckets.index(&bucket.name)?;
    // No other strategy deals a contiguous range evenly, and only the classic protocol has it.
    let kafka = (kafka.clone())
        .set("group.protocol", "classic")
        .set("group.remote.assignor", "")
        .set("partition.assignment.strategy", "roundrobin");
    let config_of = |name: &str| client_config(&kafka, &format!("{group}.{name}"));
    let peers = bucket.buckets.names().filter(|name| *name != bucket.name);
    let peers = peers.map(config_of).collect::<Result<_, _>>()?;
    let config = config_of(&bucket.name)?;
    let subscription = Subscription {
        kafka,
        named: BTreeMap::from([(bucket.topic.clone(), Role::main(&bucket.topic))]),
        pattern: None,
        excluded: Vec::new(),
        bucket: Some((bucket.clone(), peers)),
    };
    Ok((config, subscription))
}

/// The sink for retries, dead letters and shaping. The client's own limit on a record's size is
/// below the broker's, and would refuse to move the largest records that a topic can hold.
fn writer(kafka: &Kafka) -> Result<KafkaSink, Error> {
    let mut sink = kafka.sink();
    // A topic's limit applies to a whole batch, so a burst of failures must not make a large one.
    for (key, default) in [("message.max.bytes", "1000000000"), ("batch.size", "16384")] {
        sink = sink.set(key, kafka.config.get(key).unwrap_or(default));
    }
    sink.connect_blocking()
}

fn start(
    builder: &SourceBuilder,
    config: &ClientConfig,
    subscription: Subscription,
    destinations: &[String],
) -> Result<Reader, Error> {
    let (kafka, policy) = (&builder.kafka, &builder.policy);
    let doorbell = Arc::new(Doorbell::default());
    let mut consumer = Consumer::new(config, &doorbell).map_err(|f| kafka.client_error(&f))?;
    let reset = config.get("auto.offset.reset").unwrap_or_default();
    // A retry's original is committed, so a jump to the end of its topic would lose it.
    for (topic, role) in &subscription.named {
        if !role.is_main() && reset != "error" {
            check_topic_name(topic)?;
            (consumer.reset_to_earliest(topic)).map_err(|f| kafka.client_error(&f))?;
        }
    }
    let client = consumer.client();
    kafka.reach(client, || consumer.next_event())?;
    for topic in subscription.named.keys() {
        subscription.partitions(kafka.partitions(client, topic)?)?;
    }
    for topic in destinations
        .iter()
        .filter(|t| !subscription.named.contains_key(*t))
    {
        kafka.partitions(client, topic)?;
    }
    let topics = kafka.insist("cannot list the topics", |_| {
        let topics = subscription.survey(client)?.into_iter();
        topics
            .map(|topic| Ok((topic.name, topic.partitions?)))
            .collect::<Result<Vec<_>, _>>()
    })?;
    if topics.is_empty() {
        tracing::warn!(
            pattern = builder.pattern,
            "no topic matches the pattern yet"
        );
    }
    let catch_up = (builder.options.until_caught_up)
        .then(|| CatchUp::new(&subscription, client, &topics))
        .transpose()?;
    let writer = (!destinations.is_empty())
        .then(|| writer(kafka))
        .transpose()?;

    let (link, intake) = Link::new();
    link.set_status(Status::Connecting);
    if policy.recovers() {
        link.recover_from_nacks();
    }
    let handoff = Arc::new(Handoff::new(Arc::clone(&doorbell)));
    let driver = Driver::new(Parts {
        consumer,
        member: Arc::new(Member {
            link,
            doorbell,
            policy: policy.clone(),
            outbox: Outbox::new(),
        }),
        handoff: Arc::clone(&handoff),
        subscription: Arc::new(subscription),
        topics: topics.into_iter().map(|(name, _)| name).collect(),
        options: builder.options,
        starts_at_earliest: matches!(reset, "earliest" | "smallest" | "beginning"),
        shaping_rate: builder.quota.as_ref().map(|(_, shaping)| shaping.clone()),
        catch_up,
        writer,
    });
    background::spawn("alo-kafka-source", || driver.run())?;
    let quota = builder.quota.as_ref().map(|(per_key, _)| per_key.clone());
    Ok(Reader::new(intake, handoff, quota))
}
