//! A model of a user's hooks, which take any time and may fail.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use alo::{Error, ErrorKind};

use super::cluster::Cluster;
use crate::client::{PartitionId, Ticket};
use crate::source::hooks::HookRunner;
use crate::source::machine::{HookCall, HookEnd, HookKind, HookSet};

pub(super) struct Hooks {
    set: HookSet,
    cluster: Rc<RefCell<Cluster>>,
    /// With when each ends.
    running: Vec<(HookCall, Duration)>,
    /// The partitions between their two hooks, and whether the first has succeeded.
    assigned: BTreeMap<PartitionId, bool>,
}

impl Hooks {
    pub(super) fn new(set: HookSet, cluster: &Rc<RefCell<Cluster>>) -> Self {
        Self {
            set,
            cluster: Rc::clone(cluster),
            running: Vec::new(),
            assigned: BTreeMap::new(),
        }
    }

    pub(super) fn has_state_of(&self, partition: &PartitionId) -> bool {
        !(self.set.assign || self.set.revoke) || self.assigned.get(partition) == Some(&true)
    }

    pub(super) fn assert_all_revoked(&self) {
        assert_eq!(self.assigned, BTreeMap::new(), "a revoke hook is missing");
    }
}

impl HookRunner for Hooks {
    fn call(&mut self, call: HookCall) {
        let (cluster, id) = (&mut *self.cluster.borrow_mut(), &call.partition);
        cluster.note(format_args!("{call:?}"));
        match call.kind {
            HookKind::Assign => {
                let before = self.assigned.insert(id.clone(), false);
                assert_eq!(before, None, "{id} is assigned twice");
            }
            HookKind::Revoke { is_lost, .. } => {
                let has_state = self.assigned.remove(id);
                let is_right = has_state.is_some_and(|has_state| has_state || is_lost);
                assert!(is_right, "{id} has no state to save");
                self.running.retain(|(other, _)| other.partition != *id);
            }
        }
        let takes = match cluster.is_stormy {
            true => cluster.rng.choice([0, 0, 50, 400, 20_000]).unwrap(),
            false => 0,
        };
        let ends_at = cluster.now + Duration::from_millis(takes);
        self.running.push((call, ends_at));
    }

    fn cancel(&mut self, partition: &PartitionId) {
        self.running
            .retain(|(call, _)| call.partition != *partition);
    }

    fn next_end(&mut self) -> Option<(Ticket, HookEnd)> {
        let cluster = &mut *self.cluster.borrow_mut();
        let is_over = |(_, ends_at): &mut (_, Duration)| *ends_at <= cluster.now;
        let (call, _) = self.running.extract_if(.., is_over).next()?;
        if cluster.is_stormy && cluster.rng.u8(..40) == 0 {
            let error = Error::new(ErrorKind::Handler, "a hook failed");
            return Some((call.ticket, HookEnd::Failed(error)));
        }
        if call.kind == HookKind::Assign {
            self.assigned.insert(call.partition, true);
        }
        Some((call.ticket, HookEnd::Done))
    }
}
