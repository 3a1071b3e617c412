use std::cell::RefCell;
use std::ptr;
use std::sync::Arc;

use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaType;

use super::client::{Client, Topic};
use super::list::{Element, List, c_name};
use super::message::Message;
use super::owned;
use super::queue::{Notice, Queue};
use crate::background::Doorbell;
use crate::client::{Code, Failure, Identity};
use crate::config::ClientConfig;

/// A member of a group, for one thread.
///
/// Records go to a queue of their own. Leaving that unread pushes back on the fetcher, while
/// polling the events keeps the membership alive.
///
/// With no `group.id` it only reads what it is assigned, and never looks for a coordinator.
pub(super) struct RawConsumer {
    records: Queue,
    events: Queue,
    /// Those with settings of their own.
    topics: Vec<Topic>,
    /// With no group, the partitions that it has begun on.
    started: Option<RefCell<Vec<(Topic, i32)>>>,
    client: Arc<Client>,
}

impl RawConsumer {
    pub(super) fn new(config: &ClientConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        let client = Client::new(config, RDKafkaType::RD_KAFKA_CONSUMER)?;
        let has_group = config.get("group.id").is_some();
        let events = if has_group {
            // SAFETY: the client is live.
            Failure::check(unsafe { rd::rd_kafka_poll_set_consumer(client.ptr()) } as i32)?;
            rd::rd_kafka_queue_get_consumer
        } else {
            rd::rd_kafka_queue_get_main
        };
        Ok(Self {
            records: Queue::new(&client, rd::rd_kafka_queue_new, doorbell)?,
            events: Queue::new(&client, events, doorbell)?,
            topics: Vec::new(),
            started: (!has_group).then(RefCell::default),
            client,
        })
    }

    /// Gives one topic `auto.offset.reset=earliest`. Call it before any other use of the topic.
    pub(super) fn reset_to_earliest(&mut self, topic: &str) -> Result<(), Failure> {
        let setting = Some((c"auto.offset.reset", c"earliest"));
        self.topics.push(Topic::with(&self.client, topic, setting)?);
        Ok(())
    }

    pub(super) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub(super) fn next_notice(&self) -> Option<Notice> {
        self.events.poll().map(|event| event.decode())
    }

    /// Replaces the subscription. With no topics, the member leaves the group.
    pub(super) fn subscribe(&self, topics: &[Arc<str>]) -> Result<(), Failure> {
        let any = |topic: &Arc<str>| Element::new(topic, -1, Element::NO_OFFSET);
        let list = List::new(&topics.iter().map(any).collect::<Vec<_>>())?;
        // SAFETY: the client and the list are live.
        Failure::check(unsafe {
            match topics.is_empty() {
                true => rd::rd_kafka_unsubscribe(self.client.ptr()),
                false => rd::rd_kafka_subscribe(self.client.ptr(), list.0),
            }
        } as i32)
    }

    /// Whether a rebalance names only the partitions that change hands.
    pub(super) fn is_cooperative(&self) -> bool {
        // SAFETY: the client is live, and the answer is null or a static string.
        unsafe { owned(rd::rd_kafka_rebalance_protocol(self.client.ptr())) == "COOPERATIVE" }
    }

    /// `Some` once the group has taken this member in, with or without partitions.
    pub(super) fn identity(&self) -> Option<Identity> {
        // SAFETY: the client is live. The answer is null or ours, and is destroyed after its texts
        // have been copied.
        unsafe {
            let group = rd::rd_kafka_consumer_group_metadata(self.client.ptr());
            if group.is_null() {
                return None;
            }
            let instance = rd::rd_kafka_consumer_group_metadata_group_instance_id(group);
            let identity = Identity {
                group: owned(rd::rd_kafka_consumer_group_metadata_group_id(group)),
                generation: rd::rd_kafka_consumer_group_metadata_generation_id(group),
                member: owned(rd::rd_kafka_consumer_group_metadata_member_id(group)),
                instance: (!instance.is_null()).then(|| owned(instance)),
            };
            rd::rd_kafka_consumer_group_metadata_destroy(group);
            (identity.generation > 0).then_some(identity)
        }
    }

    /// Whether the group has given this member's partitions to others without asking.
    pub(super) fn assignment_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    /// Answers [`Notice::Assign`], or with no group adds to what it has. The partitions in `paused`
    /// fetch nothing until they are resumed.
    pub(super) fn assign(&self, starts: &[Element], paused: &[Element]) -> Result<(), Failure> {
        let (client, list) = (self.client.ptr(), List::new(starts)?);
        for start in starts {
            let topic = c_name(&start.topic)?;
            // SAFETY: the client and our queue are live, and the handle is ours to destroy. A
            // revoke undoes the forwarding, so it is set for each assignment.
            unsafe {
                let own = rd::rd_kafka_queue_get_partition(client, topic.as_ptr(), start.partition);
                if own.is_null() {
                    return Err(Failure::new(Code::UnknownPartition, "no such partition"));
                }
                rd::rd_kafka_queue_forward(own, self.records.ptr());
                rd::rd_kafka_queue_destroy(own);
            }
        }
        self.set_paused(paused, true)?;
        if let Some(started) = &self.started {
            for start in starts {
                let topic = self.start(start)?;
                started.borrow_mut().push((topic, start.partition));
            }
            return Ok(());
        }
        // SAFETY: the client and the list are live, and the error object is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(rd::rd_kafka_incremental_assign(client, list.0)),
                false => Failure::check(rd::rd_kafka_assign(client, list.0) as i32),
            }
        }
    }

    /// The client's `assign` needs a group, whose coordinator it would ask for again and again.
    fn start(&self, at: &Element) -> Result<Topic, Failure> {
        let (topic, records) = (Topic::new(&self.client, &at.topic)?, self.records.ptr());
        // SAFETY: the topic and the queue are live, and the drop stops the partition.
        match unsafe {
            rd::rd_kafka_consume_start_queue(topic.ptr(), at.partition, at.offset, records)
        } {
            0 => Ok(topic),
            _ => Err(Failure::new(Code::UnknownPartition, "no such partition")),
        }
    }

    /// Answers [`Notice::Revoke`].
    pub(super) fn unassign(&self, partitions: &[Element]) -> Result<(), Failure> {
        let (client, list) = (self.client.ptr(), List::new(partitions)?);
        // SAFETY: the client and the list are live, and the error object is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(rd::rd_kafka_incremental_unassign(client, list.0)),
                false => Failure::check(rd::rd_kafka_assign(client, ptr::null()) as i32),
            }
        }
    }

    /// Does not block. Success and failure both come as [`Notice::Committed`].
    pub(super) fn commit(&self, offsets: &[Element]) -> Result<(), Failure> {
        let (client, list) = (self.client.ptr(), List::new(offsets)?);
        // SAFETY: the client, the list and the queue are live.
        let code = unsafe {
            rd::rd_kafka_commit_queue(client, list.0, self.events.ptr(), None, ptr::null_mut())
        };
        Failure::check(code as i32)
    }

    /// No record fetched before this call is returned after it.
    pub(super) fn seek(&self, to: Element) -> Result<(), Failure> {
        let list = List::new(&[to])?;
        // SAFETY: the client and the list are live, and the error object is ours. The wait is for
        // the client's own thread, not for a broker.
        unsafe { Failure::take(rd::rd_kafka_seek_partitions(self.client.ptr(), list.0, -1)) }?;
        list.answers().map(drop)
    }

    /// The place after the last record or transaction marker that [`read`](Self::read) has passed,
    /// unless there has been a seek since, be it one of the client's own.
    pub(super) fn position(&self, of: Element) -> Option<Element> {
        let list = List::new(&[of]).ok()?;
        // SAFETY: the client and the list are live.
        unsafe { rd::rd_kafka_position(self.client.ptr(), list.0) };
        list.answers().ok()?.pop().filter(|found| found.offset >= 0)
    }

    /// Pausing throws the partition's prefetched records away, and outlasts its assignment.
    pub(super) fn set_paused(&self, partitions: &[Element], paused: bool) -> Result<(), Failure> {
        if partitions.is_empty() {
            return Ok(());
        }
        let list = List::new(partitions)?;
        // SAFETY: the client and the list are live.
        Failure::check(unsafe {
            match paused {
                true => rd::rd_kafka_pause_partitions(self.client.ptr(), list.0),
                false => rd::rd_kafka_resume_partitions(self.client.ptr(), list.0),
            }
        } as i32)
    }

    /// Starts to leave the group. Serve the events until [`is_closed`](Self::is_closed). From now
    /// on, any call that waits for the group [may never return](super::farewell).
    pub(super) fn close(&self) -> Result<(), Failure> {
        let (client, events) = (self.client.ptr(), self.events.ptr());
        // SAFETY: the client and the queue are live, and the error object is ours.
        unsafe { Failure::take(rd::rd_kafka_consumer_close_queue(client, events)) }
    }

    pub(super) fn is_closed(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_consumer_closed(self.client.ptr()) != 0 }
    }

    /// Up to `max` of the records that are here now. Each pins its whole fetch buffer, so copy them.
    pub(super) fn read(&self, max: usize) -> Vec<Message<'_>> {
        let mut fetched = Vec::<Message<'_>>::with_capacity(max);
        // SAFETY: `Message` is a transparent message pointer, there is room for `max` of them, and
        // the call fills in as many as it returns. `RawConsumer` is not `Sync`, so no two calls overlap.
        unsafe {
            let room = fetched.as_mut_ptr().cast();
            let count = rd::rd_kafka_consume_batch_queue(self.records.ptr(), 0, room, max);
            fetched.set_len(usize::try_from(count).unwrap_or(0));
        }
        fetched
    }
}

impl Drop for RawConsumer {
    fn drop(&mut self) {
        for (topic, partition) in self.started.take().unwrap_or_default().into_inner() {
            // SAFETY: the topic is live. The wait is for the client's own thread, not for a broker.
            unsafe { rd::rd_kafka_consume_stop(topic.ptr(), partition) };
        }
    }
}
