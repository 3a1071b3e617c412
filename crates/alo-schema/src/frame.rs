//! What Confluent's serializers put around a body: the schema's id, before the body or in a
//! header, and for Protobuf the place of the message in the schema.

use std::fmt;

use alo::{Error, ErrorKind, Message};
use smallvec::{SmallVec, smallvec};
use uuid::Uuid;

use crate::varint;

/// As deep as Protobuf lets messages nest.
const MAX_PATH: i64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Id {
    Number(i32),
    Guid(Uuid),
}

impl Id {
    /// A permanent error about a record of this schema.
    #[cold]
    pub(crate) fn fault(self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Codec, format!("schema id {self}: {cause}"))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Guid(guid) => guid.fmt(f),
        }
    }
}

/// Which of a schema's types a body has: a Protobuf message's index at each level of nesting, or
/// the branch of an Avro union.
pub(crate) type Path = SmallVec<[usize; 2]>;

/// A message has two things that can be framed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Part {
    Key,
    Value,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Key => "key",
            Self::Value => "payload",
        })
    }
}

pub(crate) struct Frame<'a> {
    pub(crate) id: Id,
    /// What follows the id, if that is in a header.
    rest_of_header: Option<&'a [u8]>,
    pub(crate) body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// `None` for a tombstone, or a message with no key. A header comes before a prefix, as it
    /// does for Confluent's deserializers.
    #[inline(always)]
    pub(crate) fn of(message: &'a impl Message, part: Part) -> Result<Option<Self>, Error> {
        let (bytes, name) = match part {
            Part::Key => (message.key(), "__key_schema_id"),
            Part::Value => (message.payload(), "__value_schema_id"),
        };
        let Some(bytes) = bytes else {
            return Ok(None);
        };
        let (id, rest_of_header, body) = match message.header(name) {
            Some(header) => {
                let id = number(header).or_else(|| guid(header));
                let (id, rest) = id.ok_or_else(|| bad_header(name))?;
                (id, Some(rest), bytes)
            }
            None => {
                let (id, body) = number(bytes).ok_or_else(|| unframed(part, bytes, name))?;
                (id, None, body)
            }
        };
        Ok(Some(Self {
            id,
            rest_of_header,
            body,
        }))
    }

    /// Takes a Protobuf message's indexes from behind the id.
    pub(crate) fn take_indexes(&mut self) -> Option<Path> {
        let input = match &mut self.rest_of_header {
            Some([]) => return Some(smallvec![0]),
            Some(rest) => rest,
            None => &mut self.body,
        };
        match varint::read(input)? {
            0 => Some(smallvec![0]),
            count @ 1..=MAX_PATH => (0..count)
                .map(|_| usize::try_from(varint::read(input)?).ok())
                .collect(),
            _ => None,
        }
    }
}

#[inline]
fn number(bytes: &[u8]) -> Option<(Id, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((Id::Number(i32::from_be_bytes(*id)), rest))
}

fn guid(bytes: &[u8]) -> Option<(Id, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[1])?.split_first_chunk()?;
    Some((Id::Guid(Uuid::from_bytes(*id)), rest))
}

#[cold]
fn bad_header(name: &str) -> Error {
    let text = format!("the header `{name}` is not a schema id: expected a 1 and 16 bytes");
    Error::new(ErrorKind::Codec, text)
}

#[cold]
fn unframed(part: Part, bytes: &[u8], header: &str) -> Error {
    let found = match bytes {
        [] => "it is empty".to_owned(),
        [0, ..] => format!("it has only {} of a prefix's 5 bytes", bytes.len()),
        [b'{' | b'[' | b'"', ..] => "it begins like plain JSON".to_owned(),
        [first, ..] => format!("it begins with the byte {first:#04x} and not with 0"),
    };
    let text = format!("the {part} has no schema id: {found}, and there is no `{header}` header");
    Error::new(ErrorKind::Codec, text)
}

/// What goes before each body that is written. Only Protobuf has `indexes`.
pub(crate) fn prefix(id: i32, indexes: &[usize]) -> Vec<u8> {
    let mut prefix = vec![0];
    prefix.extend(id.to_be_bytes());
    match indexes {
        [] => {}
        [0] => prefix.push(0),
        _ => {
            for &number in [indexes.len()].iter().chain(indexes) {
                varint::write_size(number, &mut prefix);
            }
        }
    }
    prefix
}
