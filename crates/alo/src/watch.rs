use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use crate::sync::{AtomicBool, Mutex};
use crate::{Control, Live};

/// Tells an operator or an adapter that something it follows may have changed.
///
/// Asking costs one load, so it can be done for each message. A new watch reports one change, so
/// that its owner reads the first state in the same place as every later one.
#[derive(Debug)]
pub struct Watch {
    slot: Arc<Slot>,
    /// A copy of the slot's waker, to see without the lock that it is still the right one.
    registered: Option<Waker>,
}

#[derive(Debug)]
struct Slot {
    changed: AtomicBool,
    /// Never taken out, so a wake cannot cancel a registration that raced with it.
    waker: Mutex<Option<Waker>>,
}

impl Watch {
    /// A watch that follows nothing yet.
    pub fn new() -> Self {
        Self {
            slot: Arc::new(Slot {
                changed: AtomicBool::new(true),
                waker: Mutex::new(None),
            }),
            registered: None,
        }
    }

    /// Also follows a live value.
    #[must_use]
    pub fn value<T>(self, live: &Live<T>) -> Self {
        live.signal().subscribe(&self);
        self
    }

    /// Also follows the sources' lifecycle: stop, pause, failure, closing, new assignments,
    /// partitions being held back, and flushes.
    #[must_use]
    pub fn lifecycle(self, control: &Control) -> Self {
        for source in control.sources() {
            source.lifecycle.subscribe(&self);
        }
        self
    }

    /// Also follows revocations: the moments at which messages stop being current, or work on
    /// them is cancelled.
    #[must_use]
    pub fn revocations(self, control: &Control) -> Self {
        for source in control.sources() {
            source.revocations.subscribe(&self);
        }
        self
    }

    /// Whether anything changed since the last call. Either way, the next change wakes the task.
    #[inline]
    pub fn has_changed(&mut self, cx: &mut Context<'_>) -> bool {
        let waker = cx.waker();
        if !self.registered.as_ref().is_some_and(|w| w.will_wake(waker)) {
            self.register(waker);
        }
        self.slot.changed.load(Ordering::Acquire) && self.slot.changed.swap(false, Ordering::AcqRel)
    }

    /// Waits for the next change.
    pub async fn changed(&mut self) {
        std::future::poll_fn(|cx| match self.has_changed(cx) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    #[cold]
    fn register(&mut self, waker: &Waker) {
        let _previous = self.slot.waker.lock().replace(waker.clone());
        self.registered = Some(waker.clone());
    }
}

impl Default for Watch {
    fn default() -> Self {
        Self::new()
    }
}

/// The sending side of any number of watches.
#[derive(Debug, Default)]
pub(crate) struct Signal(Mutex<Vec<Weak<Slot>>>);

impl Signal {
    fn subscribe(&self, watch: &Watch) {
        let mut slots = self.0.lock();
        // Only now and then, since each of thousands of waiting handlers has a watch.
        if slots.len() == slots.capacity() {
            slots.retain(|slot| slot.strong_count() > 0);
            let alive = slots.len();
            slots.shrink_to(4 * alive);
            slots.reserve(alive);
        }
        slots.push(Arc::downgrade(&watch.slot));
    }

    pub(crate) fn notify(&self) {
        let slots: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        for slot in slots {
            slot.changed.swap(true, Ordering::AcqRel);
            let waker = slot.waker.lock().clone();
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }
}
