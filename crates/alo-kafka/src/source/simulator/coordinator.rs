//! The transaction coordinator, and the check that what it commits is exact.

use std::collections::BTreeMap;
use std::time::Duration;

use super::cluster::{Cluster, Safeguard};
use super::group::{ClientId, Protocol};
use crate::client::{Code, Commit, Failure, Identity, PartitionId};

/// Longer than a session, so that only the group can fence a member that was expelled.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// A transactional id, and an epoch of it.
pub(super) type Producer = (u32, u32);

/// What a record with this id has led to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Output {
    Part(usize),
    DeadLetter,
}

/// How many outputs the record with this id has.
pub(super) fn parts(record: usize) -> usize {
    record % 4
}

#[derive(Clone, Debug)]
pub(super) enum Call {
    Init,
    Write(usize, Output),
    Offsets(Vec<Commit>, Identity),
    End { commits: bool },
}

#[derive(Default)]
pub(super) struct Coordinator {
    epochs: BTreeMap<u32, u32>,
    open: BTreeMap<u32, Transaction>,
    /// Requests that their clients have given up on, with when each arrives.
    pub(super) late: Vec<(Duration, Producer, Call)>,
}

struct Transaction {
    began: Duration,
    outputs: BTreeMap<usize, Vec<Output>>,
    offsets: Vec<Commit>,
}

impl Coordinator {
    pub(super) fn is_unstable(&self, partition: &PartitionId) -> bool {
        let mut pending = self.open.values().flat_map(|it| &it.offsets);
        pending.any(|commit| commit.partition == *partition)
    }

    /// The broker deletes a topic's offsets with it, also those that are pending.
    pub(super) fn forget(&mut self, topic: &str) {
        for transaction in self.open.values_mut() {
            (transaction.offsets).retain(|it| *it.partition.topic != *topic);
        }
    }

    fn fence(&mut self, id: u32) -> u32 {
        self.open.remove(&id);
        let epoch = self.epochs.entry(id).or_default();
        *epoch += 1;
        *epoch
    }
}

impl Cluster {
    /// Times transactions out, sooner or later, and lets late requests arrive.
    pub(super) fn coordinate(&mut self) {
        let now = self.now;
        let is_over = |(id, it): (&u32, &Transaction)| (it.began + TIMEOUT <= now).then_some(*id);
        for id in Vec::from_iter(self.coordinator.open.iter().filter_map(is_over)) {
            if self.rng.bool() {
                self.note(format_args!("the transaction of {id} times out"));
                self.coordinator.fence(id);
            }
        }
        let arrived = self.coordinator.late.extract_if(.., |(at, ..)| *at <= now);
        for (_, producer, call) in Vec::from_iter(arrived) {
            let _ = self.transact(producer, call);
        }
    }

    /// Gives the id's epoch.
    pub(super) fn transact(&mut self, (id, epoch): Producer, call: Call) -> Result<u32, Failure> {
        self.note(format_args!("producer {id}.{epoch} calls {call:?}"));
        if matches!(call, Call::Init) {
            return Ok(self.coordinator.fence(id));
        }
        if self.coordinator.epochs[&id] != epoch {
            return Err(Failure::new(Code::Fenced, "fenced"));
        }
        if let Call::Offsets(commits, member) = &call {
            self.check_offsets(commits, member)?;
        }
        let open = self.coordinator.open.entry(id).or_insert(Transaction {
            began: self.now,
            outputs: BTreeMap::new(),
            offsets: Vec::new(),
        });
        match call {
            Call::Write(record, output) => open.outputs.entry(record).or_default().push(output),
            Call::Offsets(commits, _) => open.offsets.extend(commits),
            Call::End { commits } => {
                let ended = self.coordinator.open.remove(&id).filter(|_| commits);
                ended.into_iter().for_each(|it| self.commit_whole(it));
            }
            Call::Init => unreachable!(),
        }
        Ok(epoch)
    }

    /// As in Kafka, the member must be up to date, and need not have the partitions.
    fn check_offsets(&mut self, commits: &[Commit], member: &Identity) -> Result<(), Failure> {
        assert!(!commits.is_empty(), "a transaction with no offsets");
        let client: ClientId = member.member.parse().unwrap();
        let known = self.group.members.get(&client);
        let is_behind = known.is_some_and(|it| it.generation != self.group.generation);
        let is_current = known.is_some_and(|it| it.epoch == member.generation)
            && !(is_behind && self.group.protocol != Protocol::Eager && self.rng.bool());
        let code = if !is_current && self.without != Some(Safeguard::Generations) {
            Code::Other
        } else if let Some(code) = commits.iter().find_map(|it| self.objection_to(it)) {
            code
        } else {
            return Ok(());
        };
        Err(Failure::new(code, "refused"))
    }

    fn commit_whole(&mut self, transaction: Transaction) {
        for (record, mut outputs) in transaction.outputs {
            outputs.sort();
            let whole = Vec::from_iter((0..parts(record)).map(Output::Part));
            let fate = &mut self.fates[record];
            assert!(
                outputs == whole || outputs == [Output::DeadLetter] || fate.may_repeat,
                "record {record} is not exact: it has {outputs:?}"
            );
            assert!(
                !fate.is_written || fate.may_repeat,
                "record {record} is not exact: it is written twice"
            );
            (fate.is_written, fate.done) = (true, true);
        }
        for commit in transaction.offsets {
            self.accept(commit);
        }
    }
}
