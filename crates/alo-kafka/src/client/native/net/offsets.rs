//! The ListOffsets request: where a partition's log starts or ends.

use bytes::BufMut;

use super::connection::Connection;
use super::fetch::Want;
use super::wire::{Api, Encode};
use crate::client::{Edge, Failure, Position};

pub(super) const API: Api = Api {
    name: "ListOffsets",
    key: 2,
    version: 6,
    is_flexible: true,
};

/// For each partition in turn, its edge or the broker's error code, unless it was left out.
pub(crate) fn list_offsets(
    connection: &mut Connection,
    of: &[(Want, Edge)],
    read_committed: bool,
) -> Result<Vec<Option<Result<Position, i16>>>, Failure> {
    let mut body = Vec::new();
    body.put_i32(-1);
    body.put_u8(read_committed.into());
    let topics = of.chunk_by(|(a, _), (b, _)| a.partition.topic == b.partition.topic);
    body.put_count(topics.clone().count());
    for topic in topics {
        body.put_text(&topic[0].0.partition.topic);
        body.put_count(topic.len());
        for (want, edge) in topic {
            body.put_i32(want.partition.index);
            body.put_i32(want.leader_epoch);
            body.put_i64(match edge {
                Edge::Start => -2,
                Edge::End => -1,
                Edge::Time(millis) => *millis,
            });
            body.put_no_tags();
        }
        body.put_no_tags();
    }
    body.put_no_tags();

    let mut found = vec![None; of.len()];
    connection.call(API, &body, |answer| {
        let _throttle = answer.i32()?;
        answer.array(|answer| {
            let topic = answer.text()?;
            answer.array(|answer| {
                let (index, error, _timestamp) = (answer.i32()?, answer.i16()?, answer.i64()?);
                let edge = Position::new(answer.i64()?, answer.i32()?);
                let mut asked = of.iter().map(|(want, _)| &want.partition);
                if let Some(at) = asked.position(|id| id.index == index && *id.topic == topic) {
                    found[at] = Some(if error == 0 { Ok(edge) } else { Err(error) });
                }
                Ok(())
            })
        })
    })?;
    Ok(found)
}
