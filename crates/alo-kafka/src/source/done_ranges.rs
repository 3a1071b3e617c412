//! The commit metadata that lists the offsets done beyond the commit.
//!
//! Version 1 is `alo1:` and then unpadded standard base64 of: for each range, two LEB128 numbers,
//! its distance from the end of the range before it (or from the commit) and its length; and last
//! a little-endian CRC-32. The checksum covers the topic's name, the partition (four bytes) and
//! the committed offset (eight bytes), both little-endian, and then the numbers, so metadata that
//! is copied to another commit counts as damaged.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

const PREFIX: &str = "alo1:";

/// What brokers accept unless `offset.metadata.max.bytes` says otherwise.
pub(super) const MAX_BYTES: usize = 4096;

/// The commit that the metadata belongs to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Anchor<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: i32,
    pub(super) offset: i64,
}

impl Anchor<'_> {
    fn checksum(&self, numbers: &[u8]) -> [u8; 4] {
        let mut crc = crc32fast::Hasher::new();
        crc.update(self.topic.as_bytes());
        crc.update(&self.partition.to_le_bytes());
        crc.update(&self.offset.to_le_bytes());
        crc.update(numbers);
        crc.finalize().to_le_bytes()
    }
}

/// The lowest of `ranges` that fit in `max_bytes`. If none does, the metadata is empty.
pub(super) fn encode(anchor: Anchor<'_>, ranges: &[Range<i64>], max_bytes: usize) -> Vec<u8> {
    let room = (max_bytes.saturating_sub(PREFIX.len()) * 3 / 4).saturating_sub(4);
    let (mut numbers, mut end) = (Vec::new(), anchor.offset);
    for range in ranges {
        let before = numbers.len();
        write_number(&mut numbers, range.start.abs_diff(end));
        write_number(&mut numbers, range.end.abs_diff(range.start));
        end = range.end;
        if numbers.len() > room {
            numbers.truncate(before);
            break;
        }
    }
    if numbers.is_empty() {
        return numbers;
    }
    numbers.extend(anchor.checksum(&numbers));
    format!("{PREFIX}{}", STANDARD_NO_PAD.encode(numbers)).into()
}

/// `None` for metadata that is foreign, damaged or of a later version, which only means replay.
pub(super) fn decode(anchor: Anchor<'_>, metadata: &[u8]) -> Option<Vec<Range<i64>>> {
    let bytes = (STANDARD_NO_PAD.decode(metadata.strip_prefix(PREFIX.as_bytes())?)).ok()?;
    let (mut numbers, checksum) = bytes.split_last_chunk()?;
    if *checksum != anchor.checksum(numbers) {
        return None;
    }
    let (mut ranges, mut end) = (Vec::new(), anchor.offset);
    while !numbers.is_empty() {
        let start = end.checked_add_unsigned(read_number(&mut numbers)?)?;
        end = start.checked_add_unsigned(read_number(&mut numbers)?)?;
        ranges.extend((start < end).then_some(start..end));
    }
    Some(ranges)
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
