//! The latest value of each key, within a bound.

use std::collections::HashMap;
use std::sync::Arc;

use alo::{Error, ErrorKind};

/// What a row takes beside its key, its payload and its `V`: its place in a map that may be half
/// empty, the counts of its `Arc`, and what the allocator adds.
const ROW_BYTES: usize = 160;

/// What one record says of its key.
pub(super) struct Row<V> {
    pub(super) cell: Cell<V>,
    pub(super) partition: i32,
    pub(super) timestamp: i64,
    pub(super) payload_bytes: usize,
}

/// Once the table has loaded, it holds only values.
pub(super) enum Cell<V> {
    Value(Arc<V>),
    /// Kept in case an older value is yet to come from another partition.
    Deleted,
    /// Kept in case a later record replaces it, as one will have after a bad value was mended.
    Undecodable(Error),
}

pub(super) struct Contents<V> {
    rows: HashMap<Box<[u8]>, Row<V>>,
    bytes: usize,
    max_bytes: usize,
    is_loading: bool,
    keeps_deletions: bool,
}

impl<V> Contents<V> {
    pub(super) fn new(max_bytes: usize, partitions: usize) -> Self {
        Self {
            rows: HashMap::new(),
            bytes: 0,
            max_bytes,
            is_loading: true,
            keeps_deletions: partitions > 1,
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Arc<V>> {
        match &self.rows.get(key)?.cell {
            Cell::Value(value) => Some(Arc::clone(value)),
            Cell::Deleted | Cell::Undecodable(_) => None,
        }
    }

    /// A partition's order decides between its records. A key is in two partitions if the topic has
    /// grown, and only the timestamps can then tell which is the later.
    pub(super) fn put(&mut self, key: &[u8], row: Row<V>) -> Result<(), Error> {
        let old = self.rows.get_mut(key);
        if let Some(old) = &old {
            if old.partition != row.partition && row.timestamp < old.timestamp {
                return Ok(());
            }
            self.bytes -= size(key, old);
        }
        match &row.cell {
            Cell::Undecodable(error) if !self.is_loading => return Err(error.clone()),
            Cell::Deleted if !self.keeps_deletions => {
                self.rows.remove(key);
                return Ok(());
            }
            _ => self.bytes += size(key, &row),
        }
        match old {
            Some(old) => *old = row,
            None => drop(self.rows.insert(key.into(), row)),
        }
        if self.bytes > self.max_bytes {
            self.forget_deletions();
        }
        if self.bytes > self.max_bytes {
            let (keys, max_bytes) = (self.rows.len(), self.max_bytes);
            let text = format!("its {keys} keys take more than its `max_bytes` of {max_bytes}");
            return Err(Error::new(ErrorKind::Capacity, text));
        }
        Ok(())
    }

    fn forget_deletions(&mut self) {
        if std::mem::take(&mut self.keeps_deletions) {
            let deleted = (self.rows).extract_if(|_, row| matches!(row.cell, Cell::Deleted));
            self.bytes -= deleted.map(|(key, row)| size(&key, &row)).sum::<usize>();
        }
    }

    /// Every partition has been read to its end.
    pub(super) fn finish_loading(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.is_loading) {
            return Ok(());
        }
        self.forget_deletions();
        self.rows.values().try_for_each(|row| match &row.cell {
            Cell::Undecodable(error) => Err(error.clone()),
            Cell::Value(_) | Cell::Deleted => Ok(()),
        })
    }
}

fn size<V>(key: &[u8], row: &Row<V>) -> usize {
    ROW_BYTES + size_of::<V>() + key.len() + row.payload_bytes
}
