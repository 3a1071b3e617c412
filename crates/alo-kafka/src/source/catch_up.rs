//! When a source that reads until it is caught up has read enough.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};

use super::partition::Partitions;
use super::subscription::Subscription;
use crate::background::{Doorbell, Lookup};
use crate::cluster::REQUEST_TIMEOUT;
use crate::ffi::{Client, Position};

/// How often to ask how far the other members have come.
const ASK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct CatchUp {
    /// The end offsets at the start, of the partitions that the group has not committed that far.
    ends: Vec<Position>,
    /// The partitions that count. A bucket's change when its topic grows.
    pub(super) range: Range<i32>,
    asking: Option<Lookup<Vec<Position>>>,
    ask_at: Instant,
}

impl CatchUp {
    pub(super) fn new(
        subscription: &Subscription,
        client: &Client,
        topics: &[(String, i32)],
    ) -> Result<Self, Error> {
        let (mut partitions, mut range) = (Vec::new(), 0..i32::MAX);
        for (topic, count) in topics {
            partitions.extend((0..*count).map(|index| (topic, index)));
            if subscription.bucket.is_some() {
                range = subscription.partitions(*count)?;
            }
        }
        let offsets = |which| {
            let asked = partitions
                .iter()
                .map(|(topic, index)| Position::new(topic, *index, which));
            let asked: Vec<_> = asked.collect();
            let what = "cannot look up the partitions' offsets";
            subscription
                .kafka
                .insist(what, |wait| client.offsets(&asked, wait))
        };
        let mut catch_up = Self {
            ends: offsets(Position::END)?,
            range,
            asking: None,
            ask_at: Instant::now(),
        };
        // A partition that starts where it ends has nothing to deliver or commit.
        catch_up.reached(&offsets(Position::START)?);
        Ok(catch_up)
    }

    fn reached(&mut self, positions: &[Position]) {
        self.ends.retain(|end| {
            let reaches = |p: &Position| p.is(&end.topic, end.partition) && p.offset >= end.offset;
            !positions.iter().any(reaches)
        });
    }

    /// A pattern's topic that was deleted will be neither delivered nor committed.
    pub(super) fn keep_only(&mut self, sorted_topics: &[String]) {
        (self.ends).retain(|end| sorted_topics.binary_search(&end.topic).is_ok());
    }

    /// What this member has delivered counts only while it holds the partition: a revoke releases
    /// what was waiting in the pipeline.
    pub(super) fn is_done(
        &mut self,
        held: &Partitions,
        client: &Arc<Client>,
        doorbell: &Arc<Doorbell>,
    ) -> bool {
        if let Some(answer) = self.asking.as_ref().and_then(Lookup::answer) {
            self.asking = None;
            self.reached(&answer.unwrap_or_default());
        }
        let (mut ours_done, mut others) = (true, Vec::new());
        for end in (self.ends.iter()).filter(|end| self.range.contains(&end.partition)) {
            match held.get(&end.topic, end.partition) {
                Some(partition) => ours_done &= partition.has_delivered(end.offset),
                None => others.push(Position::new(
                    &end.topic,
                    end.partition,
                    Position::NO_OFFSET,
                )),
            }
        }
        let done = ours_done && others.is_empty();
        if ours_done && !done && self.asking.is_none() && self.ask_at <= Instant::now() {
            self.ask_at = Instant::now() + ASK_EVERY;
            let client = Arc::clone(client);
            self.asking = Some(Lookup::start(doorbell, move || {
                let committed = client.committed(&others, REQUEST_TIMEOUT);
                committed.map_err(|failure| Error::wrap(ErrorKind::Source, failure))
            }));
        }
        done
    }
}
