//! The task that publishes and settles, whether or not anyone polls the sink.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use alo::adapter::Link;
use alo::{Ack, Error, ErrorKind};
use futures::FutureExt;
use futures::future::{AbortHandle, abortable};
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval};

use super::flight::{Flight, Landed};
use super::patience::{Lateness, Patience};
use super::session::{Answer, Rules, Session};
use crate::Outgoing;
use crate::connection::{Connector, Fault};

/// The handle of a publishing task, which has a connection of its own: a broker that is short of
/// memory stops reading from a connection that publishes, acks included.
///
/// Dropping it releases what is unconfirmed.
pub(crate) struct Publisher {
    shared: Arc<Shared>,
    task: AbortHandle,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    task: AtomicWaker,
}

impl Shared {
    fn failure(&self) -> Option<Error> {
        match &self.state.lock().phase {
            Phase::Failed(error) => Some(error.clone()),
            _ => None,
        }
    }
}

#[derive(Default)]
struct State {
    inbox: Vec<(Outgoing, Ack)>,
    /// Taken and not settled, in the inbox or in flight.
    messages: usize,
    bytes: usize,
    phase: Phase,
    /// Whether a limit on connections is what keeps it from connecting.
    crowded_out: bool,
    owner: Option<Waker>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Open,
    Closing,
    Closed,
    Failed(Error),
}

impl Publisher {
    /// The handle, and the task to spawn. Without a session, it connects when a message comes.
    /// The task gives its error, if it ends by giving up.
    pub(super) fn new(
        connector: Connector,
        session: Option<Session>,
        rules: Rules,
    ) -> (Self, impl Future<Output = Option<Error>> + Send + 'static) {
        let shared = Arc::new(Shared::default());
        let mut task = Task {
            shared: Arc::clone(&shared),
            flight: Flight::new(),
            patience: Patience::new(connector.confirm_timeout),
            connector,
            rules,
        };
        let (running, task) = abortable(async move {
            let result = task.run(session).await;
            let failure = result.err().map(|fault| fault.into_error(ErrorKind::Sink));
            task.end(failure.clone().map_or(Phase::Closed, Phase::Failed));
            failure
        });
        (
            Self { shared, task },
            running.map(Result::unwrap_or_default),
        )
    }

    /// For a source's retries and dead letters, which may never come. They may fill a frame, as
    /// their originals did. If it gives up, it fails the source, which can then copy nothing.
    pub(crate) fn on_demand(connector: Connector, source: Link) -> Self {
        let rules = Rules {
            mandatory: true,
            spare: 0,
        };
        let background = connector.background.clone();
        let (publisher, task) = Self::new(connector, None, rules);
        background.spawn(
            task.map(move |failure| failure.into_iter().for_each(|error| source.fail(error))),
        );
        publisher
    }

    /// Never waits: the caller bounds what it sends.
    pub(crate) fn send(&self, message: Outgoing, ack: Ack) {
        let mut state = self.shared.state.lock();
        if !matches!(state.phase, Phase::Open) {
            drop(state);
            return ack.release();
        }
        state.messages += 1;
        state.bytes += message.payload.len();
        state.inbox.push((message, ack));
        let first = state.inbox.len() == 1;
        drop(state);
        if first {
            self.shared.task.wake();
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.shared.state.lock().messages == 0
    }

    pub(crate) fn is_crowded_out(&self) -> bool {
        self.shared.state.lock().crowded_out
    }

    /// Ends the task, which releases what is unconfirmed.
    pub(crate) fn abandon(&self) {
        self.task.abort();
    }

    /// Why it has given up, if it has.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.shared.failure()
    }

    /// To call when it has released a message that is still current.
    pub(super) fn why_released(&self) -> impl FnOnce() -> Error + Send + use<> {
        let shared = Arc::clone(&self.shared);
        let text = "the RabbitMQ publisher gave up on the message before it was confirmed";
        move || (shared.failure()).unwrap_or_else(|| Error::new(ErrorKind::Sink, text))
    }

    /// Ready when fewer than this many messages and bytes are unsettled.
    pub(super) fn poll_below(
        &self,
        cx: &mut Context<'_>,
        messages: usize,
        bytes: usize,
    ) -> Poll<Result<(), Error>> {
        let mut state = self.shared.state.lock();
        match &state.phase {
            Phase::Failed(error) => Poll::Ready(Err(error.clone())),
            Phase::Closed => Poll::Ready(Err(Error::new(ErrorKind::Sink, "the sink is closed"))),
            _ if state.messages < messages && state.bytes < bytes => Poll::Ready(Ok(())),
            _ => {
                state.owner = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    /// Ready when everything is settled and the connection is closed.
    pub(crate) fn poll_close(&self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut state = self.shared.state.lock();
        match &state.phase {
            Phase::Failed(error) => return Poll::Ready(Err(error.clone())),
            Phase::Closed => return Poll::Ready(Ok(())),
            Phase::Open | Phase::Closing => state.phase = Phase::Closing,
        }
        state.owner = Some(cx.waker().clone());
        drop(state);
        self.shared.task.wake();
        Poll::Pending
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.abandon();
    }
}

struct Task {
    shared: Arc<Shared>,
    flight: Flight<Ack>,
    patience: Patience,
    connector: Connector,
    rules: Rules,
}

/// Why a session's publishing stopped.
enum Halt {
    Finished,
    ChannelRefused,
    Lost(Fault),
}

/// Room that settled messages have freed, to be reported once for many.
#[derive(Default)]
struct Freed {
    messages: usize,
    bytes: usize,
}

impl Task {
    async fn run(&mut self, mut session: Option<Session>) -> Result<(), Fault> {
        let mut pacer = self.connector.pacer();
        let mut lost = false;
        loop {
            let opened = match session.take() {
                Some(session) => Ok(session),
                None if poll_fn(|cx| self.poll_needed(cx)).await => {
                    Session::open(&self.connector).await
                }
                None => return Ok(()),
            };
            self.shared.state.lock().crowded_out =
                opened.as_ref().is_err_and(Fault::is_connection_limit);
            let fault = match opened {
                Ok(session) => {
                    if lost {
                        pacer.reconnected();
                    }
                    match self.publish_on(session).await {
                        Ok(()) => return Ok(()),
                        Err(fault) => fault,
                    }
                }
                Err(fault) => fault,
            };
            lost = true;
            self.flight.connection_lost();
            pacer.wait(fault).await?;
            // Their source delivers these again, and a failed pipeline must not wait for them.
            self.release(|ack| !ack.is_current());
        }
    }

    async fn publish_on(&mut self, mut session: Session) -> Result<(), Fault> {
        let mut ticks = interval(self.patience.tick());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.patience.start_again();
            match poll_fn(|cx| self.poll_publish(cx, &mut session, &mut ticks)).await {
                Halt::Finished => break,
                Halt::ChannelRefused => session.reopen(&self.connector).await?,
                Halt::Lost(fault) => return Err(fault),
            }
            self.release(|ack| !ack.is_current());
        }
        session.close().await;
        Ok(())
    }

    /// Moves new messages into the flight, and tells whether they are the last.
    fn take_inbox(&mut self, cx: &mut Context<'_>) -> bool {
        self.shared.task.register(cx.waker());
        let mut state = self.shared.state.lock();
        for (message, ack) in state.inbox.drain(..) {
            self.flight.push(message, ack);
        }
        !matches!(state.phase, Phase::Open)
    }

    /// Whether there is something to connect for, or `false` if there never will be.
    fn poll_needed(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        match (self.take_inbox(cx), self.flight.is_empty()) {
            (false, true) => Poll::Pending,
            (_, empty) => Poll::Ready(!empty),
        }
    }

    fn poll_publish(
        &mut self,
        cx: &mut Context<'_>,
        session: &mut Session,
        ticks: &mut Interval,
    ) -> Poll<Halt> {
        let closing = self.take_inbox(cx);
        let mut freed = Freed::default();
        let halt = self.poll_answers(cx, session, &mut freed);
        self.report(freed);
        match halt {
            Poll::Pending if closing && self.flight.is_empty() => Poll::Ready(Halt::Finished),
            Poll::Pending => self.poll_overdue(cx, session, ticks).map(Halt::Lost),
            halt => halt,
        }
    }

    /// Ready when the oldest publish has waited too long for its confirm.
    fn poll_overdue(
        &mut self,
        cx: &mut Context<'_>,
        session: &Session,
        ticks: &mut Interval,
    ) -> Poll<Fault> {
        let Some(oldest) = self.flight.oldest() else {
            return Poll::Pending;
        };
        let (exchange, routing_key) = (oldest.exchange(), oldest.routing_key());
        let unconfirmed = || {
            format!(
                "RabbitMQ has not confirmed a publish to exchange \"{exchange}\" with routing key \
                 \"{routing_key}\" within the `confirm_timeout` of {:?}",
                self.connector.confirm_timeout
            )
        };
        loop {
            ready!(ticks.poll_tick(cx));
            if session.is_blocked() {
                self.patience.start_again();
                continue;
            }
            match self.patience.waited_a_tick() {
                None => {}
                Some(Lateness::Notable) => {
                    tracing::warn!(exchange, routing_key, "waiting for a confirm from RabbitMQ");
                }
                Some(Lateness::Overdue) => return Poll::Ready(Fault::passing(unconfirmed())),
                Some(Lateness::Hopeless) => {
                    return Poll::Ready(Fault::lasting(format!(
                        "{}, twice: its queue may have no leader",
                        unconfirmed()
                    )));
                }
            }
        }
    }

    fn poll_answers(
        &mut self,
        cx: &mut Context<'_>,
        session: &mut Session,
        freed: &mut Freed,
    ) -> Poll<Halt> {
        loop {
            while let Some(message) = self.flight.send() {
                session.publish(message, self.rules);
            }
            let failure = match ready!(session.poll_answer(cx)) {
                Answer::Confirmed => None,
                Answer::Confirmation(confirmation) => {
                    let refused = !confirmation.is_ack();
                    if let Some(back) = confirmation.take_message() {
                        let (exchange, key) = (back.exchange.as_str(), back.routing_key.as_str());
                        self.flight.returned(exchange, key, &back.data);
                    }
                    refused.then(|| "the broker refused it: is the queue full?".to_owned())
                }
                Answer::Invalid(why) => {
                    freed.settle(self.flight.invalid(why));
                    continue;
                }
                Answer::ChannelRefused(why) => {
                    freed.settle(self.flight.channel_refused(why));
                    return Poll::Ready(Halt::ChannelRefused);
                }
                Answer::ConnectionRefused(fault) => {
                    freed.settle(self.flight.connection_refused(fault.to_string()));
                    return Poll::Ready(Halt::Lost(fault));
                }
                Answer::Lost(fault) => return Poll::Ready(Halt::Lost(fault)),
            };
            freed.settle(self.flight.answered(failure));
        }
    }

    fn release(&mut self, unwanted: fn(&Ack) -> bool) {
        let mut freed = Freed::default();
        for (message, ack) in self.flight.withdraw(unwanted) {
            freed.add(&message);
            ack.release();
        }
        self.report(freed);
    }

    fn report(&mut self, freed: Freed) {
        if freed.messages > 0 {
            self.patience.relieved();
            self.change(|state| {
                state.messages -= freed.messages;
                state.bytes -= freed.bytes;
            });
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.shared.state.lock();
        change(&mut state);
        let owner = state.owner.take();
        drop(state);
        owner.into_iter().for_each(Waker::wake);
    }

    /// Only the first call sets the phase.
    fn end(&mut self, phase: Phase) {
        self.change(|state| {
            if matches!(state.phase, Phase::Open | Phase::Closing) {
                state.phase = phase;
            }
        });
        self.take_inbox(&mut Context::from_waker(Waker::noop()));
        self.flight.connection_lost();
        self.release(|_| true);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let error = Error::new(ErrorKind::Sink, "the RabbitMQ publisher's task has ended");
        self.end(Phase::Failed(error));
    }
}

impl Freed {
    fn add(&mut self, message: &Outgoing) {
        self.messages += 1;
        self.bytes += message.payload.len();
    }

    fn settle(&mut self, landed: Option<Landed<Ack>>) {
        let Some(landed) = landed else {
            return;
        };
        self.add(&landed.message);
        let Some(why) = landed.failure else {
            return landed.ticket.ack();
        };
        let (exchange, key) = (landed.message.exchange(), landed.message.routing_key());
        let text = format!(
            "could not publish to exchange \"{exchange:.255}\" \
             with routing key \"{key:.255}\": {why}"
        );
        let error = Error::new(ErrorKind::Sink, text);
        landed.ticket.nack(match landed.permanent {
            true => error.into_permanent(),
            false => error,
        });
    }
}
