//! What a pipeline's messages are waiting for, outside the pipeline.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::Control;

#[derive(Default)]
pub(crate) struct Waits {
    /// How many wait for each thing.
    counts: BTreeMap<Arc<str>, usize>,
    last_ended: Option<Instant>,
    /// Whether outputs wait for a transaction's commit. That is too common to show in `health`.
    is_committing: bool,
    /// What the source itself waits for. No message does, so an ack deadline runs on.
    pub(crate) of_adapter: BTreeSet<String>,
}

impl Waits {
    pub(crate) fn set_committing(&mut self, is_committing: bool) {
        if std::mem::replace(&mut self.is_committing, is_committing) {
            self.last_ended = Some(Instant::now());
        }
    }

    pub(super) fn reasons(&self) -> impl Iterator<Item = &str> {
        let of_messages = self.counts.keys().map(|reason| &**reason);
        of_messages.chain(self.of_adapter.iter().map(String::as_str))
    }
}

/// See [`Control::wait_guard`].
#[derive(Debug)]
#[must_use]
pub struct WaitGuard {
    control: Control,
    reason: Arc<str>,
}

impl Control {
    /// Says that a message waits for a dependency outside the pipeline. While the guard lives,
    /// [`Health::waiting_for`](crate::Health::waiting_for) names `reason`, and no
    /// [ack deadline](crate::AloStream::ack_deadline) fires.
    pub fn wait_guard(&self, reason: impl Into<Arc<str>>) -> WaitGuard {
        let reason = reason.into();
        for source in self.sources() {
            let counts = &mut source.state().waits.counts;
            *counts.entry(Arc::clone(&reason)).or_default() += 1;
        }
        WaitGuard {
            control: self.clone(),
            reason,
        }
    }

    /// The last moment at which a message waited, which may be now.
    pub(crate) fn last_wait(&self) -> Option<Instant> {
        let last = self.sources().iter().filter_map(|source| {
            let waits = &source.state().waits;
            if waits.counts.is_empty() && !waits.is_committing {
                waits.last_ended
            } else {
                Some(Instant::now())
            }
        });
        last.max()
    }
}

impl Drop for WaitGuard {
    fn drop(&mut self) {
        for source in self.control.sources() {
            let waits = &mut source.state().waits;
            match waits.counts.get_mut(&self.reason) {
                Some(count) if *count > 1 => *count -= 1,
                _ => {
                    waits.counts.remove(&self.reason);
                    waits.last_ended = Some(Instant::now());
                }
            }
        }
    }
}
