//! Payloads into values, written once against [`Message`].

use crate::{Error, ErrorKind, Message};

/// A decoded value beside the record that it came in, for when the key, the headers or
/// tombstones matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decoded<M, T> {
    /// The record or delivery, with its key, headers and origin.
    pub record: M,
    /// The value. `None` is a tombstone; an empty payload is decoded like any other.
    pub value: Option<T>,
}

impl<M, T> Decoded<M, T> {
    /// Replaces the value and keeps the record. A tombstone stays one, and `f` is not called.
    ///
    /// ```
    /// let decoded = alo::Decoded { record: "record", value: Some("four") };
    /// assert_eq!(decoded.map(str::len).value, Some(4));
    /// ```
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Decoded<M, U> {
        let (record, value) = (self.record, self.value.map(f));
        Decoded { record, value }
    }

    /// As [`map`](Self::map), for a function that can fail.
    ///
    /// # Errors
    /// That of `f`.
    pub fn try_map<U, E>(self, f: impl FnOnce(T) -> Result<U, E>) -> Result<Decoded<M, U>, E> {
        let (record, value) = (self.record, self.value.map(f).transpose()?);
        Ok(Decoded { record, value })
    }
}

/// A value beside the record that it came in, for when the key or the headers matter and there are
/// no tombstones. See [`text_with_record`](crate::AloStream::text_with_record).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WithRecord<M, T> {
    /// The record or delivery, with its key, headers and origin.
    pub record: M,
    /// The value.
    pub value: T,
}

impl<M, T> WithRecord<M, T> {
    /// Replaces the value and keeps the record.
    ///
    /// ```
    /// let decoded = alo::WithRecord { record: "record", value: "four" };
    /// assert_eq!(decoded.map(str::len).value, 4);
    /// ```
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> WithRecord<M, U> {
        let (record, value) = (self.record, f(self.value));
        WithRecord { record, value }
    }

    /// As [`map`](Self::map), for a function that can fail.
    ///
    /// # Errors
    /// That of `f`.
    pub fn try_map<U, E>(self, f: impl FnOnce(T) -> Result<U, E>) -> Result<WithRecord<M, U>, E> {
        let (record, value) = (self.record, f(self.value)?);
        Ok(WithRecord { record, value })
    }
}

pub(crate) trait Format<T> {
    /// The name of the operator that uses this format.
    const OPERATOR: &'static str;

    fn decode(payload: &[u8]) -> Result<T, Error>;

    /// Decodes the `payload` of `record`.
    #[inline]
    fn of<M: Message>(record: &M, payload: &[u8]) -> Result<T, Error> {
        Self::decode(payload).map_err(|error| match record.header("__value_schema_id") {
            Some(_) => framed("with the schema's id in a header", error),
            None => explain_framed(payload, error),
        })
    }

    /// Decodes a record that must not be a tombstone. `suffix` ends the name of the operator.
    fn required<M: Message>(record: &M, suffix: &str) -> Result<T, Error> {
        let Some(payload) = record.payload() else {
            let operator = Self::OPERATOR;
            return Err(Error::new(
                ErrorKind::Codec,
                format!(
                    "the record is a tombstone, which `{operator}{suffix}` cannot decode; \
                     use `{operator}_record` to receive tombstones as `None`"
                ),
            ));
        };
        Self::of(record, payload)
    }

    fn value<M: Message>(record: M) -> Result<T, Error> {
        Self::required(&record, "")
    }

    fn with_record<M: Message>(record: M) -> Result<WithRecord<M, T>, Error> {
        let value = Self::required(&record, "_with_record")?;
        Ok(WithRecord { record, value })
    }

    fn record<M: Message>(record: M) -> Result<Decoded<M, T>, Error> {
        let value = record.payload().map(|payload| Self::of(&record, payload));
        let value = value.transpose()?;
        Ok(Decoded { record, value })
    }
}

fn undecodable<T>(format: &str, cause: impl Into<crate::BoxError>) -> Error {
    let target = std::any::type_name::<T>();
    Error::new(
        ErrorKind::Codec,
        format!("the payload is not {format} for `{target}`"),
    )
    .caused_by(cause)
}

/// Adds to the `error` of decoding `payload` that it begins as a schema registry's do, if so.
#[cold]
pub fn explain_framed(payload: &[u8], error: Error) -> Error {
    match *payload {
        [0, a, b, c, d, ..] => {
            let id = u32::from_be_bytes([a, b, c, d]);
            framed(&format!("with the schema id {id}"), error)
        }
        _ => error,
    }
}

#[cold]
fn framed(how: &str, error: Error) -> Error {
    let text = format!(
        "this looks like a schema registry's record, {how}, which the alo-schema crate reads"
    );
    Error::new(ErrorKind::Codec, text).caused_by(error)
}

pub(crate) struct Text;

impl Format<String> for Text {
    const OPERATOR: &'static str = "text";

    fn decode(payload: &[u8]) -> Result<String, Error> {
        str::from_utf8(payload)
            .map(str::to_owned)
            .map_err(|cause| undecodable::<String>("valid UTF-8", cause))
    }
}

#[cfg(feature = "json")]
pub(crate) struct Json;

#[cfg(feature = "json")]
impl<T: serde::de::DeserializeOwned> Format<T> for Json {
    const OPERATOR: &'static str = "json";

    fn decode(payload: &[u8]) -> Result<T, Error> {
        // Checking the whole payload once is faster than the parser's check of each string.
        let text = str::from_utf8(payload).map_err(|cause| undecodable::<T>("JSON", cause))?;
        // Windows tools put a byte order mark before the first line that they produce.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        serde_json::from_str(text).map_err(|cause| undecodable::<T>("valid JSON", cause))
    }
}

#[cfg(feature = "prost")]
pub(crate) struct Protobuf;

#[cfg(feature = "prost")]
impl<T: prost::Message + Default> Format<T> for Protobuf {
    const OPERATOR: &'static str = "protobuf";

    fn decode(payload: &[u8]) -> Result<T, Error> {
        T::decode(payload).map_err(|cause| undecodable::<T>("valid protobuf", cause))
    }
}
