//! Asks the leaders, again and again, how far their logs can be read.
//!
//! A fetcher that is silent may have nothing to give, or no broker. The answers tell these apart,
//! whoever fetches, and say as of when the reader is up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::context::Context;
use crate::SYSTEM;
use crate::client::{Answer, Edge, Failure, PartitionId, Query, Ticket};

/// How long a question may go without a full answer before `health` shows it.
const OVERDUE_AFTER: Duration = Duration::from_secs(3);

const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Pulse {
    interval: Duration,
    asked_at: Instant,
    /// With the partitions that it asks about.
    question: Option<(Ticket, BTreeSet<PartitionId>)>,
    /// When the first question since the last full answer was asked.
    unanswered_since: Option<Instant>,
    cause: Option<String>,
    warned_at: Option<Instant>,
    /// The oldest ends that have not all been reached, and when they were asked for.
    goal: Option<(Instant, BTreeMap<PartitionId, i64>)>,
}

impl Pulse {
    pub(super) fn new(
        interval: Duration,
        asked_at: Instant,
        ends: BTreeMap<PartitionId, i64>,
    ) -> Self {
        Self {
            interval,
            asked_at,
            question: None,
            unanswered_since: None,
            cause: None,
            warned_at: None,
            goal: Some((asked_at, ends)),
        }
    }

    pub(super) fn is_overdue(&self, cx: &Context) -> bool {
        (self.unanswered_since).is_some_and(|since| cx.since(since) >= OVERDUE_AFTER)
    }

    /// The client's word on why the brokers may not answer.
    pub(super) fn blame(&mut self, failure: &Failure) {
        self.cause = Some(failure.text.clone());
    }

    pub(super) fn advance<'a>(
        &mut self,
        unread: impl Iterator<Item = &'a PartitionId>,
        cx: &mut Context,
    ) {
        if self.question.is_none() && cx.since(self.asked_at) >= self.interval {
            let asked = BTreeSet::from_iter(unread.cloned());
            let ends = asked.iter().map(|id| (id.clone(), Edge::End)).collect();
            self.question = Some((cx.ask(Query::Offsets(ends)), asked));
            self.asked_at = cx.now;
            self.unanswered_since.get_or_insert(cx.now);
        }
        if self.is_overdue(cx) && self.warned_at.is_none_or(|at| cx.since(at) >= WARN_EVERY) {
            self.warned_at = Some(cx.now);
            let cause = self.cause.as_deref().unwrap_or("no answer");
            let waited = self.unanswered_since.map(|since| cx.since(since));
            let waited = waited.unwrap_or_default();
            tracing::warn!(
                cause,
                ?waited,
                "a Kafka reader is waiting for its partitions' leaders"
            );
        }
    }

    /// Gives the ends that were found, and whether those are all that were asked for.
    pub(super) fn answered(
        &mut self,
        ticket: Ticket,
        result: Result<Answer, Failure>,
    ) -> (Vec<(PartitionId, i64)>, bool) {
        let Some((_, mut asked)) = self.question.take_if(|(it, _)| *it == ticket) else {
            return (Vec::new(), false);
        };
        let Ok(Answer::Offsets(found)) = result.inspect_err(|failure| self.blame(failure)) else {
            return (Vec::new(), false);
        };
        let ends = found.into_iter().filter(|(id, _)| asked.remove(id));
        let ends = Vec::from_iter(ends.map(|(id, end)| (id, end.offset)));
        if let Some(partition) = asked.first() {
            self.cause = Some(format!("no leader answers for {partition}"));
            return (ends, false);
        }
        (self.unanswered_since, self.cause) = (None, None);
        if self.warned_at.take().is_some() {
            metrics::counter!("alo_reconnects_total", "system" => SYSTEM).increment(1);
            tracing::info!("the Kafka cluster answers again");
        }
        let (_, goal) = self
            .goal
            .get_or_insert_with(|| (self.asked_at, BTreeMap::new()));
        for (partition, end) in &ends {
            // A log that was cut back beyond the position may never reach its old end again.
            let known = goal.entry(partition.clone()).or_insert(*end);
            *known = (*known).min(*end);
        }
        (ends, true)
    }

    /// A later time than before, as of which all that could be read has been.
    pub(super) fn up_to_date(
        &mut self,
        has_reached: impl Fn(&PartitionId, i64) -> bool,
    ) -> Option<Instant> {
        let is_met = |ends: &BTreeMap<_, _>| ends.iter().all(|(id, end)| has_reached(id, *end));
        let (as_of, _) = self.goal.take_if(|(_, ends)| is_met(ends))?;
        Some(as_of)
    }
}
