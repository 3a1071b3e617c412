//! librdkafka behind safe types. All of the crate's `unsafe` is in this module.
//!
//! The `rdkafka` crate's own clients cannot read in batches, commit without blocking and still
//! hear of a failure, or be dropped without waiting for the broker.

mod client;
mod consumer;
mod failure;
mod list;
mod producer;
mod queue;
#[cfg(test)]
mod tests;

pub(crate) use self::client::{Client, TopicInfo};
pub(crate) use self::consumer::{Consumer, Fetched};
pub(crate) use self::failure::{Code, Failure};
pub(crate) use self::list::Position;
pub(crate) use self::producer::{Producer, Refusal, Sender, Wire};
pub(crate) use self::queue::Event;

use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;

/// # Safety
/// `text` must be null or point to a NUL-terminated string.
unsafe fn owned(text: *const c_char) -> String {
    match text.is_null() {
        true => String::new(),
        // SAFETY: promised by the caller.
        false => unsafe { CStr::from_ptr(text) }.to_string_lossy().into(),
    }
}

/// # Safety
/// `start` must be null or point to `len` values that live and stay unchanged for `'a`.
unsafe fn slice<'a, T>(start: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: promised by the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}

fn millis(timeout: Duration) -> c_int {
    c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX)
}
