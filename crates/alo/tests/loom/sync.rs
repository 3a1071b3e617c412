//! `src/sync.rs`, made of loom's types.

pub(crate) use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::{Ordering, fence};

/// loom treats a sequentially consistent access as acquire-release, but models such a fence in
/// full. A fence before each of those accesses gives them their single order back, and an access
/// that the source weakens gets none.
fn fenced(order: Ordering) -> Ordering {
    if order == Ordering::SeqCst {
        fence(order);
    }
    order
}

macro_rules! atomic {
    ($name:ident, $value:ty, $update:ident) => {
        #[derive(Debug, Default)]
        pub(crate) struct $name(loom::sync::atomic::$name);

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(value.into())
            }

            pub(crate) fn load(&self, order: Ordering) -> $value {
                self.0.load(fenced(order))
            }

            pub(crate) fn $update(&self, value: $value, order: Ordering) -> $value {
                self.0.$update(value, fenced(order))
            }
        }
    };
}

atomic!(AtomicU8, u8, fetch_max);
atomic!(AtomicU64, u64, fetch_add);

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}
