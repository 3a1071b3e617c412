use std::time::SystemTime;

/// The result of one window, or of one key in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window<V, K = ()> {
    pub(super) start: SystemTime,
    pub(super) end: SystemTime,
    pub(super) key: Option<K>,
    pub(super) value: V,
    pub(super) count: usize,
    pub(super) partial: bool,
}

impl<V, K> Window<V, K> {
    /// The earliest time in the window.
    pub fn start(&self) -> SystemTime {
        self.start
    }

    /// The first time after the window.
    pub fn end(&self) -> SystemTime {
        self.end
    }

    /// The key. `None` stands for the events that have none, which without
    /// [`by_key`](super::Builder::by_key) is all of them.
    pub fn key(&self) -> Option<&K> {
        self.key.as_ref()
    }

    /// The collected events, or what they were folded into.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// Gives up the window for its value.
    pub fn into_value(self) -> V {
        self.value
    }

    /// How many events the value was made of.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether the result may lack events: some were acked before a restart or left with their
    /// partition, or the window was reopened, flushed early or over its maximum.
    ///
    /// A partial result may still be the only one for its events, so do not discard it.
    pub fn is_partial(&self) -> bool {
        self.partial
    }
}
