use alo::{FirstWritten, Message, Origin};

/// A record beside its decoded key: see [`decode_key`](crate::SchemaStream::decode_key).
///
/// It is a [`Message`] itself, so any operator that decodes a payload can follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keyed<M, K> {
    /// The record or delivery.
    pub record: M,
    /// The key, if the record has one.
    pub key: Option<K>,
}

impl<M: Message, K> Message for Keyed<M, K> {
    fn payload(&self) -> Option<&[u8]> {
        self.record.payload()
    }

    fn key(&self) -> Option<&[u8]> {
        self.record.key()
    }

    fn headers(&self) -> Box<dyn Iterator<Item = (&str, &[u8])> + '_> {
        self.record.headers()
    }

    fn origin(&self) -> Origin {
        self.record.origin()
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.record.header(name)
    }

    fn failed_attempts(&self) -> u32 {
        self.record.failed_attempts()
    }

    fn first_written(&self) -> FirstWritten {
        self.record.first_written()
    }
}
