//! Which of serde's values each Avro type takes.

use std::fmt;

use serde::ser::{Serialize, Serializer};

use super::compound::{Entries, Sequence};
use super::fault::Fault;
use super::graph::{Shape, Type};
use super::logical::Logical;
use super::ser::Context;
use crate::varint;

/// How well a value suits a type, from the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// Its struct, enum or variant has the type's name.
    Named,
    Same,
    /// It is of the same kind, as an `i32` is for a `long`.
    Near,
    Converted,
    /// A map with no entries, for a record with a default for each field.
    Empty,
    /// It would be read back as something else.
    Last,
}

/// The place of one value, whose type is not a union.
pub(super) struct Slot<'a> {
    pub(super) context: Context<'a>,
    pub(super) of: &'a Type,
    /// `None` to ask only how the value fits, by its kind and its keys and not by its parts.
    pub(super) output: Option<&'a mut Vec<u8>>,
}

impl<'a> Slot<'a> {
    pub(super) fn new(context: Context<'a>, of: &'a Type, output: Option<&'a mut Vec<u8>>) -> Self {
        Self {
            context,
            of,
            output,
        }
    }

    pub(super) fn refuse(&self, found: impl fmt::Display) -> Fault {
        match self.output {
            Some(_) => Fault::new(format_args!("expected {}, and found {found}", self.of)),
            None => Fault::OTHER_BRANCH,
        }
    }

    pub(super) fn write(self, fit: Fit, write: impl FnOnce(&mut Vec<u8>)) -> Result<Fit, Fault> {
        self.output.map(write);
        Ok(fit)
    }

    /// Writes a `string`, a `bytes` or a `fixed`.
    pub(super) fn put(self, fit: Fit, bytes: &[u8]) -> Result<Fit, Fault> {
        let has_length = match self.of.shape {
            Shape::Fixed(size) if size == bytes.len() => false,
            Shape::Fixed(_) => return Err(self.refuse(format_args!("{} bytes", bytes.len()))),
            _ => true,
        };
        self.write(fit, |output| {
            if has_length {
                varint::write_size(bytes.len(), output);
            }
            output.extend_from_slice(bytes);
        })
    }

    /// An enum's variant says what type its content is for.
    fn variant(self, variant: &str) -> Result<Self, Fault> {
        match self.of.answers_to(variant) {
            true => Ok(self),
            false => Err(self.refuse(format_args!("the variant `{variant}`"))),
        }
    }

    /// A whole number is never rounded.
    fn integer(self, number: i128, is_long: bool) -> Result<Fit, Fault> {
        let (fits, is_same) = match self.of.shape {
            Shape::Int => (i32::try_from(number).ok().map(i64::from), !is_long),
            Shape::Long => (i64::try_from(number).ok(), is_long),
            Shape::Float if number as f32 as i128 != number => (None, false),
            Shape::Float | Shape::Double if number as f64 as i128 == number => {
                return self.float(number as f64).and(Ok(Fit::Converted));
            }
            _ => return self.decimal(number),
        };
        let number = fits.ok_or_else(|| self.refuse(format_args!("the number {number}")))?;
        let fit = if is_same { Fit::Same } else { Fit::Near };
        self.write(fit, |output| varint::write(number, output))
    }

    fn float<N: Into<f64> + fmt::Display + Copy>(self, number: N) -> Result<Fit, Fault> {
        let fit = |bytes| {
            if size_of::<N>() == bytes {
                Fit::Same
            } else {
                Fit::Near
            }
        };
        let double: f64 = number.into();
        let single = double as f32;
        match self.of.shape {
            Shape::Float if single.is_finite() == double.is_finite() => {
                let is_rounded = double.is_finite() && f64::from(single) != double;
                let fit = if is_rounded { Fit::Last } else { fit(4) };
                self.write(fit, |output| output.extend(single.to_le_bytes()))
            }
            Shape::Double => self.write(fit(8), |output| output.extend(double.to_le_bytes())),
            _ => self.decimal(number),
        }
    }

    fn decimal(self, number: impl fmt::Display) -> Result<Fit, Fault> {
        match self.of.logical {
            Some(Logical::Decimal { .. } | Logical::BigDecimal) if !self.context.is_default() => {
                self.serialize_str(&number.to_string())
            }
            _ => Err(self.refuse(format_args!("the number {number}"))),
        }
    }

    fn symbol(self, fit: Fit, text: &str) -> Result<Fit, Fault> {
        let index = match &self.of.shape {
            Shape::Enum { symbols, .. } => symbols.iter().flatten().position(|it| it == text),
            _ => None,
        };
        let index = index.ok_or_else(|| self.refuse(format_args!("`{text}`")))?;
        self.write(fit, |output| varint::write_size(index, output))
    }
}

macro_rules! integers {
    ($($method:ident($type:ty, $is_long:literal))*) => {$(
        fn $method(self, number: $type) -> Result<Fit, Fault> {
            self.integer(number.into(), $is_long)
        }
    )*};
}

impl<'a> Serializer for Slot<'a> {
    type Ok = Fit;
    type Error = Fault;
    type SerializeSeq = Sequence<'a>;
    type SerializeTuple = Sequence<'a>;
    type SerializeTupleStruct = Sequence<'a>;
    type SerializeTupleVariant = Sequence<'a>;
    type SerializeMap = Entries<'a>;
    type SerializeStruct = Entries<'a>;
    type SerializeStructVariant = Entries<'a>;

    integers! {
        serialize_i8(i8, false) serialize_i16(i16, false) serialize_i32(i32, false)
        serialize_u8(u8, false) serialize_u16(u16, false) serialize_u32(u32, true)
        serialize_i64(i64, true) serialize_u64(u64, true) serialize_i128(i128, true)
    }

    fn serialize_bool(self, value: bool) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Boolean => self.write(Fit::Same, |output| output.push(value.into())),
            _ => Err(self.refuse("a boolean")),
        }
    }

    fn serialize_f32(self, number: f32) -> Result<Fit, Fault> {
        self.float(number)
    }

    fn serialize_f64(self, number: f64) -> Result<Fit, Fault> {
        self.float(number)
    }

    fn serialize_char(self, value: char) -> Result<Fit, Fault> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<Fit, Fault> {
        let (is_default, fit) = (self.context.is_default(), Fit::Converted);
        match (&self.of.shape, self.of.logical) {
            (Shape::String, _) => self.put(Fit::Same, text.as_bytes()),
            (Shape::Enum { .. }, _) => self.symbol(Fit::Near, text),
            // A default has a character for each byte.
            (Shape::Bytes | Shape::Fixed(_), _) if is_default => {
                let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
                self.put(fit, &bytes.map_err(Fault::new)?)
            }
            (Shape::Float | Shape::Double, _) if is_default => {
                self.serialize_f64(text.parse().map_err(Fault::new)?)
            }
            (Shape::Bytes, None) => self.put(Fit::Last, text.as_bytes()),
            (Shape::Bytes, Some(logical)) => self.put(fit, &logical.text_to_bytes(text, None)?),
            (&Shape::Fixed(size), Some(logical)) => {
                self.put(fit, &logical.text_to_bytes(text, Some(size))?)
            }
            (_, Some(logical)) => self
                .serialize_i64(logical.text_to_number(text)?)
                .and(Ok(fit)),
            _ => Err(self.refuse("a string")),
        }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Bytes | Shape::Fixed(_) => self.put(Fit::Same, bytes),
            _ => Err(self.refuse("bytes")),
        }
    }

    fn serialize_none(self) -> Result<Fit, Fault> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Null => value.serialize(self).and(Ok(Fit::Last)),
            _ => value.serialize(self),
        }
    }

    fn serialize_unit(self) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Null => Ok(Fit::Same),
            _ => Err(self.refuse("null")),
        }
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Record(_) => self.serialize_struct(name, 0)?.finish(),
            _ => self.serialize_unit().and(Ok(Fit::Converted)),
        }
    }

    fn serialize_unit_variant(self, of: &str, _: u32, variant: &'static str) -> Result<Fit, Fault> {
        match self.of.shape {
            Shape::Enum { .. } if self.of.answers_to(of) => self.symbol(Fit::Named, variant),
            Shape::Enum { .. } => self.symbol(Fit::Same, variant),
            Shape::String if self.of.is_among_others => self.put(Fit::Last, variant.as_bytes()),
            Shape::String => self.put(Fit::Converted, variant.as_bytes()),
            Shape::Null => self.variant(variant).and(Ok(Fit::Near)),
            _ => self.variant(variant)?.serialize_unit_struct(variant),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<Fit, Fault> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<Fit, Fault> {
        let slot = self.variant(variant)?;
        match slot.output {
            Some(_) => value.serialize(slot),
            None => Ok(Fit::Named),
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Sequence<'a>, Fault> {
        Sequence::new(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Sequence<'a>, Fault> {
        Sequence::new(self)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Sequence<'a>, Fault> {
        Sequence::new(self)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Sequence<'a>, Fault> {
        Sequence::new(self.variant(variant)?)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Entries<'a>, Fault> {
        Entries::new(self, None)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Entries<'a>, Fault> {
        Entries::new(self, Some(name))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Entries<'a>, Fault> {
        Entries::new(self.variant(variant)?, Some(variant))
    }
}
