//! Whether a table is recent enough to answer, and to be carried on.

use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

/// Kafka's default for `delete.retention.ms`.
pub(super) const TOMBSTONE_RETENTION: Duration = Duration::from_hours(24);

/// A table that is well is a few seconds behind at times, whatever the topic's setting.
const MIN_TOMBSTONE_RETENTION: Duration = Duration::from_mins(1);

pub(super) struct Freshness {
    began: Instant,
    /// The table has all that could be read at this time.
    as_of: Option<Instant>,
    max_staleness: Duration,
    /// How long compaction keeps a tombstone, if the topic is compacted.
    tombstone_retention: Option<Duration>,
}

impl Freshness {
    pub(super) fn new(
        began: Instant,
        max_staleness: Duration,
        tombstone_retention: Option<Duration>,
    ) -> Self {
        Self {
            began,
            as_of: None,
            max_staleness,
            tombstone_retention: tombstone_retention.map(|it| it.max(MIN_TOMBSTONE_RETENTION)),
        }
    }

    pub(super) fn up_to_date(&mut self, as_of: Instant) {
        self.as_of = Some(as_of);
    }

    /// How long it has not been known to be up to date, or has been loading.
    pub(super) fn age(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.as_of.unwrap_or(self.began))
    }

    pub(super) fn has_loaded(&self) -> bool {
        self.as_of.is_some()
    }

    pub(super) fn may_answer(&self, now: Instant) -> bool {
        self.has_loaded() && self.age(now) <= self.max_staleness
    }

    /// Why it may not answer, to follow the table's name.
    pub(super) fn excuse(&self, now: Instant) -> String {
        match self.as_of {
            None => "has not loaded yet: await `ready()` first".to_owned(),
            Some(_) => format!(
                "was last up to date {:.1?} ago, which is more than its `max_staleness` of {:?}",
                self.age(now),
                self.max_staleness
            ),
        }
    }

    /// Offsets with no record have been passed over. One of them may have been the tombstone of a
    /// key that the table holds, if compaction has had the time to remove it.
    pub(super) fn check_gap(&self, now: Instant) -> Result<(), Error> {
        let age = self.age(now);
        if self.tombstone_retention.is_none_or(|kept| age <= kept) {
            return Ok(());
        }
        let text = format!(
            "it has been behind for {age:.0?}, which is longer than the topic's \
             `delete.retention.ms`, so compaction may have removed tombstones that it has not read"
        );
        Err(Error::new(ErrorKind::Source, text))
    }
}
