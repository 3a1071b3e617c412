//! The metadata of a commit: which topic it is for, and which offsets beyond it are done.
//!
//! It is `alo1:` or `alo2:` and then unpadded standard base64 of a body and a checksum. The checksum
//! also covers the commit, so metadata that is copied to another counts as damaged. The manual's page
//! on Kafka has both formats. Version 2 is written, and both are read.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::client::{PartitionId, Position, TopicId};

const VERSION_1: &str = "alo1:";
const VERSION_2: &str = "alo2:";

const FROM_START: u8 = 1;

/// What brokers accept unless `offset.metadata.max.bytes` says otherwise.
pub(super) const MAX_BYTES: usize = 4096;

/// The most that metadata with no ranges takes.
pub(super) const MAX_STAMP_BYTES: usize = 45;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    /// Version 1 has none.
    pub(crate) stamp: Option<Stamp>,
    /// Whether the group has neither acked nor passed over any record of the partition.
    pub(crate) from_start: bool,
    pub(crate) done: Done,
}

/// Which topic a commit is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) topic: Option<TopicId>,
    /// How many partitions it had when the group began on it. Any other is read from its start.
    pub(crate) original: i32,
}

/// The offsets beyond a commit that need not be read again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Done {
    /// They rise.
    pub(crate) ranges: Vec<Range<i64>>,
    /// None of their records had a higher leader epoch.
    pub(crate) epoch: i32,
}

impl Done {
    pub(super) const UNKNOWN_EPOCH: i32 = i32::MAX;
}

impl Default for Done {
    fn default() -> Self {
        let (ranges, epoch) = (Vec::new(), Position::NO_EPOCH);
        Self { ranges, epoch }
    }
}

fn checksum(version: &str, of: &PartitionId, offset: i64, body: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    if version != VERSION_1 {
        crc.update(version.as_bytes());
    }
    crc.update(of.topic.as_bytes());
    crc.update(&of.index.to_le_bytes());
    crc.update(&offset.to_le_bytes());
    crc.update(body);
    crc.finalize().to_le_bytes()
}

fn seal(version: &str, of: &PartitionId, offset: i64, mut body: Vec<u8>) -> Vec<u8> {
    body.extend(checksum(version, of, offset, &body));
    format!("{version}{}", STANDARD_NO_PAD.encode(body)).into()
}

/// The stamp whatever `max_bytes` is, and the lowest of the ranges that then fit.
pub(super) fn encode(
    of: &PartitionId,
    offset: i64,
    metadata: &Metadata,
    max_bytes: usize,
) -> Vec<u8> {
    let Stamp { topic, original } = metadata.stamp.unwrap_or_default();
    let mut body = vec![if metadata.from_start { FROM_START } else { 0 }];
    body.extend(topic.map_or(0, |id| id.cluster).to_le_bytes());
    body.extend(topic.map_or(0, |id| id.uuid).to_be_bytes());
    write_number(&mut body, original.unsigned_abs().into());

    let room = (max_bytes.saturating_sub(VERSION_2.len()) * 3 / 4).saturating_sub(4);
    let (mut fitting, mut end) = (body.len(), offset);
    let epoch = metadata.done.epoch.max(Position::NO_EPOCH);
    write_number(&mut body, epoch.abs_diff(Position::NO_EPOCH).into());
    for range in &metadata.done.ranges {
        write_number(&mut body, range.start.abs_diff(end));
        write_number(&mut body, range.end.abs_diff(range.start));
        if body.len() > room {
            break;
        }
        (fitting, end) = (body.len(), range.end);
    }
    body.truncate(fitting);
    seal(VERSION_2, of, offset, body)
}

/// `None` for metadata that is foreign, damaged or of a later version.
pub(crate) fn decode(of: &PartitionId, offset: i64, text: &[u8]) -> Option<Metadata> {
    let mut versions = [VERSION_1, VERSION_2].into_iter();
    let (version, text) = versions.find_map(|v| Some((v, text.strip_prefix(v.as_bytes())?)))?;
    let bytes = STANDARD_NO_PAD.decode(text).ok()?;
    let (mut body, sum) = bytes.split_last_chunk()?;
    if *sum != checksum(version, of, offset, body) {
        return None;
    }
    let mut metadata = Metadata::default();
    if version == VERSION_1 {
        metadata.done.epoch = Done::UNKNOWN_EPOCH;
    } else {
        let [flags] = take(&mut body)?;
        let cluster = u32::from_le_bytes(take(&mut body)?);
        let uuid = u128::from_be_bytes(take(&mut body)?);
        metadata.from_start = flags & FROM_START != 0;
        metadata.stamp = Some(Stamp {
            topic: (uuid != 0).then_some(TopicId { cluster, uuid }),
            original: read_number(&mut body)?.try_into().ok()?,
        });
        if !body.is_empty() {
            let above_none = read_number(&mut body)?.try_into().ok()?;
            metadata.done.epoch = Position::NO_EPOCH.checked_add_unsigned(above_none)?;
        }
    }
    let mut end = offset;
    while !body.is_empty() {
        let start = end.checked_add_unsigned(read_number(&mut body)?)?;
        end = start.checked_add_unsigned(read_number(&mut body)?)?;
        metadata
            .done
            .ranges
            .extend((start < end).then_some(start..end));
    }
    Some(metadata)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn write_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    // Nine groups of seven bits hold any offset.
    for shift in (0..63).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests;
