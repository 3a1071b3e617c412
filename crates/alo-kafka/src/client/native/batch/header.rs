//! The fixed part at the start of a batch.

use std::fmt::Display;

use bytes::Buf;

use crate::client::{Code, Failure};

pub(super) const HEADER_BYTES: usize = 61;

/// The offset and the length, which the length does not count.
pub(crate) const PREFIX_BYTES: usize = 12;

/// In every version of the format.
const MAGIC_AT: usize = 16;

/// The CRC covers all from here on: not the offset, the length, the epoch or the version.
const CHECKED_FROM: usize = 21;

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) first: i64,
    /// After the last offset. Compaction may have removed the record that had that, or all of them.
    pub(super) end: i64,
    /// Of the whole batch.
    pub(super) size: usize,
    pub(super) epoch: i32,
    crc: u32,
    attributes: i16,
    first_timestamp: i64,
    max_timestamp: i64,
    pub(super) producer: i64,
    pub(super) count: u32,
}

impl Header {
    /// Of the batch that `bytes` begins.
    pub(super) fn size(bytes: &[u8]) -> Option<usize> {
        let length = bytes.get(..PREFIX_BYTES)?.last_chunk()?;
        Some(usize::try_from(i32::from_be_bytes(*length)).ok()? + PREFIX_BYTES)
    }

    /// `None` unless `bytes` has the whole batch: a broker cuts a fetch off anywhere.
    #[inline]
    pub(super) fn parse(bytes: &[u8], leader_epoch: i32) -> Result<Option<Self>, Failure> {
        let Some(&magic) = bytes.get(MAGIC_AT) else {
            return Ok(None);
        };
        let mut input = bytes;
        let (first, length) = (input.get_i64(), input.get_i32());
        if magic != 2 {
            return Err(other_format(first, magic));
        }
        let size = usize::try_from(length).unwrap_or(0) + PREFIX_BYTES;
        if size < HEADER_BYTES {
            return Err(malformed(first, "is shorter than its header"));
        }
        let Some(mut input) = bytes.get(PREFIX_BYTES..size) else {
            return Ok(None);
        };
        let (epoch, _magic, crc) = (input.get_i32(), input.get_u8(), input.get_u32());
        let (attributes, last_delta) = (input.get_i16(), input.get_i32());
        let (first_timestamp, max_timestamp) = (input.get_i64(), input.get_i64());
        let (producer, _its_epoch, _sequence) = (input.get_i64(), input.get_i16(), input.get_i32());
        let end = first.checked_add(i64::from(last_delta) + 1);
        let end = end.filter(|end| (0..*end).contains(&first));
        let (Some(end), Ok(count)) = (end, u32::try_from(input.get_i32())) else {
            return Err(malformed(first, "has an impossible offset or count"));
        };
        Ok(Some(Self {
            first,
            end,
            size,
            // No leader has a later epoch's batch, and would take a position with one for invalid.
            epoch: if leader_epoch < 0 {
                epoch.max(-1)
            } else {
                epoch.clamp(-1, leader_epoch)
            },
            crc,
            attributes,
            first_timestamp,
            max_timestamp,
            producer,
            count,
        }))
    }

    /// `bytes` begins with the whole batch.
    #[inline]
    pub(super) fn check_crc(&self, bytes: &[u8]) -> Result<(), Failure> {
        if crc_fast::crc32_iscsi(&bytes[CHECKED_FROM..self.size]) != self.crc {
            return Err(malformed(self.first, "fails its CRC check"));
        }
        Ok(())
    }

    pub(super) fn codec(&self) -> i16 {
        self.attributes & 0b111
    }

    /// Under `message.timestamp.type=LogAppendTime` the records keep their producer's times, and
    /// the broker's is in the header alone.
    #[inline]
    pub(super) fn timestamp(&self, delta: i64) -> i64 {
        if self.attributes & 0b1000 == 0 {
            self.first_timestamp.wrapping_add(delta)
        } else {
            self.max_timestamp
        }
    }

    pub(super) fn is_transactional(&self) -> bool {
        self.attributes & 0b1_0000 != 0
    }

    pub(super) fn is_marker(&self) -> bool {
        self.attributes & 0b10_0000 != 0
    }
}

#[cold]
pub(super) fn unreadable(code: Code, offset: i64, what: impl Display) -> Failure {
    Failure::new(code, format!("the batch at offset {offset} {what}"))
}

#[cold]
pub(super) fn malformed(offset: i64, what: impl Display) -> Failure {
    unreadable(Code::BadMessage, offset, what)
}

#[cold]
fn other_format(offset: i64, magic: u8) -> Failure {
    let code = match magic {
        0 | 1 => Code::Uncovered,
        _ => Code::NotImplemented,
    };
    unreadable(code, offset, format!("has version {magic} of the format"))
}
