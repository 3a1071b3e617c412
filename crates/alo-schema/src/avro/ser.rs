//! Writes one value as a [`Graph`]'s type.

use std::fmt;

use serde::ser::{Serialize, Serializer};

use super::compound::{Entries, Sequence};
use super::fault::Fault;
use super::graph::{Field, Graph, Shape, Type, TypeId};
use super::logical::Logical;
use crate::varint;

/// A recursive record's defaults can call for each other without end.
const MAX_DEFAULT_DEPTH: u8 = 16;

pub(crate) fn encode<T: Serialize + ?Sized>(
    graph: &Graph,
    value: &T,
    output: &mut Vec<u8>,
) -> Result<(), Fault> {
    let start = output.len();
    Context { graph, defaults: 0 }.write(graph.root, value, output)?;
    if graph.is_raw {
        let mut rest = &output[start..];
        varint::read(&mut rest);
        let end = output.len() - rest.len();
        output.drain(start..end);
    }
    Ok(())
}

/// Writes the field's default, if it has one. `defaults` is how many others it is a part of.
pub(super) fn encode_default(
    graph: &Graph,
    field: &Field,
    defaults: u8,
    output: &mut Vec<u8>,
) -> Result<bool, Fault> {
    let Some(default) = &field.default else {
        return Ok(false);
    };
    let defaults = defaults + 1;
    let written = match defaults {
        MAX_DEFAULT_DEPTH => Err(Fault::new("it contains itself")),
        _ => Context { graph, defaults }.write(field.of, default, output),
    };
    written.map(|()| true).map_err(|fault| match defaults {
        1 => Fault::new(format_args!(
            "the default of `{}` is invalid: {fault}",
            field.name
        )),
        _ => fault,
    })
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) graph: &'a Graph,
    /// How many defaults the value is a part of. A schema's JSON spells some types its own way.
    pub(super) defaults: u8,
}

/// How near a value must come to a type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    /// A first try of a union's branch, which takes only its own kind of value, and only a struct
    /// of its own name.
    Exact,
    /// A second try, which takes whatever can be converted.
    Near,
    /// As `Near`, for a type that is in no union.
    Only,
}

impl<'a> Context<'a> {
    pub(super) fn write<T: Serialize + ?Sized>(
        self,
        id: TypeId,
        value: &T,
        output: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let graph = self.graph;
        let Shape::Union(branches) = &graph[id].shape else {
            return value.serialize(self.slot(&graph[id], Fit::Only, output));
        };
        // A branch that is of the value's kind says best why the value does not fit.
        let (start, mut nearest) = (output.len(), None);
        let fits = match self.defaults {
            0 => &[Fit::Exact, Fit::Near][..],
            // A default is of the first branch that it fits.
            _ => &[Fit::Near],
        };
        for &fit in fits {
            for (index, branch) in branches.iter().enumerate() {
                varint::write_size(index, output);
                match value.serialize(self.slot(&graph[*branch], fit, output)) {
                    Ok(()) if fit == Fit::Near && self.defaults == 0 => {
                        return self.check_alone(&branches[index..], value);
                    }
                    Ok(()) => return Ok(()),
                    Err(fault) if fault.is_other_branch() => {}
                    // Another record with the same fields would mean something else.
                    Err(fault) if fit == Fit::Exact => return Err(fault),
                    Err(fault) => nearest = nearest.or(Some(fault)),
                }
                output.truncate(start);
            }
        }
        Err(nearest.unwrap_or_else(|| {
            let names = Vec::from_iter(branches.iter().map(|id| graph[*id].to_string()));
            Fault::new(format_args!("the value is none of {}", names.join(", ")))
        }))
    }

    /// A value that fits the first of `branches` by its fields alone must fit no other record.
    fn check_alone<T: Serialize + ?Sized>(
        self,
        branches: &[TypeId],
        value: &T,
    ) -> Result<(), Fault> {
        let is_record = |of: &&Type| matches!(of.shape, Shape::Record(_));
        let mut types = branches.iter().map(|id| &self.graph[*id]);
        let Some(first) = types.next().filter(is_record) else {
            return Ok(());
        };
        let fits = |of: &&Type| {
            value
                .serialize(self.slot(of, Fit::Near, &mut Vec::new()))
                .is_ok()
        };
        match types.filter(is_record).find(fits) {
            None => Ok(()),
            Some(second) => Err(Fault::new(format_args!(
                "the value fits both {first} and {second}: name its struct or its variant after one"
            ))),
        }
    }

    pub(super) fn slot(self, of: &'a Type, fit: Fit, output: &'a mut Vec<u8>) -> Slot<'a> {
        Slot {
            context: self,
            of,
            fit,
            output,
        }
    }
}

/// The place of one value, whose type is not a union.
pub(super) struct Slot<'a> {
    pub(super) context: Context<'a>,
    pub(super) of: &'a Type,
    pub(super) fit: Fit,
    pub(super) output: &'a mut Vec<u8>,
}

impl Slot<'_> {
    pub(super) fn refuse(&self, found: impl fmt::Display) -> Fault {
        match self.fit {
            Fit::Only => Fault::new(format_args!("expected {}, and found {found}", self.of)),
            Fit::Exact | Fit::Near => Fault::OTHER_BRANCH,
        }
    }

    pub(super) fn converts(&self) -> bool {
        self.fit != Fit::Exact
    }

    /// The value of an enum's variant, which says what branch it is for.
    fn variant(mut self, variant: &str) -> Result<Self, Fault> {
        if !self.of.answers_to(variant) {
            return Err(self.refuse(format_args!("the variant `{variant}`")));
        }
        self.fit = Fit::Only;
        Ok(self)
    }

    fn integer(self, number: i128, is_long: bool) -> Result<(), Fault> {
        let converts = self.converts();
        let fits = match self.of.shape {
            Shape::Int if converts || !is_long => i32::try_from(number).ok().map(i64::from),
            Shape::Long if converts || is_long => i64::try_from(number).ok(),
            Shape::Float | Shape::Double if converts => return self.serialize_f64(number as f64),
            _ if converts && self.is_decimal() => return self.serialize_str(&number.to_string()),
            _ => None,
        };
        let number = fits.ok_or_else(|| self.refuse(format_args!("the number {number}")))?;
        varint::write(number, self.output);
        Ok(())
    }

    fn is_decimal(&self) -> bool {
        matches!(
            self.of.logical,
            Some(Logical::Decimal { .. } | Logical::BigDecimal)
        )
    }

    fn float<N: Into<f64> + fmt::Display + Copy>(self, number: N) -> Result<(), Fault> {
        let (converts, is_double) = (self.converts(), size_of::<N>() == 8);
        match self.of.shape {
            Shape::Float if converts || !is_double => {
                self.output.extend((number.into() as f32).to_le_bytes());
            }
            Shape::Double if converts || is_double => {
                self.output.extend(number.into().to_le_bytes())
            }
            _ if converts && self.is_decimal() => return self.serialize_str(&number.to_string()),
            _ => return Err(self.refuse(format_args!("the number {number}"))),
        }
        Ok(())
    }

    /// Writes a `string`, a `bytes` or a `fixed`.
    pub(super) fn put(self, bytes: &[u8]) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Fixed(size) if size == bytes.len() => {}
            Shape::Fixed(_) => return Err(self.refuse(format_args!("{} bytes", bytes.len()))),
            _ => varint::write_size(bytes.len(), self.output),
        }
        self.output.extend_from_slice(bytes);
        Ok(())
    }

    fn symbol(self, text: &str) -> Result<(), Fault> {
        let index = match &self.of.shape {
            Shape::Enum { symbols, .. } => symbols.iter().flatten().position(|it| it == text),
            _ => None,
        };
        let index = index.ok_or_else(|| self.refuse(format_args!("`{text}`")))?;
        varint::write_size(index, self.output);
        Ok(())
    }
}

macro_rules! integers {
    ($($method:ident($type:ty, $is_long:literal))*) => {$(
        fn $method(self, number: $type) -> Result<(), Fault> {
            self.integer(number.into(), $is_long)
        }
    )*};
}

impl<'a> Serializer for Slot<'a> {
    type Ok = ();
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

    fn serialize_bool(self, value: bool) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Boolean => self.output.push(value.into()),
            _ => return Err(self.refuse("a boolean")),
        }
        Ok(())
    }

    fn serialize_f32(self, number: f32) -> Result<(), Fault> {
        self.float(number)
    }

    fn serialize_f64(self, number: f64) -> Result<(), Fault> {
        self.float(number)
    }

    fn serialize_char(self, value: char) -> Result<(), Fault> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<(), Fault> {
        let is_default = self.context.defaults > 0;
        match (&self.of.shape, self.of.logical) {
            (Shape::String, _) => self.put(text.as_bytes()),
            _ if !self.converts() => Err(Fault::OTHER_BRANCH),
            (Shape::Enum { .. }, _) => self.symbol(text),
            // A default has a character for each byte.
            (Shape::Bytes | Shape::Fixed(_), _) if is_default => {
                let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
                self.put(&bytes.map_err(Fault::new)?)
            }
            (Shape::Float | Shape::Double, _) if is_default => {
                self.serialize_f64(text.parse().map_err(Fault::new)?)
            }
            (Shape::Bytes, None) => self.put(text.as_bytes()),
            (Shape::Bytes, Some(logical)) => self.put(&logical.text_to_bytes(text, None)?),
            (&Shape::Fixed(size), Some(logical)) => {
                self.put(&logical.text_to_bytes(text, Some(size))?)
            }
            (_, Some(logical)) => self.serialize_i64(logical.text_to_number(text)?),
            _ => Err(self.refuse("a string")),
        }
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Bytes | Shape::Fixed(_) => self.put(bytes),
            _ => Err(self.refuse("bytes")),
        }
    }

    fn serialize_none(self) -> Result<(), Fault> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Fault> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Null => Ok(()),
            _ => Err(self.refuse("null")),
        }
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Record(_) => self.serialize_struct(name, 0)?.finish(),
            _ if self.converts() => self.serialize_unit(),
            _ => Err(Fault::OTHER_BRANCH),
        }
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &'static str) -> Result<(), Fault> {
        match self.of.shape {
            Shape::Enum { .. } => self.symbol(variant),
            Shape::String if self.converts() => self.put(variant.as_bytes()),
            _ => self.variant(variant)?.serialize_unit_struct(variant),
        }
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Fault> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), Fault> {
        value.serialize(self.variant(variant)?)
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
        Entries::new(self.variant(variant)?, None)
    }
}
