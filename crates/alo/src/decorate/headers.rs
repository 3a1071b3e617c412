//! The headers for a message that a producer is asked to send.

use parking_lot::Mutex;

use super::{Context, Decorator, Decorators, contain};

/// One producer's own decorators.
pub(crate) struct Headers(Vec<Mutex<Box<dyn Decorator>>>);

impl Headers {
    pub(crate) fn new(decorators: &Decorators) -> Self {
        Self(decorators.instances().into_iter().map(Mutex::new).collect())
    }

    /// Gives those of the message whose handler is running, and then the decorators' own, which
    /// may know of a span inside that message's.
    pub(crate) fn write(&self, mut write: impl FnMut(&str, &[u8])) {
        if let Some(context) = Context::current() {
            context.write_headers(&mut write);
        }
        for decorator in &self.0 {
            contain(|| decorator.lock().decorate_send(&mut write));
        }
    }
}
