//! A producer's calls for transactions. They block, and another thread must serve its reports.

use std::ptr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;

use super::client::{Client, Topic};
use super::list::{Element, List, c_name};
use super::millis;
use crate::client::{Code, Commit, Failure, Identity};

const PURGE_EVERY: Duration = Duration::from_millis(50);

/// A producer that has a `transactional.id`. Between calls that succeed, a transaction has always
/// begun, though the broker hears of it only with its first record or offset.
pub(crate) struct Transactional {
    /// They keep their setting in force.
    _compressed: Vec<Topic>,
    client: Arc<Client>,
}

impl Transactional {
    /// Fences every earlier producer with the id, and ends its transaction. The `compressed` topics
    /// get gzip, and must not have been written to yet.
    pub(crate) fn begin(
        client: &Arc<Client>,
        compressed: &[String],
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let gzip = |name: &String| Topic::with(client, name, Some((c"compression.codec", c"gzip")));
        let new = Self {
            _compressed: compressed.iter().map(gzip).collect::<Result<_, _>>()?,
            client: Arc::clone(client),
        };
        // SAFETY: the client is live.
        new.call(|client| unsafe { rd::rd_kafka_init_transactions(client, millis(timeout)) })?;
        new.begin_next().map(|()| new)
    }

    /// After a failure it is unknown whether the transaction was committed.
    pub(crate) fn commit(
        &self,
        commits: Vec<Commit>,
        member: &Identity,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let deadline = Instant::now() + timeout;
        let offsets = List::new(&Vec::from_iter(commits.into_iter().map(Element::from)))?;
        let (group, id) = (c_name(&member.group)?, c_name(&member.member)?);
        let instance = member.instance.as_deref().map(c_name).transpose()?;
        // SAFETY: the client, the list and the texts are live, and are copied. The metadata is ours,
        // and is destroyed after its use.
        self.call(|client| unsafe {
            let member = rd::rd_kafka_consumer_group_metadata_new_with_genid(
                group.as_ptr(),
                member.generation,
                id.as_ptr(),
                instance.as_ref().map_or(ptr::null(), |it| it.as_ptr()),
            );
            let error = rd::rd_kafka_send_offsets_to_transaction(
                client,
                offsets.0,
                member,
                millis(timeout),
            );
            rd::rd_kafka_consumer_group_metadata_destroy(member);
            error
        })?;
        let left = millis(deadline.saturating_duration_since(Instant::now()));
        if left == 0 {
            return Err(Failure::new(
                Code::Other,
                "sending the offsets took too long",
            ));
        }
        // SAFETY: the client is live.
        self.call(|client| unsafe { rd::rd_kafka_commit_transaction(client, left) })?;
        self.begin_next()
    }

    /// No transaction begins after this.
    pub(crate) fn abort(&self, timeout: Duration) -> Result<(), Failure> {
        // A denied write's report says only that it was purged. A call out of turn gives the cause.
        let denial = self.begin_next().err().filter(Failure::is_denial);
        // SAFETY: the client is live.
        let abort = |client| unsafe { rd::rd_kafka_abort_transaction(client, millis(timeout)) };
        let aborted = std::thread::scope(|scope| {
            let (_under_way, ended) = mpsc::channel();
            scope.spawn(move || self.purge_until(&ended));
            self.call(abort)
        });
        denial.map_or(aborted, Err)
    }

    /// An abort purges the queue once, and waits for the records that were in flight. Those that
    /// the broker turns back for a retry, as it does behind a refused one, would be queued until
    /// they time out.
    fn purge_until(&self, ended: &mpsc::Receiver<()>) {
        const QUEUED_WITHOUT_WAITING: i32 = 0x1 | 0x4;
        while ended.recv_timeout(PURGE_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
            // SAFETY: the client is live.
            unsafe { rd::rd_kafka_purge(self.client.ptr(), QUEUED_WITHOUT_WAITING) };
        }
    }

    fn begin_next(&self) -> Result<(), Failure> {
        // SAFETY: the client is live.
        self.call(|client| unsafe { rd::rd_kafka_begin_transaction(client) })
    }

    /// A client that has failed for good says why only if it is asked.
    fn call(
        &self,
        call: impl FnOnce(*mut rd::rd_kafka_t) -> *mut rd::rd_kafka_error_t,
    ) -> Result<(), Failure> {
        // SAFETY: each of these calls gives null or an error object that is ours.
        let result = unsafe { Failure::take(call(self.client.ptr())) };
        result.map_err(|failure| self.client.fatal_failure().unwrap_or(failure))
    }
}
