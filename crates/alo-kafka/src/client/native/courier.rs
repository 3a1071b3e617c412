//! The thread that fetches from one broker.

use std::time::{Duration, Instant};

use super::batch::{Rules, check};
use super::board::{Errand, Trip};
use super::cursor::Haul;
use super::net::{self, Address, Connection, Served, Want};
use super::shared::Shared;
use crate::client::{Code, Edge, Failure};

/// How long a courier stays when no partition is read from its broker. An eager rebalance takes all
/// of them away for a moment.
const LINGER: Duration = Duration::from_secs(30);

/// No broker's word makes a courier rest for longer at once.
const MAX_THROTTLE: Duration = Duration::from_mins(5);

const NOTABLE_THROTTLE: Duration = Duration::from_secs(5);

pub(super) struct Courier<'a> {
    shared: &'a Shared,
    broker: i32,
    connection: Option<Connection>,
    /// When the last request ended.
    used_at: Instant,
    failures: u32,
    /// A broker that throttles reads no request until then.
    rests_until: Instant,
}

impl<'a> Courier<'a> {
    pub(super) fn new(shared: &'a Shared, broker: i32) -> Self {
        let now = Instant::now();
        Self {
            shared,
            broker,
            connection: None,
            used_at: now,
            failures: 0,
            rests_until: now,
        }
    }

    pub(super) fn run(mut self) {
        while let Some(errand) = self.next_errand() {
            let (ticket, address, result) = match &errand {
                Errand::Fetch(trip) => (trip.ticket, &trip.address, self.fetch(trip)),
                Errand::Find(trip) => (trip.ticket, &trip.address, self.find(trip)),
                Errand::Wait(_) | Errand::None => continue,
            };
            self.used_at = Instant::now();
            let Err(failure) = result else {
                self.failures = 0;
                continue;
            };
            // The first may only mean that the broker has closed a connection that was idle.
            let again = self.used_at + self.shared.settings.reconnect.after(self.failures);
            (self.connection, self.failures) = (None, self.failures.saturating_add(1));
            let mut board = self.shared.board.lock();
            board.disconnected(address, &failure, self.used_at);
            board.missed(ticket, &failure, self.used_at, again);
            drop(board);
            self.shared.stir();
            self.shared.driver.ring();
        }
    }

    /// Waits for one. With `None`, the board counts this courier no more.
    fn next_errand(&mut self) -> Option<Errand> {
        let (shared, mut unneeded_since) = (self.shared, None);
        let mut board = shared.board.lock();
        while !board.is_closed {
            let now = Instant::now();
            let idle_at = shared.settings.max_idle.map(|idle| self.used_at + idle);
            self.connection
                .take_if(|_| idle_at.is_some_and(|at| at <= now));
            let errand = if now < self.rests_until {
                Errand::Wait(Some(self.rests_until))
            } else {
                board.errand(self.broker, now)
            };
            let until = match errand {
                Errand::Fetch(_) | Errand::Find(_) => return Some(errand),
                Errand::Wait(until) => {
                    unneeded_since = None;
                    until
                }
                Errand::None => match *unneeded_since.get_or_insert(now) + LINGER {
                    end if end <= now => break,
                    end => Some(end),
                },
            };
            let idle_at = idle_at.filter(|_| self.connection.is_some());
            match until.into_iter().chain(idle_at).min() {
                Some(until) => drop(shared.couriers.wait_until(&mut board, until)),
                None => shared.couriers.wait(&mut board),
            }
        }
        board.couriers.remove(&self.broker);
        None
    }

    fn connect(&mut self, address: &Address) -> Result<&mut Connection, Failure> {
        let settings = &self.shared.settings;
        let open = self.connection.take().filter(|it| it.address() == address);
        if let Some(connection) = open.and_then(|it| settings.dialer.reuse(it)) {
            return Ok(self.connection.insert(connection));
        }
        let mut connection = settings.dialer.dial(address, settings.setup_timeout)?;
        connection.set_timeout(settings.request_timeout + settings.limits.wait)?;
        self.shared.board.lock().connected(address);
        Ok(self.connection.insert(connection))
    }

    fn fetch(&mut self, trip: &Trip<Want>) -> Result<(), Failure> {
        let (shared, connection) = (self.shared, self.connect(&trip.address)?);
        let limits = &shared.settings.limits;
        let (served, throttle) = net::fetch(connection, &trip.wants, limits, &shared.buffers)?;
        let is_odd = |it: &Served| it.error != 0 || it.replica.is_some() || it.diverges.is_some();
        let may_move = served.iter().any(is_odd);
        let hauls = check_all(&trip.wants, served, shared.settings.checks_crcs);

        if throttle >= NOTABLE_THROTTLE {
            tracing::warn!(broker = %trip.address, ?throttle, "the fetch quota is used up: waiting");
        }
        let now = Instant::now();
        self.rests_until = now + throttle.min(MAX_THROTTLE);
        let mut board = shared.board.lock();
        let has_news = board.fetched(trip, hauls, now);
        let has_failed = board.wants_metadata;
        drop(board);
        if has_news {
            shared.driver.ring();
        }
        if may_move || has_failed {
            shared.stir();
        }
        Ok(())
    }

    fn find(&mut self, trip: &Trip<(Want, Edge)>) -> Result<(), Failure> {
        let (shared, connection) = (self.shared, self.connect(&trip.address)?);
        let read_committed = shared.settings.limits.read_committed;
        let edges = net::list_offsets(connection, &trip.wants, read_committed)?;
        shared.board.lock().found(trip, edges, Instant::now());
        shared.stir();
        shared.driver.ring();
        Ok(())
    }
}

/// Outside the lock, since it goes over every batch.
pub(super) fn check_all(wants: &[Want], served: Vec<Served>, checks_crcs: bool) -> Vec<Haul> {
    let mut is_first = true;
    let haul = |served: Served| {
        let want = &wants[served.index];
        let rules = Rules {
            from: want.from.offset,
            leader_epoch: want.leader_epoch,
            checks_crcs,
        };
        let mut checked = check(&served.batches, rules);
        // The first batch of an answer comes whole, however large it is, or it never would.
        if !served.batches.is_empty() && std::mem::take(&mut is_first) && checked.bytes == 0 {
            let text = format!("the batch at offset {} is cut short", rules.from);
            checked
                .fault
                .get_or_insert(Failure::new(Code::BadMessage, text));
        }
        Haul {
            served,
            rules,
            checked,
        }
    };
    served.into_iter().map(haul).collect()
}
