//! Threads: waking one, and keeping a blocking request off one.

use std::sync::Arc;
use std::task::Wake;
use std::thread::JoinHandle;
use std::time::Duration;

use alo::{Error, ErrorKind};
use parking_lot::{Condvar, Mutex};

/// Wakes one sleeping thread. A ring while it is awake ends its next sleep at once.
#[derive(Debug, Default)]
pub(crate) struct Doorbell {
    rung: Mutex<bool>,
    condition: Condvar,
}

impl Doorbell {
    pub(crate) fn ring(&self) {
        *self.rung.lock() = true;
        self.condition.notify_one();
    }

    pub(crate) fn sleep(&self, at_most: Duration) {
        let mut rung = self.rung.lock();
        if !*rung {
            self.condition.wait_for(&mut rung, at_most);
        }
        *rung = false;
    }
}

impl Wake for Doorbell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.ring();
    }
}

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    let failed = |cause| Error::new(ErrorKind::Connect, "cannot start a thread").caused_by(cause);
    spawned.map_err(failed)
}

/// Runs `work` on a thread of its own, which also drops the result if nobody waits for it any
/// more. Unlike `spawn_blocking`, it cannot hold up a runtime's shutdown.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    spawn("alo-connect", move || drop(answer.send(work())))?;
    answered.await.unwrap_or_else(|_| Err(panicked()))
}

pub(crate) fn panicked() -> Error {
    Error::new(ErrorKind::Panic, "a thread of the Kafka client panicked")
}
