/// An ack's two flags, as one word.
///
/// An ack is moved at every stage, a word or more at a time. Two `bool`s would be written as
/// bytes, and reading those back as a word stalls the processor. An enum leaves `Option` a niche.
#[derive(Clone, Copy)]
#[repr(usize)]
pub(super) enum Marks {
    None,
    Started,
    Owner,
    StartedOwner,
}

impl Marks {
    /// Whether the ack is counted as work in progress in each of its leases.
    #[inline]
    pub(super) fn started(self) -> bool {
        matches!(self, Self::Started | Self::StartedOwner)
    }

    /// Whether the ack's context is its own and hears its outcome, or is only shared with it.
    #[inline]
    pub(super) fn owns_context(self) -> bool {
        matches!(self, Self::Owner | Self::StartedOwner)
    }

    /// Returns what it was before.
    #[inline]
    pub(super) fn set_started(&mut self, started: bool) -> bool {
        std::mem::replace(self, Self::of(started, self.owns_context())).started()
    }

    #[inline]
    pub(super) fn set_owns_context(&mut self) {
        *self = Self::of(self.started(), true);
    }

    #[inline]
    fn of(started: bool, owns_context: bool) -> Self {
        match (started, owns_context) {
            (false, false) => Self::None,
            (true, false) => Self::Started,
            (false, true) => Self::Owner,
            (true, true) => Self::StartedOwner,
        }
    }
}
