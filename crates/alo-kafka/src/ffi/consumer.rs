use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaType;

use super::client::Topic;
use super::list::{List, c_name};
use super::queue::Queue;
use super::{Client, Code, Event, Failure, Position, owned, slice};
use crate::background::Doorbell;

/// A member of a group, for one thread.
///
/// Records go to a queue of their own. Leaving that unread pushes back on the fetcher, while
/// polling the events keeps the membership alive.
pub(crate) struct Consumer {
    records: Queue,
    events: Queue,
    /// Those with settings of their own.
    topics: Vec<Topic>,
    client: Arc<Client>,
}

impl Consumer {
    pub(crate) fn new(config: &ClientConfig, doorbell: &Arc<Doorbell>) -> Result<Self, Failure> {
        let client = Client::new(config, RDKafkaType::RD_KAFKA_CONSUMER)?;
        // SAFETY: the client is live.
        Failure::check(unsafe { rd::rd_kafka_poll_set_consumer(client.ptr()) } as i32)?;
        Ok(Self {
            records: Queue::new(&client, rd::rd_kafka_queue_new, doorbell)?,
            events: Queue::new(&client, rd::rd_kafka_queue_get_consumer, doorbell)?,
            topics: Vec::new(),
            client,
        })
    }

    /// Gives one topic `auto.offset.reset=earliest`. Call it before any other use of the topic.
    pub(crate) fn reset_to_earliest(&mut self, topic: &str) -> Result<(), Failure> {
        let setting = Some((c"auto.offset.reset", c"earliest"));
        self.topics.push(Topic::with(&self.client, topic, setting)?);
        Ok(())
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    pub(crate) fn next_event(&self) -> Option<Event> {
        self.events.poll().map(|event| event.decode())
    }

    /// Replaces the subscription. With no topics, the member leaves the group.
    pub(crate) fn subscribe(&self, topics: &[String]) -> Result<(), Failure> {
        let any = |topic: &String| Position::new(topic, -1, Position::NO_OFFSET);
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
    pub(crate) fn is_cooperative(&self) -> bool {
        // SAFETY: the client is live, and the answer is null or a static string.
        unsafe { owned(rd::rd_kafka_rebalance_protocol(self.client.ptr())) == "COOPERATIVE" }
    }

    /// Whether the group has taken this member in, with or without partitions.
    pub(crate) fn has_joined(&self) -> bool {
        // SAFETY: the client is live. The answer is null or ours, and is destroyed after its use.
        unsafe {
            let group = rd::rd_kafka_consumer_group_metadata(self.client.ptr());
            if group.is_null() {
                return false;
            }
            let generation = rd::rd_kafka_consumer_group_metadata_generation_id(group);
            rd::rd_kafka_consumer_group_metadata_destroy(group);
            generation > 0
        }
    }

    /// Whether the group has given this member's partitions to others without asking.
    pub(crate) fn assignment_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_assignment_lost(self.client.ptr()) != 0 }
    }

    /// Answers [`Event::Assign`].
    pub(crate) fn assign(&self, starts: &[Position]) -> Result<(), Failure> {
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
        // SAFETY: the client and the list are live, and the error object is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(rd::rd_kafka_incremental_assign(client, list.0)),
                false => Failure::check(rd::rd_kafka_assign(client, list.0) as i32),
            }
        }
    }

    /// Answers [`Event::Revoke`].
    pub(crate) fn unassign(&self, partitions: &[Position]) -> Result<(), Failure> {
        let (client, list) = (self.client.ptr(), List::new(partitions)?);
        // SAFETY: the client and the list are live, and the error object is ours.
        unsafe {
            match self.is_cooperative() {
                true => Failure::take(rd::rd_kafka_incremental_unassign(client, list.0)),
                false => Failure::check(rd::rd_kafka_assign(client, ptr::null()) as i32),
            }
        }
    }

    /// Does not block. Success and failure both come as [`Event::Committed`].
    pub(crate) fn commit(&self, offsets: &[Position]) -> Result<(), Failure> {
        let (client, list) = (self.client.ptr(), List::new(offsets)?);
        // SAFETY: the client, the list and the queue are live.
        let code = unsafe {
            rd::rd_kafka_commit_queue(client, list.0, self.events.ptr(), None, ptr::null_mut())
        };
        Failure::check(code as i32)
    }

    /// No record fetched before this call is returned after it.
    pub(crate) fn seek(&self, to: Position) -> Result<(), Failure> {
        let list = List::new(&[to])?;
        // SAFETY: the client and the list are live, and the error object is ours. The wait is for
        // the client's own thread, not for a broker.
        unsafe { Failure::take(rd::rd_kafka_seek_partitions(self.client.ptr(), list.0, -1)) }?;
        list.answers().map(drop)
    }

    /// Pausing throws the partition's prefetched records away, and outlasts its assignment.
    pub(crate) fn set_paused(&self, partition: Position, paused: bool) -> Result<(), Failure> {
        let list = List::new(&[partition])?;
        // SAFETY: the client and the list are live.
        Failure::check(unsafe {
            match paused {
                true => rd::rd_kafka_pause_partitions(self.client.ptr(), list.0),
                false => rd::rd_kafka_resume_partitions(self.client.ptr(), list.0),
            }
        } as i32)
    }

    /// Starts to leave the group. Serve the events until [`is_closed`](Self::is_closed).
    pub(crate) fn close(&self) -> Result<(), Failure> {
        let (client, events) = (self.client.ptr(), self.events.ptr());
        // SAFETY: the client and the queue are live, and the error object is ours.
        unsafe { Failure::take(rd::rd_kafka_consumer_close_queue(client, events)) }
    }

    pub(crate) fn is_closed(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_consumer_closed(self.client.ptr()) != 0 }
    }

    /// Up to `max` of the records that are here now. Each pins its whole fetch buffer, so copy them.
    pub(crate) fn read(&self, max: usize) -> Vec<Fetched<'_>> {
        let mut fetched = Vec::<Fetched<'_>>::with_capacity(max);
        // SAFETY: `Fetched` is a transparent message pointer, there is room for `max` of them, and
        // the call fills in as many as it returns. `Consumer` is not `Sync`, so no two calls overlap.
        unsafe {
            let room = fetched.as_mut_ptr().cast();
            let count = rd::rd_kafka_consume_batch_queue(self.records.ptr(), 0, room, max);
            fetched.set_len(usize::try_from(count).unwrap_or(0));
        }
        fetched
    }
}

/// A record, the end of a partition, or an error in reading one.
#[repr(transparent)]
pub(crate) struct Fetched<'a>(NonNull<rd::rd_kafka_message_t>, PhantomData<&'a Consumer>);

impl Fetched<'_> {
    fn ptr(&self) -> *mut rd::rd_kafka_message_t {
        self.0.as_ptr()
    }

    /// [`Code::PartitionEOF`] marks the end of a partition, at [`offset`](Self::offset).
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Failure> {
        // SAFETY: the message is live. For an error, its payload is the text.
        unsafe { Failure::check_field(&raw const (*self.ptr()).err) }.map_err(|failure| {
            failure.because(String::from_utf8_lossy(self.payload().unwrap_or_default()).into())
        })
    }

    /// Whether both are records, from one partition under one leader.
    #[inline]
    pub(crate) fn continues(&self, first: &Self) -> bool {
        let (this, that) = (self.ptr(), first.ptr());
        // SAFETY: both messages are live.
        unsafe {
            (&raw const (*this).err).cast::<i32>().read() == 0
                && (&raw const (*that).err).cast::<i32>().read() == 0
                && ((*this).rkt, (*this).partition) == ((*that).rkt, (*that).partition)
                && self.epoch() == first.epoch()
        }
    }

    pub(crate) fn topic(&self) -> &str {
        // SAFETY: the message is live, and holds a reference to its topic, which owns the name.
        let name = unsafe {
            let topic = (*self.ptr()).rkt;
            (!topic.is_null()).then(|| CStr::from_ptr(rd::rd_kafka_topic_name(topic)))
        };
        name.and_then(|name| name.to_str().ok()).unwrap_or_default()
    }

    pub(crate) fn partition(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { (*self.ptr()).partition }
    }

    #[inline]
    pub(crate) fn offset(&self) -> i64 {
        // SAFETY: the message is live.
        unsafe { (*self.ptr()).offset }
    }

    #[inline]
    pub(crate) fn epoch(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { rd::rd_kafka_message_leader_epoch(self.ptr()) }
    }

    /// Milliseconds since 1970, or -1.
    #[inline]
    pub(crate) fn timestamp(&self) -> i64 {
        // SAFETY: the message is live; the timestamp's type is optional.
        unsafe { rd::rd_kafka_message_timestamp(self.ptr(), ptr::null_mut()) }
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message is live, and keeps these bytes alive.
        unsafe { slice((*self.ptr()).key.cast(), (*self.ptr()).key_len) }
    }

    #[inline]
    pub(crate) fn payload(&self) -> Option<&[u8]> {
        // SAFETY: the message is live, and keeps these bytes alive.
        unsafe { slice((*self.ptr()).payload.cast(), (*self.ptr()).len) }
    }

    /// Headers that cannot be parsed count as none.
    #[inline]
    pub(crate) fn for_each_header(&self, mut each: impl FnMut(&[u8], Option<&[u8]>)) {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is live and owns its headers, which own their names and values.
        // These functions return only the client's own error codes.
        unsafe {
            if rd::rd_kafka_message_headers(self.ptr(), &mut headers) as i32 != 0 {
                return;
            }
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            for index in 0.. {
                if rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len)
                    as i32
                    != 0
                {
                    return;
                }
                each(CStr::from_ptr(name).to_bytes(), slice(value.cast(), len));
            }
        }
    }
}

impl Drop for Fetched<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and it cannot outlive the consumer that it borrows.
        unsafe { rd::rd_kafka_message_destroy(self.ptr()) }
    }
}
