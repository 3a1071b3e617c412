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

#[cfg(test)]
mod tests {
    use alo::{Error, ErrorKind};

    use super::*;

    #[test]
    fn a_failure_is_not_held_against_a_record_that_has_taken_its_offset() {
        let topic = |uuid| Some(TopicId { cluster: 1, uuid });
        let mut past = Past::of(topic(1), None);
        past.read(0, 3);
        for offset in [5, 7, 9] {
            let error = Error::new(ErrorKind::Handler, "no");
            past.setbacks.note(offset, Setbacks::POLICY, error);
        }
        let failed = |past: &Past| {
            let has_failed = |at: &u64| past.setbacks.find(*at, Setbacks::POLICY).is_some();
            Vec::from_iter((0..10).filter(has_failed))
        };
        let mut again = Past::of(topic(1), Some(past.clone()));
        again.read(0, 3);
        assert_eq!(failed(&again), [5, 7, 9]);
        assert!(Past::of(topic(2), Some(past)).setbacks.is_empty());
        again.read(8, 4);
        again.committed(6);
        assert_eq!(failed(&again), [7]);
    }
}
