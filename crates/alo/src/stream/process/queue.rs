//! Which job may start next: one of each key at a time, in order.

use std::collections::VecDeque;

use super::lines::{Advance, Lines, Turn};

/// A job, and its key with the key's hash.
pub(super) type Arrival<K, J> = (Option<(u64, K)>, J);

/// Jobs that have not started.
///
/// A job meets the lines only when a handler is free for it. While handlers return at once there
/// is then a single line, in the cache of the core that runs them, however many jobs wait.
pub(super) struct KeyQueue<K, J> {
    /// A key has a line only while one of its jobs is running or in `ready`.
    lines: Lines<K, J>,
    /// Jobs that have reached the head of their line. All are older than the arrivals.
    ready: VecDeque<Ready<J>>,
    /// The number of jobs in the lines.
    behind: usize,
    /// Jobs that have not met the lines, oldest first. With two buffers, a hand-over is mostly a
    /// swap with the second.
    arrivals: [VecDeque<Arrival<K, J>>; 2],
    /// Keys that are no longer needed, if the operator wants them back.
    spent: Option<Vec<K>>,
    next_serial: u64,
}

struct Ready<J> {
    serial: u64,
    turn: Turn,
    job: J,
}

impl<K, J> Default for KeyQueue<K, J> {
    fn default() -> Self {
        Self {
            lines: Lines::default(),
            ready: VecDeque::new(),
            behind: 0,
            arrivals: Default::default(),
            spent: None,
            next_serial: 0,
        }
    }
}

impl<K, J> KeyQueue<K, J> {
    pub(super) fn len(&self) -> usize {
        self.candidates() + self.behind
    }

    /// How many jobs are not known to wait for their key.
    #[inline]
    pub(super) fn candidates(&self) -> usize {
        self.ready.len() + self.arrivals[0].len() + self.arrivals[1].len()
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &J> {
        let ready = self.ready.iter().map(|ready| &ready.job);
        let behind = self.lines.iter().flat_map(|line| &line.behind);
        let arrivals = self.arrivals.iter().flatten().map(|(_, job)| job);
        ready.chain(behind.map(|(_, job)| job)).chain(arrivals)
    }

    pub(super) fn reuse_keys(&mut self) {
        self.spent.get_or_insert_default();
    }

    #[inline(always)]
    fn spend(&mut self, key: K) {
        if let Some(spent) = &mut self.spent {
            spent.push(key);
        }
    }

    /// Takes all of `jobs`, and adds the spent keys to `keys`.
    pub(super) fn exchange(&mut self, jobs: &mut VecDeque<Arrival<K, J>>, keys: &mut Vec<K>) {
        let [_, newest] = &mut self.arrivals;
        if newest.is_empty() {
            std::mem::swap(newest, jobs);
        } else {
            newest.append(jobs);
        }
        if let Some(spent) = &mut self.spent {
            keys.append(spent);
        }
    }

    /// The next job, and the turn to give to [`finish`](Self::finish) afterwards. There is none if
    /// all the candidates turn out to wait for their keys.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<(J, Option<Turn>)>
    where
        K: Eq,
    {
        if let Some(ready) = self.ready.pop_front() {
            return Some((ready.job, Some(ready.turn)));
        }
        loop {
            if self.arrivals[0].is_empty() {
                self.arrivals.swap(0, 1);
            }
            let (key, job) = self.arrivals[0].pop_front()?;
            let Some((hash, key)) = key else {
                return Some((job, None));
            };
            let serial = self.next_serial;
            self.next_serial += 1;
            if let Some(line) = self.lines.of_key(hash, &key) {
                line.behind.push_back((serial, job));
                self.behind += 1;
                self.spend(key);
                continue;
            }
            let turn = Turn { hash, serial };
            self.lines.open(turn, key);
            return Some((job, Some(turn)));
        }
    }

    /// Makes the key's next job ready, or forgets the key.
    #[inline(always)]
    pub(super) fn finish(&mut self, turn: Option<Turn>) {
        let Some(turn) = turn else { return };
        let (serial, job) = match self.lines.advance(turn) {
            Some(Advance::Next(serial, job)) => (serial, job),
            Some(Advance::Closed(key)) => return self.spend(key),
            None => return,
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
        for line in self.lines.iter_mut() {
            let jobs = std::mem::take(&mut line.behind).into_iter();
            line.behind = jobs.filter_map(|(n, job)| Some((n, keep(job)?))).collect();
            self.behind += line.behind.len();
        }
        for ready in std::mem::take(&mut self.ready) {
            match keep(ready.job) {
                Some(job) => self.ready.push_back(Ready { job, ..ready }),
                None => self.finish(Some(ready.turn)),
            }
        }
        for arrivals in &mut self.arrivals {
            let jobs = std::mem::take(arrivals).into_iter();
            *arrivals = jobs
                .filter_map(|(key, job)| Some((key, keep(job)?)))
                .collect();
        }
    }
}
