use std::collections::HashMap;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::bindings::{self as rd, rd_kafka_vtype_t::*};
use rdkafka::types::RDKafkaType;

use super::client::{Client, Topic};
use super::owned;
use super::queue::{Notice, Queue};
use crate::background::Doorbell;
use crate::client::Failure;

/// A record to send. It is copied before `send` returns.
pub(crate) struct Wire<'a, H> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) payload: Option<&'a [u8]>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) headers: H,
}

/// Why a record was not written.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal {
    pub(crate) failure: Failure,
    pub(crate) topic: String,
    /// How many records the report covers. A broker takes or refuses a batch as a whole.
    pub(crate) batch: usize,
}

/// The side of a producer that hears what became of each record, with the `T` sent along with it.
pub(crate) struct Producer<T> {
    events: Queue,
    client: Arc<Client>,
    tokens: PhantomData<T>,
}

/// The side of a producer that sends.
pub(crate) struct Sender<T> {
    /// The topic used last, which saves hashing its name for each record.
    last: Option<(String, Arc<Topic>)>,
    topics: HashMap<String, Arc<Topic>>,
    client: Arc<Client>,
    tokens: PhantomData<fn(T)>,
}

impl<T: Send> Producer<T> {
    pub(crate) fn new(
        config: &ClientConfig,
        doorbell: &Arc<Doorbell>,
    ) -> Result<(Self, Sender<T>), Failure> {
        let client = Client::new(config, RDKafkaType::RD_KAFKA_PRODUCER)?;
        let sender = Sender {
            last: None,
            topics: HashMap::new(),
            client: Arc::clone(&client),
            tokens: PhantomData,
        };
        let producer = Self {
            events: Queue::new(&client, rd::rd_kafka_queue_get_main, doorbell)?,
            client,
            tokens: PhantomData,
        };
        Ok((producer, sender))
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// The next event. A batch of delivery reports goes to `report`, and is returned as
    /// [`Notice::Other`].
    pub(crate) fn next_event(
        &self,
        mut report: impl FnMut(T, Result<(), Refusal>),
    ) -> Option<Notice> {
        let event = self.events.poll()?;
        if event.kind() != rd::RD_KAFKA_EVENT_DR {
            return Some(event.decode());
        }
        // SAFETY: the event is live.
        let batch = unsafe { rd::rd_kafka_event_message_count(event.ptr()) };
        loop {
            // SAFETY: the event is live and owns its messages. Each was sent by our `Sender<T>`
            // with a boxed `T` as its opaque, and is reported once.
            let (token, result) = unsafe {
                let message = rd::rd_kafka_event_message_next(event.ptr());
                if message.is_null() {
                    return Some(Notice::Other);
                }
                let result = Failure::check_field(&raw const (*message).err);
                let result = result.map_err(|failure| Refusal {
                    failure,
                    topic: owned(rd::rd_kafka_topic_name((*message).rkt)),
                    batch,
                });
                (Box::from_raw((*message)._private.cast::<T>()), result)
            };
            report(*token, result);
        }
    }

    /// Gives up on every record that is not confirmed. Their reports follow.
    pub(crate) fn purge(&self) {
        const QUEUED_AND_IN_FLIGHT_WITHOUT_WAITING: i32 = 0x1 | 0x2 | 0x4;
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_purge(self.client.ptr(), QUEUED_AND_IN_FLIGHT_WITHOUT_WAITING) };
    }
}

impl<T: Send> Sender<T> {
    /// On failure nothing was queued, and the token comes back.
    #[inline]
    pub(crate) fn send<'a>(
        &mut self,
        record: Wire<'a, impl Iterator<Item = (&'a str, Option<&'a [u8]>)>>,
        token: T,
    ) -> Result<(), (Failure, T)> {
        type Value = rd::rd_kafka_vu_s__bindgen_ty_1;
        const COPY: i32 = 0x2;

        let topic = match self.topic(record.topic) {
            Ok(topic) => topic,
            Err(failure) => return Err((failure, token)),
        };
        let parts = |bytes: Option<&[u8]>| match bytes {
            Some(bytes) => (bytes.as_ptr().cast_mut().cast::<c_void>(), bytes.len()),
            None => (ptr::null_mut(), 0),
        };
        let memory = |bytes| {
            let (ptr, size) = parts(bytes);
            let mem = rd::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size };
            Value { mem }
        };
        let mut headers: *mut rd::rd_kafka_headers_t = ptr::null_mut();
        for (name, value) in record.headers {
            let (value, len) = parts(value);
            // SAFETY: the list is live, and copies as many bytes as we say.
            unsafe {
                if headers.is_null() {
                    headers = rd::rd_kafka_headers_new(4);
                }
                let (name, name_len) = (name.as_ptr().cast(), name.len() as isize);
                rd::rd_kafka_header_add(headers, name, name_len, value, len as isize);
            }
        }
        let token = Box::into_raw(Box::new(token));
        let (i32_, i64_) = (
            record.partition.unwrap_or(-1),
            record.timestamp.unwrap_or(0),
        );
        let argument = |vtype, u| rd::rd_kafka_vu_t { vtype, u };
        let arguments = [
            argument(RD_KAFKA_VTYPE_RKT, Value { rkt: topic }),
            argument(RD_KAFKA_VTYPE_PARTITION, Value { i32_ }),
            argument(RD_KAFKA_VTYPE_MSGFLAGS, Value { i: COPY }),
            argument(RD_KAFKA_VTYPE_KEY, memory(record.key)),
            argument(RD_KAFKA_VTYPE_VALUE, memory(record.payload)),
            argument(RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_ }),
            argument(RD_KAFKA_VTYPE_OPAQUE, Value { ptr: token.cast() }),
            argument(RD_KAFKA_VTYPE_HEADERS, Value { headers }),
        ];
        // SAFETY: each argument holds the member that its type names, and the bytes are copied. On
        // success the client owns the headers and reports the token once; on failure both are ours.
        unsafe {
            let error =
                rd::rd_kafka_produceva(self.client.ptr(), arguments.as_ptr(), arguments.len());
            Failure::take(error).map_err(|failure| {
                if !headers.is_null() {
                    rd::rd_kafka_headers_destroy(headers);
                }
                (failure, *Box::from_raw(token))
            })
        }
    }

    /// The pointer is good for as long as `self`, which never lets go of a topic.
    #[inline]
    fn topic(&mut self, name: &str) -> Result<*mut rd::rd_kafka_topic_t, Failure> {
        if let Some((_, topic)) = self.last.as_ref().filter(|(last, _)| last == name) {
            return Ok(topic.ptr());
        }
        let topic = match self.topics.get(name) {
            Some(topic) => Arc::clone(topic),
            None => {
                let topic = Arc::new(Topic::new(&self.client, name)?);
                self.topics.insert(name.to_owned(), Arc::clone(&topic));
                topic
            }
        };
        Ok(self.last.insert((name.to_owned(), topic)).1.ptr())
    }
}
