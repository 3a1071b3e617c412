//! The windows whose next result is known to lack events.

use std::collections::BTreeSet;

use super::grid::Span;

const REMEMBERED: usize = 16_384;

/// A bounded set. Of the past it forgets towards "marked", which is the safe side.
#[derive(Debug, Default)]
pub(super) struct Marks {
    /// This window and all before it count as marked.
    floor: Option<i64>,
    marked: BTreeSet<i64>,
    newest_closed: Option<i64>,
}

impl Marks {
    pub(super) fn contains(&self, window: i64) -> bool {
        Some(window) <= self.floor || self.marked.contains(&window)
    }

    /// The window has given a result, so any further one is a reopening.
    pub(super) fn closed(&mut self, window: i64) {
        self.newest_closed = self.newest_closed.max(Some(window));
        self.insert(window);
    }

    pub(super) fn mark(&mut self, span: Span) {
        (span.first..=span.last).for_each(|window| self.insert(window));
    }

    fn insert(&mut self, window: i64) {
        self.marked.insert(window);
        if self.marked.len() <= REMEMBERED {
            return;
        }
        // A wrong clock can mark any number of windows years ahead. Raising the floor to those
        // would mark every window until then, so the farthest of them goes.
        if self.marked.first().copied() <= self.newest_closed {
            self.floor = self.floor.max(self.marked.pop_first());
        } else {
            self.marked.pop_last();
        }
    }
}
