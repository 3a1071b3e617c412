//! Acks events in the order in which their windows closed.
//!
//! Were a later window's events acked while an earlier one is still out, a restart would find a
//! hole in the middle of what is delivered again, and could not tell which windows it spoils.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ack::Split;
use crate::{Ack, Alo};

#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    /// The serial number of the front entry, which is never a settled one.
    first: usize,
    queue: VecDeque<Entry>,
    /// The sum of the entries' `events`.
    events: usize,
}

struct Entry {
    /// The events whose last window this is, until all earlier windows are settled.
    waiting: Vec<Split>,
    /// How many events `waiting` stands for.
    events: usize,
    settled: bool,
    follows_failure: bool,
}

impl Ledger {
    /// Whether every window that has closed is settled.
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().queue.is_empty()
    }

    /// How many events wait for an earlier window to be settled.
    pub(super) fn waiting(&self) -> usize {
        self.0.lock().events
    }

    /// Adds a window, and returns an ack that must share the outcome of its results.
    pub(super) fn enter(&self, waiting: Vec<Split>, events: usize) -> Ack {
        let mut entries = self.0.lock();
        let serial = entries.first.wrapping_add(entries.queue.len());
        let (free, waiting, events) = match entries.queue.is_empty() {
            true => (waiting, Vec::new(), 0),
            false => (Vec::new(), waiting, events),
        };
        entries.events += events;
        entries.queue.push_back(Entry {
            waiting,
            events,
            settled: false,
            follows_failure: false,
        });
        drop(entries);
        free.into_iter().for_each(Split::finish);

        let (acked, failed) = (self.clone(), self.clone());
        let on_ack = move || acked.settle(serial, false);
        let on_nack = move |_| failed.settle(serial, true);
        Alo::with_callbacks((), on_ack, on_nack).into_parts().1
    }

    fn settle(&self, serial: usize, failed: bool) {
        let mut entries = self.0.lock();
        let position = serial.wrapping_sub(entries.first);
        entries.queue[position].settled = true;
        if failed {
            (entries.queue.range_mut(position + 1..)).for_each(|e| e.follows_failure = true);
        }
        let mut free = Vec::new();
        while entries.queue.pop_front_if(|entry| entry.settled).is_some() {
            entries.first = entries.first.wrapping_add(1);
            if let Some(next) = entries.queue.front_mut() {
                free.push((std::mem::take(&mut next.waiting), next.follows_failure));
                let events = std::mem::take(&mut next.events);
                entries.events -= events;
            }
        }
        drop(entries);
        for (waiting, follows_failure) in free {
            for events in waiting {
                // The failed window will be delivered again, so these must come again with it.
                match follows_failure && !events.as_ack().is_current() {
                    true => events.release(),
                    false => events.finish(),
                }
            }
        }
    }
}
