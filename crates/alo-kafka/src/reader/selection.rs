//! What a reader is asked to read, and which offsets that comes to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use alo::{Error, ErrorKind};

use super::machine::{Extent, Start};
use crate::client::{PartitionId, Position};

/// Where in each partition a reader [begins](crate::ReaderBuilder::from) or
/// [ends](crate::ReaderBuilder::until). A `SystemTime` converts into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// Before the oldest record that the partition has at `connect`.
    Start,
    /// After the newest record that can be read at `connect`. An open transaction, and all that was
    /// written after it began, lies beyond.
    End,
    /// Before this offset.
    Offset(i64),
    /// Before the records with this timestamp or a later one.
    Time(SystemTime),
}

impl From<SystemTime> for Point {
    fn from(time: SystemTime) -> Self {
        Self::Time(time)
    }
}

impl Point {
    /// The first timestamp that is not before it.
    pub(super) fn millis(self) -> Option<i64> {
        let Self::Time(time) = self else {
            return None;
        };
        let since = time.duration_since(SystemTime::UNIX_EPOCH);
        let millis = since.unwrap_or_default().as_nanos().div_ceil(1_000_000);
        Some(i64::try_from(millis).unwrap_or(i64::MAX))
    }
}

/// The offsets at which one partition begins and ends, where they are its own.
pub(super) type Offsets = (Option<i64>, Option<i64>);

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    /// Those that are read whole.
    pub(super) topics: BTreeSet<Arc<str>>,
    pub(super) partitions: BTreeMap<PartitionId, Offsets>,
    pub(super) from: Point,
    pub(super) until: Option<Point>,
    pub(super) look_ahead: u64,
}

/// What the broker says of a partition at `connect`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Landmarks {
    pub(super) start: Position,
    pub(super) end: Position,
    /// The first records that have reached the times to begin and to end at, if there are such times.
    pub(super) since: Option<Position>,
    pub(super) until: Option<Position>,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            topics: BTreeSet::new(),
            partitions: BTreeMap::new(),
            from: Point::Start,
            until: None,
            look_ahead: 1000,
        }
    }
}

impl Selection {
    /// All of a topic, for ever.
    pub(crate) fn of(topic: &str) -> Self {
        Self {
            topics: BTreeSet::from([topic.into()]),
            ..Self::default()
        }
    }

    /// Every topic that is read, in whole or in part.
    pub(super) fn names(&self) -> Vec<Arc<str>> {
        let partial = self.partitions.keys().map(|partition| &partition.topic);
        Vec::from_iter(BTreeSet::from_iter(
            self.topics.iter().chain(partial).cloned(),
        ))
    }

    pub(super) fn range_of(&self, partition: &PartitionId) -> (Point, Option<Point>) {
        let (from, until) = self.partitions.get(partition).copied().unwrap_or_default();
        let until = until.map(Point::Offset).or(self.until);
        (from.map_or(self.from, Point::Offset), until)
    }

    /// Whether the partitions may have much more after the end than before it.
    pub(super) fn ends_early(&self) -> bool {
        let has_own_end = self.partitions.values().any(|(_, until)| until.is_some());
        has_own_end || self.until.is_some_and(|until| until != Point::End)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if self.topics.is_empty() && self.partitions.is_empty() {
            let text = "the reader has nothing to read: give it a `topic` or a `partition`";
            return Err(Error::config(text));
        }
        if let Some(problem) = problem(self.from, self.until) {
            return Err(Error::config(format!("the reader's range {problem}")));
        }
        for partition in self.partitions.keys() {
            let (from, until) = self.range_of(partition);
            if let Some(problem) = problem(from, until) {
                return Err(Error::config(format!("the range of {partition} {problem}")));
            }
        }
        Ok(())
    }

    /// The partitions to read, given how many each topic has.
    pub(super) fn partitions_of(
        &self,
        count: impl Fn(&str) -> i32,
    ) -> Result<Vec<PartitionId>, Error> {
        let mut all = BTreeSet::new();
        for topic in &self.topics {
            all.extend((0..count(topic)).map(|index| PartitionId::new(Arc::clone(topic), index)));
        }
        for partition @ PartitionId { topic, index } in self.partitions.keys() {
            let count = count(topic);
            if !(0..count).contains(index) {
                let last = count - 1;
                let text =
                    format!("the topic `{topic}` has no partition {index}: it has 0 to {last}");
                return Err(Error::new(ErrorKind::Connect, text));
            }
            all.insert(partition.clone());
        }
        Ok(Vec::from_iter(all))
    }

    pub(super) fn locate(&self, partition: PartitionId, at: Landmarks) -> Result<Start, Error> {
        let (from, until) = self.range_of(&partition);
        let (start, end) = (at.start.offset, at.end.offset);
        let position = match from {
            Point::Start => at.start,
            Point::End => at.end,
            Point::Time(_) => at.since.unwrap_or(at.start),
            Point::Offset(offset) if (start..=end).contains(&offset) => {
                Position::new(offset, Position::NO_EPOCH)
            }
            Point::Offset(offset) => {
                let text = format!(
                    "cannot read {partition} from offset {offset}: its log starts at {start}, and \
                     can be read up to {end}"
                );
                return Err(Error::new(ErrorKind::Connect, text));
            }
        };
        let stop = until.map(|until| match until {
            Point::Start => start,
            Point::Offset(offset) => offset.min(end),
            Point::End | Point::Time(_) => end,
        });
        let mut extent = Extent::open(from.millis());
        if let Some(stop) = stop {
            extent = extent.up_to(stop);
        }
        if let Some(millis) = until.and_then(Point::millis) {
            let first = at.until.map_or(end, |first| first.offset);
            extent = extent.before(millis, first, self.look_ahead);
        }
        Ok(Start {
            partition,
            position,
            extent,
            is_from_start: position.offset == start && from.millis().is_none(),
            end,
        })
    }
}

fn problem(from: Point, until: Option<Point>) -> Option<&'static str> {
    match (from, until) {
        (Point::Offset(..0), _) | (_, Some(Point::Offset(..0))) => Some("has a negative offset"),
        (Point::Offset(from), Some(Point::Offset(until))) if until < from => {
            Some("ends at a lower offset than it begins at")
        }
        (Point::Time(from), Some(Point::Time(until))) if until < from => {
            Some("ends at an earlier time than it begins at")
        }
        _ => None,
    }
}
