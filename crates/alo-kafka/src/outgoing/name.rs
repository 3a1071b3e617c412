use std::fmt;
use std::ops::Deref;

/// With its length and the tag, this fills 64 bytes.
const INLINE: usize = 62;

/// A topic's name, which takes no allocation unless it is long. Each name has one form only, so
/// equal names compare equal.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum TopicName {
    /// The bytes after the length are zero.
    Short(u8, [u8; INLINE]),
    Long(Box<str>),
}

impl From<&str> for TopicName {
    #[inline]
    fn from(name: &str) -> Self {
        let mut bytes = [0; INLINE];
        let Some(start) = bytes.get_mut(..name.len()) else {
            return Self::Long(name.into());
        };
        start.copy_from_slice(name.as_bytes());
        Self::Short(name.len() as u8, bytes)
    }
}

impl Deref for TopicName {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Short(len, bytes) => {
                str::from_utf8(&bytes[..usize::from(*len)]).expect("it was copied from a `str`")
            }
            Self::Long(name) => name,
        }
    }
}

impl fmt::Debug for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
