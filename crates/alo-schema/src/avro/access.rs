//! Gives serde the parts of a record, an array, a map or a union.

use serde::de::value::BorrowedStrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::de::Datum;
use super::fault::Fault;
use super::graph::{Field, Graph, Source, TypeId};
use super::input::Input;
use crate::allowance::MAP_BYTES;

pub(super) struct Fields<'a, 'de> {
    graph: &'de Graph,
    left: &'de [Field],
    input: &'a mut Input<'de>,
    /// What is still to pay for the map, if the record is read as one.
    unpaid: usize,
}

impl<'de> Fields<'_, 'de> {
    #[inline(always)]
    pub(super) fn read<T>(
        graph: &'de Graph,
        left: &'de [Field],
        input: &mut Input<'de>,
        visit: impl FnOnce(&mut Fields<'_, 'de>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        input.nested(|input| {
            let mut fields = Fields {
                graph,
                left,
                input,
                unpaid: MAP_BYTES,
            };
            let value = visit(&mut fields)?;
            match fields.next()? {
                None => Ok(value),
                Some(field) => Err(Fault::new("it was not read").within(&field.name)),
            }
        })
    }

    #[inline(always)]
    fn next(&mut self) -> Result<Option<&'de Field>, Fault> {
        while let Some(field) = self.left.first() {
            match &field.source {
                Source::Skipped(writer) => self.skip(writer, field)?,
                _ => return Ok(Some(field)),
            }
        }
        Ok(None)
    }

    /// Passes over a field that the reader's schema lacks.
    #[inline(never)]
    fn skip(&mut self, writer: &'de Graph, field: &Field) -> Result<(), Fault> {
        self.left.split_off_first();
        self.input.spend_on::<()>()?;
        let skipped = Datum::new(writer, field.of, self.input).and_then(Datum::skip);
        skipped.map_err(|fault| fault.within(&field.name))
    }
}

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Fault;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        let Some(field) = self.next()? else {
            return Ok(None);
        };
        // A struct's key is an index, and a map's a copy of the name.
        if size_of::<K::Value>() > 2 {
            let key = size_of::<K::Value>() + field.name.len();
            self.input.spend(key + std::mem::take(&mut self.unpaid))?;
        }
        seed.deserialize(BorrowedStrDeserializer::new(&field.name))
            .map(Some)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        let field = self.left.split_off_first();
        let field = field.ok_or_else(|| Fault::new("the record has no more fields"))?;
        self.input.spend_on::<V::Value>()?;
        let (graph, body) = match &field.source {
            Source::Default(reader, bytes) => (
                &**reader,
                Some(std::mem::replace(&mut self.input.rest, bytes)),
            ),
            _ => (self.graph, None),
        };
        let datum = Datum::new(graph, field.of, self.input);
        let value = datum.and_then(|datum| seed.deserialize(datum));
        if let Some(body) = body {
            self.input.rest = body;
        }
        value.map_err(|fault| fault.within(&field.name))
    }
}

/// The items of an array, or the entries of a map.
pub(super) struct Items<'a, 'de> {
    graph: &'de Graph,
    of: TypeId,
    input: &'a mut Input<'de>,
    /// 0 only at the end.
    left_in_block: u64,
    /// What is still to pay for the map, if it is one.
    unpaid: usize,
}

impl<'de> Items<'_, 'de> {
    #[inline(always)]
    pub(super) fn read<T>(
        graph: &'de Graph,
        of: TypeId,
        input: &mut Input<'de>,
        visit: impl FnOnce(&mut Items<'_, 'de>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        input.nested(|input| {
            let left_in_block = input.block()?;
            let mut items = Items {
                graph,
                of,
                input,
                left_in_block,
                unpaid: MAP_BYTES,
            };
            let value = visit(&mut items)?;
            match items.left_in_block {
                0 => Ok(value),
                _ => Err(Fault::new("there are more items than the type takes")),
            }
        })
    }

    #[inline(always)]
    fn value<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        self.input.spend_on::<V::Value>()?;
        let value = seed.deserialize(Datum::new(self.graph, self.of, self.input)?)?;
        self.left_in_block = match self.left_in_block {
            0 | 1 => self.input.block()?,
            left => left - 1,
        };
        Ok(value)
    }

    /// Room is made for this many before any is paid for.
    fn hint(&self) -> Option<usize> {
        Some(self.left_in_block.min(64) as usize)
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<Option<V::Value>, Fault> {
        (self.left_in_block > 0)
            .then(|| self.value(seed))
            .transpose()
    }

    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Fault;

    #[inline(always)]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        if self.left_in_block == 0 {
            return Ok(None);
        }
        self.input
            .spend(size_of::<K::Value>() + std::mem::take(&mut self.unpaid))?;
        seed.deserialize(Datum::map_key(self.graph, self.input))
            .map(Some)
    }

    #[inline(always)]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        self.value(seed)
    }

    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

/// A value as the content of the variant that is named after its type.
pub(super) struct Branch<'a, 'de> {
    pub(super) name: &'de str,
    pub(super) datum: Datum<'a, 'de>,
}

impl<'a, 'de> EnumAccess<'de> for Branch<'a, 'de> {
    type Error = Fault;
    type Variant = Datum<'a, 'de>;

    fn variant_seed<V: DeserializeSeed<'de>>(
        self,
        seed: V,
    ) -> Result<(V::Value, Self::Variant), Fault> {
        let variant = seed.deserialize(BorrowedStrDeserializer::new(self.name))?;
        Ok((variant, self.datum))
    }
}

impl<'de> VariantAccess<'de> for Datum<'_, 'de> {
    type Error = Fault;

    fn unit_variant(self) -> Result<(), Fault> {
        self.skip_unless_text()
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Fault> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.deserialize_any(visitor)
    }
}
