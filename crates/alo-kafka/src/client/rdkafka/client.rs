use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaType;

use super::list::{Element, List, c_name};
use super::{failure, millis, oauth, owned, slice};
use crate::client::{Code, Failure};
use crate::config::ClientConfig;
use crate::sign_in::{Lease, Tokens};

/// A librdkafka instance, with the requests that block. Everything made from it holds an `Arc` of
/// it, so it is destroyed last. That waits for its threads: do not drop it on a runtime's thread.
#[derive(Debug)]
pub(crate) struct Client {
    handle: NonNull<rd::rd_kafka_t>,
    /// While it lasts, another thread gives the client each new token.
    lease: Option<Lease>,
}

// SAFETY: librdkafka's handle may be used from any number of threads.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

/// The answer to a metadata request.
struct Metadata {
    /// The broker that answered, or else one that it names.
    broker: Option<i32>,
    /// With each one's number of partitions.
    topics: Vec<(String, Result<i32, Failure>)>,
}

impl Client {
    pub(super) fn new(config: &ClientConfig, kind: RDKafkaType) -> Result<Arc<Self>, Failure> {
        let invalid = |text| Failure::new(Code::Other, text);
        let native = (config.clone().set("log.queue", "true"))
            .create_native_config()
            .map_err(|error| invalid(error.to_string()))?;
        let events = rd::RD_KAFKA_EVENT_ERROR
            | match kind {
                RDKafkaType::RD_KAFKA_PRODUCER => rd::RD_KAFKA_EVENT_DR,
                _ => rd::RD_KAFKA_EVENT_REBALANCE | rd::RD_KAFKA_EVENT_OFFSET_COMMIT,
            };
        let makes_own_tokens = oauth::makes_own_tokens(&native);
        let mut text = [0 as c_char; 512];
        // SAFETY: the configuration is live, and `text` is as long as we say.
        let client = unsafe {
            rd::rd_kafka_conf_enable_sasl_queue(native.ptr(), makes_own_tokens.into());
            rd::rd_kafka_conf_set_events(native.ptr(), events);
            rd::rd_kafka_new(kind, native.ptr(), text.as_mut_ptr(), text.len())
        };
        // SAFETY: `text` was zeroed, and the client terminates what it writes.
        let handle =
            NonNull::new(client).ok_or_else(|| invalid(unsafe { owned(text.as_ptr()) }))?;
        // On success the client owns the configuration.
        std::mem::forget(native);
        // SAFETY: the client is live; null means its main queue.
        unsafe { rd::rd_kafka_set_log_queue(client, ptr::null_mut()) };
        // SAFETY: the client's drop ends the lease first.
        let lease = (config.tokens()).map(|tokens| unsafe { oauth::supply(handle, tokens) });
        let client = Arc::new(Self { handle, lease });
        if makes_own_tokens {
            oauth::refresh_in_background(&client)?;
        }
        Ok(client)
    }

    /// Those that it signs in with.
    pub(crate) fn tokens(&self) -> Option<&Tokens> {
        self.lease.as_ref().map(Lease::tokens)
    }

    /// A client that can read a group's commits, and never joins it.
    pub(super) fn observer(config: &ClientConfig) -> Result<Arc<Self>, Failure> {
        Self::new(config, RDKafkaType::RD_KAFKA_CONSUMER)
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_t {
        self.handle.as_ptr()
    }

    /// Whether a broker answers. Gives the id of one that is likely to answer again.
    pub(crate) fn ping(&self, timeout: Duration) -> Result<Option<i32>, Failure> {
        Ok(self.metadata(false, ptr::null_mut(), timeout)?.broker)
    }

    pub(super) fn all_topics(&self, timeout: Duration) -> Result<Vec<String>, Failure> {
        let topics = self.metadata(true, ptr::null_mut(), timeout)?.topics;
        Ok(topics.into_iter().map(|(name, _)| name).collect())
    }

    /// The number of a topic's partitions.
    pub(crate) fn partitions(self: &Arc<Self>, name: &str, wait: Duration) -> Result<i32, Failure> {
        let handle = Topic::new(self, name)?;
        match self.metadata(false, handle.ptr(), wait)?.topics.pop() {
            Some((_, partitions)) => partitions,
            None => Err(Failure::new(Code::Other, "the broker left the topic out")),
        }
    }

    /// As of the last answer about metadata. Empty if the cluster has none.
    pub(super) fn cluster_id(&self) -> String {
        // SAFETY: the client is live. The answer is null, or a string for us to free.
        unsafe {
            let raw = rd::rd_kafka_clusterid(self.ptr(), 0);
            let id = owned(raw);
            rd::rd_kafka_mem_free(self.ptr(), raw.cast());
            id
        }
    }

    fn metadata(
        &self,
        all: bool,
        only: *mut rd::rd_kafka_topic_t,
        timeout: Duration,
    ) -> Result<Metadata, Failure> {
        let mut answer = ptr::null();
        // SAFETY: the client is live, and so is `only` unless it is null. On success the answer is
        // ours, with as many topics and brokers as it says, and is destroyed after they are copied.
        unsafe {
            let (client, timeout) = (self.ptr(), millis(timeout));
            let code = failure::rd_kafka_metadata(client, all.into(), only, &mut answer, timeout);
            Failure::check(code)?;
            let topics = (0..(*answer).topic_cnt as usize)
                .map(|index| (*answer).topics.add(index))
                .map(|topic| {
                    let found = Failure::check_field(&raw const (*topic).err);
                    (
                        owned((*topic).topic),
                        found.map(|()| (*topic).partition_cnt),
                    )
                })
                .collect();
            let named = slice((*answer).brokers, (*answer).broker_cnt as usize);
            let named = named.unwrap_or_default().iter().map(|broker| broker.id);
            // A bootstrap address has no id.
            let mut brokers = [(*answer).orig_broker_id].into_iter().chain(named);
            let broker = brokers.find(|id| *id >= 0);
            rd::rd_kafka_metadata_destroy(answer);
            Ok(Metadata { broker, topics })
        }
    }

    /// The group's commits, in the order asked for.
    pub(super) fn committed(
        &self,
        of: &[Element],
        wait: Duration,
    ) -> Result<Vec<Element>, Failure> {
        self.fill_in(of, wait, failure::rd_kafka_committed)
    }

    /// Turns [`Element::START`] and [`Element::END`] into offsets.
    pub(super) fn offsets(&self, of: &[Element], wait: Duration) -> Result<Vec<Element>, Failure> {
        self.fill_in(of, wait, failure::rd_kafka_offsets_for_times)
    }

    fn fill_in(
        &self,
        positions: &[Element],
        timeout: Duration,
        request: unsafe extern "C" fn(
            *mut rd::rd_kafka_t,
            *mut rd::rd_kafka_topic_partition_list_t,
            i32,
        ) -> i32,
    ) -> Result<Vec<Element>, Failure> {
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let list = List::new(positions)?;
        // SAFETY: the client and the list are live.
        Failure::check(unsafe { request(self.ptr(), list.0, millis(timeout)) })?;
        list.answers()
    }

    /// The end of the partition as of the last fetch, which costs no request.
    pub(super) fn high_watermark(&self, topic: &str, partition: i32) -> Option<i64> {
        let (topic, mut low, mut high) = (c_name(topic).ok()?, -1, -1);
        // SAFETY: the client is live, and the other pointers outlive the call.
        unsafe {
            let (client, topic) = (self.ptr(), topic.as_ptr());
            rd::rd_kafka_get_watermark_offsets(client, topic, partition, &mut low, &mut high);
        }
        (high >= 0).then_some(high)
    }

    /// The error after which the client does no more work.
    pub(crate) fn fatal_failure(&self) -> Option<Failure> {
        let mut text = [0 as c_char; 512];
        // SAFETY: the client is live; `text` is zeroed and as long as we say.
        unsafe {
            let code = failure::rd_kafka_fatal_error(self.ptr(), text.as_mut_ptr(), text.len());
            Some(Failure::check(code).err()?.because(owned(text.as_ptr())))
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // Leaving the group is the source's own step, with a deadline. Here it would have none.
        const NO_CONSUMER_CLOSE: i32 = 0x8;
        self.lease = None;
        // SAFETY: every queue and topic handle holds an `Arc` of the client, so none is left.
        unsafe { rd::rd_kafka_destroy_flags(self.ptr(), NO_CONSUMER_CLOSE) }
    }
}

pub(super) struct Topic {
    handle: NonNull<rd::rd_kafka_topic_t>,
    _client: Arc<Client>,
}

// SAFETY: a topic handle is reference-counted under the client's own locks.
unsafe impl Send for Topic {}
// SAFETY: as above.
unsafe impl Sync for Topic {}

impl Topic {
    pub(super) fn new(client: &Arc<Client>, name: &str) -> Result<Self, Failure> {
        Self::with(client, name, None)
    }

    /// The setting holds while the handle lives, if it is the client's first for this topic.
    pub(super) fn with(
        client: &Arc<Client>,
        name: &str,
        setting: Option<(&CStr, &CStr)>,
    ) -> Result<Self, Failure> {
        let c_name = c_name(name)?;
        // SAFETY: the client is live, and copies the strings. It takes the configuration over.
        let handle = unsafe {
            let config = setting.map_or(ptr::null_mut(), |(key, value)| {
                let config = rd::rd_kafka_default_topic_conf_dup(client.ptr());
                let mut text = [0 as c_char; 128];
                let (key, value) = (key.as_ptr(), value.as_ptr());
                rd::rd_kafka_topic_conf_set(config, key, value, text.as_mut_ptr(), text.len());
                config
            });
            rd::rd_kafka_topic_new(client.ptr(), c_name.as_ptr(), config)
        };
        let invalid = || {
            Failure::new(
                Code::InvalidTopic,
                format!("{name:?} is no name for a topic"),
            )
        };
        Ok(Self {
            handle: NonNull::new(handle).ok_or_else(invalid)?,
            _client: Arc::clone(client),
        })
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_topic_t {
        self.handle.as_ptr()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: we own one reference, and the client is still live.
        unsafe { rd::rd_kafka_topic_destroy(self.ptr()) }
    }
}
