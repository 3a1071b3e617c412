//! The thread behind a reader or a table: events in, commands out.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use alo::adapter::Link;
use alo::{End, Error, Watch};

use super::machine::{Command, Machine};
use crate::Kafka;
use crate::background::{self, Doorbell};
use crate::client::Consumer;
use crate::source::Run;

/// How many events to serve before the machine looks again.
const MAX_EVENTS: usize = 2000;

/// How often to look while waiting for the last acks, which wake nobody.
const IMPATIENT: Duration = Duration::from_millis(2);

/// The verdict must reach the pipeline before the pipeline gives up on it.
const MARGIN: Duration = Duration::from_millis(30);

/// Where a reader's records go, with what else it finds out, in the order of the log. An error
/// fails the reader.
pub(crate) trait Outlet: Send + 'static {
    /// How many more bytes it should be given.
    fn room(&self) -> usize;

    fn deliver(&mut self, run: Run) -> Result<(), Error>;

    /// Offsets that hold no record have been passed over.
    fn gap(&mut self, _now: Instant) -> Result<(), Error> {
        Ok(())
    }

    /// All that could be read at `as_of` has been delivered, unless it is held back.
    fn up_to_date(&mut self, _as_of: Instant) -> Result<(), Error> {
        Ok(())
    }

    /// Called several times a second.
    fn tick(&mut self, _now: Instant) {}

    /// Every record up to the reader's end has been handed out.
    fn exhausted(&mut self) {}

    /// Nothing more will come. Gives the error for `health` to show.
    fn failed(&mut self, error: Error) -> Error {
        error
    }
}

pub(super) struct Driver<C, O> {
    pub(super) kafka: Kafka,
    pub(super) client: C,
    pub(super) machine: Machine,
    pub(super) outlet: O,
    pub(super) link: Link,
    pub(super) doorbell: Arc<Doorbell>,
}

impl<C: Consumer + Send + 'static, O: Outlet> Driver<C, O> {
    pub(super) fn run(mut self) {
        let read = catch_unwind(AssertUnwindSafe(|| self.read()));
        if let Err(error) = read.unwrap_or_else(|_| Err(background::panicked())) {
            self.link.fail(self.outlet.failed(error));
        }
        let (link, machine) = (&self.link, &self.machine);
        let is_late = || (link.drain()).is_some_and(|it| it.cut_off().into_std() <= Instant::now());
        while !(link.intake_ended() && machine.drain() == 0 || is_late()) {
            self.doorbell.sleep(IMPATIENT);
        }
        let verdict = machine.close(matches!(link.control().end(), Some(End::Exhausted)));

        let mut by = Instant::now() + background::DROP_PATIENCE;
        if let Some(deadline) = link.drain().map(|drain| drain.deadline().into_std()) {
            by = by.min(deadline.checked_sub(MARGIN).unwrap_or(deadline));
        }
        drop(self.outlet);
        background::drop_by(self.client, by);
        link.close(verdict);
    }

    /// Returns once the source has been stopped, has failed or is exhausted.
    fn read(&mut self) -> Result<(), Error> {
        let waker = Waker::from(Arc::clone(&self.doorbell));
        let cx = &mut Context::from_waker(&waker);
        let control = self.link.control();
        let mut watch = Watch::new().lifecycle(&control).revocations(&control);
        loop {
            // Only to be woken: how things stand is read anew at each step.
            watch.has_changed(cx);
            if control.end().is_some() {
                return Ok(());
            }
            if let Some(until) = self.step()? {
                let rest = until.saturating_duration_since(Instant::now());
                self.doorbell.sleep(rest);
            }
        }
    }

    /// Does what can be done now. Gives the time until which there is nothing to do, if any.
    fn step(&mut self) -> Result<Option<Instant>, Error> {
        let now = Instant::now();
        let wake_at = self.machine.look(self.outlet.room(), now);
        self.obey(now)?;

        let read = match self.outlet.room() {
            0 => Vec::new(),
            _ => self.client.read(),
        };
        let mut is_idle = read.is_empty();
        // Events that came before these records say whether they can be trusted.
        for event in std::iter::from_fn(|| self.client.next_event()).take(MAX_EVENTS) {
            self.machine.on_event(event)?;
            is_idle = false;
        }
        self.obey(now)?;
        for (partition, fetched) in read {
            self.machine.on_fetched(&partition, fetched)?;
            // At once, or a window could hear that a partition is drained before it has its records.
            self.obey(now)?;
        }
        Ok(is_idle.then_some(wake_at))
    }

    fn obey(&mut self, now: Instant) -> Result<(), Error> {
        while let Some(command) = self.machine.poll_command() {
            match command {
                Command::Client(request) => {
                    if let Some(event) = self.client.request(request) {
                        self.machine.on_event(event)?;
                    }
                }
                Command::Deliver(run) => self.outlet.deliver(run)?,
                Command::Gap => self.outlet.gap(Instant::now())?,
                Command::UpToDate(as_of) => self.outlet.up_to_date(as_of)?,
                Command::Exhausted => self.outlet.exhausted(),
                Command::Tick => {
                    self.outlet.tick(now);
                    self.kafka.show_sign_in(&self.link);
                }
            }
        }
        Ok(())
    }
}
