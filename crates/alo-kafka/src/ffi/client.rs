use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaType;

use super::list::{List, c_name};
use super::{Code, Failure, Position, failure, millis, owned};

/// A librdkafka instance, with the requests that block. Everything made from it holds an `Arc` of
/// it, so it is destroyed last. That waits for its threads: do not drop it on a runtime's thread.
#[derive(Debug)]
pub(crate) struct Client(NonNull<rd::rd_kafka_t>);

// SAFETY: librdkafka's handle may be used from any number of threads.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

#[derive(Clone, Debug)]
pub(crate) struct TopicInfo {
    pub(crate) name: String,
    pub(crate) partitions: Result<i32, Failure>,
}

impl Client {
    pub(super) fn new(config: &ClientConfig, kind: RDKafkaType) -> Result<Arc<Self>, Failure> {
        let invalid = |text| Failure::new(Code::InvalidConfig, text);
        let native = (config.clone().set("log.queue", "true"))
            .create_native_config()
            .map_err(|error| invalid(error.to_string()))?;
        let events = rd::RD_KAFKA_EVENT_ERROR
            | match kind {
                RDKafkaType::RD_KAFKA_PRODUCER => rd::RD_KAFKA_EVENT_DR,
                _ => rd::RD_KAFKA_EVENT_REBALANCE | rd::RD_KAFKA_EVENT_OFFSET_COMMIT,
            };
        let mut text = [0 as c_char; 512];
        // SAFETY: the configuration is live, and `text` is as long as we say.
        let client = unsafe {
            rd::rd_kafka_conf_set_events(native.ptr(), events);
            rd::rd_kafka_new(kind, native.ptr(), text.as_mut_ptr(), text.len())
        };
        // SAFETY: `text` was zeroed, and the client terminates what it writes.
        let client =
            NonNull::new(client).ok_or_else(|| invalid(unsafe { owned(text.as_ptr()) }))?;
        // On success the client owns the configuration.
        std::mem::forget(native);
        // SAFETY: the client is live; null means its main queue.
        unsafe { rd::rd_kafka_set_log_queue(client.as_ptr(), ptr::null_mut()) };
        Ok(Arc::new(Self(client)))
    }

    /// A client that can read a group's commits, and never joins it.
    pub(crate) fn observer(config: &ClientConfig) -> Result<Arc<Self>, Failure> {
        Self::new(config, RDKafkaType::RD_KAFKA_CONSUMER)
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_t {
        self.0.as_ptr()
    }

    /// Whether a broker answers.
    pub(crate) fn ping(&self, timeout: Duration) -> Result<(), Failure> {
        self.metadata(false, ptr::null_mut(), timeout).map(drop)
    }

    pub(crate) fn all_topics(&self, timeout: Duration) -> Result<Vec<TopicInfo>, Failure> {
        self.metadata(true, ptr::null_mut(), timeout)
    }

    pub(crate) fn topic(
        self: &Arc<Self>,
        name: &str,
        wait: Duration,
    ) -> Result<TopicInfo, Failure> {
        let handle = Topic::new(self, name)?;
        let found = self.metadata(false, handle.ptr(), wait)?.pop();
        found.ok_or_else(|| Failure::new(Code::BadMessage, "the broker left the topic out"))
    }

    fn metadata(
        &self,
        all: bool,
        only: *mut rd::rd_kafka_topic_t,
        timeout: Duration,
    ) -> Result<Vec<TopicInfo>, Failure> {
        let mut answer = ptr::null();
        // SAFETY: the client is live, and so is `only` unless it is null. On success the answer is
        // ours and has `topic_cnt` topics; it is destroyed after they are copied.
        unsafe {
            let (client, timeout) = (self.ptr(), millis(timeout));
            let code = failure::rd_kafka_metadata(client, all.into(), only, &mut answer, timeout);
            Failure::check(code)?;
            let topics = (0..(*answer).topic_cnt as usize)
                .map(|index| (*answer).topics.add(index))
                .map(|topic| TopicInfo {
                    name: owned((*topic).topic),
                    partitions: Failure::check_field(&raw const (*topic).err)
                        .map(|()| (*topic).partition_cnt),
                })
                .collect();
            rd::rd_kafka_metadata_destroy(answer);
            Ok(topics)
        }
    }

    /// The group's commits, in the order asked for.
    pub(crate) fn committed(
        &self,
        of: &[Position],
        wait: Duration,
    ) -> Result<Vec<Position>, Failure> {
        self.fill_in(of, wait, failure::rd_kafka_committed)
    }

    /// Turns [`Position::START`] and [`Position::END`] into offsets.
    pub(crate) fn offsets(
        &self,
        of: &[Position],
        wait: Duration,
    ) -> Result<Vec<Position>, Failure> {
        self.fill_in(of, wait, failure::rd_kafka_offsets_for_times)
    }

    fn fill_in(
        &self,
        positions: &[Position],
        timeout: Duration,
        request: unsafe extern "C" fn(
            *mut rd::rd_kafka_t,
            *mut rd::rd_kafka_topic_partition_list_t,
            i32,
        ) -> i32,
    ) -> Result<Vec<Position>, Failure> {
        if positions.is_empty() {
            return Ok(Vec::new());
        }
        let list = List::new(positions)?;
        // SAFETY: the client and the list are live.
        Failure::check(unsafe { request(self.ptr(), list.0, millis(timeout)) })?;
        list.answers()
    }

    /// The end of the partition as of the last fetch, which costs no request.
    pub(crate) fn high_watermark(&self, topic: &str, partition: i32) -> Option<i64> {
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
