//! The protocol's primitive types.

use std::io::{self, ErrorKind, Read, Take};

use bytes::BufMut;

/// A request and the version of it that is spoken.
#[derive(Clone, Copy, Debug)]
pub(super) struct Api {
    pub(super) name: &'static str,
    pub(super) key: i16,
    pub(super) version: i16,
    /// Whether it has varints for lengths, and tagged fields.
    pub(super) is_flexible: bool,
}

pub(super) trait Encode: BufMut {
    /// The length of a string or array of a flexible request.
    fn put_count(&mut self, count: usize) {
        let mut rest = count + 1;
        while rest >= 0x80 {
            self.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.put_u8(rest as u8);
    }

    fn put_text(&mut self, text: &str) {
        self.put_count(text.len());
        self.put_slice(text.as_bytes());
    }

    /// A string of an older request, or of any request's header.
    fn put_short_text(&mut self, text: &str) {
        let len = text.len().min(i16::MAX as usize);
        self.put_u16(len as u16);
        self.put_slice(&text.as_bytes()[..len]);
    }

    /// Ends a structure of a flexible request.
    fn put_no_tags(&mut self) {
        self.put_u8(0);
    }
}

impl Encode for Vec<u8> {}

/// One answer as it arrives. No length in it is believed beyond what is left of the answer.
pub(super) struct Decoder<'a>(pub(super) Take<&'a mut dyn Read>);

macro_rules! integers {
    ($($type:ident)*) => {$(
        pub(super) fn $type(&mut self) -> io::Result<$type> {
            let mut bytes = [0; size_of::<$type>()];
            self.0.read_exact(&mut bytes)?;
            Ok($type::from_be_bytes(bytes))
        }
    )*};
}

pub(super) fn invalid(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

impl Decoder<'_> {
    integers!(u8 i16 i32 i64 u128);

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(invalid("the answer has an endless number"))
    }

    /// Null counts as empty.
    pub(super) fn bounded(&self, count: impl TryInto<u64>) -> io::Result<usize> {
        let count = count.try_into().unwrap_or(0);
        if count > self.0.limit() {
            return Err(invalid("the answer has a length beyond its end"));
        }
        Ok(count as usize)
    }

    /// The length of a string, bytes or array of a flexible answer.
    pub(super) fn count(&mut self) -> io::Result<usize> {
        let count = self.varint()?.saturating_sub(1);
        self.bounded(count)
    }

    pub(super) fn bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub(super) fn text(&mut self) -> io::Result<String> {
        let len = self.count()?;
        Ok(String::from_utf8_lossy(&self.bytes(len)?).into())
    }

    pub(super) fn short_text(&mut self) -> io::Result<String> {
        let len = self.i16()?;
        Ok(String::from_utf8_lossy(&self.bytes(self.bounded(len)?)?).into())
    }

    pub(super) fn skip(&mut self, len: u64) -> io::Result<()> {
        if len > 0 && io::copy(&mut (&mut self.0).take(len), &mut io::sink())? < len {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    /// An array of structures, whose tagged fields are passed over.
    pub(super) fn array<T>(
        &mut self,
        mut each: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        let mut all = Vec::new();
        for _ in 0..self.count()? {
            all.push(each(self)?);
            self.skip_tags()?;
        }
        Ok(all)
    }

    /// `each` reads as much of a tagged field as it likes.
    pub(super) fn tags(
        &mut self,
        mut each: impl FnMut(u64, &mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        for _ in 0..self.varint()? {
            let (tag, len, before) = (self.varint()?, self.varint()?, self.0.limit());
            each(tag, self)?;
            let unread = len.checked_sub(before - self.0.limit());
            self.skip(unread.ok_or_else(|| invalid("the answer has a field that is too short"))?)?;
        }
        Ok(())
    }

    pub(super) fn skip_tags(&mut self) -> io::Result<()> {
        self.tags(|_, _| Ok(()))
    }
}
