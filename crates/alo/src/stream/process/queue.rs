//! Which job may start next: one of each key at a time, in order.

use std::collections::VecDeque;

use hashbrown::HashTable;

/// Jobs that have not started. A key has a lane only while one of its jobs is ready or running.
pub(super) struct KeyQueue<K, J> {
    lanes: HashTable<Lane<K, J>>,
    /// Jobs that wait for nothing but a free handler.
    ready: VecDeque<Ready<J>>,
    /// The number of jobs in the lanes.
    behind: usize,
    next_serial: u64,
}

struct Lane<K, J> {
    turn: Turn,
    key: K,
    /// The jobs behind the one that is ready or running, with their serial numbers.
    behind: VecDeque<(u64, J)>,
}

/// Finds a lane again without a copy of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    hash: u64,
    lane: u64,
}

struct Ready<J> {
    serial: u64,
    turn: Option<Turn>,
    job: J,
}

impl<K, J> Default for KeyQueue<K, J> {
    fn default() -> Self {
        Self {
            lanes: HashTable::new(),
            ready: VecDeque::new(),
            behind: 0,
            next_serial: 0,
        }
    }
}

impl<K, J> KeyQueue<K, J> {
    pub(super) fn len(&self) -> usize {
        self.ready.len() + self.behind
    }

    pub(super) fn ready(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &J> {
        let behind = self.lanes.iter().flat_map(|lane| &lane.behind);
        (self.ready.iter().map(|ready| &ready.job)).chain(behind.map(|(_, job)| job))
    }

    #[inline]
    pub(super) fn push(&mut self, key: Option<(u64, K)>, job: J)
    where
        K: Eq,
    {
        let serial = self.next_serial;
        self.next_serial += 1;
        let mut turn = None;
        if let Some((hash, key)) = key {
            let same = |lane: &Lane<K, J>| lane.turn.hash == hash && lane.key == key;
            if let Some(lane) = self.lanes.find_mut(hash, same) {
                lane.behind.push_back((serial, job));
                self.behind += 1;
                return;
            }
            let lane = Lane {
                turn: *turn.insert(Turn { hash, lane: serial }),
                key,
                behind: VecDeque::new(),
            };
            self.lanes.insert_unique(hash, lane, |lane| lane.turn.hash);
        }
        self.ready.push_back(Ready { serial, turn, job });
    }

    /// The next job, and the turn to give to [`finish`](Self::finish) afterwards.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<(J, Option<Turn>)> {
        self.ready.pop_front().map(|ready| (ready.job, ready.turn))
    }

    /// Makes the key's next job ready, or forgets the key.
    #[inline]
    pub(super) fn finish(&mut self, turn: Option<Turn>) {
        let Some(wanted) = turn else { return };
        let Ok(mut lane) = (self.lanes).find_entry(wanted.hash, |lane| lane.turn == wanted) else {
            return;
        };
        let Some((serial, job)) = lane.get_mut().behind.pop_front() else {
            lane.remove();
            return;
        };
        self.behind -= 1;
        // The older goes first: a busy key neither waits out the whole queue for each of its jobs
        // nor starves the other keys.
        let ready = Ready { serial, turn, job };
        match self.ready.front() {
            Some(front) if front.serial < serial => self.ready.push_back(ready),
            _ => self.ready.push_front(ready),
        }
    }

    /// Keeps the jobs for which `keep` gives one back.
    pub(super) fn filter_map(&mut self, mut keep: impl FnMut(J) -> Option<J>) {
        self.behind = 0;
        for lane in &mut self.lanes {
            let jobs = std::mem::take(&mut lane.behind).into_iter();
            lane.behind = jobs.filter_map(|(n, job)| Some((n, keep(job)?))).collect();
            self.behind += lane.behind.len();
        }
        for ready in std::mem::take(&mut self.ready) {
            match keep(ready.job) {
                Some(job) => self.ready.push_back(Ready { job, ..ready }),
                None => self.finish(ready.turn),
            }
        }
    }
}
