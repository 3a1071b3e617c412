//! The board under its lock, and the ways to wake those who work from it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex};

use super::board::Board;
use super::buffers::Buffers;
use super::settings::Settings;
use crate::background::{self, Doorbell};
use crate::client::{Code, Failure};

pub(super) struct Shared {
    pub(super) settings: Arc<Settings>,
    pub(super) board: Mutex<Board>,
    pub(super) buffers: Buffers,
    pub(super) couriers: Condvar,
    pub(super) scout: Condvar,
    pub(super) driver: Arc<Doorbell>,
}

impl Shared {
    pub(super) fn new(settings: Settings, driver: &Arc<Doorbell>) -> Arc<Self> {
        let settings = Arc::new(settings);
        Arc::new(Self {
            board: Mutex::new(Board::new(Arc::clone(&settings))),
            settings,
            buffers: Buffers::default(),
            couriers: Condvar::new(),
            scout: Condvar::new(),
            driver: Arc::clone(driver),
        })
    }

    /// Call it after a partition may have gone to another broker, or come into need of one.
    pub(super) fn stir(&self) {
        self.couriers.notify_all();
        self.scout.notify_one();
    }

    /// A thread that cannot start, or panics, fails the source: its partitions would stall.
    pub(super) fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Option<JoinHandle<()>> {
        let shared = Arc::clone(self);
        let started = background::spawn(name, move || {
            if catch_unwind(AssertUnwindSafe(|| work(&shared))).is_err() {
                shared.fail(&background::panicked());
            }
        });
        started.map_err(|error| self.fail(&error)).ok()
    }

    fn fail(&self, error: &alo::Error) {
        let failure = Failure::new(Code::Fatal, error.to_string());
        self.board.lock().alarms.push(failure);
        self.driver.ring();
    }
}
