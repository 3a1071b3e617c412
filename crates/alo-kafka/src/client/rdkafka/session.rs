//! One client of a member, and what must be kept in mind of it.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::farewell::Farewell;
use super::list::Element;
use super::raw_consumer::RawConsumer;
use crate::background::Doorbell;
use crate::client::{
    Answer, Code, Commit, Event, Failure, Identity, PartitionId, Position, Ticket,
};
use crate::config::ClientConfig;
use crate::config::Config;

/// How often to ask the client whether it has joined, which takes a word with its main thread.
const JOIN_CHECK: Duration = Duration::from_millis(100);

/// The client counts this in microseconds, in 32 bits. With more, its metadata expires at once, and
/// under the consumer protocol it never takes the partitions that it is given.
const MAX_METADATA_AGE_MS: i64 = i32::MAX as i64 / 1000;

/// All that it takes to make a client, again and again.
pub(crate) struct MemberConfig {
    pub(crate) client: ClientConfig,
    /// The settings of the other buckets' groups.
    pub(crate) peers: Vec<ClientConfig>,
    /// The topics that have `auto.offset.reset=earliest`, whatever the others have.
    pub(crate) from_earliest: Vec<Arc<str>>,
    /// The user's settings, which say what is secret.
    pub(crate) user: Config,
}

pub(super) struct Session {
    /// Set once the client has begun to close, after which only these threads wait for the group. It
    /// is dropped first, so that they are not the last to hold the client.
    farewell: Option<Farewell>,
    pub(super) consumer: RawConsumer,
    pub(super) answer: mpsc::Sender<(Ticket, Result<Answer, Failure>)>,
    pub(super) answers: mpsc::Receiver<(Ticket, Result<Answer, Failure>)>,
    paused: HashSet<PartitionId>,
    /// The partitions of the commit that is under way.
    committing: Vec<PartitionId>,
    lost: bool,
    /// Under the consumer protocol, a member that is given no partitions hears nothing at all.
    check_join_at: Option<Instant>,
    has_closed: bool,
}

impl Session {
    pub(super) fn new(config: &MemberConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        let mut settings = config.client.clone();
        // The end of a partition is the only sign that its last offsets were transaction markers.
        settings.set("enable.partition.eof", "true");
        // Only this log says when a topic has a new id.
        let debug = format!("{},metadata", settings.get("debug").unwrap_or("metadata"));
        settings.set("debug", debug);
        let millis = |key| settings.get(key)?.parse::<i64>().ok();
        let by_default = millis("topic.metadata.refresh.interval.ms").map(|every| every * 3);
        if millis("metadata.max.age.ms").or(by_default) > Some(MAX_METADATA_AGE_MS) {
            settings.set("metadata.max.age.ms", MAX_METADATA_AGE_MS.to_string());
        }
        let mut consumer = RawConsumer::new(&settings, doorbell)?;
        for topic in &config.from_earliest {
            consumer.reset_to_earliest(topic)?;
        }
        let (answer, answers) = mpsc::channel();
        Ok(Self {
            farewell: None,
            consumer,
            answer,
            answers,
            paused: HashSet::new(),
            committing: Vec::new(),
            lost: false,
            check_join_at: None,
            has_closed: false,
        })
    }

    /// Whether a revoke is for all partitions.
    pub(super) fn is_eager(&self) -> bool {
        self.farewell.is_some() || !self.consumer.is_cooperative()
    }

    /// Whether to look out for the group taking this member in.
    pub(super) fn expect_join(&mut self, expects: bool) {
        let expects = expects && self.farewell.is_none();
        self.check_join_at = expects.then(|| Instant::now() + JOIN_CHECK);
    }

    /// `assign` checks no leader epoch, and a fetch before the seek that does could find the
    /// position outside a log that was cut back. So such a partition starts paused.
    pub(super) fn assign(
        &mut self,
        starts: &[(PartitionId, Option<Position>)],
    ) -> Result<(), Failure> {
        if self.answer_if_closing() {
            return Ok(());
        }
        let (mut all, mut paused) = (Vec::new(), Vec::new());
        for (partition, position) in starts {
            let placeholder = Position::new(0, Position::NO_EPOCH);
            all.push(Element::at(partition, position.unwrap_or(placeholder)));
            if position.is_none_or(|position| position.offset > 0) {
                paused.push(Element::of(partition));
                self.paused.insert(partition.clone());
            }
        }
        self.consumer.assign(&all, &paused)
    }

    pub(super) fn unassign(&mut self, revoked: &[PartitionId]) -> Result<(), Failure> {
        if self.answer_if_closing() {
            return Ok(());
        }
        let eager = self.is_eager();
        // A pause would outlast the assignment.
        let paused = self.paused.extract_if(|id| eager || revoked.contains(id));
        let paused: Vec<_> = paused.map(|id| Element::of(&id)).collect();
        let revoked: Vec<_> = revoked.iter().map(Element::of).collect();
        self.consumer.unassign(&revoked)?;
        self.consumer.set_paused(&paused, false)
    }

    fn answer_if_closing(&mut self) -> bool {
        let client = self.consumer.client();
        self.farewell.as_mut().map(|it| it.answer(client)).is_some()
    }

    pub(super) fn seek(&mut self, partition: &PartitionId, to: Position) -> Result<(), Failure> {
        let to = Element::at(partition, to);
        self.consumer.seek(to.clone())?;
        if self.paused.contains(partition) {
            self.consumer.set_paused(std::slice::from_ref(&to), false)?;
            self.paused.remove(partition);
            // Only to wake the fetcher, which a resume lets sleep for up to a second. If this one
            // fails, the first has found the log cut back, and that error is on its way.
            let _ = self.consumer.seek(to);
        }
        Ok(())
    }

    pub(super) fn pause(&mut self, partition: PartitionId) -> Result<(), Failure> {
        self.consumer.set_paused(&[Element::of(&partition)], true)?;
        self.paused.insert(partition);
        Ok(())
    }

    /// Returns whether it has begun to close.
    pub(super) fn close(&mut self) -> bool {
        self.check_join_at = None;
        self.farewell = self.consumer.close().ok().map(|()| Farewell::default());
        self.farewell.is_some()
    }

    pub(super) fn commit(&mut self, commits: Vec<Commit>) -> Result<(), Failure> {
        self.committing = commits.iter().map(|c| c.partition.clone()).collect();
        // Others own the partitions now, and the client does not check that for explicit offsets.
        if self.consumer.assignment_lost() {
            let text = "the group has given this member's partitions to others";
            return Err(Failure::new(Code::AssignmentLost, text));
        }
        let elements: Vec<_> = commits.into_iter().map(Element::from).collect();
        self.consumer.commit(&elements)
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        if self.farewell.is_some() {
            return None;
        }
        // In this order. And the broker checks nothing for an empty member id.
        let identity = self.consumer.identity()?;
        (!self.consumer.assignment_lost() && !identity.member.is_empty()).then_some(identity)
    }

    pub(super) fn committed(&mut self, result: Result<(), Failure>, answers: &[Element]) -> Event {
        let sent = std::mem::take(&mut self.committing).into_iter();
        let refused = |answer: &Element| Some((answer.id(), answer.failure.clone()?));
        Event::Committed(match result {
            Ok(()) => answers.iter().filter_map(refused).collect(),
            Err(failure) => sent.map(|id| (id, failure.clone())).collect(),
        })
    }

    /// What has changed that the client has no event for.
    pub(super) fn news(&mut self) -> Option<Event> {
        if self.consumer.assignment_lost() != self.lost {
            self.lost = !self.lost;
            return Some(Event::Lost(self.lost));
        }
        if !self.has_closed && self.consumer.is_closed() {
            self.has_closed = true;
            return Some(Event::Closed(true));
        }
        self.check_join_at.take_if(|at| *at <= Instant::now())?;
        if self.consumer.identity().is_some() {
            return Some(Event::Joined);
        }
        self.expect_join(true);
        None
    }
}
