//! The source's [`Consumer`]: librdkafka as the member of the group, and whichever fetcher can read.
//!
//! While ours does, librdkafka has each partition paused from the moment that it takes it. It then
//! fetches nothing, and still commits. To fall back is only to let it seek.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::native::Fetcher;
use super::rdkafka::{GroupMember, MemberConfig};
use super::{Code, Consumer, Event, Failure, Fetched, Identity, PartitionId, Request};
use crate::SYSTEM;
use crate::background::Doorbell;
use crate::config::{Config, FetcherChoice};

pub(crate) struct Hybrid<G> {
    native: Option<Fetcher>,
    pub(crate) group: G,
    events: VecDeque<Event>,
    /// What the last [`Event::Stalled`] said.
    is_stalled: bool,
    doorbell: Arc<Doorbell>,
    /// It says what is secret, and whether to fall back.
    user: Config,
}

impl Hybrid<GroupMember> {
    pub(crate) fn new(config: MemberConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        let (client, from_earliest) = (config.client.clone(), config.from_earliest.clone());
        let (user, choice) = (config.user.clone(), config.user.fetcher());
        // First, so that a bad setting is refused in librdkafka's words whoever fetches.
        let group = GroupMember::new(config, doorbell)?;
        let native = match choice {
            FetcherChoice::Librdkafka => Err("`alo.fetcher` asks for it".to_owned()),
            _ => Fetcher::new(&client, &from_earliest, doorbell)
                .map_err(|what| user.redact(&format!("the native fetcher does not cover {what}"))),
        };
        match &native {
            Ok(_) => tracing::info!("fetching natively"),
            Err(reason) if choice == FetcherChoice::Native => return Err(forced(reason)),
            Err(reason) => tracing::info!(reason, "fetching with librdkafka"),
        }
        Ok(Self::of(group, native.ok(), user, doorbell))
    }
}

impl<G> Hybrid<G> {
    pub(crate) fn of(
        group: G,
        native: Option<Fetcher>,
        user: Config,
        doorbell: &Arc<Doorbell>,
    ) -> Self {
        Self {
            native,
            group,
            events: VecDeque::new(),
            is_stalled: false,
            doorbell: Arc::clone(doorbell),
            user,
        }
    }

    fn redacted(&self, failure: Failure) -> Failure {
        Failure::new(failure.code, self.user.redact(&failure.text))
    }

    fn post(&mut self, event: Event) {
        self.events.push_back(event);
        self.doorbell.ring();
    }

    fn look_for_stall(&mut self) {
        let is_stalled = self.native.as_ref().is_some_and(Fetcher::is_stalled);
        if std::mem::replace(&mut self.is_stalled, is_stalled) != is_stalled {
            self.post(Event::Stalled(is_stalled));
        }
    }

    fn fall_back(&mut self, reason: &str) {
        let reason = self.user.redact(reason);
        if self.user.fetcher() == FetcherChoice::Native {
            self.post(Event::Error(forced(&reason)));
        } else if self.native.take().is_some() {
            tracing::warn!(reason, "fetching with librdkafka from now on");
            self.post(Event::Displaced);
            self.look_for_stall();
        }
    }

    /// One line for each cause: a broker that is down may lead hundreds of the partitions.
    fn report(&mut self, mut troubles: Vec<(PartitionId, Failure)>) {
        troubles.sort_by(|(_, a), (_, b)| a.text.cmp(&b.text));
        for alike in troubles.chunk_by(|(_, a), (_, b)| a.text == b.text) {
            let (partition, others) = (&alike[0].0, alike.len() - 1);
            let failure = self.redacted(alike[0].1.clone());
            metrics::counter!("alo_fetch_stalls_total", "system" => SYSTEM).increment(1);
            tracing::warn!(%partition, others, %failure, "cannot fetch: trying again");
            let text = format!("cannot read {partition}: {failure}");
            self.post(Event::Error(Failure { text, ..failure }));
        }
    }
}

fn forced(reason: &str) -> Failure {
    Failure::new(
        Code::Fatal,
        format!("`alo.fetcher` is `native`, but {reason}"),
    )
}

impl<G: Consumer> Consumer for Hybrid<G> {
    fn request(&mut self, mut request: Request) -> Option<Event> {
        let Some(native) = &mut self.native else {
            return self.group.request(request);
        };
        match &mut request {
            Request::Assign(starts) => starts.iter_mut().for_each(|(_, start)| *start = None),
            Request::Unassign(revoked) => {
                let revoked: HashSet<_> = revoked.iter().collect();
                native.retain(|partition| !revoked.contains(partition));
                // The machine measures only while it has partitions.
                self.look_for_stall();
            }
            Request::Seek(partition, topic, to) => {
                match topic {
                    Some(topic) => native.seek(partition, topic.uuid, *to),
                    None => self.fall_back("the cluster gives its topics no ids"),
                }
                // If librdkafka has taken over, the machine is about to hear that it must seek again.
                return Some(Event::Sought(partition.clone(), Ok(())));
            }
            Request::Pause(partition) => {
                native.pause(std::slice::from_ref(partition));
                return None;
            }
            Request::Measure(partitions) => {
                let (ends, troubles) = (native.ends(std::mem::take(partitions)), native.watch());
                self.report(troubles);
                self.look_for_stall();
                // Only errors about the topics come there, and the fetcher has its own.
                drop(self.group.read());
                return Some(Event::Ends(ends));
            }
            Request::Close | Request::Renew => {
                native.retain(|_| false);
                self.look_for_stall();
            }
            Request::Subscribe(_) | Request::Commit(_) | Request::Ask(..) => {}
        }
        self.group.request(request)
    }

    fn next_event(&mut self) -> Option<Event> {
        match self.native.as_ref().and_then(Fetcher::alarm) {
            Some(failure) if failure.code == Code::Uncovered => self.fall_back(&failure.text),
            Some(failure) => return Some(Event::Error(self.redacted(failure))),
            None => {}
        }
        let event = self.events.pop_front().or_else(|| self.group.next_event());
        // What came of them during the grace period would only be thrown away.
        if let (Some(Event::Revoke { partitions, .. }), Some(native)) = (&event, &mut self.native) {
            native.pause(partitions);
        }
        event
    }

    fn read(&mut self) -> Vec<(PartitionId, Fetched)> {
        let Some(native) = &mut self.native else {
            return self.group.read();
        };
        let mut read = native.read();
        read.retain(|(partition, fetched)| match fetched {
            Fetched::Trouble(failure) if failure.code == Code::Uncovered => {
                self.fall_back(&format!("in {partition}, {failure}"));
                false
            }
            _ => true,
        });
        read
    }

    fn identity(&self) -> Option<Identity> {
        self.group.identity()
    }
}
