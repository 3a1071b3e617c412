//! The thread behind one consumer: events in, commands out. Nothing in its loop waits for the
//! pipeline or for a broker.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use alo::Watch;
use alo::adapter::Link;
use futures::Sink;

use super::acks::Member;
use super::handoff::Handoff;
use super::hooks::{HookRunner, Tasks};
use super::machine::{Command, Ending, Finish, HookSet, Input, Machine, Pipeline, Time};
use super::transactor::Transactor;
use crate::client::Consumer;
use crate::sink::{Producers, Threads};
use crate::{Kafka, KafkaSink, background};

/// How many events to serve before the machine looks again.
const MAX_EVENTS: usize = 2000;

/// How long the writer may take to close.
const WRITER_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Driver<C, H, P: Producers> {
    pub(super) hooks: H,
    pub(super) client: C,
    pub(super) machine: Machine,
    pub(super) member: Arc<Member>,
    pub(super) handoff: Arc<Handoff>,
    /// For retries, dead letters and shaping.
    pub(super) writer: Option<KafkaSink>,
    pub(super) transactor: Option<Transactor<P>>,
}

pub(super) fn now() -> Time {
    Time {
        steady: Instant::now(),
        wall: SystemTime::now(),
    }
}

fn ending(link: &Link) -> Option<Ending> {
    link.control().end()?;
    let drain = link.drain();
    Some(Ending {
        intake_ended: link.intake_ended(),
        cut_off: drain.map(|drain| drain.cut_off().into_std()),
        deadline: drain.map(|drain| drain.deadline().into_std()),
    })
}

fn show(link: &Link, running: HookSet) {
    link.set_waiting("assign hook", running.assign);
    link.set_waiting("revoke hook", running.revoke);
}

impl<C: Consumer + Send + 'static> Driver<C, Tasks, Threads> {
    pub(super) fn run(mut self, kafka: &Kafka) {
        let member = Arc::clone(&self.member);
        let served = catch_unwind(AssertUnwindSafe(|| self.serve(kafka)));
        let by = Instant::now() + background::DROP_PATIENCE;
        let Ok(finish) = served else {
            member.outbox.close();
            member.link.fail(background::panicked());
            tracing::error!("a Kafka source's thread panicked: it will not commit or leave");
            let deadline = member.link.drain().map(|drain| drain.deadline().into_std());
            background::drop_by(self, deadline.map_or(by, |deadline| deadline.min(by)));
            return member.link.close(Ok(()));
        };
        // A client that has not left may be waiting for a broker, so its drop is not waited for.
        if finish.left {
            background::drop_by(self, by.min(finish.by));
        }
        member.link.close(finish.result);
    }

    fn serve(&mut self, kafka: &Kafka) -> Finish {
        let member = Arc::clone(&self.member);
        let waker = Waker::from(Arc::clone(&member.doorbell));
        let cx = &mut Context::from_waker(&waker);
        let control = member.link.control();
        let mut watch = Watch::new().lifecycle(&control).revocations(&control);
        let finish = loop {
            // Only to be woken: how things stand is read anew at each step.
            watch.has_changed(cx);
            self.send_writes(cx);
            let now = now();
            member.nacks.tick(now.steady);
            kafka.show_sign_in(&member.link);
            match self.step(ending(&member.link), now) {
                ControlFlow::Break(finish) => break finish,
                ControlFlow::Continue(None) => {}
                ControlFlow::Continue(Some(until)) => {
                    let rest = until.saturating_duration_since(Instant::now());
                    member.doorbell.sleep(rest);
                }
            }
        };
        show(&member.link, HookSet::default());
        member.link.set_waiting("transaction", false);
        if let Some(Transactor {
            producers, door, ..
        }) = &mut self.transactor
        {
            let by = finish.by.min(Instant::now() + WRITER_PATIENCE);
            producers.finish(door.take_writer(), by);
        }
        self.close_writer(finish.by, cx);
        member.nacks.flush();
        finish
    }
}

impl<C: Consumer, H: HookRunner, P: Producers> Driver<C, H, P> {
    /// Does what can be done now. Goes on with the time until which there is nothing to do, if any.
    pub(super) fn step(
        &mut self,
        ending: Option<Ending>,
        now: Time,
    ) -> ControlFlow<Finish, Option<Instant>> {
        let mut served = 0;
        while served < MAX_EVENTS
            && let Some(event) = self.client.next_event()
        {
            self.handle(Input::Event(event), now)?;
            served += 1;
        }
        while let Some((ticket, end)) = self.hooks.next_end() {
            self.handle(Input::HookEnded(ticket, end), now)?;
        }
        if let Some(result) = self.transactor.as_mut().and_then(Transactor::next_report) {
            self.handle(Input::Transacted(result), now)?;
        }
        let member = Arc::clone(&self.member);
        let pipeline = Pipeline {
            room: self.handoff.room(),
            writes_are_backed_up: member.outbox.is_backed_up(),
            paused: member.link.is_paused(),
            has_written: (self.transactor.as_ref()).is_some_and(|it| it.door.has_written()),
            ending,
        };
        self.handle(Input::Look(pipeline), now)?;
        member.link.set_status(self.machine.status());
        show(&member.link, self.machine.running_hooks());
        member.link.set_flushing(self.machine.is_flushing());
        (member.link).set_waiting("transaction", self.machine.waits_for_transaction());

        let mut is_idle = served < MAX_EVENTS;
        if self.machine.wants_records() {
            for (partition, fetched) in self.client.read() {
                self.handle(Input::Fetched(partition, fetched), now)?;
                is_idle = false;
            }
        }
        member.link.set_rewinding(self.machine.is_rewinding());
        ControlFlow::Continue(is_idle.then(|| self.machine.poll_timeout()))
    }

    fn handle(&mut self, input: Input, now: Time) -> ControlFlow<Finish> {
        self.machine.handle(input, now);
        while let Some(command) = self.machine.poll_command() {
            match command {
                Command::Client(request) => {
                    if let Some(event) = self.client.request(request) {
                        self.machine.handle(Input::Event(event), now);
                    }
                }
                Command::Deliver(run) => self.handoff.push(run),
                Command::CaughtUp => self.handoff.finish(),
                Command::Fail(error) => self.member.link.fail(error),
                Command::Hook(call) => self.hooks.call(call),
                Command::CancelHook(partition) => self.hooks.cancel(&partition),
                Command::StopWrites => self.member.outbox.close(),
                Command::Transact(step) => {
                    let transactor = self.transactor.as_mut();
                    if let Some(failure) = transactor.and_then(|it| it.take(step, &self.client)) {
                        self.machine.handle(Input::Transacted(Err(failure)), now);
                    }
                }
                Command::Finish(finish) => return ControlFlow::Break(finish),
            }
        }
        ControlFlow::Continue(())
    }

    fn send_writes(&mut self, cx: &mut Context<'_>) {
        if let Some(writer) = &mut self.writer
            && let Err(error) = self.member.outbox.pump(writer, cx)
        {
            self.member.link.fail(error);
            self.member.outbox.close();
            self.writer = None;
        }
    }

    fn close_writer(&mut self, by: Instant, cx: &mut Context<'_>) {
        let Some(mut writer) = self.writer.take() else {
            return;
        };
        // The writes that are left belong to records that were not committed.
        if Pin::new(&mut writer).poll_flush(cx).is_pending() {
            return;
        }
        let by = by.min(Instant::now() + WRITER_PATIENCE);
        while Pin::new(&mut writer).poll_close(cx).is_pending()
            && let Some(rest) = by.checked_duration_since(Instant::now())
        {
            self.member.doorbell.sleep(rest);
        }
    }
}
