//! Which topics and partitions a member reads, and what each topic is to it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use alo::Error;
use regex_lite::Regex;

use crate::Buckets;

#[derive(Default)]
pub(crate) struct Subscription {
    /// The topics that must exist.
    pub(crate) named: BTreeMap<String, Role>,
    /// Matched here and not by the client, whose dialect depends on the group protocol.
    pub(crate) pattern: Option<Regex>,
    /// Topics that the pattern must not match.
    pub(crate) excluded: Vec<String>,
    pub(crate) bucket: Option<Bucket>,
}

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub(crate) topic: String,
    pub(crate) buckets: Buckets,
    pub(crate) name: String,
}

/// What a topic is to a source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Role {
    pub(crate) kind: Kind,
    /// The topic after which the retry topics are named, unless their name is set.
    pub(crate) main: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Main,
    Retry,
    Shaping,
}

impl Role {
    pub(crate) fn main(topic: &str) -> Self {
        let (kind, main) = (Kind::Main, topic.into());
        Self { kind, main }
    }

    #[inline]
    pub(crate) fn is_main(&self) -> bool {
        self.kind == Kind::Main
    }
}

impl Subscription {
    pub(super) fn role(&self, topic: &str) -> Role {
        let named = self.named.get(topic).cloned();
        named.unwrap_or_else(|| Role::main(topic))
    }

    pub(super) fn wants(&self, topic: &str) -> bool {
        let is_barred = topic.starts_with("__") || self.excluded.iter().any(|it| it == topic);
        let matches = self.pattern.as_ref().is_some_and(|it| it.is_match(topic));
        matches && !is_barred || self.named.contains_key(topic)
    }

    /// The named topics, and those of `existing` that the pattern matches, sorted.
    pub(crate) fn topics(&self, mut existing: Vec<Arc<str>>) -> Vec<Arc<str>> {
        existing.retain(|name| self.wants(name));
        existing.extend(self.named.keys().map(|name| name.as_str().into()));
        existing.sort();
        existing.dedup();
        existing
    }

    /// Whether the topic is there only for as long as the pattern finds it.
    pub(crate) fn may_vanish(&self, topic: &str) -> bool {
        !self.named.contains_key(topic)
    }

    /// The partitions that this member's group reads, of a topic that has `count`.
    pub(crate) fn partitions(&self, count: i32) -> Result<Range<i32>, Error> {
        match &self.bucket {
            Some(bucket) => bucket.buckets.partitions(&bucket.name, count),
            None => Ok(0..count),
        }
    }
}
