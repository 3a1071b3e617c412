//! Takes a reader's records into a table, on the reader's thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::adapter::Link;
use alo::{Error, ErrorKind, Message};

use super::contents::{Cell, Row};
use super::handle::{Shared, State};
use crate::Record;
use crate::reader::driver::Outlet;
use crate::source::{Run, Verdict};

const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) type Decode<V> = Arc<dyn Fn(&[u8]) -> Result<V, Error> + Send + Sync>;

pub(super) struct Loader<V> {
    shared: Arc<Shared<V>>,
    decode: Decode<V>,
    link: Link,
    /// What `health` says that it waits for.
    wait: String,
    warned_at: Instant,
    has_met_keyless: bool,
}

impl<V> Loader<V> {
    pub(super) fn new(shared: Arc<Shared<V>>, decode: Decode<V>, link: Link) -> Self {
        let wait = format!("table {}", shared.topic);
        link.set_waiting(&wait, true);
        Self {
            shared,
            decode,
            link,
            wait,
            warned_at: Instant::now(),
            has_met_keyless: false,
        }
    }

    fn row(&self, record: &Record) -> Row<V> {
        let decode = |payload| {
            let decoded = catch_unwind(AssertUnwindSafe(|| (self.decode)(payload)));
            let panicked = |_| Err(Error::new(ErrorKind::Panic, "its `decode` panicked"));
            match decoded.unwrap_or_else(panicked) {
                Ok(value) => Cell::Value(Arc::new(value)),
                Err(error) => Cell::Undecodable(error.at(record.origin())),
            }
        };
        Row {
            cell: record.payload().map_or(Cell::Deleted, decode),
            partition: record.partition(),
            timestamp: record.timestamp().unwrap_or(-1),
            payload_bytes: record.payload().map_or(0, <[u8]>::len),
        }
    }

    /// A change that fails is never seen half made.
    fn change(&self, change: impl FnOnce(&mut State<V>) -> Result<(), Error>) -> Result<(), Error> {
        let mut state = self.shared.state.write();
        let Err(cause) = change(state.as_mut().map_err(|error| error.clone())?) else {
            return Ok(());
        };
        let error = (self.shared).error(cause.kind(), format_args!("has failed: {cause}"));
        let contents = std::mem::replace(&mut *state, Err(error.clone()));
        // Freeing them takes a while, for which nobody need wait.
        drop(state);
        drop(contents);
        Err(error)
    }
}

impl<V: Send + Sync + 'static> Outlet for Loader<V> {
    fn room(&self) -> usize {
        usize::MAX
    }

    fn deliver(&mut self, run: Run) -> Result<(), Error> {
        for index in run.indices.clone() {
            let record = Record::new(&run.chunk, index);
            if let Some(key) = record.key() {
                // Outside the lock, since decoding may be slow, or look at the table.
                let row = self.row(&record);
                self.change(|state| state.contents.put(key, row))?;
            } else if !std::mem::replace(&mut self.has_met_keyless, true) {
                let first = record.origin();
                tracing::warn!(%first, "a table passes over the records that have no key");
            }
            run.slots.hand_out(index);
            run.slots.settle(index, Verdict::Done);
        }
        Ok(())
    }

    fn gap(&mut self, now: Instant) -> Result<(), Error> {
        self.change(|state| state.freshness.check_gap(now))
    }

    fn up_to_date(&mut self, as_of: Instant) -> Result<(), Error> {
        self.change(|state| {
            state.contents.finish_loading()?;
            state.freshness.up_to_date(as_of);
            // Under the lock, so that whoever finds it ready does not find it waiting.
            let is_stale = !state.freshness.may_answer(Instant::now());
            self.link.set_waiting(&self.wait, is_stale);
            Ok(())
        })?;
        self.shared.changed.notify_waiters();
        Ok(())
    }

    fn tick(&mut self, now: Instant) {
        let state = self.shared.state.read();
        let Ok(State { freshness, .. }) = &*state else {
            return;
        };
        let (age, topic) = (freshness.age(now), &self.shared.topic);
        self.link
            .set_waiting(&self.wait, !freshness.may_answer(now));
        if age >= WARN_EVERY && now >= self.warned_at + WARN_EVERY {
            self.warned_at = now;
            let lag = self.link.control().health().lag();
            match freshness.has_loaded() {
                true => tracing::warn!(topic, ?age, lag, "a table is not up to date"),
                false => tracing::warn!(topic, ?age, lag, "a table is still loading"),
            }
        }
    }

    fn failed(&mut self, cause: Error) -> Error {
        let error = self.change(|_| Err(cause.clone())).err().unwrap_or(cause);
        tracing::error!(%error, "a table answers no more");
        error
    }
}

impl<V> Drop for Loader<V> {
    fn drop(&mut self) {
        let closed = self.shared.error(ErrorKind::Source, "has been closed");
        let mut state = self.shared.state.write();
        let contents = state
            .is_ok()
            .then(|| std::mem::replace(&mut *state, Err(closed)));
        drop(state);
        self.link.set_waiting(&self.wait, false);
        self.shared.changed.notify_waiters();
        drop(contents);
    }
}
