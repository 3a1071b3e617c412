//! Reads one value of a [`Graph`]'s type.

use serde::de::value::SeqDeserializer;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, IntoDeserializer, Visitor};

use super::access::{Branch, Fields, Items};
use super::fault::Fault;
use super::graph::{Graph, MAP_KEY, Shape, Symbol, Type, TypeId};
use super::input::{Input, utf8};
use super::logical::Logical;
use crate::varint;

#[inline(always)]
pub(crate) fn decode<T: DeserializeOwned>(
    graph: &Graph,
    body: &[u8],
    max_payload_bytes: usize,
) -> Result<T, Fault> {
    let mut with_length = Vec::new();
    let body = match graph.is_raw {
        true => {
            varint::write_size(body.len(), &mut with_length);
            with_length.extend_from_slice(body);
            &with_length
        }
        false => body,
    };
    let mut input = Input::new(body, max_payload_bytes);
    let value = T::deserialize(Datum::new(graph, graph.root, &mut input)?)?;
    match input.rest.len() {
        0 => Ok(value),
        left => Err(Fault::new(format_args!("{left} bytes follow the value"))),
    }
}

/// The next value of the input. Of a union, it is that of the branch.
pub(super) struct Datum<'a, 'de> {
    graph: &'de Graph,
    of: &'de Type,
    input: &'a mut Input<'de>,
}

impl<'a, 'de> Datum<'a, 'de> {
    #[inline(always)]
    pub(super) fn new(
        graph: &'de Graph,
        id: TypeId,
        input: &'a mut Input<'de>,
    ) -> Result<Self, Fault> {
        let mut of = &graph[id];
        if let Shape::Union(branches) = &of.shape {
            of = &graph[*input.choice(branches, "the union")?];
        }
        Ok(Self { graph, of, input })
    }

    pub(super) fn map_key(graph: &'de Graph, input: &'a mut Input<'de>) -> Self {
        let of = &*MAP_KEY;
        Self { graph, of, input }
    }

    pub(super) fn skip(self) -> Result<(), Fault> {
        self.deserialize_ignored_any(IgnoredAny).map(drop)
    }

    /// For a variant with no content. A text is what the variant should have been chosen by.
    pub(super) fn skip_unless_text(self) -> Result<(), Fault> {
        match self.of.shape {
            Shape::String | Shape::Enum { .. } => Err(Fault::new(format_args!(
                "the variant for {} has no content",
                self.of
            ))),
            _ => self.skip(),
        }
    }

    /// The bytes of a `bytes`, a `fixed` or a `string`, which are then read.
    #[inline]
    fn bytes(&mut self) -> Result<Option<&'de [u8]>, Fault> {
        match self.of.shape {
            Shape::Bytes | Shape::String => self.input.bytes().map(Some),
            Shape::Fixed(size) => self.input.take(size).map(Some),
            _ => Ok(None),
        }
    }

    /// The text of a logical type that is not a string itself, which is then read.
    #[inline]
    fn logical_text(&mut self) -> Result<Option<String>, Fault> {
        let text = match (self.of.logical, &self.of.shape) {
            (None, _) | (_, Shape::String) => return Ok(None),
            (Some(logical), _) => match self.bytes()? {
                Some(bytes) => logical.bytes_to_text(bytes)?,
                None => logical.number_to_text(self.input.long()?)?,
            },
        };
        self.input.spend(text.len())?;
        Ok(Some(text))
    }

    fn symbol(&mut self, symbols: &'de [Symbol]) -> Result<&'de str, Fault> {
        let symbol = self.input.choice(symbols, &self.of.name)?.as_ref();
        let symbol = symbol.map_err(|symbol| {
            let of = self.of;
            Fault::new(format_args!(
                "the reader's {of} has no `{symbol}`, and no default"
            ))
        })?;
        self.input.spend(symbol.len())?;
        Ok(symbol)
    }

    /// Bytes as a sequence, which both `Vec<u8>` and a JSON value can be read from.
    fn byte_by_byte<V: Visitor<'de>>(
        self,
        bytes: &[u8],
        cost_of_each: usize,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.input.spend(bytes.len().saturating_mul(cost_of_each))?;
        SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
    }
}

macro_rules! forward {
    ($to:ident: $($method:ident($($ignored:ty),*))*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, $(_: $ignored,)* visitor: V) -> Result<V::Value, Fault> {
            self.$to(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Datum<'_, 'de> {
    type Error = Fault;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        let (graph, input) = (self.graph, &mut *self.input);
        match &self.of.shape {
            Shape::Null => visitor.visit_unit(),
            Shape::Boolean => match input.array()? {
                [byte @ (0 | 1)] => visitor.visit_bool(byte == 1),
                _ => Err(Fault::new("a boolean is neither 0 nor 1")),
            },
            Shape::Int => visitor.visit_i32(input.int()?),
            Shape::Long => visitor.visit_i64(input.long()?),
            Shape::Float => visitor.visit_f32(f32::from_le_bytes(input.array()?)),
            Shape::Double => visitor.visit_f64(f64::from_le_bytes(input.array()?)),
            Shape::WholeFloat => visitor.visit_f32(input.long()? as f32),
            Shape::WholeDouble => visitor.visit_f64(input.long()? as f64),
            Shape::String => visitor.visit_borrowed_str(input.text()?),
            Shape::Enum { symbols, .. } => visitor.visit_borrowed_str(self.symbol(symbols)?),
            Shape::Bytes | Shape::Fixed(_) => match self.logical_text()? {
                Some(text) => visitor.visit_string(text),
                None => {
                    let bytes = self.bytes()?.unwrap_or_default();
                    // A generic value takes this much for each byte.
                    let each = size_of::<serde_json::Value>();
                    self.byte_by_byte(bytes, each, visitor)
                }
            },
            Shape::Array(of) => Items::read(graph, *of, input, |items| visitor.visit_seq(items)),
            Shape::Map(of) => Items::read(graph, *of, input, |items| visitor.visit_map(items)),
            Shape::Record(fields) => {
                Fields::read(graph, fields, input, |fields| visitor.visit_map(fields))
            }
            Shape::Union(_) => Err(Fault::new("a union is a branch of a union")),
            Shape::Mismatch(cause) => Err(Fault::new(cause)),
        }
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.of.shape {
            Shape::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    #[inline(always)]
    fn deserialize_str<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        if let Shape::String = self.of.shape {
            return visitor.visit_borrowed_str(self.input.text()?);
        }
        if let Some(text) = self.logical_text()? {
            return visitor.visit_string(text);
        }
        match self.bytes()? {
            Some(bytes) => {
                self.input.spend(bytes.len())?;
                visitor.visit_borrowed_str(utf8(bytes)?)
            }
            None => self.deserialize_any(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_f64<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        if let Shape::Double = self.of.shape {
            return visitor.visit_f64(f64::from_le_bytes(self.input.array()?));
        }
        if let Some(Logical::Decimal { .. } | Logical::BigDecimal) = self.of.logical
            && let Some(text) = self.logical_text()?
        {
            return visitor.visit_f64(text.parse().map_err(Fault::new)?);
        }
        self.deserialize_any(visitor)
    }

    #[inline(always)]
    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.of.shape {
            Shape::Long => visitor.visit_i64(self.input.long()?),
            Shape::Int => visitor.visit_i32(self.input.int()?),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline(always)]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.of.shape {
            Shape::Record(fields) => {
                Fields::read(self.graph, fields, self.input, |it| visitor.visit_map(it))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.bytes()? {
            Some(bytes) => {
                self.input.spend(bytes.len())?;
                visitor.visit_borrowed_bytes(bytes)
            }
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        match self.bytes()? {
            Some(bytes) => self.byte_by_byte(bytes, 1, visitor),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.of.shape {
            Shape::Record(_) => self.deserialize_ignored_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    /// A variant is named after the value's type, or else is the value itself.
    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let of = self.of;
        let named = variants.iter().find(|variant| **variant == &*of.name);
        let named = named.or_else(|| variants.iter().find(|variant| of.answers_to(variant)));
        let is_branch = of.is_among_others && named.is_some();
        let text = match &of.shape {
            Shape::Mismatch(cause) => return Err(Fault::new(cause)),
            Shape::Enum { symbols, .. } if !is_branch => self.symbol(symbols)?,
            Shape::String if !is_branch => self.input.text()?,
            _ => {
                let name = named.copied().unwrap_or(of.short_name());
                return visitor.visit_enum(Branch { name, datum: self });
            }
        };
        visitor.visit_enum(text.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Fault> {
        if self.bytes()?.is_none() {
            self.deserialize_any(IgnoredAny)?;
        }
        visitor.visit_unit()
    }

    forward!(deserialize_str: deserialize_string() deserialize_char() deserialize_identifier());
    forward!(deserialize_f64: deserialize_f32());
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_unit: deserialize_unit_struct(&'static str));
    forward!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));

    forward!(deserialize_i64: deserialize_i32() deserialize_u32() deserialize_u64());
    forward!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));

    serde::forward_to_deserialize_any! { bool i8 i16 i128 u8 u16 u128 }
}
