//! Avro's logical types, to and from the text that Rust's types for them read and write.

use std::fmt;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use serde_json::Value;
use uuid::Uuid;

use super::fault::Fault;
use super::graph::Shape;
use super::parse::whole;
use crate::varint;

/// The time that a number takes to print grows with the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;

/// The bound on a scale, and on a decimal's text.
const MAX_DIGITS: u64 = 1_200;

const NANOS_A_DAY: i128 = 86_400_000_000_000;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Logical {
    Decimal { precision: u64, scale: i64 },
    BigDecimal,
    Uuid,
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
}

/// Its value is its length in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

impl Logical {
    /// What is unknown, or is on the wrong type, counts for nothing. But a decimal with a bad
    /// precision stays one, or its bytes would be read as text.
    pub(super) fn of(schema: &Value, shape: &Shape) -> Result<Option<Self>, String> {
        let name = schema["logicalType"].as_str().unwrap_or_default();
        Ok(Some(match (name, shape) {
            ("decimal", Shape::Bytes | Shape::Fixed(_)) => Self::Decimal {
                precision: (whole(&schema["precision"]).filter(|it| *it > 0)).unwrap_or(MAX_DIGITS),
                scale: match &schema["scale"] {
                    Value::Null => 0,
                    scale => whole(scale).ok_or("a decimal's `scale` is not a whole number")?,
                },
            },
            ("big-decimal", Shape::Bytes) => Self::BigDecimal,
            ("uuid", Shape::String | Shape::Bytes | Shape::Fixed(16)) => Self::Uuid,
            ("date", Shape::Int) => Self::Date,
            ("time-millis", Shape::Int) => Self::Time(Unit::Millis),
            ("time-micros", Shape::Long) => Self::Time(Unit::Micros),
            ("timestamp-millis", Shape::Long) => Self::Timestamp(Unit::Millis),
            ("timestamp-micros", Shape::Long) => Self::Timestamp(Unit::Micros),
            ("timestamp-nanos", Shape::Long) => Self::Timestamp(Unit::Nanos),
            ("local-timestamp-millis", Shape::Long) => Self::LocalTimestamp(Unit::Millis),
            ("local-timestamp-micros", Shape::Long) => Self::LocalTimestamp(Unit::Micros),
            ("local-timestamp-nanos", Shape::Long) => Self::LocalTimestamp(Unit::Nanos),
            _ => return Ok(None),
        }))
    }

    /// Whether the same bytes mean the same under both.
    pub(super) fn agrees_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Decimal { scale, .. }, Self::Decimal { scale: other, .. }) => scale == other,
            _ => self == other,
        }
    }

    fn nanos(self) -> i128 {
        match self {
            Self::Time(unit) | Self::Timestamp(unit) | Self::LocalTimestamp(unit) => unit as i128,
            _ => NANOS_A_DAY,
        }
    }

    /// A date or a time as ISO 8601.
    pub(super) fn number_to_text(self, number: i64) -> Result<String, Fault> {
        let nanos = i128::from(number) * self.nanos();
        let since = SignedDuration::try_from_nanos_i128(nanos);
        let at = since.and_then(|since| EPOCH.checked_add(since).ok());
        let text = at.and_then(|at| match self {
            Self::Date => Some(at.date().to_string()),
            Self::Time(_) => (at.date() == EPOCH.date()).then(|| at.time().to_string()),
            Self::Timestamp(_) => Some(format!("{at}Z")),
            _ => Some(at.to_string()),
        });
        text.ok_or_else(|| Fault::new(format_args!("{number} is out of range for a {self}")))
    }

    /// What is finer than the unit is dropped.
    pub(super) fn text_to_number(self, text: &str) -> Result<i64, Fault> {
        let since = match self {
            Self::Time(_) if text.contains(['+', '-', 'Z']) => {
                return Err(self.unfit("it has a date or an offset, which would be lost"));
            }
            Self::Time(_) => {
                let at: Time = text.parse().map_err(|cause| self.unfit(cause))?;
                at.duration_since(EPOCH.time())
            }
            _ => self.since_epoch(text)?,
        };
        let number = since.as_nanos().div_euclid(self.nanos());
        number
            .try_into()
            .map_err(|_| self.unfit("it is out of range"))
    }

    /// From the pieces, since jiff's timestamps end before 9999-12-31, the usual date for "never".
    fn since_epoch(self, text: &str) -> Result<SignedDuration, Fault> {
        let pieces = Pieces::parse(text).map_err(|cause| self.unfit(cause))?;
        let at = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let since = at.duration_since(EPOCH);
        match (self, pieces.to_numeric_offset()) {
            (Self::Timestamp(_), Some(offset)) => {
                Ok(since - SignedDuration::from_secs(offset.seconds().into()))
            }
            (Self::Timestamp(_), None) => Err(self.unfit("it has no offset, such as `Z`")),
            (_, Some(_)) => Err(self.unfit("it has an offset, which would be lost")),
            (_, None) => Ok(since),
        }
    }

    /// A decimal or a UUID.
    pub(super) fn bytes_to_text(self, mut bytes: &[u8]) -> Result<String, Fault> {
        let (unscaled, scale) = match self {
            Self::Decimal { scale, .. } => (bytes, Some(scale)),
            Self::BigDecimal => {
                let length = varint::read(&mut bytes).and_then(|it| usize::try_from(it).ok());
                let parts = length.and_then(|length| bytes.split_at_checked(length));
                let (unscaled, mut rest) = parts.ok_or_else(|| self.unfit("it is cut short"))?;
                (unscaled, varint::read(&mut rest))
            }
            _ => {
                let uuid = Uuid::from_slice(bytes).map_err(|cause| self.unfit(cause))?;
                return Ok(uuid.to_string());
            }
        };
        let scale = scale.filter(|scale| scale.unsigned_abs() <= MAX_DIGITS);
        let scale = scale.filter(|_| unscaled.len() <= MAX_DECIMAL_BYTES);
        let scale = scale.ok_or_else(|| self.too_long())?;
        Ok(BigDecimal::new(BigInt::from_signed_bytes_be(unscaled), scale).to_plain_string())
    }

    /// `size` is that of a `fixed`. A decimal is never rounded.
    pub(super) fn text_to_bytes(self, text: &str, size: Option<usize>) -> Result<Vec<u8>, Fault> {
        if self == Self::Uuid {
            let uuid = Uuid::try_parse(text).map_err(|cause| self.unfit(cause))?;
            return Ok(uuid.as_bytes().to_vec());
        }
        if text.len() as u64 > MAX_DIGITS {
            return Err(self.too_long());
        }
        let number: BigDecimal = text.parse().map_err(|cause| self.unfit(cause))?;
        if number.fractional_digit_count().unsigned_abs() > MAX_DIGITS {
            return Err(self.too_long());
        }
        let Self::Decimal { precision, scale } = self else {
            let (unscaled, scale) = number.into_bigint_and_scale();
            let (unscaled, mut bytes) = (unscaled.to_signed_bytes_be(), Vec::new());
            varint::write_size(unscaled.len(), &mut bytes);
            bytes.extend(unscaled);
            varint::write(scale, &mut bytes);
            return Ok(bytes);
        };
        if scale.unsigned_abs() > MAX_DIGITS || size > Some(MAX_DECIMAL_BYTES) {
            return Err(self.too_long());
        }
        let scaled = number.with_scale(scale);
        if scaled != number || scaled.digits() > precision {
            return Err(self.unfit(format_args!("{text} has too many digits")));
        }
        let bytes = scaled.into_bigint_and_scale().0.to_signed_bytes_be();
        let sign = if bytes[0] < 0x80 { 0 } else { 0xFF };
        let padding = size.unwrap_or_default().saturating_sub(bytes.len());
        Ok([vec![sign; padding], bytes].concat())
    }

    fn unfit(self, cause: impl fmt::Display) -> Fault {
        Fault::new(format_args!("not a {self}: {cause}"))
    }

    fn too_long(self) -> Fault {
        Fault::new(format_args!(
            "a decimal is over the limit of {MAX_DIGITS} digits"
        ))
    }
}

impl fmt::Display for Logical {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, unit) = match self {
            Self::Decimal { precision, scale } => {
                return write!(f, "decimal({precision}, {scale})");
            }
            Self::BigDecimal => return f.write_str("big-decimal"),
            Self::Uuid => return f.write_str("uuid"),
            Self::Date => return f.write_str("date"),
            Self::Time(unit) => ("time", unit),
            Self::Timestamp(unit) => ("timestamp", unit),
            Self::LocalTimestamp(unit) => ("local-timestamp", unit),
        };
        write!(f, "{name}-{}", format!("{unit:?}").to_lowercase())
    }
}
