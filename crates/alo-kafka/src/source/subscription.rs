//! Which topics and partitions a consumer reads, and where it starts on each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use alo::{Error, ErrorKind};
use rdkafka::ClientConfig;
use regex_lite::Regex;

use super::policy::Role;
use crate::cluster::REQUEST_TIMEOUT;
use crate::ffi::{Client, Code, Failure, Position, TopicInfo};
use crate::{Buckets, Kafka};

#[derive(Clone, Debug)]
pub(super) struct Bucket {
    pub(super) topic: String,
    pub(super) buckets: Buckets,
    pub(super) name: String,
}

impl Bucket {
    pub(super) fn range(&self, count: i32) -> Result<Range<i32>, Error> {
        self.buckets.partitions(&self.name, count)
    }
}

pub(super) struct Subscription {
    pub(super) kafka: Kafka,
    /// The topics that must exist.
    pub(super) named: BTreeMap<String, Role>,
    /// Matched here and not by the client, whose dialect depends on the group protocol.
    pub(super) pattern: Option<Regex>,
    /// Topics that the pattern must not match.
    pub(super) excluded: Vec<String>,
    /// With the settings of the other buckets' groups.
    pub(super) bucket: Option<(Bucket, Vec<ClientConfig>)>,
}

/// Where to start on the partitions that a rebalance has given.
pub(super) struct Starts {
    pub(super) partitions: Vec<Start>,
    /// How many partitions the bucket's topic had.
    pub(super) bucket_count: Option<i32>,
}

pub(super) struct Start {
    /// This group's commit.
    pub(super) committed: Position,
    /// The highest commit of any bucket's group.
    pub(super) resume: Position,
}

impl Subscription {
    pub(super) fn role(&self, topic: &str) -> Role {
        (self.named.get(topic).cloned()).unwrap_or_else(|| Role::main(topic))
    }

    /// The subscribed topics as they are now, by name. It blocks.
    pub(super) fn survey(&self, client: &Arc<Client>) -> Result<Vec<TopicInfo>, Failure> {
        let named = self.named.keys().map(|n| client.topic(n, REQUEST_TIMEOUT));
        let mut topics = named.collect::<Result<Vec<_>, _>>()?;
        if let Some(pattern) = &self.pattern {
            let all = client.all_topics(REQUEST_TIMEOUT)?.into_iter();
            topics.extend(all.filter(|topic| {
                let name = &topic.name;
                let taken = self.named.contains_key(name) || self.excluded.contains(name);
                pattern.is_match(name) && !taken && !name.starts_with("__") && !topic.is_missing()
            }));
        }
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// The partitions of `topic` that this consumer's group reads.
    pub(super) fn partitions(&self, count: i32) -> Result<Range<i32>, Error> {
        match &self.bucket {
            Some((bucket, _)) => bucket.range(count),
            None => Ok(0..count),
        }
    }

    /// It blocks. An error of kind `Source` may pass, and any other will not.
    pub(super) fn starts(
        &self,
        client: &Arc<Client>,
        mut given: Vec<Position>,
    ) -> Result<Starts, Error> {
        let failed_for = |group: &str, failure: Failure| {
            let kind = match failure.code {
                Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => {
                    ErrorKind::Connect
                }
                _ => ErrorKind::Source,
            };
            let what = format!("cannot look up the commits of {group}");
            self.kafka.error(kind, &what, &failure)
        };
        let failed = |failure| failed_for("the group", failure);
        let mut bucket_count = None;
        let mut peers: &[ClientConfig] = &[];
        if let Some((bucket, groups)) = &self.bucket {
            let topic = client
                .topic(&bucket.topic, REQUEST_TIMEOUT)
                .map_err(failed)?;
            let highest = given.iter().map(|p| p.partition + 1).max().unwrap_or(0);
            let count = topic.partitions.map_err(failed)?;
            if count < highest {
                let text = "a broker does not know of the topic's new partitions yet";
                return Err(Error::new(ErrorKind::Source, text));
            }
            // The group deals out all partitions in turn, so any contiguous range is dealt evenly.
            let range = bucket.range(count)?;
            given.retain(|position| range.contains(&position.partition));
            (bucket_count, peers) = (Some(count), groups);
        }
        let own = client.committed(&given, REQUEST_TIMEOUT).map_err(failed)?;
        let start = |committed: Position| {
            let mut resume = committed.clone();
            // A new retry or shaping topic is no cause for `auto.offset.reset=error` to fail.
            if resume.offset < 0 && !self.role(&resume.topic).is_main() {
                resume.offset = Position::START;
            }
            Start { committed, resume }
        };
        let mut partitions: Vec<_> = own.into_iter().map(start).collect();
        for peer in peers.iter().filter(|_| !given.is_empty()) {
            let theirs = Client::observer(peer).and_then(|c| c.committed(&given, REQUEST_TIMEOUT));
            let group = format!("the group `{}`", peer.get("group.id").unwrap_or_default());
            for their in theirs.map_err(|failure| failed_for(&group, failure))? {
                let same = |start: &&mut Start| start.resume.is(&their.topic, their.partition);
                if let Some(start) = partitions.iter_mut().find(same)
                    && their.offset > start.resume.offset
                {
                    start.resume = their;
                }
            }
        }
        Ok(Starts {
            partitions,
            bucket_count,
        })
    }
}
