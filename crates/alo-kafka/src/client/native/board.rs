//! What the fetcher's threads share: which broker is asked for what, and what has come of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::{Cursor, Haul, Step};
use super::net::{Address, Metadata, Want};
use super::prefetch::{Item, Load};
use super::settings::Settings;
use super::trouble::{Trouble, broker_error};
use crate::client::{Code, Edge, Failure, PartitionId, Position, Ticket};

/// How much longer than its wait a fetch may take before the cluster is asked for another leader.
const OVERDUE_AFTER: Duration = Duration::from_secs(5);

/// librdkafka has been let in with the same settings. If we are refused this often and have never
/// been let in, it makes more of them than we do.
const MAX_FIRST_REFUSALS: u32 = 4;

pub(super) struct Board {
    settings: Arc<Settings>,
    cursors: BTreeMap<PartitionId, Cursor>,
    /// Those of revoked partitions, until the next lookup. An eager rebalance gives most of them
    /// back, and their leaders' connections may be good when no new one can be made.
    former: BTreeMap<PartitionId, Cursor>,
    brokers: BTreeMap<i32, Address>,
    /// The request that each broker has yet to answer, and when it was made.
    unanswered: BTreeMap<i32, (Ticket, Instant)>,
    last_ticket: Ticket,
    /// For the prefetch, and how much that is.
    inbox: Vec<(PartitionId, Item)>,
    in_inbox: Load,
    in_prefetch: Load,
    full_since: Option<Instant>,
    /// `None` once a broker has let us in.
    first_refusals: Option<u32>,
    /// Failures that trying again will not mend, and that are not one partition's.
    pub(super) alarms: Vec<Failure>,
    pub(super) wants_metadata: bool,
    /// When each address last failed, for the scout to avoid it.
    pub(super) failed_at: BTreeMap<Address, Instant>,
    /// The brokers that have a courier.
    pub(super) couriers: BTreeSet<i32>,
    pub(super) is_closed: bool,
}

/// What a broker's courier should do next.
pub(super) enum Errand {
    Fetch(Trip<Want>),
    Find(Trip<(Want, Edge)>),
    /// Until that time, or until the board changes.
    Wait(Option<Instant>),
    /// No partition is read from this broker.
    None,
}

pub(super) struct Trip<W> {
    pub(super) ticket: Ticket,
    pub(super) address: Address,
    pub(super) wants: Vec<W>,
}

impl Board {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            cursors: BTreeMap::new(),
            former: BTreeMap::new(),
            brokers: BTreeMap::new(),
            unanswered: BTreeMap::new(),
            last_ticket: Ticket::default(),
            inbox: Vec::new(),
            in_inbox: Load::default(),
            in_prefetch: Load::default(),
            full_since: None,
            first_refusals: Some(0),
            alarms: Vec::new(),
            wants_metadata: false,
            failed_at: BTreeMap::new(),
            couriers: BTreeSet::new(),
            is_closed: false,
        }
    }

    /// The inbox must have been emptied under the same lock.
    pub(super) fn seek(&mut self, partition: &PartitionId, topic_id: u128, to: Position) {
        let reset = self.settings.reset_of(&partition.topic);
        let mut cursor = Cursor::new(partition.clone(), topic_id, to, reset);
        let earlier = self.cursors.remove(partition);
        self.wants_metadata |= earlier.is_none();
        if let Some(earlier) = earlier.or_else(|| self.former.remove(partition)) {
            cursor.succeed(earlier);
        }
        self.wants_metadata |= cursor.broker().is_none();
        self.cursors.insert(partition.clone(), cursor);
    }

    pub(super) fn cursor(&mut self, partition: &PartitionId) -> Option<&mut Cursor> {
        self.cursors.get_mut(partition)
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&PartitionId) -> bool) {
        let revoked = self.cursors.extract_if(.., |partition, _| !keep(partition));
        for (partition, mut cursor) in revoked {
            // The machine would take it for the broker's word on the next start.
            cursor.high_watermark = None;
            self.former.insert(partition, cursor);
        }
    }

    /// What is taken counts as unread until [`set_unread`](Self::set_unread) says otherwise.
    pub(super) fn take_inbox(&mut self) -> Vec<(PartitionId, Item)> {
        self.in_prefetch = self.in_prefetch + std::mem::take(&mut self.in_inbox);
        std::mem::take(&mut self.inbox)
    }

    /// Returns whether that makes room.
    pub(super) fn set_unread(&mut self, in_prefetch: Load) -> bool {
        let was_full = self.is_full();
        self.in_prefetch = in_prefetch;
        was_full && !self.is_full()
    }

    fn is_full(&self) -> bool {
        let unread = self.in_inbox + self.in_prefetch;
        unread.bytes >= self.settings.max_unread_bytes
            || unread.records >= self.settings.max_unread_records
    }

    /// The bound is on all partitions together. If one were left out for having enough, a fetch for
    /// idle ones would wait at the broker while that one ran dry.
    pub(super) fn errand(&mut self, broker: i32, now: Instant) -> Errand {
        let is_full = self.is_full();
        let full_since = self.full_since.or(is_full.then_some(now));
        let rested_at = full_since.map(|since| since + self.settings.full_backoff);
        let rested_at = rested_at.filter(|at| now < *at);
        self.full_since = full_since.filter(|_| is_full || rested_at.is_some());

        let cursors = self.cursors.values_mut();
        let mut ours: Vec<_> = cursors.filter(|it| it.broker() == Some(broker)).collect();
        let Some(address) = self.brokers.get(&broker).filter(|_| !ours.is_empty()) else {
            return Errand::None;
        };
        ours.retain(|it| !it.is_paused && it.step != Step::Halted);
        let rests = ours.iter().filter_map(|it| it.rests_until);
        let wake_at = rests.chain(rested_at).filter(|at| now < *at).min();
        ours.retain(|it| it.rests_until.is_none_or(|until| until <= now));
        let finds = ours.iter().any(|it| it.step != Step::Fetch);
        if ours.is_empty() || !finds && self.full_since.is_some() {
            return Errand::Wait(wake_at);
        }

        self.last_ticket.0 += 1;
        let (ticket, address) = (self.last_ticket, address.clone());
        self.unanswered.insert(broker, (ticket, now));
        if finds {
            let find = |cursor: &mut Cursor| {
                let Step::Find(edge) = cursor.step else {
                    return None;
                };
                cursor.asked = Some(ticket);
                Some((cursor.want(), edge))
            };
            let wants = ours.into_iter().filter_map(find).collect();
            return Errand::Find(Trip::new(ticket, address, wants));
        }
        // A broker fills its answer in the order asked, so those that got nothing go first.
        ours.sort_by_key(|it| it.served_by);
        let ask = |cursor: &mut Cursor| {
            cursor.asked = Some(ticket);
            cursor.want()
        };
        let wants = ours.into_iter().map(ask).collect();
        Errand::Fetch(Trip::new(ticket, address, wants))
    }

    /// Returns whether there is anything new in the inbox.
    pub(super) fn fetched(&mut self, trip: &Trip<Want>, hauls: Vec<Haul>, now: Instant) -> bool {
        self.end_wait(trip.ticket);
        let before = self.inbox.len();
        for haul in hauls {
            let partition = &trip.wants[haul.served.index].partition;
            let lease = now + self.settings.replica_lease;
            let is_elsewhere = |broker: &i32| self.brokers.get(broker) != Some(&trip.address);
            let replica = haul.served.replica.filter(is_elsewhere);
            let replica = replica.filter(|_| haul.served.error == 0);
            let is_known = replica.is_some_and(|broker| self.brokers.contains_key(&broker));
            self.answer(partition, trip.ticket, now, |cursor, items| match replica {
                Some(broker) if is_known => {
                    tracing::debug!(%partition, broker, "reading from a preferred replica");
                    cursor.follow_replica(broker, lease);
                    Ok(())
                }
                Some(_) => Err(Failure::new(
                    Code::Other,
                    "its preferred replica is unknown",
                )),
                None => {
                    if haul.checked.next.is_some() {
                        cursor.served_by = trip.ticket;
                    }
                    cursor.fetched(haul, items)
                }
            });
        }
        // A broker that throttles leaves partitions out.
        for want in &trip.wants {
            self.answer(&want.partition, trip.ticket, now, |_, _| Ok(()));
        }
        self.inbox.len() > before
    }

    pub(super) fn found(
        &mut self,
        trip: &Trip<(Want, Edge)>,
        edges: Vec<Option<Result<Position, i16>>>,
        now: Instant,
    ) {
        self.end_wait(trip.ticket);
        for ((Want { partition, .. }, _), edge) in trip.wants.iter().zip(edges) {
            self.answer(partition, trip.ticket, now, |cursor, items| {
                let edge = edge.transpose().map_err(broker_error)?;
                let edge = edge.filter(|edge| edge.offset >= 0);
                let edge = edge.ok_or_else(|| Failure::new(Code::Other, "it has no offset"))?;
                if let Some((from, to)) = cursor.found(edge, items) {
                    let what = "the offset is out of range: following `auto.offset.reset`";
                    tracing::warn!(%partition, from, to, "{what}");
                }
                Ok(())
            });
        }
    }

    fn end_wait(&mut self, ticket: Ticket) {
        self.unanswered.retain(|_, (it, _)| *it != ticket);
    }

    fn answer(
        &mut self,
        partition: &PartitionId,
        ticket: Ticket,
        now: Instant,
        apply: impl FnOnce(&mut Cursor, &mut Vec<Item>) -> Result<(), Failure>,
    ) {
        let Some(cursor) = self.cursors.get_mut(partition) else {
            return;
        };
        if cursor.asked.take_if(|it| *it == ticket).is_none() {
            return;
        }
        let mut items = Vec::new();
        if let Err(failure) = apply(cursor, &mut items) {
            cursor.back_off(failure, now, now + self.settings.error_backoff);
            self.wants_metadata = true;
        }
        for item in items {
            self.in_inbox = self.in_inbox + item.load();
            self.inbox.push((partition.clone(), item));
        }
    }

    /// A request has had no answer. Its partitions are asked for at `again`, or of a new leader.
    pub(super) fn missed(
        &mut self,
        ticket: Ticket,
        failure: &Failure,
        now: Instant,
        again: Instant,
    ) {
        self.end_wait(ticket);
        let was_asked = |cursor: &&mut Cursor| cursor.asked == Some(ticket);
        for cursor in self.cursors.values_mut().filter(was_asked) {
            cursor.back_off(failure.clone(), now, again);
            self.wants_metadata = true;
        }
    }

    pub(super) fn connected(&mut self, address: &Address) {
        self.first_refusals = None;
        self.failed_at.remove(address);
    }

    pub(super) fn disconnected(&mut self, address: &Address, failure: &Failure, now: Instant) {
        self.failed_at.insert(address.clone(), now);
        match (failure.code, &mut self.first_refusals) {
            (Code::Uncovered | Code::MessageSizeTooLarge, _) => self.alarms.push(failure.clone()),
            (_, Some(count)) if failure.is_refusal() => {
                *count += 1;
                if *count == MAX_FIRST_REFUSALS {
                    self.alarms
                        .push(Failure::new(Code::Uncovered, &failure.text));
                }
            }
            _ => {}
        }
    }

    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        let mut topics: Vec<_> = self.cursors.keys().map(|it| it.topic.clone()).collect();
        topics.dedup();
        topics
    }

    /// Whom the scout may ask.
    pub(super) fn addresses(&self) -> BTreeSet<Address> {
        let with_bootstrap = self.settings.rebootstraps || self.brokers.is_empty();
        let bootstrap = self.settings.bootstrap.iter().filter(|_| with_bootstrap);
        self.brokers.values().chain(bootstrap).cloned().collect()
    }

    pub(super) fn learn(&mut self, metadata: Result<Metadata, Failure>, now: Instant) {
        let metadata = metadata.map(|mut found| {
            for topic in found.topics.values_mut() {
                let leaders = &mut topic.leaders;
                leaders.retain(|_, leader| found.brokers.contains_key(&leader.broker));
            }
            // One that is behind may not know of a broker that serves us well.
            let mut used = self.brokers_in_use();
            used.extend(self.cursors.values().filter_map(Cursor::leader));
            self.brokers.retain(|broker, _| used.contains(broker));
            self.brokers.extend(found.brokers);
            self.former.clear();
            found.topics
        });
        for cursor in self.cursors.values_mut() {
            let topics = metadata.as_ref();
            let learnt = match topics.map(|topics| topics.get(&*cursor.partition.topic)) {
                Ok(Some(topic)) => cursor.learn(topic, now),
                // It was sought after the question was asked.
                Ok(None) => Ok(()),
                Err(failure) => Err(failure.clone()),
            };
            if let Err(failure) = learnt
                && (cursor.broker().is_none() || cursor.trouble.is_some())
            {
                cursor.suffer(failure, now);
                self.wants_metadata = true;
            }
        }
        let addresses = self.addresses();
        self.failed_at
            .retain(|address, _| addresses.contains(address));
    }

    pub(super) fn brokers_in_use(&self) -> BTreeSet<i32> {
        self.cursors.values().filter_map(Cursor::broker).collect()
    }

    /// Whether a partition is waiting for a broker, and not for room.
    pub(super) fn is_stalled(&self, now: Instant) -> bool {
        let wanted = self.cursors.values().filter(|it| !it.is_paused);
        let mut troubles = wanted.filter_map(|cursor| cursor.trouble.as_ref());
        !self.is_full() && troubles.any(|trouble| trouble.has_lasted(now))
    }

    /// To be called often. Gives what should now be said of partitions that cannot be fetched, and
    /// whether the other threads have anything new to do.
    pub(super) fn watch(&mut self, now: Instant) -> (Vec<(PartitionId, Failure)>, bool) {
        let (mut reports, mut has_changed) = (Vec::new(), false);
        let (patience, is_full) = (self.settings.limits.wait + OVERDUE_AFTER, self.is_full());
        for cursor in self.cursors.values_mut() {
            let broker = cursor.broker();
            cursor.end_lease_by(now);
            has_changed |= cursor.broker() != broker;
            if let Some(broker) = broker
                && let Some((_, asked_at)) = self.unanswered.get(&broker)
                && let Some(address) = self.brokers.get(&broker)
                && *asked_at + patience <= now
            {
                let text = format!("broker {address} does not answer");
                cursor.suffer(Failure::new(Code::Other, text), now);
                self.failed_at.insert(address.clone(), now);
                (self.wants_metadata, has_changed) = (true, true);
            }
            let refusal = cursor.trouble.as_mut().and_then(Trouble::lasting_refusal);
            let refusal = refusal.filter(|_| !cursor.is_paused && !is_full);
            self.alarms
                .extend(refusal.map(|it| Failure::new(Code::Uncovered, it.text)));
            let report = cursor.trouble.as_mut().and_then(|it| it.report(now));
            reports.extend(report.map(|failure| (cursor.partition.clone(), failure)));
        }
        (reports, has_changed)
    }
}

impl<W> Trip<W> {
    fn new(ticket: Ticket, address: Address, wants: Vec<W>) -> Self {
        Self {
            ticket,
            address,
            wants,
        }
    }
}
