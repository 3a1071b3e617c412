//! The Fetch request, with no session: each says all that it wants.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};

use super::connection::Connection;
use super::wire::{Api, Decoder, Encode};
use crate::client::native::batch::{Aborted, PREFIX_BYTES};
use crate::client::native::buffers::Buffers;
use crate::client::{Failure, PartitionId, Position};

/// The first version that names a topic by its id.
pub(super) const API: Api = Api {
    name: "Fetch",
    key: 1,
    version: 13,
    is_flexible: true,
};

const DIVERGING_EPOCH_TAG: u64 = 0;

pub(crate) struct FetchLimits {
    pub(crate) wait: Duration,
    pub(crate) min_bytes: i32,
    pub(crate) max_bytes: i32,
    pub(crate) partition_bytes: i32,
    pub(crate) read_committed: bool,
    pub(crate) rack: String,
}

/// One partition of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Want {
    pub(crate) partition: PartitionId,
    pub(crate) topic_id: u128,
    pub(crate) from: Position,
    /// A broker that knows of another refuses, so that no former leader is believed.
    pub(crate) leader_epoch: i32,
    /// The size of the batch at `from`, if that is known.
    pub(crate) first_batch: Option<usize>,
    /// Whether the leader must answer by itself, and not name a replica.
    pub(crate) needs_leader: bool,
}

/// One partition of an answer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Served {
    /// Its place in the request.
    pub(crate) index: usize,
    pub(crate) error: i16,
    pub(crate) high_watermark: i64,
    /// The last offset that may be read now, plus one.
    pub(crate) end: i64,
    pub(crate) aborted: Vec<Aborted>,
    /// A broker that is nearer, and should be asked instead.
    pub(crate) replica: Option<i32>,
    /// The latest epoch that the log shares with the position, and where it ends there.
    pub(crate) diverges: Option<Position>,
    pub(crate) batches: Bytes,
}

/// Returns also how long the broker asks to be left alone.
pub(crate) fn fetch(
    connection: &mut Connection,
    wants: &[Want],
    limits: &FetchLimits,
    buffers: &Buffers,
) -> Result<(Vec<Served>, Duration), Failure> {
    let key = |(at, want): (usize, &Want)| ((want.topic_id, want.partition.index), at);
    let mut places: HashMap<_, _> = wants.iter().enumerate().map(key).collect();
    connection.call(API, &request(wants, limits), |answer| {
        let throttle = Duration::from_millis(answer.i32()?.try_into().unwrap_or(0));
        let (error, _session, mut all) = (answer.i16()?, answer.i32()?, Vec::new());
        if error != 0 {
            let refused = |index| Served {
                index,
                error,
                ..Served::default()
            };
            return Ok(((0..wants.len()).map(refused).collect(), throttle));
        }
        answer.array(|answer| {
            let topic = answer.u128()?;
            for _ in 0..answer.count()? {
                let place = places.remove(&(topic, answer.i32()?));
                let served = partition(answer, limits.read_committed, buffers)?;
                all.extend(place.map(|index| Served { index, ..served }));
            }
            Ok(())
        })?;
        Ok((all, throttle))
    })
}

fn request(wants: &[Want], limits: &FetchLimits) -> Vec<u8> {
    let mut body = Vec::with_capacity(64 + wants.len() * 51);
    body.put_i32(-1);
    body.put_i32(limits.wait.as_millis().try_into().unwrap_or(i32::MAX));
    body.put_i32(limits.min_bytes);
    body.put_i32(limits.max_bytes);
    body.put_u8(limits.read_committed.into());
    // No session, and no wish for one.
    body.put_i32(0);
    body.put_i32(-1);
    // The order says who is served first, so a topic may come more than once.
    let topics = wants.chunk_by(|a, b| a.topic_id == b.topic_id);
    body.put_count(topics.clone().count());
    for topic in topics {
        body.put_u128(topic[0].topic_id);
        body.put_count(topic.len());
        for want in topic {
            body.put_i32(want.partition.index);
            body.put_i32(want.leader_epoch);
            body.put_i64(want.from.offset);
            body.put_i32(want.from.epoch);
            body.put_i64(-1);
            body.put_i32(partition_bytes(want, limits));
            body.put_no_tags();
        }
        body.put_no_tags();
    }
    // No topics to forget.
    body.put_count(0);
    let needs_leader = wants.iter().any(|want| want.needs_leader);
    body.put_text(if needs_leader { "" } else { &limits.rack });
    body.put_no_tags();
    body
}

/// A broker sends as many bytes as it is asked for, and the batch that they end in is fetched again.
/// If no second batch like the first would fit, we ask for the first and the length of the next.
fn partition_bytes(want: &Want, limits: &FetchLimits) -> i32 {
    let exact = want
        .first_batch
        .and_then(|size| i32::try_from(size + PREFIX_BYTES).ok());
    let most = limits.partition_bytes;
    // With less than its minimum, the broker would wait for more that it may not send.
    let least = limits.min_bytes.max(most / 2);
    exact
        .filter(|exact| (least..most).contains(exact))
        .unwrap_or(most)
}

fn partition(answer: &mut Decoder<'_>, committed: bool, buffers: &Buffers) -> io::Result<Served> {
    let (error, high_watermark) = (answer.i16()?, answer.i64()?);
    let (last_stable, _start) = (answer.i64()?, answer.i64()?);
    let mut aborted = answer.array(|answer| {
        let (producer, first) = (answer.i64()?, answer.i64()?);
        Ok(Aborted { producer, first })
    })?;
    aborted.retain(|_| committed);
    let replica = Some(answer.i32()?).filter(|broker| *broker >= 0);
    let len = answer.count()?;
    let batches = buffers.read(&mut answer.0, len)?;
    let mut diverges = None;
    answer.tags(|tag, answer| {
        if tag == DIVERGING_EPOCH_TAG {
            let (epoch, end) = (answer.i32()?, answer.i64()?);
            diverges = (end >= 0).then_some(Position::new(end, epoch));
        }
        Ok(())
    })?;
    Ok(Served {
        index: 0,
        error,
        high_watermark,
        end: if committed && last_stable >= 0 {
            last_stable
        } else {
            high_watermark
        },
        aborted,
        replica,
        diverges,
        batches,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_batch_is_asked_for_exactly_unless_the_broker_would_wait() {
        let asked = |(first_batch, min_bytes)| {
            let want = Want {
                partition: PartitionId::new("t", 0),
                topic_id: 1,
                from: Position::new(0, 0),
                leader_epoch: 0,
                first_batch,
                needs_leader: false,
            };
            let limits = FetchLimits {
                wait: Duration::ZERO,
                min_bytes,
                max_bytes: 4000,
                partition_bytes: 1000,
                read_committed: true,
                rack: String::new(),
            };
            partition_bytes(&want, &limits)
        };
        assert_eq!(asked((Some(600), 1)), 612);
        let others = [(None, 1), (Some(400), 1), (Some(2000), 1), (Some(600), 700)];
        assert_eq!(others.map(asked), [1000; 4]);
    }
}
