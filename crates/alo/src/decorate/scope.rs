//! The context of the message that this thread is working on.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::task::{self, Poll};

use pin_project::pin_project;

use super::{Context, contain};

thread_local! {
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

/// The value of this type that a decorator gave the message whose closure or handler is running.
///
/// It holds across awaits, on whichever thread the handler is polled. A task or thread that the
/// handler starts needs [`Context::wrap`] or [`Context::scope`].
pub fn get<T: Any + Clone>() -> Option<T> {
    Context::current()?.get().cloned()
}

impl Context {
    /// The context of the message whose closure or handler is running on this thread.
    pub fn current() -> Option<Self> {
        // Messages may be settled while a thread exits, when its locals are already gone.
        CURRENT.try_with(|current| current.borrow().clone()).ok()?
    }

    /// Runs `f` with this as the current context.
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        Self::within(Some(self), f)
    }

    /// Makes this the current context during each poll of `future`, as a spawned task needs.
    pub fn wrap<F: Future>(self, future: F) -> InContext<F> {
        InContext {
            future,
            context: self,
        }
    }

    #[inline]
    pub(crate) fn within<R>(context: Option<&Self>, f: impl FnOnce() -> R) -> R {
        let _entered = context.filter(|c| c.is_visible()).map(Entered::new);
        f()
    }
}

/// See [`Context::wrap`].
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct InContext<F> {
    #[pin]
    future: F,
    context: Context,
}

impl<F: Future> Future for InContext<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.context.scope(|| this.future.poll(cx))
    }
}

struct Entered<'a> {
    context: &'a Context,
    outer: Option<Context>,
}

impl<'a> Entered<'a> {
    /// Out of line, as is the drop, so that an operator's loop holds only the branch.
    #[inline(never)]
    fn new(context: &'a Context) -> Self {
        for attachment in context.attachments() {
            contain(|| attachment.enter());
        }
        let outer = replace_current(Some(context.clone()));
        Self { context, outer }
    }
}

impl Drop for Entered<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        replace_current(self.outer.take());
        for attachment in self.context.attachments().rev() {
            contain(|| attachment.exit());
        }
    }
}

fn replace_current(context: Option<Context>) -> Option<Context> {
    CURRENT.try_with(|current| current.replace(context)).ok()?
}
