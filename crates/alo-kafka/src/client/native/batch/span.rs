//! Turns one fetch's batches into chunks.

use std::collections::HashSet;

use bytes::Bytes;

use super::check::Rules;
use super::codec::Inflater;
use super::header::{HEADER_BYTES, Header, malformed};
use super::records::{Output, Reading, Stop};
use crate::client::Failure;
use crate::record::ChunkWriter;

/// About what a decompressor holds on to.
const INFLATER_BYTES: usize = 4 << 20;

/// An aborted transaction that overlaps a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Aborted {
    pub(crate) producer: i64,
    pub(crate) first: i64,
}

/// Batches of one partition that have passed the check.
pub(crate) struct Span {
    bytes: Bytes,
    /// Where the next record begins, or else the next batch.
    at: usize,
    rules: Rules,
    open: Option<Open>,
    /// Those that have not begun, with the earliest last.
    aborted: Vec<Aborted>,
    /// The producers that are in one now.
    aborting: HashSet<i64>,
    /// It is held back until the records before it are out.
    fault: Option<Failure>,
}

struct Open {
    reading: Reading,
    ends_at: usize,
    inflater: Option<Inflater>,
}

impl Span {
    pub(crate) fn new(bytes: Bytes, rules: Rules, mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|transaction| std::cmp::Reverse(transaction.first));
        Self {
            bytes,
            at: 0,
            rules,
            open: None,
            aborted,
            aborting: HashSet::new(),
            fault: None,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.at == self.bytes.len() && self.open.is_none() && self.fault.is_none()
    }

    /// The memory that a batch takes while it is half decompressed, or 0.
    pub(crate) fn inflater_bytes(&self) -> usize {
        let inflater = self.open.as_ref().and_then(|open| open.inflater.as_ref());
        inflater.map_or(0, |_| INFLATER_BYTES)
    }

    /// The next records, with their leader epoch. All that is gone through comes off `budget`, and
    /// there may be none if that runs out. Nothing may be read after an error.
    pub(crate) fn next_chunk(
        &mut self,
        budget: &mut usize,
    ) -> Result<Option<(ChunkWriter, i32)>, Failure> {
        let mut out = Output {
            chunk: None,
            from: self.rules.from,
            at_most: 0,
        };
        let mut epoch = -1;
        if self.fault.is_none() {
            self.fault = self.fill(&mut out, &mut epoch, budget).err();
        }
        match (out.chunk, &self.fault) {
            (None, Some(fault)) => Err(fault.clone()),
            (chunk, _) => Ok(chunk.map(|chunk| (chunk, epoch))),
        }
    }

    fn fill(
        &mut self,
        out: &mut Output,
        epoch: &mut i32,
        budget: &mut usize,
    ) -> Result<(), Failure> {
        while out.chunk.is_some() || *budget > 0 {
            if self.open.is_none() {
                self.open_next()?;
            }
            let Some(open) = &mut self.open else { break };
            let header = &open.reading.header;
            if out.chunk.is_some() && header.epoch != *epoch {
                break;
            }
            *epoch = header.epoch;
            let (bytes, at_most) = match &open.inflater {
                Some(inflater) => (inflater.bytes(), usize::MAX),
                None => (
                    &self.bytes[self.at..open.ends_at],
                    self.bytes.len() - self.at,
                ),
            };
            let mut rest = bytes;
            out.at_most = at_most;
            let stop = open.reading.read(&mut rest, out)?;
            let (consumed, has_more) = (bytes.len() - rest.len(), !rest.is_empty());
            *budget = budget.saturating_sub(consumed);
            match &mut open.inflater {
                Some(inflater) => inflater.consume(consumed),
                None => self.at += consumed,
            }
            let mut inflate = |wanted| match &mut open.inflater {
                Some(inflater) => inflater.inflate(wanted, &open.reading.header),
                None => Ok(false),
            };
            match stop {
                Stop::ChunkIsFull => break,
                Stop::Needs(wanted) if inflate(wanted)? => {}
                // With a count that is too low, the records after it would be skipped.
                Stop::Done if !has_more && !inflate(0)? => {
                    self.at = open.ends_at;
                    self.open = None;
                }
                Stop::Needs(_) | Stop::Done => return Err(open.reading.malformed()),
            }
        }
        Ok(())
    }

    /// Goes to the next batch that has records for the reader, if there is one.
    #[inline]
    fn open_next(&mut self) -> Result<(), Failure> {
        while self.at < self.bytes.len() {
            let header = Header::parse(&self.bytes[self.at..], self.rules.leader_epoch)?;
            let header = header.ok_or_else(|| malformed(self.rules.from, "is cut short"))?;
            let (starts_at, ends_at) = (self.at + HEADER_BYTES, self.at + header.size);
            if self.rules.checks_crcs {
                header.check_crc(&self.bytes[self.at..])?;
            }
            let is_empty = header.count == 0 && starts_at == ends_at;
            if self.is_hidden(&header) || is_empty || header.end <= self.rules.from {
                self.at = ends_at;
                continue;
            }
            let inflater = match header.codec() {
                0 => None,
                _ => Some(Inflater::new(
                    &header,
                    self.bytes.slice(starts_at..ends_at),
                )?),
            };
            self.at = starts_at;
            self.open = Some(Open {
                reading: Reading::new(header),
                ends_at,
                inflater,
            });
            break;
        }
        Ok(())
    }

    /// Every batch must pass through here, in order.
    #[inline]
    fn is_hidden(&mut self, batch: &Header) -> bool {
        while let Some(begun) = self.aborted.pop_if(|next| next.first < batch.end) {
            self.aborting.insert(begun.producer);
        }
        // A producer has one transaction at a time, so its next marker ends it, whatever it says.
        if batch.is_marker() {
            self.aborting.remove(&batch.producer);
            return true;
        }
        batch.is_transactional() && self.aborting.contains(&batch.producer)
    }
}
