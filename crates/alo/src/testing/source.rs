use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::topic::{Log, Topic};
use crate::adapter::{Acknowledger, Assignment, Intake, Link, Supply};
use crate::{Ack, Alo, AloStream, Control, Message, Outcome, Partition, WorkGuard};

/// Reads a [`Topic`].
#[must_use = "streams do nothing unless they are run"]
pub struct TopicSource<T> {
    intake: Intake,
    topic: Topic<T>,
    policy: Arc<Policy>,
    deliver: fn(&mut Intake, T, Ack) -> Alo<T>,
}

struct Policy {
    link: Link,
    skip_nacks: AtomicBool,
}

/// The topic's side of its newest source.
pub(super) struct Reader<T> {
    policy: Arc<Policy>,
    cursors: BTreeMap<i32, Cursor<T>>,
}

struct Cursor<T> {
    tenure: Arc<Tenure<T>>,
    /// The next offset to look at.
    next: usize,
}

struct Tenure<T> {
    log: Weak<Mutex<Log<T>>>,
    policy: Arc<Policy>,
    partition: i32,
    assignment: Assignment,
    /// By offset. The guards keep the pipeline from resolving, as a broker's last commit would.
    unsettled: Mutex<BTreeMap<u64, (Instant, WorkGuard)>>,
}

impl<T: Clone + Send + 'static> TopicSource<T> {
    pub(super) fn new(topic: Topic<T>) -> Self {
        let (link, intake) = Link::new();
        // Acks take effect at once, so there is never a commit left to make.
        link.close(Ok(()));
        let skip_nacks = AtomicBool::new(false);
        let policy = Arc::new(Policy { link, skip_nacks });
        let partitions: Vec<_> = topic.0.lock().partitions.keys().copied().collect();
        partitions.iter().for_each(|&p| topic.lose(p));
        topic.change(|log| {
            let (policy, cursors) = (Arc::clone(&policy), BTreeMap::new());
            log.reader = Some(Reader { policy, cursors });
            partitions.iter().for_each(|&p| log.assign(p, &topic));
        });
        Self {
            intake,
            topic,
            policy,
            deliver: Intake::deliver_value,
        }
    }

    /// Counts a nacked message as done and goes on, where by default the pipeline fails.
    pub fn skip_nacks(self) -> Self {
        self.policy.skip_nacks.store(true, Ordering::Relaxed);
        self.policy.link.recover_from_nacks();
        self
    }

    /// Shows each value to the decorators as a [`Message`], as a broker's source does.
    pub fn as_messages(mut self) -> Self
    where
        T: Message,
    {
        self.deliver = Intake::deliver;
        self
    }
}

impl<T: Clone + Send + 'static> AloStream for TopicSource<T> {
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let this = self.get_mut();
        if !ready!(this.intake.poll_open(cx)) {
            return Poll::Ready(None);
        }
        let mut log = this.topic.0.lock();
        let replaced = (log.reader.as_ref()).is_none_or(|r| !Arc::ptr_eq(&r.policy, &this.policy));
        let next = match replaced {
            true => Poll::Ready(None),
            false => log.next(),
        };
        if next.is_pending() {
            log.waker = Some(cx.waker().clone());
        }
        drop(log);
        Poll::Ready(match ready!(next) {
            Some((value, ack)) => Some((this.deliver)(&mut this.intake, value, ack)),
            None => {
                this.intake.exhaust();
                None
            }
        })
    }

    fn control(&self) -> Control {
        self.intake.control()
    }
}

impl<T> Reader<T> {
    pub(super) fn assignment(&self, partition: i32) -> Option<Assignment> {
        Some(self.cursors.get(&partition)?.tenure.assignment.clone())
    }
}

impl<T: Clone + Send + 'static> Log<T> {
    pub(super) fn assign(&mut self, partition: i32, topic: &Topic<T>) {
        let Some(reader) = &mut self.reader else {
            return;
        };
        let place = Partition::of_topic("memory", "test", partition);
        let assignment = reader.policy.link.assign(place);
        let offsets = self.partitions.entry(partition).or_default();
        if !offsets.iter().any(|&index| self.entries[index].done) {
            assignment.set_from_start();
        }
        let tenure = Arc::new(Tenure {
            log: Arc::downgrade(&topic.0),
            policy: Arc::clone(&reader.policy),
            partition,
            assignment,
            unsettled: Mutex::default(),
        });
        reader.cursors.insert(partition, Cursor { tenure, next: 0 });
        self.report(partition);
    }

    /// Moves the partition's cursor past what is done, and reports its supply and lag.
    pub(super) fn report(&mut self, partition: i32) {
        let cursor = (self.reader.as_mut()).and_then(|reader| reader.cursors.get_mut(&partition));
        let (Some(cursor), Some(offsets)) = (cursor, self.partitions.get(&partition)) else {
            return;
        };
        while (offsets.get(cursor.next)).is_some_and(|&index| self.entries[index].done) {
            cursor.next += 1;
        }
        let unread = offsets.len() - cursor.next;
        cursor.tenure.assignment.set_supply(match unread {
            0 => Supply::Drained,
            _ => Supply::Backlog,
        });
        cursor.tenure.report(Some(unread));
    }

    fn next(&mut self) -> Poll<Option<(T, Ack)>> {
        let cursors = self.reader.iter_mut().flat_map(|r| r.cursors.iter_mut());
        let mut unread = false;
        let oldest = cursors
            .filter(|(_, cursor)| cursor.tenure.assignment.is_current())
            .filter_map(|(partition, cursor)| {
                let index = *self.partitions[partition].get(cursor.next)?;
                unread = true;
                (!cursor.tenure.assignment.is_held()).then_some((index, cursor))
            })
            .min_by_key(|(index, _)| *index);
        let Some((index, cursor)) = oldest else {
            return match self.closed && !unread {
                true => Poll::Ready(None),
                false => Poll::Pending,
            };
        };
        let (tenure, offset) = (Arc::clone(&cursor.tenure), cursor.next as u64);
        cursor.next += 1;
        let guard = tenure.policy.link.control().commit_guard();
        (tenure.unsettled.lock()).insert(offset, (Instant::now(), guard));
        self.report(tenure.partition);
        let value = self.entries[index].value.clone();
        Poll::Ready(Some((value, Ack::new(tenure, offset))))
    }
}

impl<T> Tenure<T> {
    fn report(&self, unread: Option<usize>) {
        let unsettled = self.unsettled.lock();
        self.assignment.report(|progress| {
            progress.pending = unsettled.len() as u64;
            progress.lag = unread.map(|unread| (unread + unsettled.len()) as u64);
            progress.oldest_unsettled = unsettled.values().next().map(|(since, _)| *since);
        });
    }
}

impl<T: Clone + Send + 'static> Acknowledger for Tenure<T> {
    fn settle(&self, offset: u64, mut outcome: Outcome) {
        let _guard = self.unsettled.lock().remove(&offset);
        self.report(None);
        if self.assignment.is_cancelled() {
            outcome = Outcome::Released;
        }
        let skip = self.policy.skip_nacks.load(Ordering::Relaxed);
        let rewind = matches!(outcome, Outcome::Released) && self.assignment.is_current();
        match &outcome {
            Outcome::Nacked(error) if !skip => self.policy.link.fail(error.clone()),
            _ if rewind => self.assignment.revoke(),
            _ => {}
        }
        let Some(topic) = self.log.upgrade().map(Topic) else {
            return;
        };
        topic.change(|log| {
            let index = log.partitions[&self.partition][offset as usize];
            log.entries[index].done |= match outcome {
                Outcome::Acked => true,
                Outcome::Nacked(_) => skip,
                Outcome::Released => false,
            };
            log.history.push((index, outcome));
            match rewind {
                true => log.assign(self.partition, &topic),
                false => log.report(self.partition),
            }
        });
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        Some(&self.assignment)
    }
}

impl<T> fmt::Debug for TopicSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopicSource").finish_non_exhaustive()
    }
}
