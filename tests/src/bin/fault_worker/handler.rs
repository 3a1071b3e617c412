//! A handler's work on one message, with its start and its end in the journal.

use alo::BoxError;

use crate::job::Job;
use crate::journal::note;

/// Notes how a handler ended, also if it is cancelled.
struct Ending<'a>(&'a Job, &'static str);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        note(self.1, self.0.id, self.0.attempt);
    }
}

/// Takes as long as the job says, and ends with `result`.
pub(crate) async fn work_on(job: &Job, result: Result<(), BoxError>) -> Result<(), BoxError> {
    note("started", job.id, job.attempt);
    let mut ending = Ending(job, "cancelled");
    tokio::time::sleep(job.work).await;
    ending.1 = if result.is_ok() { "handled" } else { "failed" };
    result
}
