//! Asks the sources how their partitions stand, holds back those that run ahead, and notices when
//! the windows cannot go on.

use std::collections::BTreeMap;

use super::panes::Panes;
use super::timeline::{Mode, Now, Timeline};
use super::{LaneId, Millis};
use crate::adapter::{Assignment, Hold, Supply};
use crate::{Control, End, Error, ErrorKind, State};

/// The lane of events that belong to no assignment. Assignments' ids start at 1.
const NO_ASSIGNMENT: LaneId = 0;

/// Holding a partition back can cost it its prefetched records, so one that has fewer events than
/// this in the windows runs on.
const WORTH_HOLDING: usize = 50_000;

/// A partition that gives this many events too many while it is held back does not heed the hold.
/// No operator has as many waiting by default.
const MAX_ON_THEIR_WAY: usize = 1_000_000;

/// How long a bound may be reached, with nothing moving, before that is an error.
pub(super) const PATIENCE: Millis = 2_000;

/// How long to wait where the cause may lie elsewhere and pass.
const LONG_PATIENCE: Millis = 30_000;

struct Lane {
    assignment: Option<Assignment>,
    hold: Option<Hold>,
    starved_since: Option<Millis>,
    /// Since when it has held T back without a break.
    slowest_since: Option<Millis>,
    warned: bool,
}

/// What the operator knows of the stages around it.
pub(super) struct Surroundings<'a> {
    pub(super) upstream_holds: &'a dyn Fn(&Assignment) -> bool,
    /// Whether the input has just said that it has nothing.
    pub(super) input_is_dry: bool,
    /// Whether all that the operator has passed on is settled.
    pub(super) output_is_settled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sources {
    Running,
    Paused,
    /// Connecting, rebalancing or rewinding, so that partitions may be missing.
    Changing,
    /// Stopped or failed.
    Ending,
}

pub(super) struct Survey {
    pub(super) control: Control,
    lanes: BTreeMap<LaneId, Lane>,
    sources: Sources,
}

impl Survey {
    pub(super) fn new(control: Control) -> Self {
        Self {
            control,
            lanes: BTreeMap::new(),
            sources: Sources::Changing,
        }
    }

    pub(super) fn is_ending(&self) -> bool {
        self.sources == Sources::Ending
    }

    /// Whether partitions may be missing.
    pub(super) fn is_changing(&self) -> bool {
        self.sources == Sources::Changing
    }

    pub(super) fn holds_any(&self) -> bool {
        self.lanes.values().any(|lane| lane.hold.is_some())
    }

    /// The lane of an assignment, which joins the timeline if it is new.
    pub(super) fn lane(
        &mut self,
        assignment: Option<&Assignment>,
        timeline: &mut Timeline,
        now: Now,
    ) -> LaneId {
        let id = assignment.map_or(NO_ASSIGNMENT, Assignment::id);
        self.lanes.entry(id).or_insert_with(|| {
            timeline.join(id, now);
            Lane {
                assignment: assignment.cloned(),
                hold: None,
                starved_since: None,
                slowest_since: None,
                warned: false,
            }
        });
        id
    }

    /// Brings the timeline up to date, and releases the events of partitions that have gone.
    pub(super) fn refresh<K, V>(
        &mut self,
        timeline: &mut Timeline,
        panes: &mut Panes<K, V>,
        around: &Surroundings<'_>,
        now: Now,
    ) {
        let was_running = self.sources == Sources::Running;
        // The state first: once it says that a rebalance is over, the assignments are all there.
        self.sources = match (self.control.end(), self.control.health().state()) {
            (Some(End::Stopped | End::Failed(_)), _) => Sources::Ending,
            // After the source has run out, a stop still leaves messages in the stages between.
            _ if self.control.drain().is_some() => Sources::Ending,
            (_, State::Connecting | State::Rebalancing) => Sources::Changing,
            _ if self.control.is_rewinding() => Sources::Changing,
            (_, State::Paused) => Sources::Paused,
            _ => Sources::Running,
        };
        for assignment in self.control.assignments() {
            self.lane(Some(&assignment), timeline, now);
        }
        let running = was_running && self.sources == Sources::Running;
        self.lanes.retain(|&id, lane| {
            // A source that has just been let go on does not know yet what has come meanwhile.
            if !running || lane.assignment.as_ref().is_some_and(Assignment::is_held) {
                timeline.interrupt(id, now);
            }
            let Some(assignment) = &lane.assignment else {
                timeline.report(id, around.input_is_dry, true);
                return true;
            };
            if !assignment.is_current() {
                timeline.leave(id, panes.release(id), now);
                return false;
            }
            // `holds` costs most, so it comes last. It must also come after `supply`, or a message could
            // pass from the one to the other unseen.
            let drained = timeline.rules.mode == Mode::EventTime
                && timeline.silence(id, now) >= timeline.rules.quiet_after
                && assignment.supply() == Supply::Drained
                && !(around.upstream_holds)(assignment);
            timeline.report(id, drained, assignment.is_from_start());
            true
        });
    }

    /// T, if the sources' state lets windows close.
    pub(super) fn t(&self, timeline: &Timeline, now: Now) -> Option<Millis> {
        match self.sources {
            Sources::Ending => None,
            Sources::Changing if timeline.rules.mode == Mode::EventTime => None,
            _ => timeline.t(now),
        }
    }

    /// The slowest partition is never ahead of T, so holding the others back cannot stall it.
    /// Beyond `max_held`, only those that the next window waits for are read.
    pub(super) fn hold_back<K, V>(
        &mut self,
        timeline: &Timeline,
        panes: &Panes<K, V>,
        max_held: usize,
        now: Now,
    ) {
        let t = self.t(timeline, now);
        let share = WORTH_HOLDING.min(max_held / (2 * self.lanes.len().max(1)));
        let is_crowded = panes.total() > max_held;
        for (&id, lane) in &mut self.lanes {
            let enough = if lane.hold.is_some() {
                share / 2
            } else {
                share
            };
            let must_wait = panes.held(id) > enough && timeline.is_ahead(id, t)
                || is_crowded && timeline.has_passed_next_close(id, t);
            if !must_wait {
                lane.hold = None;
            } else if lane.hold.is_none() {
                lane.hold = lane.assignment.as_ref().map(Assignment::hold);
            }
        }
    }

    /// How many of the events had to be read for the next window to close. The rest came early,
    /// from partitions that [`hold_back`](Self::hold_back) has stopped.
    pub(super) fn needed<K, V>(
        &self,
        timeline: &Timeline,
        panes: &Panes<K, V>,
        max_held: usize,
        now: Now,
    ) -> usize {
        let most = max_held.saturating_add(MAX_ON_THEIR_WAY);
        let is_stopped = |id| {
            let lane = self.lanes.get(&id);
            lane.is_some_and(|lane| lane.hold.is_some()) && panes.held(id) <= most
        };
        let running = self.lanes.keys().filter(|id| !is_stopped(**id));
        let of_running: usize = running.map(|id| panes.held(*id)).sum();
        let of_stopped = self.t(timeline, now).map_or(0, |t| {
            let grid = timeline.rules.grid;
            let next_close = grid.close(grid.closed_at(t) + 1);
            panes.held_up_to(grid.ended_at(next_close), is_stopped)
        });
        of_running + of_stopped
    }

    /// A window closes, so no partition is stalling them.
    pub(super) fn moved_on(&mut self) {
        (self.lanes.values_mut()).for_each(|lane| lane.slowest_since = None);
    }

    /// Fails the pipeline if a full prefetch waits for a window that waits for more events, and
    /// logs a partition that has long held T back without giving any.
    pub(super) fn check_stalls<K, V>(
        &mut self,
        timeline: &Timeline,
        panes: &Panes<K, V>,
        around: &Surroundings<'_>,
        now: Now,
    ) {
        let (mode, slowest) = (timeline.rules.mode, timeline.slowest(now));
        let running = self.sources == Sources::Running;
        for (&id, lane) in &mut self.lanes {
            let Some(assignment) = &lane.assignment else {
                continue;
            };
            let (held, silence) = (panes.held(id) as u64, timeline.silence(id, now));
            let holds_t_back = running && mode == Mode::EventTime && slowest == Some(id);
            let starved = match assignment.supply() {
                Supply::PrefetchFull(prefetch) if running && held > 0 => Some(prefetch),
                _ => None,
            };
            let starved = starved.filter(|&prefetch| {
                (holds_t_back || mode != Mode::EventTime && held >= prefetch)
                    && around.output_is_settled
                    && !(around.upstream_holds)(assignment)
            });
            lane.starved_since = starved.and(lane.starved_since.or(Some(now.steady)));
            let partition = assignment.partition();

            if let Some((prefetch, since)) = starved.zip(lane.starved_since) {
                // With fewer events than deliveries, the rest may be on their way to being settled.
                let patience = if held >= prefetch {
                    PATIENCE
                } else {
                    LONG_PATIENCE
                };
                if silence.min(now.steady - since) < patience {
                    continue;
                }
                let text = format!(
                    "the prefetch of {partition} is too small for `window`: all {prefetch} \
                     unsettled messages wait in open windows, and the broker sends no more until \
                     one closes; raise the prefetch above the number of messages in the length \
                     plus the wait, or shorten those"
                );
                // Arrival time goes on without events, and makes none of them late.
                if mode != Mode::Arrival {
                    self.control.fail(Error::new(ErrorKind::Capacity, text));
                } else if !std::mem::replace(&mut lane.warned, true) {
                    tracing::warn!("{text}");
                }
            } else if mode == Mode::EventTime {
                let since = lane.slowest_since.unwrap_or(now.steady);
                lane.slowest_since = (holds_t_back && panes.total() > 0).then_some(since);
                let stalled = silence.min(now.steady - since) >= LONG_PATIENCE;
                if !std::mem::replace(&mut lane.warned, stalled) && stalled {
                    tracing::warn!(
                        "no window can close: {partition} has messages on their way, but none with \
                         a believable time has reached `window` for {} s",
                        silence / 1000
                    );
                }
            }
        }
    }
}
