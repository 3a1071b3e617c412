//! The one token that all clients share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use alo::{BoxError, Error, ErrorKind};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::schedule::{Now, Schedule, Timing};
use super::{Token, keeper};
use crate::client::{Code, Failure};

pub(crate) type TokenFn =
    Box<dyn Fn() -> BoxFuture<'static, Result<Token, BoxError>> + Send + Sync>;

/// Where tokens come from.
pub(crate) struct Supplier {
    pub(crate) get: TokenFn,
    /// For each token that lacks them.
    pub(crate) extensions: BTreeMap<String, String>,
    pub(crate) timing: Timing,
}

/// The keeper's thread ends with the last clone.
#[derive(Clone)]
pub(crate) struct Tokens {
    shared: Arc<Shared>,
    _alive: Arc<oneshot::Sender<()>>,
}

/// The token is kept fresh while there is one.
#[derive(Debug)]
pub(crate) struct Lease {
    tokens: Tokens,
    id: u64,
}

pub(super) struct Shared {
    /// Locked before the schedule, and while a holder is called.
    pub(super) holders: Mutex<Holders>,
    pub(super) schedule: Mutex<Schedule>,
    /// Wakes the keeper.
    pub(super) changed: Notify,
}

pub(super) type Holders = BTreeMap<u64, Box<dyn Fn(&Token) + Send>>;

pub(super) fn now() -> Now {
    Now {
        steady: Instant::now(),
        wall: SystemTime::now(),
    }
}

impl Tokens {
    /// No token is asked for until there is a lease.
    pub(crate) fn start(supplier: Supplier) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            holders: Mutex::default(),
            schedule: Mutex::new(Schedule::new(supplier.timing, now())),
            changed: Notify::new(),
        });
        let (alive, ended) = oneshot::channel();
        keeper::spawn(supplier, Arc::clone(&shared), ended)?;
        Ok(Self {
            shared,
            _alive: Arc::new(alive),
        })
    }

    /// Calls `take` with the present token, if there is one, and then with each new one. No call is
    /// under way once the lease has been dropped.
    pub(crate) fn lease(&self, take: impl Fn(&Token) + Send + 'static) -> Lease {
        let mut holders = self.shared.holders.lock();
        if holders.is_empty() {
            self.change(|schedule| schedule.resume(now()));
        }
        if let Ok(token) = self.current() {
            take(&token);
        }
        let id = holders.last_key_value().map_or(0, |(last, _)| last + 1);
        holders.insert(id, Box::new(take));
        let tokens = self.clone();
        Lease { tokens, id }
    }

    fn change(&self, change: impl FnOnce(&mut Schedule)) {
        change(&mut self.shared.schedule.lock());
        self.shared.changed.notify_one();
    }

    pub(crate) fn current(&self) -> Result<Arc<Token>, Failure> {
        let schedule = self.shared.schedule.lock();
        schedule.valid(now()).cloned().ok_or_else(|| {
            let cause = schedule.failure().map_or("none has come yet", |(_, it)| it);
            let text = format!("there is no valid OAuth token: {cause}");
            Failure::new(Code::Other, text)
        })
    }

    /// Whether the last try has failed, or the token has expired.
    pub(crate) fn is_overdue(&self) -> bool {
        self.shared.schedule.lock().is_overdue(now())
    }

    pub(crate) fn was_refused_lately(&self) -> bool {
        self.shared.schedule.lock().was_refused_lately(now())
    }

    /// Gives up after `patience` if the tries fail, and after `timeout` in any case. The caller
    /// must hold a lease.
    pub(crate) fn await_valid(&self, patience: Duration, timeout: Duration) -> Result<(), Error> {
        let started = Instant::now();
        self.change(|schedule| schedule.hurry(now()));
        while self.current().is_err() {
            let failure = self.shared.schedule.lock().failure().cloned();
            let waited = started.elapsed();
            let has_failed = failure.as_ref().is_some_and(|(at, _)| *at >= started);
            if has_failed && waited >= patience || waited >= timeout {
                let late = || format!("none came within {waited:.1?}");
                let cause = failure.map_or_else(late, |(_, cause)| cause);
                let text = format!("cannot get an OAuth token for Kafka: {cause}");
                return Err(Error::new(ErrorKind::Connect, text));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Takes in what a client that uses these tokens has to say, and gives what it means.
    pub(crate) fn review(&self, failure: Failure) -> Failure {
        if failure.code != Code::Authentication {
            return failure;
        }
        self.change(|schedule| schedule.refused(now()));
        Failure::new(Code::TokenRefused, self.redact(&failure.text))
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.shared.schedule.lock().redact(text)
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}

impl Lease {
    pub(crate) fn tokens(&self) -> &Tokens {
        &self.tokens
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.tokens.shared.holders.lock().remove(&self.id);
    }
}
