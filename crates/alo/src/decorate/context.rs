use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use crate::Outcome;

/// What one decorator attaches to one message.
pub trait Attachment: Any + Send + Sync {
    /// Called before each closure and each poll of a handler.
    fn enter(&self) {}

    /// Called after each closure and each poll of a handler.
    fn exit(&self) {}

    /// What a batch or window gets in place of its members' attachments of this type.
    fn merge(&self, members: &[&dyn Attachment]) -> Option<Box<dyn Attachment>> {
        let _ = members;
        None
    }

    /// Gives the headers to put on messages that come of this one.
    fn write_headers(&self, write: &mut dyn FnMut(&str, &[u8])) {
        let _ = write;
    }

    /// Called exactly once with the outcome of the decorated message.
    fn settled(&self, outcome: &Outcome) {
        let _ = outcome;
    }
}

/// Everything that decorators have attached to a message. Cheap to clone.
#[derive(Clone)]
pub struct Context(Arc<Vec<Box<dyn Attachment>>>);

thread_local! {
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

impl Context {
    pub(super) fn of(attachments: Vec<Box<dyn Attachment>>) -> Option<Self> {
        (!attachments.is_empty()).then(|| Self(Arc::new(attachments)))
    }

    /// The context of the message whose closure or handler is running on this thread.
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// The context of a batch or window with these members.
    pub fn merge<'a>(members: impl IntoIterator<Item = &'a Context>) -> Option<Self> {
        let type_of = |attachment: &dyn Attachment| (attachment as &dyn Any).type_id();
        let mut groups: Vec<Vec<&dyn Attachment>> = Vec::new();
        for attachment in members.into_iter().flat_map(|member| member.0.iter()) {
            let wanted = type_of(&**attachment);
            match groups.iter_mut().find(|group| type_of(group[0]) == wanted) {
                Some(group) => group.push(&**attachment),
                None => groups.push(vec![&**attachment]),
            }
        }
        Self::of(groups.iter().filter_map(|all| all[0].merge(all)).collect())
    }

    /// Calls `write` with each header that a sink should set on an outgoing message.
    pub fn write_headers(&self, mut write: impl FnMut(&str, &[u8])) {
        (self.0.iter()).for_each(|attachment| attachment.write_headers(&mut write));
    }

    /// Runs `f` with this as the current context.
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        Self::within(Some(self), f)
    }

    #[inline]
    pub(crate) fn within<R>(context: Option<&Self>, f: impl FnOnce() -> R) -> R {
        let _entered = context.map(Entered::new);
        f()
    }

    pub(crate) fn settled(&self, outcome: &Outcome) {
        self.0.iter().rev().for_each(|each| each.settled(outcome));
    }
}

struct Entered<'a> {
    context: &'a Context,
    outer: Option<Context>,
}

impl<'a> Entered<'a> {
    fn new(context: &'a Context) -> Self {
        context.0.iter().for_each(|attachment| attachment.enter());
        let outer = CURRENT.replace(Some(context.clone()));
        Self { context, outer }
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
        self.context.0.iter().rev().for_each(|each| each.exit());
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}
