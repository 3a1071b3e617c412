//! The thread that finds the partitions' leaders, and sends a courier to each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::board::Board;
use super::courier::Courier;
use super::net::{self, Address, Connection, Metadata};
use super::shared::Shared;
use crate::client::Failure;

/// How long a broker has to answer while others may yet. It doubles with each failure in a row.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);

/// An address that has failed goes behind the others for this long.
const SUSPECT_FOR: Duration = Duration::from_secs(30);

/// Lookups that are this far apart are no sign of trouble, and need no back-off.
const CALM_AFTER: Duration = Duration::from_secs(5);

/// After this many lookups in quick succession, each broker is asked as many times on one
/// connection. A cluster in trouble must not get a handshake a second from every member.
const TURN: u32 = 5;

pub(super) struct Scout<'a> {
    shared: &'a Arc<Shared>,
    couriers: Vec<JoinHandle<()>>,
    /// The brokers take turns, so that one that is behind or cut off misleads us only once.
    asked_at: BTreeMap<Address, Instant>,
    /// Until lookups have calmed down.
    connection: Option<Connection>,
    looked_at: Instant,
    rests_until: Instant,
    /// Lookups in quick succession, and failures in a row.
    streak: u32,
    failures: u32,
}

impl<'a> Scout<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>) -> Self {
        let now = Instant::now();
        Self {
            shared,
            couriers: Vec::new(),
            asked_at: BTreeMap::new(),
            connection: None,
            looked_at: now,
            rests_until: now,
            streak: 0,
            failures: 0,
        }
    }

    pub(super) fn run(mut self) {
        let shared = self.shared;
        let mut board = shared.board.lock();
        while !board.is_closed {
            let mut unserved = board.brokers_in_use();
            unserved.retain(|broker| board.couriers.insert(*broker));
            let (now, due) = (Instant::now(), self.due(&board));
            if !unserved.is_empty() {
                drop(board);
                unserved.into_iter().for_each(|broker| self.send(broker));
                board = shared.board.lock();
            } else if now < due {
                let calm_at = self.rests_until + CALM_AFTER;
                self.connection.take_if(|_| calm_at <= now);
                let until = self.connection.as_ref().map_or(due, |_| due.min(calm_at));
                shared.scout.wait_until(&mut board, until);
            } else {
                board.wants_metadata = false;
                let (topics, address) = (board.topics(), self.choose(&board, now));
                drop(board);
                if let Some(address) = address.filter(|_| !topics.is_empty()) {
                    self.look_up(&address, &topics);
                }
                self.rest(now);
                board = shared.board.lock();
            }
        }
        drop(board);
        for courier in self.couriers {
            let _ = courier.join();
        }
    }

    fn due(&self, board: &Board) -> Instant {
        if board.wants_metadata {
            return self.rests_until;
        }
        let interval = self.shared.settings.refresh_interval;
        self.rests_until.max(self.looked_at + interval)
    }

    fn rest(&mut self, began: Instant) {
        let is_calm = began >= self.rests_until + CALM_AFTER;
        self.streak = if is_calm {
            1
        } else {
            self.streak.saturating_add(1)
        };
        self.looked_at = Instant::now();
        self.rests_until = self.looked_at + self.shared.settings.retry.after(self.streak);
    }

    fn send(&mut self, broker: i32) {
        self.couriers.retain(|courier| !courier.is_finished());
        let fetch = move |shared: &Arc<Shared>| Courier::new(shared, broker).run();
        self.couriers.extend(self.shared.spawn("alo-fetch", fetch));
    }

    fn choose(&mut self, board: &Board, now: Instant) -> Option<Address> {
        self.connection
            .take_if(|_| self.streak < TURN || self.streak.is_multiple_of(TURN));
        if let Some(connection) = &self.connection {
            return Some(connection.address().clone());
        }
        let mut all = Vec::from_iter(board.addresses());
        self.asked_at.retain(|address, _| all.contains(address));
        fastrand::shuffle(&mut all);
        let chosen = all.into_iter().min_by_key(|address| {
            let failed_at = board.failed_at.get(address);
            let is_suspect = failed_at.is_some_and(|at| now < *at + SUSPECT_FOR);
            (is_suspect, self.asked_at.get(address).copied())
        })?;
        self.asked_at.insert(chosen.clone(), now);
        Some(chosen)
    }

    fn look_up(&mut self, address: &Address, topics: &[Arc<str>]) {
        let found = self.ask(address, topics);
        let (mut board, now) = (self.shared.board.lock(), Instant::now());
        match &found {
            Ok(_) => {
                self.failures = 0;
                board.connected(address);
            }
            Err(failure) => {
                self.failures = self.failures.saturating_add(1);
                board.disconnected(address, failure, now);
                // The next broker would refuse as well. A partition that needs one asks again.
                board.wants_metadata |= !failure.is_refusal();
            }
        }
        board.learn(found, now);
        drop(board);
        self.shared.stir();
        self.shared.driver.ring();
    }

    fn ask(&mut self, address: &Address, topics: &[Arc<str>]) -> Result<Metadata, Failure> {
        let settings = &self.shared.settings;
        let patience = FIRST_PATIENCE * (1 << self.failures.min(8));
        let dial = || {
            settings
                .dialer
                .dial(address, patience.min(settings.setup_timeout))
        };
        let open = self
            .connection
            .take()
            .and_then(|it| settings.dialer.reuse(it));
        let mut connection = open.map_or_else(dial, Ok)?;
        connection.set_timeout(patience.min(settings.request_timeout))?;
        let found = net::metadata(&mut connection, topics)?;
        self.connection = Some(connection);
        Ok(found)
    }
}
