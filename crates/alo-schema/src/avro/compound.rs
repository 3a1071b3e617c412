//! Writes the parts of an array, a map or a record.

use serde::ser::{self, Serialize};

use super::fault::Fault;
use super::graph::{Field, MAP_KEY, Shape};
use super::ser::{Fit, Slot, encode_default};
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
}

impl<'a> Sequence<'a> {
    pub(super) fn new(slot: Slot<'a>) -> Result<Self, Fault> {
        match slot.of.shape {
            Shape::Array(_) | Shape::Bytes | Shape::Fixed(_) if slot.converts() => Ok(Self {
                start: slot.output.len(),
                slot,
                count: 0,
            }),
            _ => Err(slot.refuse("a sequence")),
        }
    }

    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
        self.count += 1;
        let slot = &mut self.slot;
        if let Shape::Array(items) = slot.of.shape {
            return slot.context.write(items, value, slot.output);
        }
        let number = value.serialize(serde_json::value::Serializer).ok();
        let byte = number.and_then(|number| u8::try_from(number.as_u64()?).ok());
        let byte = byte.ok_or_else(|| slot.refuse("a sequence that is not of bytes"))?;
        slot.output.push(byte);
        Ok(())
    }

    fn finish(self) -> Result<(), Fault> {
        if let Shape::Array(_) = self.slot.of.shape {
            close_block(self.slot.output, self.start, self.count);
            return Ok(());
        }
        let bytes = self.slot.output.split_off(self.start);
        self.slot.put(&bytes)
    }
}

macro_rules! sequences {
    ($($name:ident::$method:ident)*) => {$(
        impl ser::$name for Sequence<'_> {
            type Ok = ();
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Fault> {
                self.push(value)
            }

            fn end(self) -> Result<(), Fault> {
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
        let is_namesake = name.is_some_and(|name| slot.of.answers_to(name));
        match slot.of.shape {
            Shape::Record(_) | Shape::Map(_) if slot.converts() => {}
            Shape::Record(_) if is_namesake => {}
            _ => return Err(slot.refuse("a struct or a map")),
        }
        Ok(Self {
            start: slot.output.len(),
            slot,
            count: 0,
            early: Vec::new(),
            key: String::new(),
        })
    }

    fn put<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<(), Fault> {
        let (context, of) = (self.slot.context, self.slot.of);
        if let Shape::Map(values) = of.shape {
            self.count += 1;
            (context.slot(&MAP_KEY, Fit::Only, self.slot.output)).put(key.as_bytes())?;
            let written = context.write(values, value, self.slot.output);
            return written.map_err(|fault| fault.within(key));
        }
        let mut left = of.fields().iter().enumerate().skip(self.count);
        let found = left.find(|(_, field)| field.name == key);
        let found = found.filter(|(place, _)| self.early.iter().all(|(other, _)| other != place));
        let Some((place, field)) = found else {
            return Err(Fault::new(format_args!(
                "{of} has no field `{key}`, or it came twice"
            )));
        };
        let output = if place == self.count {
            self.count += 1;
            &mut *self.slot.output
        } else {
            &mut self.early.push_mut((place, Vec::new())).1
        };
        let written = context.write(field.of, value, output);
        written.map_err(|fault| fault.within(key))
    }

    pub(super) fn finish(mut self) -> Result<(), Fault> {
        if let Shape::Map(_) = self.slot.of.shape {
            close_block(self.slot.output, self.start, self.count);
        }
        for (place, field) in self.slot.of.fields().iter().enumerate().skip(self.count) {
            match self.early.iter().find(|(other, _)| *other == place) {
                Some((_, bytes)) => self.slot.output.extend_from_slice(bytes),
                None => self.put_default(field)?,
            }
        }
        Ok(())
    }

    fn put_default(&mut self, field: &Field) -> Result<(), Fault> {
        let context = self.slot.context;
        if encode_default(context.graph, field, context.defaults, self.slot.output)? {
            return Ok(());
        }
        // An `Option` with `skip_serializing_if` is left out when it is `None`.
        let null = context.write(field.of, &(), self.slot.output);
        null.map_err(|_| Fault::new("it is missing, and has no default").within(&field.name))
    }
}

impl ser::SerializeMap for Entries<'_> {
    type Ok = ();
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

    fn end(self) -> Result<(), Fault> {
        self.finish()
    }
}

macro_rules! structs {
    ($($name:ident)*) => {$(
        impl ser::$name for Entries<'_> {
            type Ok = ();
            type Error = Fault;

            fn serialize_field<T>(&mut self, key: &'static str, value: &T) -> Result<(), Fault>
            where
                T: Serialize + ?Sized,
            {
                self.put(key, value)
            }

            fn end(self) -> Result<(), Fault> {
                self.finish()
            }
        }
    )*};
}

structs! { SerializeStruct SerializeStructVariant }
