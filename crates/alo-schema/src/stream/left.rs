use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use alo::adapter::Assignment;
use alo::stream::Input;
use alo::{Ack, Alo, AloStream, Control, WaitGuard};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::fetching::wait_guard;

/// The messages that a stop has left for the next start.
///
/// Releasing one at once would rewind its partition, and with it the messages that are still being
/// finished. So they are kept until the operator is dropped, or until the drain's cut-off, since one
/// input of a `merge` can outlive its drain by any time.
pub(super) struct Left {
    kept: Arc<Kept>,
    task: JoinHandle<()>,
}

/// The guard keeps an ack deadline from nacking them. `None` once they are released.
type Kept = Mutex<Option<(Vec<Ack>, WaitGuard)>>;

impl Left {
    pub(super) fn new<T>(message: Alo<T>, control: &Control) -> Self {
        let kept = Arc::new(Mutex::new(Some((Vec::new(), wait_guard(control)))));
        let cut_off = control.drain().map_or_else(Instant::now, |it| it.cut_off());
        let shared = Arc::clone(&kept);
        let task = tokio::spawn(async move {
            sleep_until(cut_off).await;
            release(&shared);
        });
        let left = Self { kept, task };
        left.keep(message);
        left
    }

    /// Lets the stages upstream finish what they have started.
    pub(super) fn poll_rest<S: AloStream>(
        &self,
        mut input: Pin<&mut Input<S>>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        const BOUND: usize = 1 << 20;
        let is_full = || (self.kept.lock().as_ref()).is_some_and(|(acks, _)| acks.len() >= BOUND);
        while !is_full()
            && let Some(message) = ready!(input.as_mut().poll_recv(cx))
        {
            self.keep(message);
        }
        Poll::Ready(())
    }

    pub(super) fn holds(&self, assignment: &Assignment) -> bool {
        let kept = self.kept.lock();
        let mut acks = kept.iter().flat_map(|(acks, _)| acks);
        acks.any(|ack| ack.belongs_to(assignment))
    }

    fn keep<T>(&self, message: Alo<T>) {
        let (_, mut ack) = message.into_parts();
        ack.park();
        if let Some((acks, _)) = &mut *self.kept.lock() {
            return acks.push(ack);
        }
        ack.release();
    }
}

impl Drop for Left {
    fn drop(&mut self) {
        self.task.abort();
        release(&self.kept);
    }
}

fn release(kept: &Kept) {
    let kept = kept.lock().take();
    if let Some((acks, _guard)) = kept {
        acks.into_iter().for_each(Ack::release);
    }
}
