//! Context that is attached to a message as it leaves its source and follows it until it is settled.

mod context;

use std::fmt;
use std::sync::Arc;

pub use self::context::{Attachment, Context};
use crate::{Ack, Control, Message};

/// Sees each message as it leaves its source.
pub trait Decorator: Send + Sync + 'static {
    /// What to attach to one message. `message` is `None` for a stream of plain values.
    fn decorate(&self, message: Option<&dyn Message>, ack: &Ack) -> Option<Box<dyn Attachment>>;

    /// Called once for each source, before its first message.
    fn observe(&self, control: &Control) {
        let _ = control;
    }
}

/// Makes a decorator apply to every source that is given none explicitly. Submit it with
/// `inventory::submit!`.
#[derive(Debug)]
pub struct Registration(fn() -> Arc<dyn Decorator>);

impl Registration {
    /// Registers what `make` returns.
    pub const fn new(make: fn() -> Arc<dyn Decorator>) -> Self {
        Self(make)
    }
}

inventory::collect!(Registration);

/// Decorators, in the order in which they apply.
#[derive(Clone, Default)]
pub struct Decorators(Vec<Arc<dyn Decorator>>);

impl Decorators {
    /// No decorators, not even the registered ones.
    pub fn none() -> Self {
        Self::default()
    }

    /// Adds one after the others.
    #[must_use]
    pub fn with(mut self, decorator: impl Decorator) -> Self {
        self.0.push(Arc::new(decorator));
        self
    }

    /// Those that linked crates have registered.
    pub fn registered() -> Self {
        let all = inventory::iter::<Registration>();
        Self(all.map(|registration| (registration.0)()).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn install(self, control: &Control) {
        for source in control.sources() {
            source.state().decorators = Some(self.clone());
        }
    }

    pub(crate) fn observe(&self, control: &Control) {
        self.0.iter().for_each(|each| each.observe(control));
    }

    pub(crate) fn apply(&self, message: Option<&dyn Message>, ack: Ack) -> Ack {
        let attachments = self.0.iter().filter_map(|d| d.decorate(message, &ack));
        match Context::of(attachments.collect()) {
            Some(context) => ack.attach(context),
            None => ack,
        }
    }
}

impl fmt::Debug for Decorators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Decorators").field(&self.0.len()).finish()
    }
}
