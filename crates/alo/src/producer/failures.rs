//! The failed sends whose errors nobody has seen, so that none is lost in silence.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, ErrorKind};

/// A broker that is down can fail thousands of sends at once.
const LOG_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Failures {
    system: &'static str,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next: u64,
    /// Those whose futures still live, in the order of failing.
    awaited: BTreeMap<u64, Error>,
    /// Of those whose futures were dropped, how many there are and the first.
    dropped: usize,
    first_dropped: Option<(u64, Error)>,
    logged_at: Option<Instant>,
}

/// An error on its way to a future. If it is dropped, nobody will ever see it.
pub(super) struct Unheard {
    failures: Arc<Failures>,
    number: u64,
    error: Error,
}

impl Failures {
    pub(super) fn new(system: &'static str) -> Self {
        let state = Mutex::default();
        Self { system, state }
    }

    pub(super) fn add(self: Arc<Self>, error: Error) -> Unheard {
        metrics::counter!("alo_send_failures_total", "system" => self.system).increment(1);
        let mut state = self.state.lock();
        let number = state.next;
        state.next += 1;
        state.awaited.insert(number, error.clone());
        drop(state);
        Unheard {
            failures: self,
            number,
            error,
        }
    }

    pub(super) fn unheard(&self) -> Result<(), Error> {
        let state = self.state.lock();
        let dropped = state.first_dropped.iter().map(|(n, error)| (n, error));
        let firsts = dropped.chain(state.awaited.first_key_value());
        let Some((_, first)) = firsts.min_by_key(|(number, _)| **number) else {
            return Ok(());
        };
        let text = match state.dropped + state.awaited.len() {
            1 => "1 send failed".to_owned(),
            count => format!("{count} sends failed, and the first"),
        };
        Err(Error::new(ErrorKind::Sink, text).caused_by(first.clone()))
    }
}

impl Unheard {
    pub(super) fn hear(self) -> Error {
        self.failures.state.lock().awaited.remove(&self.number);
        self.error.clone()
    }
}

impl Drop for Unheard {
    fn drop(&mut self) {
        let mut state = self.failures.state.lock();
        let Some(error) = state.awaited.remove(&self.number) else {
            return;
        };
        state.dropped += 1;
        if (state.first_dropped.as_ref()).is_none_or(|(first, _)| self.number < *first) {
            state.first_dropped = Some((self.number, error));
        }
        if (state.logged_at).is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            state.logged_at = Some(Instant::now());
            let (system, so_far, error) = (self.failures.system, state.dropped, &self.error);
            drop(state);
            tracing::warn!(system, so_far, %error, "a send that nobody awaits has failed");
        }
    }
}
