//! The assigned partitions, sorted.

use std::time::Instant;

use super::checkpoint::Format;
use super::context::Context;
use super::custody::Terms;
use super::hook_calls::HookEnd;
use super::partition::Partition;
use super::start::Start;
use crate::client::{PartitionId, Ticket};

#[derive(Default)]
pub(super) struct Partitions(Vec<Partition>);

impl Partitions {
    fn search(&self, id: &PartitionId) -> Result<usize, usize> {
        self.0.binary_search_by(|held| held.id.cmp(id))
    }

    pub(super) fn get(&self, id: &PartitionId) -> Option<&Partition> {
        self.search(id).ok().map(|at| &self.0[at])
    }

    pub(super) fn get_mut(&mut self, id: &PartitionId) -> Option<&mut Partition> {
        self.search(id).ok().map(|at| &mut self.0[at])
    }

    pub(super) fn begin(&mut self, start: Start, format: Format, cx: &mut Context) {
        let at = self.search(&start.partition);
        if let Ok(at) = at {
            self.0.remove(at).end(cx);
        }
        let (Ok(at) | Err(at)) = at;
        self.0.insert(at, Partition::new(start, format, cx));
    }

    pub(super) fn hook_ended(&mut self, ticket: Ticket, end: HookEnd, cx: &mut Context) {
        cx.hooks.ended(ticket);
        if let Some(held) = self.iter_mut().find(|held| held.awaits_hook(ticket)) {
            held.hook_ended(&end, cx);
        }
        if let HookEnd::Failed(error) = end {
            cx.fail_with(error);
        }
    }

    /// Cancels the work of those that leave. Returns whether their revoke hooks are over.
    pub(super) fn part(&mut self, terms: Terms, cx: &mut Context) -> bool {
        let mut is_over = true;
        for held in self.iter_mut().filter(|held| held.is_leaving()) {
            is_over &= held.part(terms, cx);
        }
        is_over
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [Partition] {
        &mut self.0
    }

    pub(super) fn iter(&self) -> std::slice::Iter<'_, Partition> {
        self.0.iter()
    }

    pub(super) fn iter_mut(&mut self) -> std::slice::IterMut<'_, Partition> {
        self.0.iter_mut()
    }

    pub(super) fn leaving(&self) -> impl Iterator<Item = &Partition> {
        self.iter().filter(|held| held.is_leaving())
    }

    /// The first record that was handed out and is not settled, in the first partition that has one.
    pub(super) fn oldest_pending(&self) -> Option<(&PartitionId, i64)> {
        (self.iter()).find_map(|held| Some((&held.id, held.ledger.oldest_pending()?)))
    }

    pub(super) fn lose_places(&mut self) {
        self.iter_mut().for_each(|held| held.feed.lose_place());
    }

    /// Every partition leaves, and its commit is to be made once more however young it is.
    pub(super) fn leave_all(&mut self, now: Instant) {
        for held in self.iter_mut() {
            held.leave();
            held.checkpoint.refresh_by(now);
        }
    }

    pub(super) fn remove_leaving(&mut self, cx: &mut Context) {
        let leaving = self.0.extract_if(.., |held| held.is_leaving());
        leaving.for_each(|held| held.end(cx));
    }

    /// All go with an aborted transaction. Returns those that this member keeps.
    pub(super) fn start_over(&mut self, is_late: bool, cx: &mut Context) -> Vec<PartitionId> {
        self.remove_leaving(cx);
        let kept = self.iter().map(|held| held.id.clone()).collect();
        self.0.drain(..).for_each(|held| held.suspend(is_late, cx));
        kept
    }

    pub(super) fn abandon_all(&mut self, cx: &mut Context) {
        self.0.drain(..).for_each(|held| held.end(cx));
    }
}
