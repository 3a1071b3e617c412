//! Reading a consumer group's partitions and committing what is finished.
//!
//! Each consumer has a thread, the [`driver`], that stands between a client and the [`machine`],
//! where all decisions are made. Records pass in chunks through the [`handoff`] to the [`stream`],
//! which sets those of a partition that is held back [`aside`].
//! Their outcomes come to [`acks`], and from there a nack's copy goes to the [`outbox`].
//! A transactional source commits through its [`transactor`].

mod acks;
mod aside;
mod builder;
mod connect;
mod defaults;
mod driver;
mod handoff;
mod hooks;
mod machine;
mod outbox;
mod policy;
mod quota;
mod side_topics;
#[cfg(test)]
mod simulator;
mod stream;
mod terms;
#[cfg(test)]
mod tests;
mod transactor;

use std::sync::Arc;

use alo::adapter::{Assignment, Intake, Link, Nacks};

pub use self::builder::{Assignor, SourceBuilder};
pub use self::hooks::{Assigned, Revoked};
pub use self::stream::KafkaSource;

// A reader with no group makes its own decisions, and hands its records out as a source does.
pub(crate) use self::defaults::groupless_config;
pub(crate) use self::handoff::Handoff;
use crate::background::Doorbell;
pub(crate) type Run = machine::Run;
pub(crate) type Slots = machine::Slots;
pub(crate) type Tenure = machine::Tenure;
pub(crate) type Verdict = machine::Verdict;

/// A stream of what is pushed to the hand-off. Any nack fails it.
pub(crate) fn plain_stream(
    link: &Link,
    intake: Intake,
    doorbell: &Arc<Doorbell>,
) -> (KafkaSource, Arc<Handoff>) {
    let policy = policy::Policy::default();
    let nacks = Arc::new(Nacks::new(crate::SYSTEM, &policy.on_nack));
    let member = acks::Member::new(link.clone(), Arc::clone(doorbell), policy, nacks);
    let handoff = Handoff::new(handoff::CAPACITY, Arc::clone(doorbell));
    let reader = stream::Reader::new(intake, Arc::clone(&handoff), member, None, None);
    (KafkaSource::new(vec![reader]), handoff)
}

/// For a partition of a topic that holds no retries or shaped records.
pub(crate) fn plain_tenure(assignment: Assignment) -> Arc<Tenure> {
    let role = machine::Role::main(assignment.partition().name());
    Tenure::new(assignment, role, None)
}
