//! The records inside a batch.

use super::header::{Header, malformed, unreadable};
use crate::client::{Code, Failure};
use crate::record::ChunkWriter;

/// The limit on one record, decompressed: the most that librdkafka's producer can be set to write.
pub(super) const MAX_RECORD_BYTES: usize = 1_000_000_000;

/// As in librdkafka. A header of two bytes takes sixteen here.
const MAX_HEADERS: i64 = 100_000;

/// A chunk is closed at this many bytes of keys, payloads and headers, or at this many records,
/// since one record that is held keeps all of it in memory.
const CHUNK_BYTES: usize = 96 << 10;
const CHUNK_RECORDS: usize = 2048;

/// A varint of 64 bits takes up to this many bytes.
const MAX_VARINT_BYTES: usize = 10;

/// A batch that is being read.
pub(super) struct Reading {
    pub(super) header: Header,
    left: u32,
    /// The lowest offset that the next record may have.
    next: i64,
}

/// The chunk that records go to.
pub(super) struct Output {
    pub(super) chunk: Option<ChunkWriter>,
    /// Records below this offset are passed over.
    pub(super) from: i64,
    /// How many bytes may yet come, if that is known.
    pub(super) at_most: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The batch has no more records.
    Done,
    ChunkIsFull,
    /// The next record needs this many bytes, or more.
    Needs(usize),
}

impl Reading {
    #[inline]
    pub(super) fn new(header: Header) -> Self {
        let (left, next) = (header.count, header.first);
        Self { header, left, next }
    }

    /// Takes whole records off the front of `input`.
    #[inline]
    pub(super) fn read(&mut self, input: &mut &[u8], out: &mut Output) -> Result<Stop, Failure> {
        loop {
            if let Some(chunk) = &mut out.chunk {
                self.read_plain(input, chunk);
            }
            if self.left == 0 {
                return Ok(Stop::Done);
            }
            let mut rest = *input;
            let Some(len) = varint(&mut rest) else {
                if input.len() < MAX_VARINT_BYTES {
                    return Ok(Stop::Needs(input.len() + 1));
                }
                return Err(self.malformed());
            };
            let len = usize::try_from(len).map_err(|_| self.malformed())?;
            if len > MAX_RECORD_BYTES {
                return Err(self.too_large(len));
            }
            if out.chunk.as_ref().is_some_and(|chunk| is_full(chunk, len)) {
                return Ok(Stop::ChunkIsFull);
            }
            let Some((record, after)) = rest.split_at_checked(len) else {
                return Ok(Stop::Needs(input.len() - rest.len() + len));
            };
            self.record(record, out).ok_or_else(|| self.malformed())?;
            (*input, self.left) = (after, self.left - 1);
        }
    }

    /// Takes the sound records that have no headers and fit, with one copy for all of them. It
    /// leaves any other to its caller.
    #[inline(never)]
    fn read_plain(&mut self, input: &mut &[u8], chunk: &mut ChunkWriter) {
        let room = CHUNK_BYTES.saturating_sub(chunk.bytes() + chunk.header_bytes());
        let all = &input[..input.len().min(room)];
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - all.as_ptr().addr();
            start..start + part.len()
        };
        let most = CHUNK_RECORDS
            .saturating_sub(chunk.len())
            .min(self.left as usize);
        let (mut rest, mut next, mut count) = (all, self.next, 0);
        while count < most
            && let mut after = rest
            && let Some(Some(record @ [.., 0])) = nullable(&mut after)
            && let Some(fields) = Fields::parse(record, &self.header, next)
            && fields.headers.len() == 1
        {
            let (key, payload) = (fields.key.map(place), fields.payload.map(place));
            chunk.record_ahead(fields.offset, fields.timestamp, key, payload);
            (rest, next, count) = (after, fields.offset + 1, count + 1);
        }
        let (taken, rest) = input.split_at(all.len() - rest.len());
        chunk.append_ahead(taken);
        (*input, self.next, self.left) = (rest, next, self.left - count as u32);
    }

    #[inline]
    fn record(&mut self, record: &[u8], out: &mut Output) -> Option<()> {
        let fields = Fields::parse(record, &self.header, self.next)?;
        let offset = fields.offset;
        self.next = offset + 1;
        if offset < out.from {
            return Some(());
        }
        let chunk = out.chunk.get_or_insert_with(|| {
            let bytes = out.at_most.min(CHUNK_BYTES).max(record.len());
            let alike = bytes / record.len();
            ChunkWriter::with_capacity(CHUNK_RECORDS.min(alike + alike / 5), bytes)
        });
        if !matches!(fields.headers, [] | [0]) {
            add_headers(fields.headers, offset, chunk);
        }
        chunk.record(offset, fields.timestamp, fields.key, fields.payload);
        Some(())
    }

    #[cold]
    pub(super) fn malformed(&self) -> Failure {
        let what = format!("is malformed from offset {} on", self.next);
        malformed(self.header.first, what)
    }

    #[cold]
    fn too_large(&self, len: usize) -> Failure {
        let what = format!("has a record of {len} bytes, and the limit is {MAX_RECORD_BYTES}");
        unreadable(Code::MessageSizeTooLarge, self.header.first, what)
    }
}

struct Fields<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<&'a [u8]>,
    payload: Option<&'a [u8]>,
    /// With their count before them.
    headers: &'a [u8],
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn parse(record: &'a [u8], batch: &Header, lowest: i64) -> Option<Self> {
        let (_attributes, mut rest) = record.split_first()?;
        let timestamp = batch.timestamp(varint(&mut rest)?);
        let offset = batch.first.checked_add(varint(&mut rest)?)?;
        let (key, payload) = (nullable(&mut rest)?, nullable(&mut rest)?);
        (lowest..batch.end).contains(&offset).then_some(Self {
            offset,
            timestamp,
            key,
            payload,
            headers: rest,
        })
    }
}

#[inline]
fn is_full(chunk: &ChunkWriter, next_record: usize) -> bool {
    chunk.len() >= CHUNK_RECORDS || chunk.bytes() + chunk.header_bytes() + next_record > CHUNK_BYTES
}

/// A record whose headers are unreadable gets none, and is nacked.
fn add_headers(bytes: &[u8], offset: i64, chunk: &mut ChunkWriter) {
    if for_each_header(bytes, |_, _| ()).is_some() {
        for_each_header(bytes, |name, value| chunk.header(name, value));
    } else {
        chunk.headers_are_unreadable(offset);
    }
}

fn for_each_header(mut bytes: &[u8], mut each: impl FnMut(&[u8], Option<&[u8]>)) -> Option<()> {
    let count = varint(&mut bytes).filter(|count| *count <= MAX_HEADERS)?;
    for _ in 0..count {
        each(nullable(&mut bytes)??, nullable(&mut bytes)?);
    }
    Some(())
}

/// Bytes behind their length, which is -1 for null.
#[inline(always)]
fn nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(input)? {
        -1 => Some(None),
        len => input.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

/// A zigzag varint.
#[inline(always)]
fn varint(input: &mut &[u8]) -> Option<i64> {
    let (raw, rest) = match *input {
        [low @ 0..0x80, rest @ ..] => (u64::from(*low), rest),
        [low, high @ 0..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
        [low, middle, high @ 0..0x80, rest @ ..] => (
            u64::from(low & 0x7f) | u64::from(middle & 0x7f) << 7 | u64::from(*high) << 14,
            rest,
        ),
        long => {
            let mut bytes = long.iter().take(MAX_VARINT_BYTES);
            let (own, rest) = long.split_at(bytes.position(|byte| *byte < 0x80)? + 1);
            let append = |raw: u64, byte: &u8| raw << 7 | u64::from(byte & 0x7f);
            (own.iter().rev().fold(0, append), rest)
        }
    };
    *input = rest;
    Some((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}
