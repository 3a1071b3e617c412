//! The answers to a source's questions. Each of these blocks.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::list::Element;
use super::probe;
use super::session::MemberConfig;
use crate::client::{Answer, Code, Commit, Edge, Failure, PartitionId, Position, Query};

/// How long one request may take while a pipeline runs. It is tried again afterwards.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn answer(
    client: &Arc<Client>,
    config: &MemberConfig,
    query: Query,
) -> Result<Answer, Failure> {
    let group = config.client.get("group.id").unwrap_or_default();
    Ok(match query {
        Query::Names => Answer::Names(topic_names(client, REQUEST_TIMEOUT)?),
        Query::Topics(names) => Answer::Topics(client.describe(&names, REQUEST_TIMEOUT)?),
        Query::Commits { of, peers } => {
            let of: Vec<_> = of.iter().map(Element::of).collect();
            let own = commits(client, group, &of)?;
            let mut theirs = Vec::new();
            for peer in config.peers.iter().filter(|_| peers) {
                let group = peer.get("group.id").unwrap_or_default();
                theirs.extend(commits(&*Client::observer(peer)?, group, &of)?);
            }
            Answer::Commits { own, peers: theirs }
        }
        Query::Offsets(of) => Answer::Offsets(reachable_edges(client, of)?),
        Query::Intact(of) => Answer::Intact(probe::intact(config, &of, REQUEST_TIMEOUT)?),
        Query::Unowned(topics) => Answer::Unowned(unowned(client, group, &topics)?),
    })
}

pub(crate) fn topic_names(client: &Client, timeout: Duration) -> Result<Vec<Arc<str>>, Failure> {
    let names = client.all_topics(timeout)?;
    Ok(names.into_iter().map(Arc::from).collect())
}

pub(crate) fn edges(
    client: &Client,
    of: &[(PartitionId, Edge)],
    timeout: Duration,
) -> Result<Vec<(PartitionId, Position)>, Failure> {
    let ask = |(partition, edge): &(PartitionId, Edge)| Element {
        offset: match edge {
            Edge::Start => Element::START,
            Edge::End => Element::END,
            Edge::Time(millis) => *millis,
        },
        ..Element::of(partition)
    };
    // A time that no record has reached gives no offset. The end that stands in for it is asked for
    // first, so that it passes over no record that is written between the two requests.
    let timed = of.iter().filter(|(_, edge)| matches!(edge, Edge::Time(_)));
    let timed = Vec::from_iter(timed.map(|(partition, _)| ask(&(partition.clone(), Edge::End))));
    let ends = client.offsets(&timed, timeout)?;
    let ends = BTreeMap::from_iter(ends.iter().map(|end| (end.id(), end.position())));

    let asked = Vec::from_iter(of.iter().map(ask));
    let found = client.offsets(&asked, timeout)?;
    let place = |(asked, found): (&Element, &Element)| {
        let end = ends.get(&found.id()).copied();
        let position = match end {
            Some(end) if found.offset < 0 => Some(end),
            // The time is still there if the broker has left the partition out.
            Some(end) if found.offset == asked.offset && found.offset > end.offset => None,
            _ => Some(found.position()),
        };
        let position = position.filter(|position| position.offset >= 0);
        let missing = || Failure::new(Code::Other, "a broker gave no offset");
        Ok((found.id(), position.ok_or_else(missing)?))
    };
    asked.iter().zip(&found).map(place).collect()
}

/// One leader that does not answer fails the whole request, so each is then asked by itself.
pub(super) fn reachable_edges(
    client: &Arc<Client>,
    of: Vec<(PartitionId, Edge)>,
) -> Result<Vec<(PartitionId, Position)>, Failure> {
    let failure = match edges(client, &of, REQUEST_TIMEOUT) {
        Ok(all) => return Ok(all),
        Err(failure) => failure,
    };
    let names = BTreeSet::from_iter(of.iter().map(|(id, _)| Arc::clone(&id.topic)));
    let topics = client.describe(&Vec::from_iter(names), REQUEST_TIMEOUT)?;
    let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, edge) in of {
        let topic = topics.iter().find(|topic| topic.name == id.topic);
        let layout = topic.and_then(|topic| topic.layout.as_ref().ok());
        if let Some(leader) = layout.and_then(|layout| layout.leaders.get(&id.index)) {
            by_leader.entry(leader).or_default().push((id, edge));
        }
    }
    let answers = by_leader
        .values()
        .map(|of| edges(client, of, REQUEST_TIMEOUT));
    let found: Vec<_> = answers.flatten().flatten().collect();
    if found.is_empty() {
        Err(failure)
    } else {
        Ok(found)
    }
}

fn commits(client: &Client, group: &str, of: &[Element]) -> Result<Vec<Commit>, Failure> {
    let found = client.committed(of, REQUEST_TIMEOUT).map_err(|failure| {
        let text = format!("cannot look up the commits of the group `{group}`: {failure}");
        Failure { text, ..failure }
    })?;
    Ok(found.into_iter().filter_map(Element::into_commit).collect())
}

fn unowned(
    client: &Arc<Client>,
    group: &str,
    topics: &[Arc<str>],
) -> Result<Option<Vec<PartitionId>>, Failure> {
    let topics = client.describe(topics, REQUEST_TIMEOUT)?;
    let Some(owned) = client.owned_partitions(group, REQUEST_TIMEOUT)? else {
        return Ok(None);
    };
    let (owned, mut unowned) = (HashSet::<_>::from_iter(owned), Vec::new());
    for topic in topics {
        let indexes = 0..topic.layout?.partitions;
        let all = indexes.map(|index| PartitionId::new(Arc::clone(&topic.name), index));
        unowned.extend(all.filter(|partition| !owned.contains(partition)));
    }
    Ok(Some(unowned))
}
