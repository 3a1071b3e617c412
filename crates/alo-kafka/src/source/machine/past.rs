//! What aborted transactions have shown of a partition's records.

use alo::adapter::Setbacks;

use crate::client::TopicId;

#[derive(Clone, Debug, Default)]
pub(super) struct Past {
    pub(super) setbacks: Setbacks,
    /// The oldest record that was unfinished when a transaction ran out of time.
    pub(super) slow: Option<i64>,
    topic: Option<TopicId>,
    /// The highest leader epoch that has been read.
    epoch: i32,
}

impl Past {
    /// What `earlier` says counts only for the topic that it was about.
    pub(super) fn of(topic: Option<TopicId>, earlier: Option<Self>) -> Self {
        let new = || Self {
            topic,
            ..Self::default()
        };
        earlier.filter(|it| it.topic == topic).unwrap_or_else(new)
    }

    /// Records of a later epoch may have taken the offsets of some that were cut off.
    pub(super) fn read(&mut self, offset: i64, epoch: i32) {
        if epoch > self.epoch {
            self.epoch = epoch;
            self.setbacks.keep(0..offset.cast_unsigned());
        }
    }

    pub(super) fn committed(&self, offset: i64) {
        self.setbacks.keep(offset.cast_unsigned()..u64::MAX);
    }
}
