//! The fetcher as the driver's thread sees it. No call waits for a broker.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::board::Board;
use super::prefetch::Prefetch;
use super::scout::Scout;
use super::settings::Settings;
use super::shared::Shared;
use crate::background::{self, Doorbell};
use crate::client::{Failure, Fetched, PartitionId, Position};
use crate::config::ClientConfig;

/// The process should not exit while a thread is in OpenSSL. One that takes longer than this is
/// waiting for a name or a socket, and ends before it gets there.
const EXIT_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Fetcher {
    shared: Arc<Shared>,
    prefetch: Prefetch,
    scout: Option<JoinHandle<()>>,
}

impl Fetcher {
    /// The error completes "the native fetcher does not cover". The topics in `from_earliest` have
    /// that `auto.offset.reset`.
    pub(crate) fn new(
        config: &ClientConfig,
        from_earliest: &[Arc<str>],
        doorbell: &Arc<Doorbell>,
    ) -> Result<Self, String> {
        let shared = Shared::new(Settings::new(config, from_earliest)?, doorbell);
        let scout = shared.spawn("alo-leaders", |shared| Scout::new(shared).run());
        Ok(Self::on(shared, scout))
    }

    pub(super) fn on(shared: Arc<Shared>, scout: Option<JoinHandle<()>>) -> Self {
        Self {
            shared,
            prefetch: Prefetch::default(),
            scout,
        }
    }

    /// Makes a change with all that has been fetched in the prefetch, and nothing arriving.
    fn change(&mut self, change: impl FnOnce(&mut Board, &mut Prefetch)) {
        let mut board = collect(&self.shared, &mut self.prefetch);
        change(&mut board, &mut self.prefetch);
        let max_bytes = self.shared.settings.max_unread_bytes;
        self.prefetch.trim_paused(max_bytes);
        board.set_unread(self.prefetch.unread());
        drop(board);
        self.shared.stir();
    }

    /// What has been fetched is kept if it begins there.
    pub(crate) fn seek(&mut self, partition: &PartitionId, topic_id: u128, to: Position) {
        self.change(|board, prefetch| {
            let is_there = prefetch.seek(partition, topic_id, to);
            match board.cursor(partition).filter(|_| is_there) {
                Some(cursor) => cursor.resume(),
                None => board.seek(partition, topic_id, to),
            }
        });
    }

    pub(crate) fn pause(&mut self, partitions: &[PartitionId]) {
        self.change(|board, prefetch| {
            for partition in partitions {
                prefetch.pause(partition);
                if let Some(cursor) = board.cursor(partition) {
                    cursor.is_paused = true;
                }
            }
        });
    }

    /// Forgets the other partitions.
    pub(crate) fn retain(&mut self, keep: impl Fn(&PartitionId) -> bool) {
        self.change(|board, prefetch| {
            board.retain(&keep);
            prefetch.retain(&keep);
        });
    }

    pub(crate) fn read(&mut self) -> Vec<(PartitionId, Fetched)> {
        drop(collect(&self.shared, &mut self.prefetch));
        let max_bytes = self.shared.settings.max_unread_bytes;
        self.prefetch.trim_paused(max_bytes);
        let mut read = Vec::new();
        if self.prefetch.read(&mut read) && read.is_empty() {
            // It was all passed over, and the driver would take that for the end.
            self.shared.driver.ring();
        }
        let unread = self.prefetch.unread();
        if self.shared.board.lock().set_unread(unread) {
            self.shared.couriers.notify_all();
        }
        read
    }

    /// The high watermarks as of the last fetch.
    pub(crate) fn ends(&self, of: Vec<PartitionId>) -> Vec<(PartitionId, Option<i64>)> {
        let mut board = self.shared.board.lock();
        let measure = |partition: PartitionId| {
            let end = board.cursor(&partition).and_then(|it| it.high_watermark);
            (partition, end)
        };
        of.into_iter().map(measure).collect()
    }

    /// To be called several times a second. Gives the partitions that have been waiting for a
    /// while, each with what for.
    pub(crate) fn watch(&self) -> Vec<(PartitionId, Failure)> {
        let (reports, has_changed) = self.shared.board.lock().watch(Instant::now());
        if has_changed {
            self.shared.stir();
        }
        reports
    }

    /// Whether any partition is waiting so.
    pub(crate) fn is_stalled(&self) -> bool {
        self.shared.board.lock().is_stalled(Instant::now())
    }

    /// A failure after which it cannot go on.
    pub(crate) fn alarm(&self) -> Option<Failure> {
        self.shared.board.lock().alarms.pop()
    }
}

fn collect<'a>(shared: &'a Shared, prefetch: &mut Prefetch) -> MutexGuard<'a, Board> {
    let mut board = shared.board.lock();
    for (partition, item) in board.take_inbox() {
        prefetch.push(&partition, item);
    }
    board
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.shared.board.lock().is_closed = true;
        self.shared.settings.dialer.shut_down();
        self.shared.stir();
        if let Some(scout) = self.scout.take()
            && background::ends_by(&scout, Instant::now() + EXIT_PATIENCE)
        {
            drop(scout.join());
        }
    }
}
