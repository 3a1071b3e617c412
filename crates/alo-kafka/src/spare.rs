//! Passes a reference from one record on to the next.
//!
//! Most records are dropped or acked on the thread that reads the source, before it reads another.
//! The next one then takes the same `Arc`, and neither end changes the count. That is two atomic
//! writes less, which for a small record is more than it takes to parse it.
//!
//! The stream clears its thread's spares when it runs dry or is dropped. A thread that its task has
//! left keeps them until it reads a source again.

use std::cell::Cell;
use std::sync::Arc;

/// For a thread-local. It keeps one reference at most, and only on a thread that has asked for one.
pub(crate) struct Spare<T> {
    /// The address of what was last asked for.
    wanted: Cell<usize>,
    kept: Cell<Option<Arc<T>>>,
}

impl<T> Spare<T> {
    pub(crate) const fn new() -> Self {
        Self {
            wanted: Cell::new(0),
            kept: Cell::new(None),
        }
    }

    /// As `Arc::clone`.
    #[inline]
    pub(crate) fn share(&self, original: &Arc<T>) -> Arc<T> {
        match self.kept.take() {
            Some(kept) if Arc::ptr_eq(&kept, original) => kept,
            _ => {
                self.wanted.set(Arc::as_ptr(original).addr());
                Arc::clone(original)
            }
        }
    }

    /// As `drop`.
    #[inline]
    pub(crate) fn give_back(&self, used: Arc<T>) {
        if Arc::as_ptr(&used).addr() == self.wanted.get() {
            self.kept.set(Some(used));
        }
    }

    pub(crate) fn clear(&self) {
        self.wanted.set(0);
        self.kept.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_one_reference_to_what_was_last_asked_for() {
        let (spare, first, second) = (Spare::new(), Arc::new(1), Arc::new(2));
        let counts = || [&first, &second].map(Arc::strong_count);
        let shared = [&first, &first, &second, &second].map(|it| spare.share(it));
        shared.into_iter().for_each(|it| spare.give_back(it));
        assert_eq!(counts(), [1, 2]);
        let again = spare.share(&second);
        assert_eq!(counts(), [1, 2]);
        spare.give_back(again);
        assert_eq!(*spare.share(&first), 1);
        spare.give_back(Arc::clone(&first));
        spare.clear();
        spare.give_back(Arc::clone(&first));
        assert_eq!(counts(), [1, 1]);
    }
}
