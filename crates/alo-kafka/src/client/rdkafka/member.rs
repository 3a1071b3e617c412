//! librdkafka as the source's [`Consumer`].

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;

use super::chunks::Copier;
use super::client::Client;
use super::list::Element;
use super::lookups;
use super::queue::{MAX_NOTICES, Notice, log};
use super::raw_consumer::RawConsumer;
use crate::background::{self, Doorbell};
use crate::client::{
    Answer, Code, Commit, Consumer, Event, Failure, Fetched, PartitionId, Position, Query, Request,
    Ticket,
};
use crate::config::Config;

/// How often to ask the client whether it has joined, which takes a word with its main thread.
const JOIN_CHECK: Duration = Duration::from_millis(100);

/// The client counts this in microseconds, in 32 bits. With more, its metadata expires at once, and
/// under the consumer protocol it never takes the partitions that it is given.
const MAX_METADATA_AGE_MS: i64 = i32::MAX as i64 / 1000;

/// How the client writes the id of a topic that it knows nothing of yet.
const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";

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

pub(crate) struct GroupMember {
    config: Arc<MemberConfig>,
    doorbell: Arc<Doorbell>,
    session: Session,
    copier: Copier,
    /// The threads that drop earlier clients. The process must not exit in the middle of that.
    retiring: Vec<JoinHandle<()>>,
}

/// One client, and what is known of it.
struct Session {
    consumer: RawConsumer,
    answer: mpsc::Sender<(Ticket, Result<Answer, Failure>)>,
    answers: mpsc::Receiver<(Ticket, Result<Answer, Failure>)>,
    paused: HashSet<PartitionId>,
    /// The partitions of the commit that is under way.
    committing: Vec<PartitionId>,
    lost: bool,
    /// Under the consumer protocol, a member that is given no partitions hears nothing at all.
    check_join_at: Option<Instant>,
    closing: bool,
}

impl Session {
    fn new(config: &MemberConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        let mut settings = config.client.clone();
        // The end of a partition is the only sign that its last offsets were transaction markers.
        settings.set("enable.partition.eof", "true");
        // See `replaced_topic`.
        let debug = settings.get("debug").unwrap_or("metadata");
        settings.set("debug", format!("{debug},metadata"));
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
            consumer,
            answer,
            answers,
            paused: HashSet::new(),
            committing: Vec::new(),
            lost: false,
            check_join_at: None,
            closing: false,
        })
    }

    /// `assign` checks no leader epoch, and a fetch before the seek that does could find the
    /// position outside a log that was cut back. So such a partition starts paused.
    fn assign(&mut self, starts: &[(PartitionId, Option<Position>)]) -> Result<(), Failure> {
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

    fn unassign(&mut self, revoked: &[PartitionId]) -> Result<(), Failure> {
        let eager = !self.consumer.is_cooperative();
        // A pause would outlast the assignment.
        let paused = self.paused.extract_if(|id| eager || revoked.contains(id));
        let paused: Vec<_> = paused.map(|id| Element::of(&id)).collect();
        let revoked: Vec<_> = revoked.iter().map(Element::of).collect();
        self.consumer.unassign(&revoked)?;
        self.consumer.set_paused(&paused, false)
    }

    fn seek(&mut self, partition: &PartitionId, to: Position) -> Result<(), Failure> {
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

    fn commit(&mut self, commits: Vec<Commit>) -> Result<(), Failure> {
        self.committing = commits.iter().map(|c| c.partition.clone()).collect();
        // Others own the partitions now, and the client does not check that for explicit offsets.
        if self.consumer.assignment_lost() {
            let text = "the group has given this member's partitions to others";
            return Err(Failure::new(Code::AssignmentLost, text));
        }
        let elements: Vec<_> = commits.into_iter().map(Element::from).collect();
        self.consumer.commit(&elements)
    }

    fn committed(&mut self, result: Result<(), Failure>, answers: &[Element]) -> Event {
        let sent = std::mem::take(&mut self.committing).into_iter();
        let refused = |answer: &Element| Some((answer.id(), answer.failure.clone()?));
        Event::Committed(match result {
            Ok(()) => answers.iter().filter_map(refused).collect(),
            Err(failure) => sent.map(|id| (id, failure.clone())).collect(),
        })
    }

    /// What has changed that the client has no event for.
    fn news(&mut self) -> Option<Event> {
        if self.consumer.assignment_lost() != self.lost {
            self.lost = !self.lost;
            return Some(Event::Lost(self.lost));
        }
        if self.closing && self.consumer.is_closed() {
            self.closing = false;
            return Some(Event::Closed(true));
        }
        self.check_join_at.take_if(|at| *at <= Instant::now())?;
        if self.consumer.has_joined() {
            return Some(Event::Joined);
        }
        self.check_join_at = Some(Instant::now() + JOIN_CHECK);
        None
    }
}

impl GroupMember {
    pub(crate) fn new(config: MemberConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        Ok(Self {
            session: Session::new(&config, doorbell)?,
            config: Arc::new(config),
            doorbell: Arc::clone(doorbell),
            copier: Copier::new(),
            retiring: Vec::new(),
        })
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        self.session.consumer.client()
    }

    pub(crate) fn next_notice(&self) -> Option<Notice> {
        self.session.consumer.next_notice()
    }

    fn perform(&mut self, request: Request) -> Result<Option<Event>, (&'static str, Failure)> {
        let failed = |what| move |failure| (what, failure);
        let session = &mut self.session;
        match request {
            Request::Subscribe(topics) => {
                let subscribed = session.consumer.subscribe(&topics);
                subscribed.map_err(failed("cannot subscribe"))?;
                self.expect_join();
            }
            Request::Assign(starts) => {
                let assigned = session.assign(&starts);
                assigned.map_err(failed("cannot take partitions"))?;
            }
            Request::Unassign(revoked) => {
                let unassigned = session.unassign(&revoked);
                unassigned.map_err(failed("cannot give partitions up"))?;
                self.expect_join();
            }
            Request::Seek(partition, to) => {
                let result = session.seek(&partition, to);
                return Ok(Some(Event::Sought(partition, result)));
            }
            Request::Pause(partition) => {
                let paused = session
                    .consumer
                    .set_paused(&[Element::of(&partition)], true);
                paused.map_err(failed("cannot pause a partition"))?;
                session.paused.insert(partition);
            }
            Request::Commit(commits) => {
                let refused = session.commit(commits).err();
                return Ok(refused.map(|failure| session.committed(Err(failure), &[])));
            }
            Request::Measure(partitions) => {
                let client = session.consumer.client();
                let measure = |id: PartitionId| {
                    let high = client.high_watermark(&id.topic, id.index);
                    (id, high)
                };
                let ends = partitions.into_iter().map(measure).collect();
                return Ok(Some(Event::Ends(ends)));
            }
            Request::Ask(ticket, query) => return Ok(self.ask(ticket, query)),
            Request::Close => {
                (session.closing, session.check_join_at) = (session.consumer.close().is_ok(), None);
                return Ok((!session.closing).then_some(Event::Closed(false)));
            }
            Request::Renew => self.renew().map_err(failed("cannot make a new client"))?,
        }
        Ok(None)
    }

    fn expect_join(&mut self) {
        let protocol = self.config.client.get("group.protocol").unwrap_or_default();
        if protocol.eq_ignore_ascii_case("consumer") {
            self.session.check_join_at = Some(Instant::now() + JOIN_CHECK);
        }
    }

    /// On a short-lived thread, so that commits and stops do not wait for it.
    fn ask(&self, ticket: Ticket, query: Query) -> Option<Event> {
        let (client, config) = (Arc::clone(self.client()), Arc::clone(&self.config));
        let (answer, doorbell) = (self.session.answer.clone(), Arc::clone(&self.doorbell));
        let failure = |error: alo::Error| Failure::new(Code::Other, error.to_string());
        let started = background::spawn("alo-lookup", move || {
            let group = config.client.get("group.id").unwrap_or_default();
            let look_up = || lookups::answer(&client, group, &config.peers, query);
            let result = catch_unwind(AssertUnwindSafe(look_up))
                .unwrap_or_else(|_| Err(failure(background::panicked())));
            let _ = answer.send((ticket, result));
            doorbell.ring();
        });
        Some(Event::Answer(ticket, Err(failure(started.err()?))))
    }

    fn renew(&mut self) -> Result<(), Failure> {
        let new = Session::new(&self.config, &self.doorbell)?;
        let old = std::mem::replace(&mut self.session, new);
        self.retiring.retain(|thread| !thread.is_finished());
        // Dropping a client waits for its threads, and those may be waiting for a broker.
        let retiring = background::spawn("alo-retire", move || drop(old));
        self.retiring.extend(retiring.ok());
        Ok(())
    }

    fn translate(&mut self, notice: Notice) -> Option<Event> {
        let session = &mut self.session;
        let ids = |elements: Vec<Element>| elements.iter().map(Element::id).collect();
        if matches!(notice, Notice::Assign(_) | Notice::Revoke(_)) {
            session.check_join_at = None;
        }
        Some(match notice {
            Notice::Assign(given) => Event::Assign(ids(given)),
            Notice::Revoke(revoked) => Event::Revoke {
                partitions: ids(revoked),
                eager: !session.consumer.is_cooperative(),
            },
            Notice::Committed(result, answers) => session.committed(result, &answers),
            Notice::Error(failure) => match session.consumer.client().fatal_failure() {
                Some(fatal) => Event::Fatal(fatal),
                None => {
                    log(&self.config.user, 4, &failure.text);
                    Event::Error(failure)
                }
            },
            Notice::Log(level, text) => {
                log(&self.config.user, level, &text);
                Event::TopicReplaced(replaced_topic(&text)?.into())
            }
            Notice::Other => return None,
        })
    }

    fn poll(&mut self) -> Option<Event> {
        for _ in 0..MAX_NOTICES {
            let Some(notice) = self.next_notice() else {
                let answer = self.session.answers.try_recv().ok();
                let answer = answer.map(|(ticket, result)| Event::Answer(ticket, result));
                return answer.or_else(|| self.session.news());
            };
            if let Some(event) = self.translate(notice) {
                return Some(event);
            }
        }
        // The client rings only for a queue that was empty.
        self.doorbell.ring();
        None
    }

    fn redact(&self, failure: &mut Failure) {
        failure.text = self.config.user.redact(&failure.text);
    }

    fn redacted(&self, mut event: Event) -> Event {
        match &mut event {
            Event::Error(failure)
            | Event::Fatal(failure)
            | Event::Sought(_, Err(failure))
            | Event::Answer(_, Err(failure)) => self.redact(failure),
            Event::Committed(refused) => refused.iter_mut().for_each(|(_, f)| self.redact(f)),
            _ => {}
        }
        event
    }
}

impl Consumer for GroupMember {
    fn request(&mut self, request: Request) -> Option<Event> {
        let event = self.perform(request).unwrap_or_else(|(what, failure)| {
            Some(match self.client().fatal_failure() {
                Some(fatal) => Event::Fatal(fatal),
                None => Event::Error(Failure::new(Code::Fatal, format!("{what}: {failure}"))),
            })
        });
        event.map(|event| self.redacted(event))
    }

    fn next_event(&mut self) -> Option<Event> {
        self.poll().map(|event| self.redacted(event))
    }

    fn read(&mut self) -> Vec<(PartitionId, Fetched)> {
        let mut read = self.copier.read(&self.session.consumer);
        for (_, fetched) in &mut read {
            if let Fetched::Trouble(failure) = fetched {
                self.redact(failure);
            }
        }
        read
    }
}

impl Drop for GroupMember {
    fn drop(&mut self) {
        for thread in self.retiring.drain(..) {
            let _ = thread.join();
        }
    }
}

/// The topic that a line of the client's log says has a new id.
///
/// The client goes on in the new topic at its old offset, and this line is all that it says of
/// that. It comes before any such record. The guarantee does not rest on it: without it, the source
/// notices at its next look at the topics, and its commits until then name the old topic.
fn replaced_topic(line: &str) -> Option<&str> {
    let (before, ids) = line.split_once(" changed id from ")?;
    let (_, topic) = before.rsplit_once("Topic ")?;
    (!ids.contains(NO_ID)).then_some(topic)
}
