//! The offsets at a log's start, at its end, and at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::list::Element;
use crate::client::{Code, Edge, Failure, PartitionId, Position};

/// Asks for the record with the highest timestamp, on Kafka 3.0 and later.
const NEWEST: i64 = -3;

/// Each request may take `timeout`.
pub(crate) fn edges(
    client: &Arc<Client>,
    of: &[(PartitionId, Edge)],
    timeout: Duration,
) -> Result<Vec<(PartitionId, Position)>, Failure> {
    let (mut plain, mut timed) = (Vec::new(), Vec::new());
    for (partition, edge) in of {
        match *edge {
            Edge::Start => plain.push(ask(partition, Element::START)),
            Edge::End => plain.push(ask(partition, Element::END)),
            Edge::Time(millis) => timed.push((partition, millis)),
        }
    }
    let mut found = positions(client, &plain, timeout)?;
    if !timed.is_empty() {
        found.extend(at_times(client, &timed, timeout)?);
    }
    let place = |(id, _): &(PartitionId, Edge)| Ok((id.clone(), *found.get(id).ok_or_else(none)?));
    of.iter().map(place).collect()
}

fn ask(partition: &PartitionId, offset: i64) -> Element {
    Element {
        offset,
        ..Element::of(partition)
    }
}

fn none() -> Failure {
    Failure::new(Code::Other, "a broker gave no offset")
}

/// Those that the brokers have given.
fn positions(
    client: &Client,
    asked: &[Element],
    timeout: Duration,
) -> Result<BTreeMap<PartitionId, Position>, Failure> {
    let found = client.offsets(asked, timeout)?.into_iter();
    let given = found.filter(|edge| edge.offset >= 0);
    Ok(given.map(|edge| (edge.id(), edge.position())).collect())
}

/// A broker searches only the first segment that has ever had such a timestamp. If that record has
/// been compacted or deleted, it finds none, however many follow. So "none" is believed only if the
/// log's newest record is older, and otherwise the start stands in.
fn at_times(
    client: &Arc<Client>,
    of: &[(&PartitionId, i64)],
    timeout: Duration,
) -> Result<BTreeMap<PartitionId, Position>, Failure> {
    let all = |offset| Vec::from_iter(of.iter().map(|(id, _)| ask(id, offset)));
    // In this order, a record that is written meanwhile is not passed over, and raises no doubt.
    let ends = positions(client, &all(Element::END), timeout)?;
    let newest = client.search(&all(NEWEST), timeout)?;
    let times = Vec::from_iter(of.iter().map(|(id, millis)| ask(id, *millis)));
    let firsts = client.search(&times, timeout)?;
    let starts = positions(client, &all(Element::START), timeout)?;

    let place = |&(id, millis): &(&PartitionId, i64)| {
        let (start, end) = (*starts.get(id)?, *ends.get(id)?);
        let position = match (*firsts.get(id)?, *newest.get(id)?) {
            (Some((first, _)), _) if first.offset < end.offset => first,
            // It is in or behind an open transaction, or has just been written.
            (Some(_), _) => end,
            (None, Some((_, newest))) if (0..millis).contains(&newest) => end,
            (None, _) if start.offset >= end.offset => start,
            (None, _) => {
                let text = "the broker cannot find a time in the log: going by its start";
                tracing::warn!(partition = %id, millis, "{text}");
                start
            }
        };
        Some((id.clone(), position))
    };
    of.iter().map(|it| place(it).ok_or_else(none)).collect()
}
