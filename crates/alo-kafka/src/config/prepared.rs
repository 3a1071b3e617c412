//! What one client is made from.

use std::ops::{Deref, DerefMut};

/// librdkafka's settings for one client, and what goes with them that is no text.
#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct ClientConfig {
    settings: rdkafka::ClientConfig,
}

impl ClientConfig {
    pub(crate) fn new() -> Self {
        Self::default()
    }
}

impl Deref for ClientConfig {
    type Target = rdkafka::ClientConfig;

    fn deref(&self) -> &Self::Target {
        &self.settings
    }
}

impl DerefMut for ClientConfig {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.settings
    }
}
