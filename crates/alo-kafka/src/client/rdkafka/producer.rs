mod destination;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::bindings::{self as rd, rd_kafka_vtype_t::*};
use rdkafka::types::{RDKafkaRespErr, RDKafkaType};

use self::destination::Destination;
use self::tokens::Tokens;
use super::client::Client;
use super::queue::{Notice, Queue};
use super::{millis, owned};
use crate::Receipt;
use crate::background::Doorbell;
use crate::client::{Code, Failure};
use crate::config::ClientConfig;

/// The flag that has the client copy a payload. It always copies a key.
const COPY: i32 = 0x2;
/// Leaves the choice to the partitioner.
const ANY_PARTITION: i32 = -1;

/// With fewer records for each partition, sorting them costs more than it saves.
const WORTH_SORTING: usize = 4;

/// A record's key and payload.
type Parts<'a> = [Option<&'a [u8]>; 2];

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

/// What the client's queue takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) records: u64,
    /// The client itself counts only payloads against it.
    pub(crate) bytes: u64,
    /// A key and a payload that have no more bytes than this are never too large for the client.
    pub(crate) record_bytes: usize,
}

impl Limits {
    fn of(setting: impl Fn(&str) -> Result<String, Failure>) -> Result<Self, Failure> {
        /// More than the framing that the client adds to a record's size.
        const FRAMING: u64 = 100;
        let number = |key| {
            let number = setting(key)?.parse::<u64>();
            number.map_err(|_| Failure::new(Code::Other, format!("`{key}` is not a number")))
        };
        Ok(Self {
            records: match number("queue.buffering.max.messages")? {
                0 => u64::MAX,
                records => records,
            },
            bytes: number("queue.buffering.max.kbytes")? * 1024,
            record_bytes: number("message.max.bytes")?.saturating_sub(FRAMING) as usize,
        })
    }
}

/// The side of a producer that hears what became of each record, with the `T` sent along with it.
pub(crate) struct Producer<T> {
    events: Queue,
    client: Arc<Client>,
    tokens: Arc<Mutex<Tokens<T>>>,
}

/// The side of a producer that sends.
pub(crate) struct Sender<T> {
    /// The topic used last, which saves hashing its name for each record.
    last: Option<(String, Arc<Destination>)>,
    topics: HashMap<String, Arc<Destination>>,
    client: Arc<Client>,
    tokens: Arc<Mutex<Tokens<T>>>,
    hashes_as_java: bool,
    pub(crate) limits: Limits,
}

impl<T: Send> Producer<T> {
    pub(crate) fn new(
        config: &ClientConfig,
        doorbell: &Arc<Doorbell>,
    ) -> Result<(Self, Sender<T>), Failure> {
        let client = Client::new(config, RDKafkaType::RD_KAFKA_PRODUCER)?;
        let tokens = Arc::new(Mutex::new(Tokens::new()));
        let unreadable = |_| Failure::new(Code::Other, "the client does not give its settings");
        let settings = config.create_native_config().map_err(unreadable)?;
        let setting = |key: &str| settings.get(key).map_err(unreadable);
        let sender = Sender {
            last: None,
            topics: HashMap::new(),
            client: Arc::clone(&client),
            tokens: Arc::clone(&tokens),
            hashes_as_java: setting("partitioner").is_ok_and(|name| name == "murmur2_random"),
            limits: Limits::of(setting)?,
        };
        let producer = Self {
            events: Queue::new(&client, rd::rd_kafka_queue_get_main, doorbell)?,
            client,
            tokens,
        };
        Ok((producer, sender))
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// As [`next_report`](Self::next_report), without the receipts.
    pub(crate) fn next_event(
        &self,
        mut report: impl FnMut(T, Result<(), Refusal>),
    ) -> Option<Notice> {
        self.next_report(|token, result| report(token, result.map(drop)))
    }

    /// The next event. A batch of delivery reports goes to `report`, and is returned as
    /// [`Notice::Other`]. By then its records have left the client's queue.
    pub(crate) fn next_report(
        &self,
        mut report: impl FnMut(T, Result<Receipt, Refusal>),
    ) -> Option<Notice> {
        let event = self.events.poll()?;
        if event.kind() != rd::RD_KAFKA_EVENT_DR {
            return Some(event.decode());
        }
        // SAFETY: the event is live.
        let batch = unsafe { rd::rd_kafka_event_message_count(event.ptr()) };
        let (mut opaques, mut refusals) = (Vec::with_capacity(batch), Vec::new());
        let mut receipts = Vec::with_capacity(batch);
        // The client counts on from a batch's first offset, even if that is its mark for "unknown".
        let mut has_offsets = true;
        // SAFETY: the event is live, and owns its messages and their topic until it is dropped.
        unsafe {
            while let message = rd::rd_kafka_event_message_next(event.ptr())
                && !message.is_null()
            {
                if let Err(failure) = Failure::check_field(&raw const (*message).err) {
                    let topic = owned(rd::rd_kafka_topic_name((*message).rkt));
                    refusals.push((
                        opaques.len(),
                        Refusal {
                            failure,
                            topic,
                            batch,
                        },
                    ));
                }
                opaques.push((*message)._private);
                has_offsets &= (*message).offset >= 0;
                let timestamp = rd::rd_kafka_message_timestamp(message, ptr::null_mut());
                receipts.push(Receipt::new(
                    (*message).partition,
                    if has_offsets { (*message).offset } else { -1 },
                    (timestamp >= 0).then_some(timestamp),
                ));
            }
        }
        drop(event);
        // A report may take any time, so none is made under the lock.
        let mut lent = self.tokens.lock();
        let tokens: Vec<_> = opaques
            .into_iter()
            .map(|opaque| lent.reclaim(opaque))
            .collect();
        drop(lent);
        let mut refusals = refusals.into_iter().peekable();
        for (index, (token, receipt)) in tokens.into_iter().zip(receipts).enumerate() {
            let refusal = refusals.next_if(|(refused, _)| *refused == index);
            report(
                token,
                refusal.map_or(Ok(receipt), |(_, refusal)| Err(refusal)),
            );
        }
        Some(Notice::Other)
    }

    /// Has the client send without lingering, for `time` or until its queue is empty.
    pub(crate) fn hurry(&self, time: Duration) {
        // SAFETY: the client is live. Its reports are events, so this serves none, and it returns
        // only the client's own codes.
        unsafe { rd::rd_kafka_flush(self.client.ptr(), millis(time)) };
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

        let topic = match self.topic(record.topic) {
            Ok(topic) => topic.ptr(),
            Err(failure) => return Err((failure, token)),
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
        let token = self.tokens.lock().lend(token);
        let (i32_, i64_) = (
            record.partition.unwrap_or(ANY_PARTITION),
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
            argument(RD_KAFKA_VTYPE_OPAQUE, Value { ptr: token }),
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
                (failure, self.tokens.lock().reclaim(token))
            })
        }
    }

    /// Sends keys and payloads, each with its token, to where the partitioner would put them, and in
    /// order within each partition. A token goes to `refuse` if its record was not queued, and later
    /// records are sent all the same: the caller sees to it that the queue has room.
    ///
    /// The client allocates each record as it comes, and then walks each partition's list of them
    /// five times. Sorted by partition, a list lies together in memory, and those walks hit the cache.
    pub(crate) fn send_many(
        &mut self,
        topic: &str,
        records: &[Parts<'_>],
        tokens: impl Iterator<Item = T>,
        mut refuse: impl FnMut(Failure, T),
    ) {
        let topic = match self.topic(topic) {
            Ok(topic) => Arc::clone(topic),
            Err(failure) => return tokens.for_each(|token| refuse(failure.clone(), token)),
        };
        let (count, has_keys) = (records.len(), records.iter().all(|[key, _]| key.is_some()));
        let mut records = records.iter().zip(tokens);
        let mut placement = None;
        if has_keys && count > WORTH_SORTING {
            let first = records.next().into_iter();
            placement = topic.observe(|| self.enqueue(&topic, ANY_PARTITION, first, &mut refuse));
        }
        let Some(placement) = placement.filter(|p| count >= WORTH_SORTING * p.partitions()) else {
            return self.enqueue(&topic, ANY_PARTITION, records, &mut refuse);
        };
        let share = || Vec::with_capacity(count / placement.partitions() * 3 / 2);
        let mut sorted: Vec<_> = (0..placement.partitions()).map(|_| share()).collect();
        for (record @ [key, _], token) in records {
            sorted[placement.of(key.unwrap_or_default())].push((record, token));
        }
        for (partition, records) in (0..).zip(sorted) {
            self.enqueue(&topic, partition, records.into_iter(), &mut refuse);
        }
    }

    fn enqueue<'a>(
        &self,
        topic: &Destination,
        partition: i32,
        records: impl Iterator<Item = (&'a Parts<'a>, T)>,
        refuse: &mut impl FnMut(Failure, T),
    ) {
        let mut lent = self.tokens.lock();
        let message = |([key, payload], token): (&Parts<'_>, T)| {
            let ((key, key_len), (payload, len)) = (parts(*key), parts(*payload));
            rd::rd_kafka_message_t {
                err: RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR,
                rkt: ptr::null_mut(),
                partition,
                payload,
                len,
                key,
                key_len,
                offset: 0,
                _private: lent.lend(token),
            }
        };
        let mut messages: Vec<_> = records.map(message).collect();
        drop(lent);
        let count = i32::try_from(messages.len()).expect("so many would not fit in memory");
        let first = messages.as_mut_ptr();
        // SAFETY: the topic is live, there are `count` messages, and the bytes that they point to
        // outlive the call, which copies them. It writes nothing but each message's `err`.
        let queued =
            unsafe { rd::rd_kafka_produce_batch(topic.ptr(), partition, COPY, first, count) };
        if queued == count {
            return;
        }
        for index in 0..messages.len() {
            // SAFETY: the index is in bounds. No reference to the message is made, since its `err`
            // may now be a code that the bindings' enum lacks.
            let (result, token) = unsafe {
                let message = first.add(index);
                (
                    Failure::check_field(&raw const (*message).err),
                    (*message)._private,
                )
            };
            if let Err(failure) = result {
                let token = self.tokens.lock().reclaim(token);
                refuse(failure, token);
            }
        }
    }

    /// It lives as long as `self`, which never lets go of a topic.
    #[inline]
    fn topic(&mut self, name: &str) -> Result<&Arc<Destination>, Failure> {
        let last = match self.last.take() {
            Some(last) if last.0 == name => last,
            _ => (name.to_owned(), self.look_up(name)?),
        };
        Ok(&self.last.insert(last).1)
    }

    fn look_up(&mut self, name: &str) -> Result<Arc<Destination>, Failure> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(Arc::clone(topic));
        }
        let topic = Arc::new(Destination::new(&self.client, name, self.hashes_as_java)?);
        self.topics.insert(name.to_owned(), Arc::clone(&topic));
        Ok(topic)
    }
}

/// Null for no bytes, which the client tells from empty ones.
#[inline]
fn parts(bytes: Option<&[u8]>) -> (*mut c_void, usize) {
    match bytes {
        Some(bytes) => (bytes.as_ptr().cast_mut().cast(), bytes.len()),
        None => (ptr::null_mut(), 0),
    }
}
