//! Which of a fetch's batches are whole and in order, and where they end.

use super::header::{Header, malformed};
use crate::client::{Failure, Position};

/// How one fetch's batches are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// The offset that was asked for. The first batch may begin before it.
    pub(crate) from: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) checks_crcs: bool,
}

/// The batches at the start of a fetch that are whole and in order. Their CRCs are checked as they
/// are read, while the next fetch travels, and nothing that is queued behind a bad one comes out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checked {
    pub(crate) bytes: usize,
    pub(crate) records: usize,
    /// After the last of them, if that is beyond the offset that was asked for.
    pub(crate) next: Option<Position>,
    /// The first offset of each leader epoch among them.
    pub(crate) epochs: Vec<Position>,
    /// The size of the batch after them, if the fetch ends inside it.
    pub(crate) cut_off: Option<usize>,
    /// What is wrong with the batch after them.
    pub(crate) fault: Option<Failure>,
}

pub(crate) fn check(bytes: &[u8], rules: Rules) -> Checked {
    let mut checked = Checked::default();
    // The CRC leaves a batch's offset out. If that is too high, only the next batch shows it, so
    // each is held back until then.
    let mut held: Option<Header> = None;
    let mut rest = bytes;
    checked.fault = loop {
        // Also that of a batch that is cut off.
        let first = rest
            .first_chunk()
            .map_or(i64::MAX, |it| i64::from_be_bytes(*it));
        if let Some(before) = held.take_if(|before| before.end > first) {
            let what = format!("is followed by one at offset {first}");
            break Some(malformed(before.first, what));
        }
        let header = match Header::parse(rest, rules.leader_epoch) {
            Ok(Some(header)) => header,
            other => break other.err(),
        };
        // It may never be read, and damage may be why it seems to end so early.
        if rules.checks_crcs
            && header.end <= rules.from
            && let Err(fault) = header.check_crc(rest)
        {
            break Some(fault);
        }
        checked.add(held.replace(header), rules);
        rest = &rest[header.size..];
    };
    checked.add(held, rules);
    checked.cut_off = Header::size(rest);
    checked
}

impl Checked {
    #[inline]
    fn add(&mut self, batch: Option<Header>, rules: Rules) {
        let Some(batch) = batch else { return };
        self.bytes += batch.size;
        self.records = self.records.saturating_add(batch.count as usize);
        if batch.end > rules.from {
            if self.next.is_none_or(|next| next.epoch < batch.epoch) {
                self.epochs.push(Position::new(batch.first, batch.epoch));
            }
            self.next = Some(Position::new(batch.end, batch.epoch));
        }
    }
}
