//! What `compact`, `reduce_by_key` and the batches share: one entry a key, which leaves when it
//! has waited long enough.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::hint::black_box;
use std::task::{Context, Poll};
use std::time::Duration;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use tokio::time::Instant;

use crate::stride::Stride;
use crate::timer::{Timer, after};
use crate::{Control, Live, Watch};

/// The longest linger while the source flushes. With none, what trickles out of an earlier stage
/// would go on one message at a time.
const FLUSH_LINGER: Duration = Duration::from_millis(5);

/// All entries linger equally long, so the order of arrival is the order of leaving, and one timer
/// serves them all.
pub(super) struct Lingering<K, V> {
    /// Oldest first. An entry taken out of turn leaves a `None`, never at the front.
    entries: VecDeque<Option<Entry<K, V>>>,
    /// The serial number of the front entry.
    first: u32,
    /// Serial numbers, by the hash of their key. They are short so that more fit in the cache.
    index: HashTable<u32>,
    hasher: RandomState,
    linger: Live<Duration>,
    wait: Duration,
    control: Control,
    changes: Watch,
    timer: Timer,
    /// The latest reading of the clock.
    now: Option<Instant>,
    stride: Stride,
}

/// In this order, so that [`Lingering::touch`] reaches both of its ends.
#[repr(C)]
struct Entry<K, V> {
    hash: u64,
    key: K,
    value: V,
    since: Instant,
}

/// Where a key is or would go. It is good until the next change.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Held(usize),
    Free(u64),
}

impl<K, V> Lingering<K, V> {
    pub(super) fn new(linger: Live<Duration>, control: Control) -> Self {
        Self {
            entries: VecDeque::new(),
            first: 0,
            index: HashTable::new(),
            hasher: RandomState::default(),
            changes: Watch::new().value(&linger).lifecycle(&control),
            control,
            wait: linger.get(),
            linger,
            timer: Timer::default(),
            now: None,
            stride: Stride::default(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.index.len()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().flatten().map(|entry| &entry.value)
    }

    #[inline]
    pub(super) fn hasher(&self) -> &RandomState {
        &self.hasher
    }

    #[inline]
    pub(super) fn find(&self, key: &K) -> Place
    where
        K: Hash + Eq,
    {
        self.find_by(self.hasher.hash_one(key), |held, _| held == key)
    }

    #[inline]
    pub(super) fn find_by(&self, hash: u64, same: impl Fn(&K, &V) -> bool) -> Place {
        let found = self.index.find(hash, |&serial| {
            let entry = self.entries[serial.wrapping_sub(self.first) as usize].as_ref();
            entry.is_some_and(|entry| entry.hash == hash && same(&entry.key, &entry.value))
        });
        match found {
            Some(&serial) => Place::Held(serial.wrapping_sub(self.first) as usize),
            None => Place::Free(hash),
        }
    }

    /// The position of an entry that probably has this hash. It reads the index alone.
    #[inline]
    pub(super) fn guess(&self, hash: u64) -> Option<usize> {
        let serial = self.index.find(hash, |_| true)?;
        Some(serial.wrapping_sub(self.first) as usize)
    }

    /// Reads an entry into the processor's cache. `touch_value` should read a word of the value.
    #[inline]
    pub(super) fn touch(&self, position: usize, touch_value: impl FnOnce(&V)) {
        if let Some(entry) = &self.entries[position] {
            black_box((entry.hash, entry.since));
            touch_value(&entry.value);
        }
    }

    #[inline]
    pub(super) fn get(&self, position: usize) -> (&K, &V) {
        let entry = self.entries[position].as_ref();
        let entry = entry.expect("a held place has an entry");
        (&entry.key, &entry.value)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, position: usize) -> &mut V {
        let entry = self.entries[position].as_mut();
        &mut entry.expect("a held place has an entry").value
    }

    /// Starts a key's timer, and returns its position.
    #[inline]
    pub(super) fn insert(&mut self, hash: u64, key: K, value: V) -> usize {
        let position = self.entries.len();
        self.entries.push_back(Some(Entry {
            hash,
            since: *self.now.insert(Instant::now()),
            key,
            value,
        }));
        self.index_entry(position, hash);
        position
    }

    #[inline]
    fn index_entry(&mut self, position: usize, hash: u64) {
        let (entries, first) = (&self.entries, self.first);
        let hash_of = |serial: &u32| {
            let entry = entries[serial.wrapping_sub(first) as usize].as_ref();
            entry.map_or(0, |entry| entry.hash)
        };
        let position = u32::try_from(position).expect("fewer than 2^31 keys linger");
        (self.index).insert_unique(hash, first.wrapping_add(position), hash_of);
    }

    #[inline]
    pub(super) fn take(&mut self, position: usize) -> Option<(K, V)> {
        let entry = self.entries.get_mut(position)?.take()?;
        let serial = self.first.wrapping_add(position as u32);
        if let Ok(found) = self.index.find_entry(entry.hash, |&other| other == serial) {
            found.remove();
        }
        while let Some(None) = self.entries.front() {
            self.entries.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        // Gaps would otherwise pile up behind one entry with a long linger.
        if self.entries.len() > 2 * self.index.len() + 64 {
            self.filter_map(Some);
        }
        Some((entry.key, entry.value))
    }

    pub(super) fn oldest(&self) -> Option<&V> {
        Some(&self.entries.front()?.as_ref()?.value)
    }

    pub(super) fn take_oldest(&mut self) -> Option<(K, V)> {
        self.take(0)
    }

    /// Says that any amount of time may have passed, as it may have at the start of each poll.
    #[inline]
    pub(super) fn resume(&mut self) {
        self.stride.interrupt();
    }

    /// Whether the oldest entry has waited long enough. This goes by the clock and not the timer,
    /// which cannot fire while a steady input keeps the thread busy.
    #[inline]
    pub(super) fn is_due(&mut self, cx: &mut Context<'_>) -> bool {
        (self.stride.step() || self.wait.is_zero()) && self.is_due_now(cx)
    }

    fn is_due_now(&mut self, cx: &mut Context<'_>) -> bool {
        if self.changes.has_changed(cx) {
            self.wait = match self.control.is_flushing() {
                true => self.linger.get().min(FLUSH_LINGER),
                false => self.linger.get(),
            };
        }
        let Some(deadline) = self.deadline() else {
            return false;
        };
        // Entries that are due together leave on one reading.
        if self.now.is_some_and(|now| deadline <= now) {
            return true;
        }
        let now = *self.now.insert(Instant::now());
        if now < deadline {
            self.stride.begin(now);
        }
        deadline <= now
    }

    /// Ready when the oldest entry is due.
    pub(super) fn poll_due(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stride.interrupt();
        match self.deadline() {
            Some(deadline) => self.timer.poll_until(cx, deadline),
            None => Poll::Pending,
        }
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        Some(after(self.entries.front()?.as_ref()?.since, self.wait))
    }

    /// Keeps the entries for which `keep` gives a value back, with their timers.
    pub(super) fn filter_map(&mut self, mut keep: impl FnMut(V) -> Option<V>) {
        self.index.clear();
        for entry in std::mem::take(&mut self.entries).into_iter().flatten() {
            if let Some(value) = keep(entry.value) {
                self.entries.push_back(Some(Entry { value, ..entry }));
                self.index_entry(self.entries.len() - 1, entry.hash);
            }
        }
    }
}
