//! Which decorators a source gets, and their application to its messages.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Arrival, Decorator, Decorators, contain};
use crate::control::Source;
use crate::{Ack, Control, Error, Message};

/// A source's decorators, until its stream takes them.
///
/// The source must not keep them: one that holds the source's [`Control`] would keep it alive
/// for ever.
pub(crate) enum Choice {
    Registered,
    Given(Decorators),
    /// The stream has been polled or dropped.
    Taken,
}

impl Choice {
    pub(crate) fn take(source: &Source) -> Self {
        std::mem::replace(&mut source.state().decorators, Self::Taken)
    }
}

impl Decorators {
    /// Gives these to each source of `control`, after any that it was given before.
    pub(crate) fn install(self, control: &Control) {
        for source in control.sources() {
            let mut state = source.state();
            match &mut state.decorators {
                Choice::Registered => state.decorators = Choice::Given(self.clone()),
                Choice::Given(earlier) => *earlier = std::mem::take(earlier).with(self.clone()),
                Choice::Taken => {
                    drop(state);
                    control.fail(Error::config(
                        "`decorate` was called on a stream that has already been polled; \
                         call it before the first message is taken",
                    ));
                }
            }
        }
    }
}

/// One source's own decorators. There is at least one.
pub(crate) struct Chain {
    /// Never locked: it only keeps a source `Sync` when a decorator is not.
    decorators: Mutex<Vec<Box<dyn Decorator>>>,
    explicit: bool,
    source: Arc<Source>,
}

impl Chain {
    pub(crate) fn start(source: &Arc<Source>) -> Option<Box<Self>> {
        let choice = Choice::take(source);
        let explicit = matches!(choice, Choice::Given(_));
        let mut decorators = contain(|| match choice {
            Choice::Registered => Decorators::registered().instances(),
            Choice::Given(list) => list.instances(),
            Choice::Taken => Vec::new(),
        })
        .filter(|decorators| !decorators.is_empty())?;
        let control = Control::of(Arc::clone(source));
        for decorator in &mut decorators {
            contain(|| decorator.start(&control));
        }
        Some(Box::new(Self {
            decorators: Mutex::new(decorators),
            explicit,
            source: Arc::clone(source),
        }))
    }

    pub(crate) fn apply(&mut self, message: Option<&dyn Message>, ack: &mut Ack) {
        // A pipeline that leaves through `into_stream` and comes back must not count twice.
        if !self.explicit && message.is_none() && self.has_passed_a_source(ack) {
            return;
        }
        let context = Arrival::show(message, ack, |arrival| {
            for decorator in self.decorators.get_mut() {
                contain(|| decorator.decorate(arrival));
            }
        });
        if let Some(context) = context {
            ack.attach(context);
        }
    }

    fn has_passed_a_source(&self, ack: &Ack) -> bool {
        let source = ack.assignment().and_then(|a| a.lease().source());
        ack.context().is_some() || source.is_some_and(|source| !Arc::ptr_eq(source, &self.source))
    }
}

impl fmt::Debug for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chain").finish_non_exhaustive()
    }
}
