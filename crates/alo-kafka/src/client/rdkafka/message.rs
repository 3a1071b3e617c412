use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rdkafka::bindings as rd;
use rdkafka::types::RDKafkaRespErr;

use super::queue::Queue;
use super::slice;
use crate::client::Failure;

/// A record, the end of a partition, or an error in reading one.
#[repr(transparent)]
pub(super) struct Message<'a>(NonNull<rd::rd_kafka_message_t>, PhantomData<&'a Queue>);

impl Message<'_> {
    fn ptr(&self) -> *mut rd::rd_kafka_message_t {
        self.0.as_ptr()
    }

    /// `PartitionEof` marks the end of a partition, at [`offset`](Self::offset).
    #[inline]
    pub(super) fn check(&self) -> Result<(), Failure> {
        // SAFETY: the message is live. For an error, its payload is the text.
        unsafe { Failure::check_field(&raw const (*self.ptr()).err) }.map_err(|failure| {
            failure.because(String::from_utf8_lossy(self.payload().unwrap_or_default()).into())
        })
    }

    /// Whether both are records, from one partition under one leader.
    #[inline]
    pub(super) fn continues(&self, first: &Self) -> bool {
        let (this, that) = (self.ptr(), first.ptr());
        // SAFETY: both messages are live.
        unsafe {
            (&raw const (*this).err).cast::<i32>().read() == 0
                && (&raw const (*that).err).cast::<i32>().read() == 0
                && ((*this).rkt, (*this).partition) == ((*that).rkt, (*that).partition)
                && self.epoch() == first.epoch()
        }
    }

    pub(super) fn topic(&self) -> &str {
        // SAFETY: the message is live, and holds a reference to its topic, which owns the name.
        let name = unsafe {
            let topic = (*self.ptr()).rkt;
            (!topic.is_null()).then(|| CStr::from_ptr(rd::rd_kafka_topic_name(topic)))
        };
        name.and_then(|name| name.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn partition(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { (*self.ptr()).partition }
    }

    #[inline]
    pub(super) fn offset(&self) -> i64 {
        // SAFETY: the message is live.
        unsafe { (*self.ptr()).offset }
    }

    #[inline]
    pub(super) fn epoch(&self) -> i32 {
        // SAFETY: the message is live.
        unsafe { rd::rd_kafka_message_leader_epoch(self.ptr()) }
    }

    /// Milliseconds since 1970, or -1.
    #[inline]
    pub(super) fn timestamp(&self) -> i64 {
        // SAFETY: the message is live; the timestamp's type is optional.
        unsafe { rd::rd_kafka_message_timestamp(self.ptr(), ptr::null_mut()) }
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message is live, and keeps these bytes alive.
        unsafe { slice((*self.ptr()).key.cast(), (*self.ptr()).key_len) }
    }

    #[inline]
    pub(super) fn payload(&self) -> Option<&[u8]> {
        // SAFETY: the message is live, and keeps these bytes alive.
        unsafe { slice((*self.ptr()).payload.cast(), (*self.ptr()).len) }
    }

    /// Returns false if the client cannot give them: they are malformed, or more than 100,000.
    #[inline]
    pub(super) fn for_each_header(&self, mut each: impl FnMut(&[u8], Option<&[u8]>)) -> bool {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is live and owns its headers, which own their names and values.
        // These functions return only the client's own error codes.
        unsafe {
            match rd::rd_kafka_message_headers(self.ptr(), &mut headers) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => {}
                code => return code == RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT,
            }
            let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
            for index in 0.. {
                if rd::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len)
                    as i32
                    != 0
                {
                    break;
                }
                each(CStr::from_ptr(name).to_bytes(), slice(value.cast(), len));
            }
        }
        true
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: we own the message, and it cannot outlive the queue that it borrows.
        unsafe { rd::rd_kafka_message_destroy(self.ptr()) }
    }
}
