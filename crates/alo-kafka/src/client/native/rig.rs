//! The fetcher with its threads and sockets taken out, for tests that play the brokers and the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use super::batch::writer::{Batch, Entry};
use super::board::{Errand, Trip};
use super::courier::check_all;
use super::fetcher::Fetcher;
pub(crate) use super::net::{Address, Leader, Metadata, Served, TopicMetadata, Want};
use super::settings::Settings;
use super::shared::Shared;
use crate::client::{Code, Edge, Failure, PartitionId, Position};
use crate::config::ClientConfig;

pub(crate) trait Brokers {
    fn serve(&mut self, want: &Want) -> Served;
    fn edge(&mut self, want: &Want, edge: Edge) -> Result<Position, i16>;
}

pub(crate) struct Rig {
    shared: Arc<Shared>,
    began: Instant,
}

/// An answer that a broker has given, and that has not arrived.
pub(crate) struct Reply(Content);

enum Content {
    Fetched(Trip<Want>, Vec<Served>),
    Found(Trip<(Want, Edge)>, Vec<Option<Result<Position, i16>>>),
}

impl Rig {
    pub(crate) fn new(settings: &[(&str, &str)]) -> (Self, Fetcher) {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", "bootstrap:1");
        config.set("fetch.queue.backoff.ms", "0");
        config.extend(settings.iter().map(|&(key, it)| (key.into(), it.into())));
        let shared = Shared::new(Settings::new(&config, &[]).unwrap(), &Arc::default());
        // So far ahead that nothing is ever due by the real clock.
        let began = Instant::now() + Duration::from_hours(24);
        let fetcher = Fetcher::on(Arc::clone(&shared), None);
        (Self { shared, began }, fetcher)
    }

    /// The topics that the scout would look up now.
    pub(crate) fn wanted_topics(&self) -> Option<Vec<Arc<str>>> {
        let mut board = self.shared.board.lock();
        std::mem::take(&mut board.wants_metadata).then(|| board.topics())
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        let addresses = self.shared.board.lock().addresses();
        addresses.iter().map(Address::to_string).collect()
    }

    pub(crate) fn learn(&self, metadata: Metadata, now: Duration) {
        let mut board = self.shared.board.lock();
        board.learn(Ok(metadata), self.began + now);
    }

    /// What the broker's courier would ask now, if anything.
    pub(crate) fn ask(&self, broker: i32, of: &mut impl Brokers, now: Duration) -> Option<Reply> {
        let errand = self.shared.board.lock().errand(broker, self.began + now);
        Some(Reply(match errand {
            Errand::Fetch(trip) => {
                let serve = |(index, want)| Served {
                    index,
                    ..of.serve(want)
                };
                let served = trip.wants.iter().enumerate().map(serve).collect();
                Content::Fetched(trip, served)
            }
            Errand::Find(trip) => {
                let find = |(want, edge): &(Want, Edge)| Some(of.edge(want, *edge));
                let edges = trip.wants.iter().map(find).collect();
                Content::Found(trip, edges)
            }
            Errand::Wait(_) | Errand::None => return None,
        }))
    }

    pub(crate) fn receive(&self, reply: Reply, now: Duration) {
        let (mut board, now) = (self.shared.board.lock(), self.began + now);
        match reply.0 {
            Content::Fetched(trip, served) => {
                let hauls = check_all(&trip.wants, served, self.shared.settings.checks_crcs);
                board.fetched(&trip, hauls, now);
            }
            Content::Found(trip, edges) => board.found(&trip, edges, now),
        }
    }

    pub(crate) fn lose(&self, reply: Reply, code: Code, now: Duration) {
        let ticket = match reply.0 {
            Content::Fetched(trip, _) => trip.ticket,
            Content::Found(trip, _) => trip.ticket,
        };
        let (failure, now) = (Failure::new(code, "cut off"), self.began + now);
        self.shared.board.lock().missed(ticket, &failure, now, now);
    }

    pub(crate) fn watch(&self, now: Duration) -> Vec<(PartitionId, Failure)> {
        self.shared.board.lock().watch(self.began + now).0
    }

    /// A connection to a broker fails.
    pub(crate) fn fail_to_connect(&self, code: Code) {
        let (address, failure) = (Address::new("broker", 1), Failure::new(code, "refused"));
        let mut board = self.shared.board.lock();
        board.disconnected(&address, &failure, self.began);
    }
}
