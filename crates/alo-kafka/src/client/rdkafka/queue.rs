use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings as rd;

use super::client::Client;
use super::list::{self, Element};
use super::{failure, millis, oauth, owned};
use crate::background::Doorbell;
use crate::client::{Code, Failure};
use crate::config::Config;

/// How many notices to serve at a time. With `debug` set, the client can log without end.
pub(crate) const MAX_NOTICES: usize = 2000;

/// Passes a line of the client's log on, with its syslog level.
pub(crate) fn log(config: &Config, level: i32, text: &str) {
    // A failed connection also comes as an error, which is logged once.
    if level <= 4 && !text.starts_with("FAIL") {
        tracing::warn!(target: "librdkafka", "{}", config.redact(text));
    } else if level < 7 || config.get("debug").is_some() {
        tracing::debug!(target: "librdkafka", "{}", config.redact(text));
    }
}

/// What a client has to say, other than records and delivery reports.
#[derive(Debug)]
pub(crate) enum Notice {
    /// The group waits until the consumer has taken these partitions.
    Assign(Vec<Element>),
    /// The group waits until the consumer has given these up.
    Revoke(Vec<Element>),
    Committed(Result<(), Failure>, Vec<Element>),
    Error(Failure),
    /// With its syslog level.
    Log(i32, String),
    Other,
}

/// A queue that rings a doorbell when it stops being empty.
pub(super) struct Queue {
    queue: NonNull<rd::rd_kafka_queue_t>,
    _doorbell: Arc<Doorbell>,
    client: Arc<Client>,
}

// SAFETY: each of librdkafka's queues has its own lock.
unsafe impl Send for Queue {}

impl Queue {
    /// `get` must be one of the functions that return a queue of the client for the caller to destroy.
    pub(super) fn new(
        client: &Arc<Client>,
        get: unsafe extern "C" fn(*mut rd::rd_kafka_t) -> *mut rd::rd_kafka_queue_t,
        doorbell: &Arc<Doorbell>,
    ) -> Result<Self, Failure> {
        /// It runs on the client's threads with the queue locked, so it must not call the client.
        unsafe extern "C" fn ring(_: *mut rd::rd_kafka_t, doorbell: *mut c_void) {
            // SAFETY: the `Queue` keeps the doorbell alive until it has removed this callback.
            unsafe { &*doorbell.cast::<Doorbell>() }.ring();
        }

        // SAFETY: the client is live.
        let queue = NonNull::new(unsafe { get(client.ptr()) })
            .ok_or_else(|| Failure::new(Code::Other, "the client has no such queue"))?;
        let opaque = Arc::as_ptr(doorbell).cast_mut().cast();
        // SAFETY: the queue is live, and see `ring`.
        unsafe { rd::rd_kafka_queue_cb_event_enable(queue.as_ptr(), Some(ring), opaque) };
        Ok(Self {
            queue,
            _doorbell: Arc::clone(doorbell),
            client: Arc::clone(client),
        })
    }

    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_queue_t {
        self.queue.as_ptr()
    }

    /// The next event, without waiting.
    pub(super) fn poll(&self) -> Option<RawEvent<'_>> {
        self.wait(Duration::ZERO)
    }

    pub(super) fn wait(&self, timeout: Duration) -> Option<RawEvent<'_>> {
        // SAFETY: the queue is live.
        let event = NonNull::new(unsafe { rd::rd_kafka_queue_poll(self.ptr(), millis(timeout)) })?;
        Some(RawEvent { event, queue: self })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: we own the handle. Removing the callback takes the lock under which it runs, so
        // it is not running when the doorbell is dropped.
        unsafe {
            rd::rd_kafka_queue_cb_event_enable(self.ptr(), None, ptr::null_mut());
            rd::rd_kafka_queue_destroy(self.ptr());
        }
    }
}

pub(super) struct RawEvent<'a> {
    event: NonNull<rd::rd_kafka_event_t>,
    queue: &'a Queue,
}

impl RawEvent<'_> {
    pub(super) fn ptr(&self) -> *mut rd::rd_kafka_event_t {
        self.event.as_ptr()
    }

    pub(super) fn kind(&self) -> i32 {
        // SAFETY: the event is live.
        unsafe { rd::rd_kafka_event_type(self.ptr()) }
    }

    pub(super) fn result(&self) -> Result<(), Failure> {
        // SAFETY: the event is live, and owns the text.
        unsafe {
            let text = || owned(rd::rd_kafka_event_error_string(self.ptr()));
            let result = Failure::check(failure::rd_kafka_event_error(self.ptr()));
            result.map_err(|failure| failure.because(text()))
        }
    }

    pub(super) fn decode(&self) -> Notice {
        let event = self.ptr();
        // SAFETY: the event is live and owns what these return, all of which is copied. Each is
        // called only for the kinds of event that it is documented for.
        unsafe {
            let positions = || list::read(rd::rd_kafka_event_topic_partition_list(event));
            match self.kind() {
                rd::RD_KAFKA_EVENT_REBALANCE => match self.result() {
                    Err(why) if why.code == Code::AssignPartitions => Notice::Assign(positions()),
                    _ => Notice::Revoke(positions()),
                },
                rd::RD_KAFKA_EVENT_OFFSET_COMMIT => Notice::Committed(self.result(), positions()),
                rd::RD_KAFKA_EVENT_ERROR => match (self.result(), self.queue.client.tokens()) {
                    (Ok(()), _) => Notice::Other,
                    (Err(failure), None) => Notice::Error(failure),
                    (Err(failure), Some(tokens)) => oauth::review(failure, tokens),
                },
                rd::RD_KAFKA_EVENT_LOG => {
                    let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 7);
                    rd::rd_kafka_event_log(event, &mut facility, &mut text, &mut level);
                    Notice::Log(level, format!("{}: {}", owned(facility), owned(text)))
                }
                // Dropping it would leave a gap that looks like a compacted record.
                rd::RD_KAFKA_EVENT_FETCH => Notice::Error(Failure::new(
                    Code::Fatal,
                    "a record arrived outside the source's queue",
                )),
                _ => Notice::Other,
            }
        }
    }
}

impl Drop for RawEvent<'_> {
    fn drop(&mut self) {
        // SAFETY: we own the event, and its client outlives the borrowed queue.
        unsafe { rd::rd_kafka_event_destroy(self.ptr()) }
    }
}
