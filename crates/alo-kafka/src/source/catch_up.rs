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
    asking: Option<Lookup<Vec<Position>>>,
    ask_at: Instant,
}

impl CatchUp {
    pub(super) fn new(
        subscription: &Subscription,
        client: &Client,
        topics: &[(String, i32)],
    ) -> Result<Self, Error> {
        let mut partitions = Vec::new();
        for (topic, count) in topics {
            partitions.extend(subscription.partitions(*count)?.map(|index| (topic, index)));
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

    /// A partition that has moved to another bucket is that bucket's to finish.
    pub(super) fn keep_within(&mut self, bucket: &Range<i32>) {
        self.ends.retain(|end| bucket.contains(&end.partition));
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
        for end in &self.ends {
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
