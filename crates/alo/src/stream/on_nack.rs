use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use pin_project::pin_project;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::macros::{debug_input, delegate_to_input};
use super::{AloStream, Input};
use crate::control::Lease;
use crate::handler::{Host, Interruption, Scope};
use crate::{Ack, Alo, BoxError, Control, Error, ErrorKind, Live, Outcome, Watch, WorkGuard};

const DEFAULT_LIMIT: usize = 256;

/// See [`AloStream::on_nack`].
#[pin_project]
#[must_use = "streams do nothing unless they are run"]
pub struct OnNack<S, T> {
    #[pin]
    input: Input<S>,
    desk: Arc<Desk<T>>,
    /// Spawns the task at the first poll, when there is a runtime for certain.
    start: Option<Box<dyn FnOnce(Live<usize>) + Send>>,
    limit: Live<usize>,
    bound: usize,
    changes: Watch,
}

debug_input!(OnNack<S, T>);

/// Where nacks are handed in, from any thread. The task ends once the operator and every message
/// that passed it have let go of this.
struct Desk<T> {
    /// Bounded by what later stages hold, since the operator stops reading at its limit.
    queue: UnboundedSender<(T, Error, Case)>,
    load: Arc<Mutex<Load>>,
    control: Control,
}

#[derive(Default)]
struct Load {
    cases: usize,
    /// The operator, while it is at its limit.
    waiting: Option<Waker>,
}

/// A nacked message. Its fields drop in this order, so the ack is settled before anyone who waits
/// for the case goes on.
struct Case {
    ack: Ack,
    _counted: Counted,
    _guard: WorkGuard,
}

struct Counted(Arc<Mutex<Load>>);

impl Drop for Counted {
    fn drop(&mut self) {
        let mut load = self.0.lock();
        load.cases -= 1;
        let waiting = load.waiting.take();
        drop(load);
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl<S: AloStream, T: Send + 'static> OnNack<S, T> {
    pub(super) fn new<H, Fut, E>(input: Input<S>, handler: H) -> Self
    where
        H: Fn(T, Error) -> Fut + Send + 'static,
        Fut: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let (queue, cases) = unbounded_channel();
        let control = input.control();
        Self {
            desk: Arc::new(Desk {
                queue,
                load: Arc::default(),
                control: input.control(),
            }),
            input,
            start: Some(Box::new(move |limit| {
                tokio::spawn(serve(cases, handler, limit, control));
            })),
            limit: Live::new(DEFAULT_LIMIT),
            bound: DEFAULT_LIMIT,
            changes: Watch::new(),
        }
    }

    /// How many nacks are handled at once: 256 by default. While that many are, nothing more is
    /// read.
    pub fn limit(mut self, calls: impl Into<Live<usize>>) -> Self {
        self.limit = calls.into();
        (self.input).require_positive(&self.limit, "the `limit` of `on_nack`");
        self.changes = self.changes.value(&self.limit);
        self
    }
}

impl<S: AloStream<Value = T>, T: Clone + Send + 'static> AloStream for OnNack<S, T> {
    type Value = T;

    fn poll_recv(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Alo<T>>> {
        let mut this = self.project();
        if let Some(start) = this.start.take() {
            start(this.limit.clone());
        }
        if this.changes.has_changed(cx) {
            // A limit of zero has failed the pipeline, whose end must still be read.
            *this.bound = this.limit.get().max(1);
        }
        {
            let mut load = this.desk.load.lock();
            if load.cases >= *this.bound {
                load.waiting = Some(cx.waker().clone());
                return Poll::Pending;
            }
        }
        while let Some(message) = ready!(this.input.as_mut().poll_recv(cx)) {
            let (value, ack) = message.into_parts();
            let setback = ack
                .setbacks()
                .and_then(|(all, at)| all.find(at, this.desk.id()));
            if let Some(error) = setback {
                this.desk.hand_in(value, error, ack);
                // The limit may have been reached.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match ack.call(|| value.clone()) {
                Ok(copy) => {
                    let desk = Arc::clone(this.desk);
                    let ack = ack.overhear(move |ack, outcome, is_written| match outcome {
                        Outcome::Nacked(error) if !error.is_fatal() => match is_written {
                            true => desk.put_off(error, ack),
                            false => desk.hand_in(copy, error, ack),
                        },
                        outcome => ack.pass_on(outcome, is_written),
                    });
                    return Poll::Ready(Some(Alo::from_parts(value, ack)));
                }
                Err(panic) => ack.nack(panic),
            }
        }
        Poll::Ready(None)
    }

    delegate_to_input!();
}

impl<T> Desk<T> {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// For a message that has outputs in a transaction, which must be aborted. A child or a batch
    /// may not be the same the next time, so its nack is left to whoever has the whole record.
    fn put_off(&self, error: Error, ack: Ack) {
        let outcome = match ack.setbacks() {
            Some((all, position)) => {
                all.note(position, self.id(), error);
                Outcome::Released
            }
            None => Outcome::Nacked(error),
        };
        ack.pass_on(outcome, true);
    }

    fn hand_in(&self, value: T, mut error: Error, ack: Ack) {
        if let Some(origin) = ack.origin() {
            error = error.at(origin);
        }
        self.load.lock().cases += 1;
        let case = Case {
            ack,
            _counted: Counted(Arc::clone(&self.load)),
            _guard: self.control.work_guard(),
        };
        // The runtime has shut down.
        if let Err(refused) = self.queue.send((value, error, case)) {
            let (.., case) = refused.0;
            case.ack.release();
        }
    }
}

async fn serve<T, H, Fut, E>(
    mut cases: UnboundedReceiver<(T, Error, Case)>,
    handler: H,
    limit: Live<usize>,
    control: Control,
) where
    H: Fn(T, Error) -> Fut,
    Fut: Future<Output = Result<(), E>>,
    E: Into<BoxError>,
{
    let mut changes = Watch::new().revocations(&control).value(&limit);
    let mut calls = FuturesUnordered::<Call<Fut>>::new();
    let (mut bound, mut cut_off) = (1, false);
    poll_fn(move |cx| {
        loop {
            if changes.has_changed(cx) {
                // A message made with callbacks is never cancelled by itself.
                (bound, cut_off) = (limit.get().max(1), control.is_cancelled());
                let all = std::mem::take(&mut calls).into_iter();
                calls.extend(all.filter(|call| !cut_off && !call.is_cancelled()));
            }
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(cx) {}
            if calls.len() >= bound {
                return Poll::Pending;
            }
            let Some((value, error, mut case)) = ready!(cases.poll_recv(cx)) else {
                return match calls.is_empty() {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                };
            };
            if cut_off || !case.ack.start() {
                case.ack.release();
                continue;
            }
            match case.ack.call(|| Box::pin(handler(value, error))) {
                Ok(future) => calls.push(Call::new(future, case, &control)),
                Err(panic) => case.ack.nack(panic),
            }
        }
    })
    .await;
}

/// One call of the user's function. Dropping it unfinished releases its message.
struct Call<Fut> {
    running: Option<(Pin<Box<Fut>>, Case)>,
    scope: Option<Scope>,
}

/// What ends the waits inside one call.
struct CallHost {
    control: Control,
    leases: Vec<Lease>,
}

impl Host for CallHost {
    fn control(&self) -> &Control {
        &self.control
    }

    fn leases(&self, _: usize) -> Vec<Lease> {
        self.leases.clone()
    }
}

impl<Fut> Call<Fut> {
    fn new(future: Pin<Box<Fut>>, case: Case, control: &Control) -> Self {
        let host = Arc::new(CallHost {
            control: control.clone(),
            leases: case.ack.leases().to_vec(),
        });
        Self {
            running: Some((future, case)),
            scope: Some(Scope::new(host, 0)),
        }
    }

    fn is_cancelled(&self) -> bool {
        (self.running.as_ref()).is_some_and(|(_, case)| case.ack.is_cancelled())
    }

    fn end(&mut self, settle: impl FnOnce(Ack)) {
        if let Some((future, case)) = self.running.take() {
            let _ = case.ack.call(|| drop(future));
            settle(case.ack);
        }
    }
}

impl<Fut: Future<Output = Result<(), E>>, E: Into<BoxError>> Future for Call<Fut> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { running, scope } = &mut *self;
        if let Some((future, case)) = running {
            let wrap = |error| Error::wrap(ErrorKind::Handler, error);
            let poll = || case.ack.call(|| future.as_mut().poll(cx).map_err(wrap));
            let (polled, interruption) = Scope::enter(scope, poll);
            match polled.unwrap_or_else(|panic| Poll::Ready(Err(panic))) {
                Poll::Pending if interruption != Interruption::Quit => return Poll::Pending,
                Poll::Ready(Ok(())) => self.end(Ack::ack),
                Poll::Ready(Err(error))
                    if interruption == Interruption::None || error.is_fatal() =>
                {
                    self.end(|ack| ack.nack(error));
                }
                _ => self.end(Ack::release),
            }
        }
        Poll::Ready(())
    }
}

impl<Fut> Drop for Call<Fut> {
    fn drop(&mut self) {
        self.end(Ack::release);
    }
}
