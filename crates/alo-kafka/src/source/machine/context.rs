//! What goes in and out of the machine, and what all of its parts have to hand.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant, SystemTime};

use alo::adapter::{Assignment, Link};
use alo::{Error, ErrorKind};

use super::hook_calls::{HookCall, RunningHooks};
use super::past::Past;
use super::settings::Settings;
use super::tenure::Run;
use crate::client::{Commit, PartitionId, Query, Request, Ticket};

/// How often to look while waiting for acks, which wake nobody.
const IMPATIENT: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Time {
    pub(crate) steady: Instant,
    /// For the due times of retries.
    pub(crate) wall: SystemTime,
}

/// How things stand downstream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pipeline {
    /// How many more bytes the stream should be given.
    pub(crate) room: usize,
    /// Whether retries and dead letters come faster than they can be written.
    pub(crate) writes_are_backed_up: bool,
    pub(crate) paused: bool,
    /// Whether the transaction has a record.
    pub(crate) has_written: bool,
    /// Once it has been stopped, has failed or is exhausted.
    pub(crate) ending: Option<Ending>,
}

impl Pipeline {
    pub(super) fn has_room(&self) -> bool {
        self.room > 0 && !self.writes_are_backed_up
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// Whether the stream has handed out its last record.
    pub(crate) intake_ended: bool,
    /// When unfinished work is given up. An exhausted source has no limits until it is stopped.
    pub(crate) cut_off: Option<Instant>,
    /// When the source must have closed.
    pub(crate) deadline: Option<Instant>,
}

pub(crate) enum Command {
    Client(Request),
    /// Gives records to the stream.
    Deliver(Run),
    /// Ends the stream: all that it had to deliver has been delivered.
    CaughtUp,
    Fail(Error),
    Hook(HookCall),
    /// Cancels the revoke hook that was last called for the partition.
    CancelHook(PartitionId),
    /// Gives up the retry, dead-letter and shaping writes that have not been sent.
    StopWrites,
    Transact(Step),
    /// The last command.
    Finish(Finish),
}

/// Each is answered with one report. No record enters a transaction from the command on, until a
/// commit or a new producer has succeeded.
#[derive(Debug)]
pub(crate) enum Step {
    Commit(Vec<Commit>),
    /// The producer's last.
    Abort,
    Renew,
}

pub(crate) struct Finish {
    /// That of the last commit.
    pub(crate) result: Result<(), Error>,
    /// Whether the client has closed, so that dropping it takes only a moment.
    pub(crate) left: bool,
    /// How long tidying up may go on.
    pub(crate) by: Instant,
}

pub(super) struct Context {
    pub(super) settings: Settings,
    pub(super) now: Time,
    pub(super) pipeline: Pipeline,
    pub(super) hooks: RunningHooks,
    /// Of the partitions that are between an abort and their next start.
    pub(super) pasts: BTreeMap<PartitionId, Past>,
    /// Whether the transaction may have outputs of a partition that is gone.
    pub(super) has_orphans: bool,
    link: Link,
    commands: VecDeque<Command>,
    last_ticket: Ticket,
    wake_at: Instant,
    failed: bool,
}

impl Context {
    pub(super) fn new(settings: Settings, link: Link, now: Time) -> Self {
        Self {
            settings,
            now,
            pipeline: Pipeline::default(),
            hooks: RunningHooks::default(),
            pasts: BTreeMap::new(),
            has_orphans: false,
            link,
            commands: VecDeque::new(),
            last_ticket: Ticket::default(),
            wake_at: now.steady,
            failed: false,
        }
    }

    pub(super) fn steady(&self) -> Instant {
        self.now.steady
    }

    pub(super) fn since(&self, then: Instant) -> Duration {
        self.now.steady.saturating_duration_since(then)
    }

    pub(super) fn is_ending(&self) -> bool {
        self.failed || self.pipeline.ending.is_some()
    }

    pub(super) fn assign(&self, partition: alo::Partition) -> Assignment {
        self.link.assign(partition)
    }

    pub(super) fn command(&mut self, command: Command) {
        self.commands.push_back(command);
    }

    pub(super) fn next_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub(super) fn request(&mut self, request: Request) {
        self.command(Command::Client(request));
    }

    pub(super) fn ticket(&mut self) -> Ticket {
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    pub(super) fn ask(&mut self, query: Query) -> Ticket {
        let ticket = self.ticket();
        self.request(Request::Ask(ticket, query));
        ticket
    }

    pub(super) fn deliver(&mut self, run: Run) {
        self.pipeline.room = self.pipeline.room.saturating_sub(run.size());
        self.command(Command::Deliver(run));
    }

    pub(super) fn fail(&mut self, text: String) {
        self.fail_with(Error::new(ErrorKind::Source, text));
    }

    /// After a failure nothing more is read, since the position can no longer be trusted.
    pub(super) fn fail_with(&mut self, error: Error) {
        self.failed = true;
        self.command(Command::Fail(error));
    }

    /// Each look says anew when the next is due.
    pub(super) fn begin_look(&mut self, pipeline: Pipeline) {
        self.pipeline = pipeline;
        self.wake_at = self.steady() + Duration::from_secs(1);
    }

    pub(super) fn wake_by(&mut self, at: Instant) {
        self.wake_at = self.wake_at.min(at);
    }

    pub(super) fn wake_soon(&mut self) {
        self.wake_by(self.steady() + IMPATIENT);
    }

    pub(super) fn wake_at(&self) -> Instant {
        self.wake_at
    }
}
