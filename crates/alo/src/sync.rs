//! The types that `control/lease.rs` and `watch.rs` synchronise with. `tests/loom` compiles those
//! two files against its own version of this module.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

pub(crate) use parking_lot::Mutex;
