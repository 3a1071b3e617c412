//! The keys that are in use, each with the jobs that wait behind it.

use std::collections::VecDeque;

use hashbrown::HashTable;

pub(super) struct Line<K, J> {
    pub(super) turn: Turn,
    pub(super) key: K,
    /// The jobs behind the one that is ready or running, with their serial numbers.
    pub(super) behind: VecDeque<(u64, J)>,
}

/// Finds a line again without a copy of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    pub(super) hash: u64,
    pub(super) serial: u64,
}

pub(super) enum Advance<K, J> {
    /// The job that was next in line, with its serial number.
    Next(u64, J),
    /// No job was waiting, so the key has no line any more.
    Closed(K),
}

/// Handlers that return at once need one line at a time, so one is kept outside the table.
pub(super) struct Lines<K, J> {
    first: Option<Line<K, J>>,
    others: HashTable<Line<K, J>>,
}

impl<K, J> Default for Lines<K, J> {
    fn default() -> Self {
        Self {
            first: None,
            others: HashTable::new(),
        }
    }
}

impl<K, J> Lines<K, J> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Line<K, J>> {
        self.first.iter().chain(&self.others)
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Line<K, J>> {
        self.first.iter_mut().chain(&mut self.others)
    }

    #[inline(always)]
    pub(super) fn of_key(&mut self, hash: u64, key: &K) -> Option<&mut Line<K, J>>
    where
        K: Eq,
    {
        let same = |line: &Line<K, J>| line.turn.hash == hash && line.key == *key;
        match &mut self.first {
            Some(line) if same(line) => Some(line),
            _ if self.others.is_empty() => None,
            _ => self.others.find_mut(hash, same),
        }
    }

    /// The key must have no line.
    #[inline(always)]
    pub(super) fn open(&mut self, turn: Turn, key: K) {
        let behind = VecDeque::new();
        let line = Line { turn, key, behind };
        if self.first.is_none() {
            self.first = Some(line);
        } else {
            let hash_of = |line: &Line<K, J>| line.turn.hash;
            self.others.insert_unique(turn.hash, line, hash_of);
        }
    }

    /// Ends the line's turn, unless the line is gone.
    #[inline(always)]
    pub(super) fn advance(&mut self, turn: Turn) -> Option<Advance<K, J>> {
        let (serial, job) = match &mut self.first {
            Some(line) if line.turn == turn => {
                if line.behind.is_empty() {
                    return Some(Advance::Closed(self.first.take()?.key));
                }
                line.behind.pop_front()?
            }
            _ => {
                let found = self.others.find_entry(turn.hash, |line| line.turn == turn);
                let mut line = found.ok()?;
                if line.get().behind.is_empty() {
                    return Some(Advance::Closed(line.remove().0.key));
                }
                line.get_mut().behind.pop_front()?
            }
        };
        Some(Advance::Next(serial, job))
    }
}
