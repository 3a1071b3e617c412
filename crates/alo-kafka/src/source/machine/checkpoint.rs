//! What the group has for one partition, and what it should be given.

use std::time::{Duration, Instant};

use super::ledger::Resume;
use super::metadata::{self, Metadata, Stamp};
use crate::client::{Commit, PartitionId, TopicId};

/// How old a commit may get. Under the consumer protocol, the broker deletes an empty group's
/// commits by their age, and may be set to do so after a minute.
const REFRESH_AFTER: Duration = Duration::from_secs(10);

/// How much metadata a commit carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// The stamp, and as many remembered acks as then fit in this many bytes.
    Stamped { max_bytes: usize },
    /// The broker takes none that is long enough.
    Bare,
}

impl Format {
    /// More than can fit.
    pub(super) fn max_ranges(self) -> usize {
        match self {
            Self::Stamped { max_bytes } => max_bytes / 2,
            Self::Bare => 0,
        }
    }
}

/// Why a partition should be committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owed {
    Nothing,
    /// Its start, or the same again. No work is repeated if that fails.
    Upkeep,
    Progress,
}

pub(super) struct Checkpoint {
    stamp: Stamp,
    /// The offset at which the partition is still read from its start.
    untouched_at: Option<i64>,
    /// What the group has, and what is on its way there.
    saved: Option<Commit>,
    saving: Option<Commit>,
    /// Whether `saved` leads a successor to the records that this member reads. Until it does, none
    /// is handed out: after a crash, `auto.offset.reset` or a commit beyond the log could skip it.
    anchored: bool,
    refresh_at: Instant,
    /// Whether another topic has taken the name.
    pub(super) obsolete: bool,
}

impl Checkpoint {
    pub(super) fn new(
        stamp: Stamp,
        untouched_at: Option<i64>,
        saved: Option<Commit>,
        now: Instant,
    ) -> Self {
        Self {
            stamp,
            untouched_at,
            saved,
            saving: None,
            anchored: false,
            refresh_at: now + REFRESH_AFTER,
            obsolete: false,
        }
    }

    /// `None` if it would pass for a commit of the topic that has replaced this one.
    pub(super) fn commit(&self, of: &PartitionId, at: Resume, format: Format) -> Option<Commit> {
        let Resume { position, done } = at;
        let metadata = match format {
            Format::Bare if self.obsolete => return None,
            Format::Bare => Vec::new(),
            Format::Stamped { max_bytes } => {
                let is_untouched = self.untouched_at == Some(position.offset);
                let metadata = Metadata {
                    stamp: Some(self.stamp),
                    from_start: is_untouched && done.ranges.is_empty(),
                    done,
                };
                metadata::encode(of, position.offset, &metadata, max_bytes)
            }
        };
        Some(Commit {
            partition: of.clone(),
            position,
            metadata,
        })
    }

    /// The topic that the commits are for.
    pub(super) fn topic(&self) -> Option<TopicId> {
        self.stamp.topic
    }

    pub(super) fn is_anchored(&self) -> bool {
        self.anchored
    }

    pub(super) fn anchor_if_saved(&mut self, start: Option<&Commit>) {
        self.anchored = self.saved.as_ref() == start;
    }

    /// The commit is no longer where reading should go on.
    pub(super) fn unanchor(&mut self) {
        (self.anchored, self.saving) = (false, None);
    }

    pub(super) fn saved_offset(&self) -> Option<i64> {
        self.saved.as_ref().map(|saved| saved.position.offset)
    }

    pub(super) fn refresh_by(&mut self, at: Instant) {
        self.refresh_at = self.refresh_at.min(at);
    }

    pub(super) fn needs_upkeep(&self, now: Instant) -> bool {
        !self.anchored || self.refresh_at <= now
    }

    fn has_moved_to(&self, wanted: &Commit) -> bool {
        let differs = |saved: &Commit| {
            saved.position.offset != wanted.position.offset || saved.metadata != wanted.metadata
        };
        self.anchored && self.saved.as_ref().is_none_or(differs)
    }

    pub(super) fn owed(&self, wanted: &Commit, now: Instant) -> Owed {
        match (self.has_moved_to(wanted), self.needs_upkeep(now)) {
            (true, _) if !self.obsolete => Owed::Progress,
            (false, false) => Owed::Nothing,
            _ => Owed::Upkeep,
        }
    }

    /// The commit to send now, if any. Progress is sent only if it is `due`.
    pub(super) fn begin_saving(
        &mut self,
        wanted: Commit,
        due: bool,
        now: Instant,
    ) -> Option<Commit> {
        self.saving = match (self.has_moved_to(&wanted), self.needs_upkeep(now)) {
            (true, _) if due => Some(wanted),
            (true, true) => self.saved.clone(),
            (false, true) => Some(wanted),
            (_, false) => None,
        };
        self.saving.clone()
    }

    pub(super) fn end_saving(&mut self, confirmed: bool, now: Instant) {
        if let Some(sent) = self.saving.take().filter(|_| confirmed) {
            (self.saved, self.anchored) = (Some(sent), true);
            self.refresh_at = now + REFRESH_AFTER;
        }
    }
}
