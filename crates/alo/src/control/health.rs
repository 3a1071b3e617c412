use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

use super::source::SourceState;
use super::{Control, Status};
use crate::Error;

/// What a pipeline is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Reaching the broker or joining the group, for the first time or again.
    Connecting,
    /// Handing out messages as they come.
    Running,
    /// Paused by [`Control::pause`].
    Paused,
    /// Partitions are changing hands.
    Rebalancing,
    /// Intake has ended, and what was handed out is being finished.
    Draining,
    /// Closed, with all finished work committed.
    Stopped,
    /// Ending or ended with an error.
    Failed,
    /// Running, but messages or a source wait for a dependency that [`Health::waiting_for`] names.
    Waiting,
}

impl State {
    fn of(source: &SourceState) -> Self {
        match source.status {
            _ if source.failure.is_some() => Self::Failed,
            _ if source.is_closed() => Self::Stopped,
            _ if source.end().is_some() => Self::Draining,
            Status::Connecting => Self::Connecting,
            Status::Rebalancing => Self::Rebalancing,
            Status::Running if source.paused => Self::Paused,
            Status::Running if source.waits.reasons().next().is_some() => Self::Waiting,
            Status::Running => Self::Running,
        }
    }

    /// Of several sources' states, the pipeline shows the highest.
    fn rank(self) -> u8 {
        match self {
            Self::Stopped => 0,
            Self::Draining => 1,
            Self::Running => 2,
            Self::Waiting => 3,
            Self::Paused => 4,
            Self::Rebalancing => 5,
            Self::Connecting => 6,
            Self::Failed => 7,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Connecting => "connecting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Rebalancing => "rebalancing",
            Self::Draining => "draining",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
        })
    }
}

/// A snapshot of a pipeline's sources. Broker sources refresh the figures several times a second.
#[derive(Clone, Debug)]
pub struct Health {
    state: State,
    pending: u64,
    lag: Option<u64>,
    oldest_unsettled: Option<Duration>,
    waiting_for: Vec<String>,
    error: Option<Error>,
}

impl Health {
    pub(super) fn of(control: &Control) -> Self {
        let mut states = Vec::new();
        let mut progress = Vec::new();
        let mut waiting_for = BTreeSet::new();
        for source in control.sources() {
            let source = source.state();
            states.push(State::of(&source));
            waiting_for.extend(source.waits.reasons().map(str::to_owned));
            progress.extend(source.live_assignments().map(|a| a.progress()));
        }
        let oldest = progress.iter().filter_map(|p| p.oldest_unsettled).min();
        Self {
            state: (states.into_iter().max_by_key(|state| state.rank())).unwrap_or(State::Running),
            pending: progress.iter().map(|p| p.pending).sum(),
            lag: progress
                .iter()
                .filter_map(|p| p.lag)
                .reduce(u64::saturating_add),
            oldest_unsettled: oldest.map(|since| Instant::now().saturating_duration_since(since)),
            waiting_for: waiting_for.into_iter().collect(),
            error: control.failure(),
        }
    }

    pub(crate) fn without_sources(state: State, error: Option<Error>) -> Self {
        Self {
            state,
            pending: 0,
            lag: None,
            oldest_unsettled: None,
            waiting_for: Vec::new(),
            error,
        }
    }

    /// What the pipeline is doing.
    pub fn state(&self) -> State {
        self.state
    }

    /// How many messages have been handed out and are not settled.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// How many messages in the assigned partitions are not done, if the brokers say.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// How long ago the oldest unsettled message was handed out.
    pub fn oldest_unsettled(&self) -> Option<Duration> {
        self.oldest_unsettled
    }

    /// The [breakers](crate::handler::Breaker) at which messages wait, each as `name` or
    /// `name/scope`, and whatever else is waited for, such as a token or a schema registry, in
    /// alphabetical order.
    pub fn waiting_for(&self) -> &[String] {
        &self.waiting_for
    }

    /// Why the pipeline failed.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}
