//! The bytes that are left of a body, and what may still be made of them.

use super::fault::Fault;
use crate::allowance::Allowance;
use crate::varint;

/// Records, arrays and maps within each other.
const MAX_DEPTH: u32 = 128;

pub(super) struct Input<'a> {
    pub(super) rest: &'a [u8],
    /// Types such as `null` take none of the body, so its length bounds neither memory nor time.
    allowance: Allowance,
    depth: u32,
}

impl<'a> Input<'a> {
    #[inline]
    pub(super) fn new(body: &'a [u8], max_payload_bytes: usize) -> Self {
        Self {
            rest: body,
            allowance: Allowance::new(body, max_payload_bytes),
            depth: 0,
        }
    }

    #[inline(always)]
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.allowance.spend(bytes).map_err(Fault::new)
    }

    /// Pays for one more `T`.
    #[inline]
    pub(super) fn spend_on<T>(&mut self) -> Result<(), Fault> {
        self.spend(size_of::<T>().max(4))
    }

    #[inline(always)]
    pub(super) fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if self.depth == MAX_DEPTH {
            let text = format_args!("values are nested more than {MAX_DEPTH} deep");
            return Err(Fault::new(text));
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    #[inline(always)]
    pub(super) fn long(&mut self) -> Result<i64, Fault> {
        varint::read(&mut self.rest).ok_or_else(|| Fault::new("a number is cut short or too long"))
    }

    #[inline]
    pub(super) fn int(&mut self) -> Result<i32, Fault> {
        let number = self.long()?.try_into();
        number.map_err(|_| Fault::new("an int is over 32 bits"))
    }

    #[inline(always)]
    pub(super) fn take(&mut self, count: usize) -> Result<&'a [u8], Fault> {
        let taken = self.rest.split_off(..count);
        taken.ok_or_else(|| Fault::new("the body is cut short"))
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let mut array = [0; N];
        array.copy_from_slice(self.take(N)?);
        Ok(array)
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.long()?.try_into();
        self.take(length.map_err(|_| Fault::new("a length is negative"))?)
    }

    #[inline]
    pub(super) fn text(&mut self) -> Result<&'a str, Fault> {
        let bytes = self.bytes()?;
        self.spend(bytes.len())?;
        utf8(bytes)
    }

    /// The member of `choices` whose index comes next.
    #[inline(always)]
    pub(super) fn choice<'c, T>(&mut self, choices: &'c [T], of: &str) -> Result<&'c T, Fault> {
        let index = self.long()?;
        let choice = usize::try_from(index).ok().and_then(|at| choices.get(at));
        choice.ok_or_else(|| Fault::new(format_args!("{of} has no index {index}")))
    }

    /// The number of items in the next block of an array or a map. 0 ends it.
    #[inline]
    pub(super) fn block(&mut self) -> Result<u64, Fault> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes.
            self.long()?;
        }
        Ok(count.unsigned_abs())
    }
}

#[inline]
pub(super) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Fault::new("a string is not UTF-8"))
}
