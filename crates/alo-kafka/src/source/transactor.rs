//! Carries out the steps of a source's transactions, with the sink's door shut meanwhile.

use std::sync::Arc;

use super::machine::Step;
use crate::client::{Code, Consumer, Failure};
use crate::sink::{Door, Producers};

pub(super) struct Transactor<P: Producers> {
    pub(super) producers: P,
    pub(super) door: Arc<Door<P::Writer>>,
    /// Whether the step under way opens the door if it succeeds.
    opens: bool,
}

impl<P: Producers> Transactor<P> {
    pub(super) fn new(producers: P, door: Arc<Door<P::Writer>>) -> Self {
        let opens = false;
        Self {
            producers,
            door,
            opens,
        }
    }

    /// Gives the step's failure, if it cannot even begin.
    pub(super) fn take(&mut self, step: Step, member: &impl Consumer) -> Option<Failure> {
        self.door.shut();
        self.opens = !matches!(step, Step::Abort);
        match step {
            // On the thread that answers rebalances, so the partitions are this generation's.
            Step::Commit(commits) => match member.identity() {
                Some(identity) => self.producers.commit(commits, identity),
                None => {
                    let text = "the source is no longer a member of its group";
                    return Some(Failure::new(Code::AssignmentLost, text));
                }
            },
            Step::Abort => self.producers.abort(self.door.take_writer()),
            Step::Renew => self.producers.renew(),
        }
        None
    }

    pub(super) fn next_report(&mut self) -> Option<Result<(), Failure>> {
        Some(self.producers.next_report()?.map(|successor| {
            if self.opens {
                self.door.open(successor);
            }
        }))
    }
}
