//! The pipeline that compacts some keys, and handles each key's messages in order.

use std::time::Duration;

use alo::{AloStream, BoxError, Pick};

use crate::flaw::Flaw;
use crate::handler;
use crate::job::Job;
use crate::journal::note;

pub(crate) async fn run(
    jobs: impl AloStream<Value = Job>,
    limit: usize,
    flaw: Option<Flaw>,
    stop: impl Future<Output = ()>,
) -> Result<(), alo::Error> {
    // Compacting every key would leave little of a backlog to check the order of.
    let compacted = |job: &Job| job.key.is_multiple_of(4).then_some(job.key);
    let ordered = |job: &Job| (flaw != Some(Flaw::IgnoresKeys)).then_some(job.key);
    let limit = limit + usize::from(flaw == Some(Flaw::ExceedsLimit));
    jobs.compact(Duration::from_millis(50), compacted, keep_newer)
        .process_by_key(limit, ordered, handle)
        .run()
        .until(stop)
        .await
}

async fn handle(job: Job) -> Result<(), BoxError> {
    handler::work_on(&job, job.meet_fate()).await
}

fn keep_newer(left: &Job, right: &Job) -> Pick {
    if left.id != right.id {
        note("superseded", left.id.min(right.id), left.id.max(right.id));
    }
    if left.id > right.id {
        Pick::Left
    } else {
        Pick::Right
    }
}
