//! Decompresses a batch's records bit by bit, so that its ratio does not matter.

use std::io::{self, Cursor, Read};

use bytes::{Buf, Bytes};

use super::header::{Header, unreadable};
use crate::client::{Code, Failure};

/// How much is decompressed at once, unless a record is larger.
const STEP: usize = 64 << 10;

/// How Java's snappy library begins its stream of blocks. Two versions of four bytes follow.
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";

/// Snappy's densest element makes 64 bytes out of 3.
const SNAPPY_MAX_RATIO: usize = 22;

pub(super) struct Inflater {
    stream: Box<dyn Read + Send>,
    window: Vec<u8>,
    consumed: usize,
}

impl Inflater {
    pub(super) fn new(header: &Header, packed: Bytes) -> Result<Self, Failure> {
        let stream: Box<dyn Read + Send> = match header.codec() {
            1 => Box::new(flate2::bufread::MultiGzDecoder::new(packed.reader())),
            2 => Box::new(Snappy::new(packed)),
            3 => Box::new(lz4_flex::frame::FrameDecoder::new(packed.reader())),
            #[cfg(feature = "zstd")]
            4 => Box::new(
                zstd::Decoder::with_buffer(packed.reader())
                    .map_err(|cause| damaged(header, &cause))?,
            ),
            other => {
                let what = match other {
                    4 => "has zstd compression, which needs alo-kafka's feature `zstd`".to_owned(),
                    _ => format!("has the unknown compression {other}"),
                };
                // Another crate may have given librdkafka zstd.
                let code = match other {
                    4 => Code::Uncovered,
                    _ => Code::UnsupportedCompressionType,
                };
                return Err(unreadable(code, header.first, what));
            }
        };
        Ok(Self {
            stream,
            window: Vec::new(),
            consumed: 0,
        })
    }

    /// What has been decompressed and not consumed.
    pub(super) fn bytes(&self) -> &[u8] {
        &self.window[self.consumed..]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.consumed += count;
    }

    /// Tries to make [`bytes`](Self::bytes) `wanted` long. Returns whether there was any more. The
    /// window grows with what really comes, so a false length allocates nothing.
    pub(super) fn inflate(&mut self, wanted: usize, header: &Header) -> Result<bool, Failure> {
        self.window.drain(..std::mem::take(&mut self.consumed));
        self.window.reserve(STEP);
        let more = wanted.saturating_sub(self.window.len()).max(STEP);
        let read = (&mut self.stream)
            .take(more as u64)
            .read_to_end(&mut self.window);
        Ok(read.map_err(|cause| damaged(header, &cause))? > 0)
    }
}

fn damaged(header: &Header, cause: &io::Error) -> Failure {
    let what = format!("fails at decompression: {cause}");
    unreadable(Code::BadCompression, header.first, what)
}

/// Java writes blocks of 32 KiB with their lengths, and librdkafka one bare block.
struct Snappy {
    packed: Bytes,
    is_framed: bool,
    block: Cursor<Vec<u8>>,
}

impl Snappy {
    fn new(packed: Bytes) -> Self {
        let start = SNAPPY_MAGIC.len() + 8;
        let is_framed = packed.starts_with(SNAPPY_MAGIC) && packed.len() >= start;
        Self {
            packed: packed.slice(if is_framed { start } else { 0 }..),
            is_framed,
            block: Cursor::default(),
        }
    }

    fn next_block(&mut self) -> io::Result<()> {
        let len = if self.is_framed {
            self.packed.try_get_u32()? as usize
        } else {
            self.packed.len()
        };
        let packed = self.packed.get(..len);
        let packed = packed.ok_or_else(|| io::Error::other("a block is cut short"))?;
        let size = snap::raw::decompress_len(packed)?;
        if size / SNAPPY_MAX_RATIO > len {
            return Err(io::Error::other("a block gives an impossible length"));
        }
        self.block.set_position(0);
        self.block.get_mut().resize(size, 0);
        snap::raw::Decoder::new().decompress(packed, self.block.get_mut())?;
        self.packed.advance(len);
        Ok(())
    }
}

impl Read for Snappy {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while !self.block.has_remaining() && !self.packed.is_empty() {
            self.next_block()?;
        }
        self.block.read(into)
    }
}
