//! The hand-written atomics, under every interleaving that loom can make.
//!
//! The two source files are compiled here as they are, with stand-ins for the rest of the crate.

#![allow(
    dead_code,
    private_interfaces,
    unreachable_pub,
    reason = "only part of each file is modelled"
)]

#[path = "../../src/control/lease.rs"]
mod lease;
mod sync;
#[path = "../../src/watch.rs"]
mod watch;

use std::sync::Arc;
use std::task::{Context, Waker};

use loom::future::block_on;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use loom::thread::spawn;

use self::control::Source;
use self::lease::{Lease, Standing};
use self::watch::{Signal, Watch};

mod control {
    #[derive(Debug)]
    pub(crate) struct Source {
        pub(crate) lifecycle: crate::Signal,
        pub(crate) revocations: crate::Signal,
    }
}

struct Control(Vec<control::Source>);

impl Control {
    fn sources(&self) -> &[control::Source] {
        &self.0
    }
}

/// Its value has no ordering of its own, so only the watch can make a change visible.
#[derive(Default)]
struct Live<T>(T, Signal);

impl<T> Live<T> {
    fn signal(&self) -> &Signal {
        &self.1
    }
}

/// What `Ack::start` does.
fn start(lease: &Lease) -> bool {
    lease.work_started();
    lease.standing() == Standing::Current
}

#[test]
fn work_either_sees_the_revoke_or_is_seen_by_it() {
    loom::model(|| {
        let lease = Lease::new(None);
        let theirs = lease.clone();
        let worker = spawn(move || start(&theirs));
        lease.lower(Standing::Revoked);
        let is_waited_for = lease.is_busy();
        let goes_ahead = worker.join().unwrap();
        assert!(is_waited_for || !goes_ahead);
    });
}

#[test]
fn work_that_comes_and_goes_does_not_hide_other_work() {
    loom::model(|| {
        let lease = Lease::new(None);
        assert!(start(&lease));
        let theirs = lease.clone();
        let worker = spawn(move || {
            start(&theirs);
            theirs.work_finished();
        });
        assert!(lease.is_busy());
        worker.join().unwrap();
    });
}

#[test]
fn a_revoke_that_finds_no_work_finds_its_outcome() {
    loom::model(|| {
        let (lease, acked) = (Lease::new(None), Arc::new(AtomicBool::new(false)));
        assert!(start(&lease));
        let theirs = (lease.clone(), Arc::clone(&acked));
        let worker = spawn(move || {
            theirs.1.store(true, Relaxed);
            theirs.0.work_finished();
        });
        assert!(lease.is_busy() || acked.load(Relaxed));
        worker.join().unwrap();
    });
}

#[test]
fn a_revoke_never_undoes_a_cancel() {
    loom::model(|| {
        let lease = Lease::new(None);
        let theirs = lease.clone();
        let revoker = spawn(move || theirs.lower(Standing::Revoked));
        assert!(lease.lower(Standing::Cancelled));
        revoker.join().unwrap();
        assert_eq!(lease.standing(), Standing::Cancelled);
    });
}

type Flags = Arc<Live<[AtomicBool; 2]>>;

/// Sets one flag from another thread.
fn set(live: &Flags, flag: usize) {
    let live = Arc::clone(live);
    spawn(move || {
        live.0[flag].store(true, Relaxed);
        live.signal().notify();
    });
}

/// A lost wake-up is a deadlock, which loom reports.
#[test]
fn a_watch_misses_neither_of_two_changes() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(2);
    model.check(|| {
        let live = Flags::default();
        let mut watch = Watch::new().value(&live);
        set(&live, 0);
        set(&live, 1);
        block_on(async {
            while !live.0.iter().all(|flag| flag.load(Relaxed)) {
                watch.changed().await;
            }
        });
    });
}

#[test]
fn a_watch_that_moves_to_another_task_misses_no_change() {
    loom::model(|| {
        let live = Flags::default();
        let mut watch = Watch::new().value(&live);
        set(&live, 0);
        assert!(watch.has_changed(&mut Context::from_waker(Waker::noop())));
        block_on(async {
            while !live.0[0].load(Relaxed) {
                watch.changed().await;
            }
        });
    });
}
