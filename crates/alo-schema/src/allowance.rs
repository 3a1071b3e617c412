//! The bound on what one payload is decoded into, where its length is no such bound.

/// What a map takes once it has an entry: a node of a B-tree of JSON values.
pub(crate) const MAP_BYTES: usize = 640;

/// The bytes that the values of a body may still take.
pub(crate) struct Allowance(usize);

impl Allowance {
    #[inline]
    pub(crate) fn new(body: &[u8], max_payload_bytes: usize) -> Self {
        let by_size = body.len().saturating_mul(1_024).saturating_add(1 << 20);
        Self(by_size.min(max_payload_bytes.saturating_mul(8)))
    }

    #[inline]
    pub(crate) fn spend(&mut self, bytes: usize) -> Result<(), &'static str> {
        let left = self.0.checked_sub(bytes);
        self.0 = left.ok_or("the values would take more memory than `max_payload_bytes` allows")?;
        Ok(())
    }
}
