//! Large buffers for fetched batches, used again and again. An allocator would give each back to
//! the system, and take a page fault for every 4 KiB of the next.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// A smaller buffer is the allocator's business.
const LARGE: usize = 64 << 10;

/// How many bytes of unused buffers are kept.
const SPARE_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub(super) struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

struct Lent {
    buffer: Vec<u8>,
    home: Buffers,
}

impl Buffers {
    /// The next `len` bytes. They keep at most a quarter more than that alive.
    pub(super) fn read(&self, from: &mut impl Read, len: usize) -> io::Result<Bytes> {
        if !(LARGE..=SPARE_BYTES).contains(&len) {
            let mut buffer = vec![0; len];
            from.read_exact(&mut buffer)?;
            return Ok(buffer.into());
        }
        let fits = |buffer: &Vec<u8>| (len..=len + len / 4).contains(&buffer.len());
        let mut spare = self.0.lock();
        let found = spare.iter().rposition(fits).map(|at| spare.remove(at));
        drop(spare);
        let mut buffer = found.unwrap_or_else(|| vec![0; len + len / 16]);
        from.read_exact(&mut buffer[..len])?;
        let home = self.clone();
        let mut bytes = Bytes::from_owner(Lent { buffer, home });
        bytes.truncate(len);
        Ok(bytes)
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spare = self.home.0.lock();
        spare.push(std::mem::take(&mut self.buffer));
        while spare.iter().map(Vec::len).sum::<usize>() > SPARE_BYTES {
            spare.remove(0);
        }
    }
}
