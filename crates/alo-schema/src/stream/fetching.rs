use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use alo::{Control, Error, ErrorKind, WaitGuard, Watch};
use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, sleep_until, timeout};

use crate::frame::Id;
use crate::registry::{Fetched, Registry};

/// How long a stop waits for a schema: enough for a registry that works.
const GRACE: Duration = Duration::from_secs(1);

/// A shorter fetch is not shown as a wait, since the end of each wait restarts every ack deadline.
const PROMPT: Duration = Duration::from_millis(100);

pub(super) fn wait_guard(control: &Control) -> WaitGuard {
    control.wait_guard("schema registry")
}

/// A pipeline's wait for one schema.
///
/// The request runs in a task, since back-pressure may keep the operator from being polled for
/// longer than a request may take.
pub(super) struct Fetching {
    pub(super) id: Id,
    task: JoinHandle<Option<Result<Fetched, Error>>>,
    control: Control,
    changes: Watch,
    grace: Option<Pin<Box<Sleep>>>,
}

impl Fetching {
    pub(super) fn start(registry: &Registry, id: Id, control: Control) -> Self {
        Self {
            id,
            task: tokio::spawn(fetch(registry.clone(), id, control.clone())),
            changes: Watch::new().lifecycle(&control).revocations(&control),
            control,
            grace: None,
        }
    }

    /// `None` if the pipeline is stopping and can wait no longer. A revocation wakes the task too.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Fetched, Error>>> {
        if let Poll::Ready(ended) = self.task.poll_unpin(cx) {
            // The message is not at fault.
            let died = |cause| Some(Err(Error::wrap(ErrorKind::Panic, alo::fatal(cause))));
            return Poll::Ready(ended.unwrap_or_else(died));
        }
        if self.changes.has_changed(cx) {
            // The caller looked at its message before this change.
            cx.waker().wake_by_ref();
        }
        if self.grace.is_none()
            && let Some(drain) = self.control.drain()
        {
            let now = Instant::now();
            let left = drain.cut_off().saturating_duration_since(now);
            self.grace = Some(Box::pin(sleep_until(now + GRACE.min(left / 2))));
        }
        match &mut self.grace {
            Some(grace) => grace.poll_unpin(cx).map(|()| None),
            None => Poll::Pending,
        }
    }
}

impl Drop for Fetching {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// `None` if a stop came while the message waited, and it would now be nacked.
async fn fetch(registry: Registry, id: Id, control: Control) -> Option<Result<Fetched, Error>> {
    let mut schema = pin!(registry.schema(id));
    if let Ok(fetched) = timeout(PROMPT, &mut schema).await {
        return Some(fetched);
    }
    let _shown = wait_guard(&control);
    match schema.await {
        Err(error) if !error.is_fatal() && control.drain().is_some() => None,
        fetched => Some(fetched),
    }
}
