//! Writes the parts of an array, a map or a record.

use serde::ser::{self, Serialize};

use super::fault::Fault;
use super::graph::{Field, Graph, MAP_KEY, Shape};
use super::slot::{Fit, Slot};
use crate::varint;

/// Puts the count of a block's items before them, and ends the array or the map.
fn close_block(output: &mut Vec<u8>, start: usize, count: usize) {
    if count > 0 {
        let end = output.len();
        varint::write_size(count, output);
        let written = output.len() - end;
        output[start..].rotate_right(written);
    }
    output.push(0);
}

/// An array, or bytes that come one at a time, as those of a `Vec<u8>` do.
pub(super) struct Sequence<'a> {
    slot: Slot<'a>,
    start: usize,
    count: usize,
    bytes: Vec<u8>,
}

impl<'a> Sequence<'a> {
    pub(super) fn new(slot: Slot<'a>) -> Result<Self, Fault> {
        match slot.of.shape {
            Shape::Array(_) | Shape::Bytes | Shape::Fixed(_) => Ok(Self {
                start: slot.output.as_ref().map_or(0, |output| output.len()),
                slot,
                count: 0,
                bytes: Vec::new(),
            }),
            _ => Err(slot.refuse("a sequence")),
        }
    }

    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        self.count += 1;
        let slot = &mut self.slot;
        match (&slot.of.shape, &mut slot.output) {
            (Shape::Array(items), Some(output)) => slot.context.write(*items, value, output)?,
            (Shape::Array(_), None) => {}
            _ => {
                let number = value.serialize(serde_json::value::Serializer).ok();
                let byte = number.and_then(|number| u8::try_from(number.as_u64()?).ok());
                let other = || slot.refuse("a sequence that is not of bytes");
                self.bytes.push(byte.ok_or_else(other)?);
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Fit, Fault> {
        match self.slot.of.shape {
            Shape::Array(_) => (self.slot).write(Fit::Same, |output| {
                close_block(output, self.start, self.count)
            }),
            _ => self.slot.put(Fit::Converted, &self.bytes),
        }
    }
}

macro_rules! sequences {
    ($($name:ident::$method:ident)*) => {$(
        impl ser::$name for Sequence<'_> {
            type Ok = Fit;
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
                self.push(value)
            }

            fn end(self) -> Result<Fit, Fault> {
                self.finish()
            }
        }
    )*};
}

sequences! {
    SerializeSeq::serialize_element SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field SerializeTupleVariant::serialize_field
}

/// A map or a record.
pub(super) struct Entries<'a> {
    slot: Slot<'a>,
    fit: Fit,
    start: usize,
    /// The entries that are in the output. Those of a record are its first fields.
    count: usize,
    /// The fields that came before their turn, by their places.
    early: Vec<(usize, Vec<u8>)>,
    /// The key whose value comes next.
    key: String,
}

impl<'a> Entries<'a> {
    /// `name` is that of a struct.
    pub(super) fn new(slot: Slot<'a>, name: Option<&str>) -> Result<Self, Fault> {
        let fit = match slot.of.shape {
            Shape::Record(_) if name.is_some_and(|name| slot.of.answers_to(name)) => Fit::Named,
            Shape::Record(_) if name.is_none() => Fit::Empty,
            Shape::Record(_) => Fit::Near,
            Shape::Map(_) => Fit::Converted,
            _ => return Err(slot.refuse("a struct or a map")),
        };
        Ok(Self {
            start: slot.output.as_ref().map_or(0, |output| output.len()),
            slot,
            fit,
            count: 0,
            early: Vec::new(),
            key: String::new(),
        })
    }

    /// A struct is for the record of its name even if its fields are wrong, and for no other.
    fn is_chosen(&self) -> bool {
        self.fit == Fit::Named && self.slot.output.is_none()
    }

    fn put<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<(), Fault> {
        if self.is_chosen() {
            return Ok(());
        }
        let (context, of) = (self.slot.context, self.slot.of);
        let (id, place) = match of.shape {
            Shape::Map(values) => {
                let slot = Slot::new(context, &MAP_KEY, self.slot.output.as_deref_mut());
                slot.put(Fit::Same, key.as_bytes())?;
                (values, self.count)
            }
            _ => self.field(key).map(|(place, field)| (field.of, place))?,
        };
        let mut output = self.slot.output.as_deref_mut();
        if place == self.count {
            self.count += 1;
        } else {
            let (_, early) = self.early.push_mut((place, Vec::new()));
            output = output.and(Some(early));
        }
        let written = output.map_or(Ok(()), |output| context.write(id, value, output));
        written.map_err(|fault| fault.within(key))
    }

    /// `skip_serializing_if` does not say whether it skips `None` or the default.
    fn skip(&self, key: &str) -> Result<(), Fault> {
        let Some(field) = self.slot.of.fields().iter().find(|it| it.name == key) else {
            return Ok(());
        };
        let has_value = field.default.as_ref().is_some_and(|it| !it.is_null());
        if has_value && is_nullable(self.slot.context.graph, field) && self.slot.output.is_some() {
            return Err(
                Fault::new("it is skipped, which could mean null or its default").within(key),
            );
        }
        Ok(())
    }

    fn field(&self, name: &str) -> Result<(usize, &'a Field), Fault> {
        let of = self.slot.of;
        let mut left = of.fields().iter().enumerate().skip(self.count);
        let found = left.find(|(_, field)| field.name == name);
        let found = found.filter(|(place, _)| self.early.iter().all(|(other, _)| other != place));
        found.ok_or_else(|| Fault::new(format!("{of} has no field `{name}`, or it came twice")))
    }

    pub(super) fn finish(mut self) -> Result<Fit, Fault> {
        if self.is_chosen() {
            return Ok(self.fit);
        }
        let (context, of) = (self.slot.context, self.slot.of);
        if let Shape::Map(_) = of.shape {
            return (self.slot).write(self.fit, |output| {
                close_block(output, self.start, self.count)
            });
        }
        for (place, field) in of.fields().iter().enumerate().skip(self.count) {
            let early = self.early.iter().find(|(other, _)| *other == place);
            match (early, &mut self.slot.output) {
                // An `Option` with `skip_serializing_if` is left out when it is `None`.
                (None, _) if field.default.is_none() && !is_nullable(context.graph, field) => {
                    return Err(Fault::new("it is missing, and has no default").within(&field.name));
                }
                (_, None) => {}
                (Some((_, bytes)), Some(output)) => output.extend_from_slice(bytes),
                (None, Some(output)) => {
                    if !context.write_default(field, output)? {
                        context.write(field.of, &(), output)?;
                    }
                }
            }
        }
        let has_entries = self.count > 0 || !self.early.is_empty();
        Ok(match self.fit {
            Fit::Empty if has_entries => Fit::Near,
            fit => fit,
        })
    }
}

fn is_nullable(graph: &Graph, field: &Field) -> bool {
    let mut types = graph.branches(&field.of).iter();
    types.any(|id| matches!(graph[*id].shape, Shape::Null))
}

impl ser::SerializeMap for Entries<'_> {
    type Ok = Fit;
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Fault> {
        match key.serialize(serde_json::value::Serializer) {
            Ok(serde_json::Value::String(key)) => self.key = key,
            _ => return Err(Fault::new("a map's key is not a string")),
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        let key = std::mem::take(&mut self.key);
        self.put(&key, value)
    }

    fn end(self) -> Result<Fit, Fault> {
        self.finish()
    }
}

macro_rules! structs {
    ($($name:ident)*) => {$(
        impl ser::$name for Entries<'_> {
            type Ok = Fit;
            type Error = Fault;

            fn serialize_field<T>(&mut self, key: &'static str, value: &T) -> Result<(), Fault>
            where
                T: Serialize + ?Sized,
            {
                self.put(key, value)
            }

            fn skip_field(&mut self, key: &'static str) -> Result<(), Fault> {
                self.skip(key)
            }

            fn end(self) -> Result<Fit, Fault> {
                self.finish()
            }
        }
    )*};
}

structs! { SerializeStruct SerializeStructVariant }
