//! Creating topics, and reading their settings.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::{self as rd, rd_kafka_admin_op_t as Api};
use rdkafka::types::RDKafkaRespErr;

use super::Call;
use crate::client::rdkafka::client::Client;
use crate::client::rdkafka::list::c_name;
use crate::client::rdkafka::{millis, owned, slice};
use crate::client::{Code, Failure, NewTopic};

// With plain integers, since a broker can send a code that the bindings' enum lacks.
unsafe extern "C" {
    fn rd_kafka_topic_result_error(result: *const rd::rd_kafka_topic_result_t) -> c_int;
    fn rd_kafka_ConfigResource_error(resource: *const rd::rd_kafka_ConfigResource_t) -> c_int;
}

const ALREADY_EXISTS: c_int = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS as c_int;

/// What a request has given for each topic.
type ByTopic<T> = BTreeMap<Arc<str>, Result<T, Failure>>;

/// The items of a request, which takes copies of them.
struct Items<T> {
    all: Vec<*mut T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Items<T> {
    fn new(destroy: unsafe extern "C" fn(*mut T)) -> Self {
        let all = Vec::new();
        Self { all, destroy }
    }

    /// # Safety
    /// `item` must be null, or the caller's own and fit for `destroy`.
    unsafe fn push(&mut self, item: *mut T) -> Result<*mut T, Failure> {
        if item.is_null() {
            return Err(Failure::new(Code::Other, "the client refuses the topic"));
        }
        self.all.push(item);
        Ok(item)
    }
}

impl<T> Drop for Items<T> {
    fn drop(&mut self) {
        for item in &self.all {
            // SAFETY: see `push`.
            unsafe { (self.destroy)(*item) }
        }
    }
}

impl Client {
    /// Says of each topic whether it is new. The names must differ, and there must be one.
    pub(crate) fn create(
        self: &Arc<Self>,
        topics: &[&NewTopic],
        timeout: Duration,
    ) -> Result<ByTopic<bool>, Failure> {
        let call = Call::new(self, Api::RD_KAFKA_ADMIN_OP_CREATETOPICS, timeout)?;
        let mut items = Items::new(rd::rd_kafka_NewTopic_destroy);
        // SAFETY: all that is passed is live, and is copied. With no room, no text is written. The
        // event is the answer to this request, and owns the `count` results and their texts.
        unsafe {
            for topic in topics {
                let (name, no_text) = (c_name(&topic.name)?, ptr::null_mut());
                let [partitions, replicas] =
                    [topic.partitions, topic.replicas].map(|count| count.unwrap_or(-1));
                let new =
                    rd::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, no_text, 0);
                let new = items.push(new)?;
                for (key, value) in &topic.settings {
                    let (key, value) = (c_name(key)?, c_name(value)?);
                    rd::rd_kafka_NewTopic_set_config(new, key.as_ptr(), value.as_ptr());
                }
            }
            let (options, queue) = (call.options.as_ptr(), call.answers.ptr());
            let for_broker = millis(timeout.min(Duration::from_secs(60)));
            rd::rd_kafka_AdminOptions_set_operation_timeout(
                options,
                for_broker,
                ptr::null_mut(),
                0,
            );
            let (all, len) = (items.all.as_mut_ptr(), items.all.len());
            rd::rd_kafka_CreateTopics(self.ptr(), all, len, options, queue);

            let (event, mut count) = (call.answer()?, 0);
            let result = rd::rd_kafka_event_CreateTopics_result(event.ptr());
            let all = rd::rd_kafka_CreateTopics_result_topics(result, &mut count);
            let given = slice(all, count).unwrap_or_default().iter();
            let read = given.filter(|it| !it.is_null()).map(|&topic| {
                let text = || owned(rd::rd_kafka_topic_result_error_string(topic));
                let outcome = match rd_kafka_topic_result_error(topic) {
                    ALREADY_EXISTS => Ok(false),
                    code => Failure::check(code).map(|()| true),
                };
                let name = owned(rd::rd_kafka_topic_result_name(topic)).into();
                (name, outcome.map_err(|failure| failure.because(text())))
            });
            Ok(read.collect())
        }
    }

    /// The settings in force, the broker's defaults included. The names must differ.
    pub(crate) fn topic_settings(
        self: &Arc<Self>,
        topics: &[Arc<str>],
        timeout: Duration,
    ) -> Result<ByTopic<BTreeMap<String, String>>, Failure> {
        use rd::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC as TOPIC;
        if topics.is_empty() {
            return Ok(BTreeMap::new());
        }
        let call = self.call_any_broker(Api::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, timeout)?;
        let mut items = Items::new(rd::rd_kafka_ConfigResource_destroy);
        // SAFETY: all that is passed is live, and is copied. The event is the answer to this
        // request, and owns the `count` resources, their entries and their texts.
        unsafe {
            for topic in topics {
                items.push(rd::rd_kafka_ConfigResource_new(
                    TOPIC,
                    c_name(topic)?.as_ptr(),
                ))?;
            }
            let (options, queue) = (call.options.as_ptr(), call.answers.ptr());
            let (all, len) = (items.all.as_mut_ptr(), items.all.len());
            rd::rd_kafka_DescribeConfigs(self.ptr(), all, len, options, queue);

            let (event, mut count) = (call.answer()?, 0);
            let result = rd::rd_kafka_event_DescribeConfigs_result(event.ptr());
            let all = rd::rd_kafka_DescribeConfigs_result_resources(result, &mut count);
            let given = slice(all, count).unwrap_or_default().iter();
            let read = given.filter(|it| !it.is_null()).map(|&topic| {
                let name = owned(rd::rd_kafka_ConfigResource_name(topic)).into();
                let found = Failure::check(rd_kafka_ConfigResource_error(topic));
                (name, found.map(|()| entries(topic)))
            });
            Ok(read.collect())
        }
    }
}

/// # Safety
/// `resource` must be live.
unsafe fn entries(resource: *const rd::rd_kafka_ConfigResource_t) -> BTreeMap<String, String> {
    // SAFETY: the resource owns its `count` entries, and they own their texts.
    unsafe {
        let mut count = 0;
        let all = rd::rd_kafka_ConfigResource_configs(resource, &mut count);
        let read = slice(all, count).unwrap_or_default().iter().map(|&entry| {
            let name = owned(rd::rd_kafka_ConfigEntry_name(entry));
            (name, owned(rd::rd_kafka_ConfigEntry_value(entry)))
        });
        read.collect()
    }
}
