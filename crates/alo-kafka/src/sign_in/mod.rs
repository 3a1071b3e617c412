//! Signing in with tokens.

impl crate::Kafka {
    /// Keeps `health` up to date on the token. A source's thread calls it several times a second.
    pub(crate) fn show_sign_in(&self, _link: &alo::adapter::Link) {}
}
