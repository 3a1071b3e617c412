//! The Metadata request: which brokers there are, and which leads what.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::BufMut;

use super::address::Address;
use super::connection::Connection;
use super::wire::{Api, Decoder, Encode, invalid};
use crate::client::Failure;

pub(super) const API: Api = Api {
    name: "Metadata",
    key: 3,
    version: 12,
    is_flexible: true,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata {
    pub(crate) brokers: BTreeMap<i32, Address>,
    pub(crate) topics: BTreeMap<String, TopicMetadata>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TopicMetadata {
    pub(crate) error: i16,
    pub(crate) id: u128,
    /// Of the partitions that have one.
    pub(crate) leaders: BTreeMap<i32, Leader>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) broker: i32,
    /// -1 if the cluster keeps none.
    pub(crate) epoch: i32,
}

pub(crate) fn metadata(
    connection: &mut Connection,
    topics: &[Arc<str>],
) -> Result<Metadata, Failure> {
    let mut body = Vec::new();
    body.put_count(topics.len());
    for topic in topics {
        body.put_u128(0);
        body.put_text(topic);
        body.put_no_tags();
    }
    // Neither create the topics, nor list what we may do to them.
    body.put_slice(&[0, 0]);
    body.put_no_tags();
    connection.call(API, &body, |answer| {
        let _throttle = answer.i32()?;
        let brokers = answer.array(broker)?.into_iter().collect();
        let (_cluster, _controller) = (answer.text()?, answer.i32()?);
        let found: BTreeMap<_, _> = answer.array(topic)?.into_iter().collect();
        if topics.iter().any(|name| !found.contains_key(&**name)) {
            return Err(invalid("the broker left a topic out"));
        }
        Ok(Metadata {
            brokers,
            topics: found,
        })
    })
}

fn broker(answer: &mut Decoder<'_>) -> io::Result<(i32, Address)> {
    let (id, host, port, _rack) = (answer.i32()?, answer.text()?, answer.i32()?, answer.text()?);
    let port = u16::try_from(port).map_err(|_| invalid("a broker has an impossible port"))?;
    Ok((id, Address::new(&host, port)))
}

fn topic(answer: &mut Decoder<'_>) -> io::Result<(String, TopicMetadata)> {
    let (error, name, id, _internal) =
        (answer.i16()?, answer.text()?, answer.u128()?, answer.u8()?);
    let partitions = answer.array(|answer| {
        let (_error, index) = (answer.i16()?, answer.i32()?);
        let (broker, epoch) = (answer.i32()?, answer.i32()?);
        // The replicas, those in sync, and those that are offline.
        for _ in 0..3 {
            let count = answer.count()?;
            answer.skip(count as u64 * 4)?;
        }
        Ok((broker >= 0).then_some((index, Leader { broker, epoch })))
    })?;
    let _operations = answer.i32()?;
    let leaders = partitions.into_iter().flatten().collect();
    Ok((name, TopicMetadata { error, id, leaders }))
}
