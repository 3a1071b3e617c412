use std::ffi::{c_char, c_int};

use rdkafka::bindings as rd;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};

use super::owned;
use crate::client::{Code, Failure};

// A broker can send an error code that the bindings' enum lacks, and holding one in that enum is
// undefined behaviour. These are the functions through which a broker's code passes, declared with
// a plain integer.
unsafe extern "C" {
    safe fn rd_kafka_err2str(code: c_int) -> *const c_char;
    pub(super) fn rd_kafka_event_error(event: *mut rd::rd_kafka_event_t) -> c_int;
    pub(super) fn rd_kafka_fatal_error(
        client: *mut rd::rd_kafka_t,
        text: *mut c_char,
        capacity: usize,
    ) -> c_int;
    fn rd_kafka_error_code(error: *const rd::rd_kafka_error_t) -> c_int;
    pub(super) fn rd_kafka_metadata(
        client: *mut rd::rd_kafka_t,
        all_topics: c_int,
        only: *mut rd::rd_kafka_topic_t,
        answer: *mut *const rd::rd_kafka_metadata,
        timeout_ms: c_int,
    ) -> c_int;
    pub(super) fn rd_kafka_committed(
        client: *mut rd::rd_kafka_t,
        list: *mut rd::rd_kafka_topic_partition_list_t,
        timeout_ms: c_int,
    ) -> c_int;
    pub(super) fn rd_kafka_offsets_for_times(
        client: *mut rd::rd_kafka_t,
        list: *mut rd::rd_kafka_topic_partition_list_t,
        timeout_ms: c_int,
    ) -> c_int;
}

fn translate(code: RDKafkaErrorCode) -> Code {
    macro_rules! alike {
        ($($name:ident)*) => {
            match code {
                $(RDKafkaErrorCode::$name => Code::$name,)*
                RDKafkaErrorCode::PartitionEOF => Code::PartitionEof,
                RDKafkaErrorCode::SSL => Code::Ssl,
                _ => Code::Other,
            }
        };
    }
    alike! {
        AllBrokersDown AssignPartitions AssignmentLost Authentication AutoOffsetReset
        BadCompression BadMessage Fatal Fenced FencedInstanceId GroupAuthorizationFailed
        GroupMaxSizeReached InconsistentGroupProtocol InvalidDifferentRecord InvalidGroupId
        InvalidMessage InvalidRecord InvalidSessionTimeout InvalidTimestamp InvalidTopic
        InvalidTransactionTimeout LogTruncation MessageBatchTooLarge MessageSizeTooLarge NotImplemented
        OffsetMetadataTooLarge PurgeInflight PurgeQueue QueueFull TopicAuthorizationFailed
        TransactionalIdAuthorizationFailed UnknownPartition UnknownTopic UnknownTopicOrPartition
        UnreleasedInstanceId UnsupportedCompressionType
    }
}

impl Failure {
    /// `Ok` for the code of no error.
    #[inline]
    pub(super) fn check(code: c_int) -> Result<(), Self> {
        match code {
            0 => Ok(()),
            _ => Err(Self::from_code(code)),
        }
    }

    #[cold]
    fn from_code(code: c_int) -> Self {
        // SAFETY: for any code, it returns a static or thread-local string.
        let text = unsafe { owned(rd_kafka_err2str(code)) };
        let known = RDKafkaRespErr::try_from(code);
        Self::new(
            known.map_or(Code::Other, |code| translate(code.into())),
            text,
        )
    }

    /// # Safety
    /// `field` must point to a live `err` field.
    #[inline]
    pub(super) unsafe fn check_field(field: *const RDKafkaRespErr) -> Result<(), Self> {
        // SAFETY: the enum is an `i32`, and reading it as one is sound for any value.
        Self::check(unsafe { field.cast::<c_int>().read() })
    }

    /// # Safety
    /// `error` must be null, or an error object that the caller owns and does not use again.
    #[inline]
    pub(super) unsafe fn take(error: *mut rd::rd_kafka_error_t) -> Result<(), Self> {
        // SAFETY: the object is ours, and is destroyed after its last use.
        unsafe {
            let result = Self::read(error);
            if !error.is_null() {
                rd::rd_kafka_error_destroy(error);
            }
            result
        }
    }

    /// # Safety
    /// `error` must be null or a live error object.
    #[inline]
    pub(super) unsafe fn read(error: *const rd::rd_kafka_error_t) -> Result<(), Self> {
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: promised by the caller.
        unsafe {
            Self::check(rd_kafka_error_code(error))
                .map_err(|failure| failure.because(owned(rd::rd_kafka_error_string(error))))
        }
    }

    /// Takes the client's fuller text, if it has one.
    pub(super) fn because(mut self, text: String) -> Self {
        if !text.trim().is_empty() {
            self.text = text.trim().to_owned();
        }
        self
    }
}
