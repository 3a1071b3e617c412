//! The guarantee, checked against what the cluster holds.

use std::sync::Arc;

use super::cluster::Cluster;
use super::log::{Log, Topic};
use crate::client::Commit;
use crate::source::machine::metadata::{self, Metadata};

fn metadata_of(commit: &Commit) -> Metadata {
    let (partition, offset) = (&commit.partition, commit.position.offset);
    metadata::decode(partition, offset, &commit.metadata).unwrap_or_default()
}

/// Whether it does not say that it is for another topic.
pub(super) fn is_for(commit: &Commit, topic: &Topic) -> bool {
    let id = metadata_of(commit).stamp.and_then(|stamp| stamp.topic);
    id.is_none_or(|id| id == topic.id)
}

/// Where the most careful reader would go on from the commit.
fn offset_in(log: &Log, commit: &Commit) -> i64 {
    let position = commit.position;
    let cut = (position.epoch >= 0).then(|| log.end_of(position.epoch));
    position.offset.min(cut.flatten().unwrap_or(i64::MAX))
}

/// No commit passes unfinished work.
pub(super) fn assert_safe(cluster: &Cluster) {
    for (id, (commit, _)) in &cluster.group.commits {
        let log = cluster.topics.log(id).unwrap();
        let unfinished = log.entries.iter().filter(|entry| {
            let fate = entry.id.map(|id| cluster.fates[id]);
            fate.is_some_and(|fate| !fate.done && !fate.excused)
        });
        let mut unfinished = unfinished.peekable();
        if unfinished.peek().is_none() || !is_for(commit, cluster.topics.get(&id.topic)) {
            continue;
        }
        let (offset, done) = (offset_in(log, commit), metadata_of(commit).done);
        for entry in unfinished {
            let is_remembered = entry.epoch <= done.epoch
                && done
                    .ranges
                    .iter()
                    .any(|range| range.contains(&entry.offset));
            assert!(
                entry.offset >= offset && !is_remembered,
                "the commit of {id} at {:?} passes unfinished work: {entry:?}",
                commit.position
            );
        }
    }
}

/// What is left to do, if anything. With [`assert_safe`], nothing means that all is done.
pub(super) fn backlog(cluster: &Cluster, topics: &[Arc<str>]) -> Option<String> {
    for topic in topics.iter().map(|name| cluster.topics.get(name)) {
        for (id, log) in topic.partitions().zip(&topic.logs) {
            let commit = cluster.group.commits.get(&id).map(|(commit, _)| commit);
            let is_at_end = |commit: &Commit| {
                let is_there =
                    commit.position.offset == log.end && offset_in(log, commit) == log.end;
                is_there && is_for(commit, topic)
            };
            if !commit.is_some_and(is_at_end) {
                let position = commit.map(|commit| commit.position);
                return Some(format!(
                    "{id} ends at {}, and its commit is {position:?}",
                    log.end
                ));
            }
        }
    }
    None
}
