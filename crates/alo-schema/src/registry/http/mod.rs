//! Asks a registry over HTTP until it answers or refuses.

mod exchange;

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use reqwest::Client;
use tokio::time::Instant;

use self::exchange::{Call, Failure, Outage};
use super::api::{Answer, Refusal, Request};
use super::credentials::Server;

const FIRST_WAIT: Duration = Duration::from_millis(100);

/// Before jitter, which may double it.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// How often, and how far apart, a message's request is repeated before a schema counts as missing.
const LAG_TRIES: usize = 4;
const LAG_WAIT: Duration = Duration::from_millis(500);

/// For this long after such tries were in vain there are none, or junk with many ids would crawl.
const LAG_REST: Duration = Duration::from_secs(10);

pub(super) struct Http {
    client: Client,
    servers: Vec<Server>,
    /// The server that answered last, or the next after one that did not.
    preferred: AtomicUsize,
    last_in_vain: Mutex<Option<Instant>>,
    timeout: Duration,
    max_schema_bytes: usize,
}

impl Http {
    pub(super) fn new(
        client: Client,
        servers: Vec<Server>,
        timeout: Duration,
        max_schema_bytes: usize,
    ) -> Self {
        Self {
            client,
            servers,
            preferred: AtomicUsize::new(0),
            last_in_vain: Mutex::default(),
            timeout,
            max_schema_bytes,
        }
    }

    pub(super) async fn ask(&self, request: Request<'_>) -> Result<Answer, Refusal> {
        let call = Call::new(request)?;
        let is_missing = |result: &_| matches!(result, Err(Refusal::Missing(_)));
        let is_resting = || (self.last_in_vain.lock()).is_some_and(|at| at.elapsed() < LAG_REST);
        let result = self.ask_through_outages(&call).await;
        if !is_missing(&result) || !call.is_for_a_message() || is_resting() {
            return result;
        }
        // One URL may stand for several replicas, of which one lags, and a nack is for good.
        for _ in 0..LAG_TRIES {
            tracing::debug!(request = call.path, "the schema is missing: asking again");
            tokio::time::sleep(LAG_WAIT).await;
            let result = self.ask_through_outages(&call).await;
            if !is_missing(&result) {
                return result;
            }
        }
        *self.last_in_vain.lock() = Some(Instant::now());
        result
    }

    async fn ask_through_outages(&self, call: &Call<'_>) -> Result<Answer, Refusal> {
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(FIRST_WAIT)
            .with_max_delay(LONGEST_WAIT)
            .with_jitter()
            .without_max_times()
            .build();
        let mut waiting = None;
        loop {
            let outage = match self.ask_each(call).await {
                Ok(answer) if waiting.is_some() => {
                    tracing::info!(request = call.path, "the schema registry answers again");
                    return Ok(answer);
                }
                Ok(answer) => return Ok(answer),
                Err(Failure::Refused(refusal)) => return Err(refusal),
                Err(Failure::Outage(outage)) => outage,
            };
            waiting.get_or_insert_with(Waiting::new);
            let wait = waits.next().unwrap_or(LONGEST_WAIT).max(outage.retry_after);
            let text = "cannot reach the schema registry: trying again";
            tracing::warn!(request = call.path, cause = outage.cause, ?wait, "{text}");
            tokio::time::sleep(wait).await;
        }
    }

    /// One server may lag behind the others or be down, so only an answer spares the rest.
    async fn ask_each(&self, call: &Call<'_>) -> Result<Answer, Failure> {
        let first = self.preferred.load(Ordering::Relaxed);
        let (mut refusal, mut outages) = (None, Vec::new());
        for index in (first..self.servers.len()).chain(0..first) {
            let turn = Turn(self, index);
            let result = self.exchange(&self.servers[index], call).await;
            drop(turn);
            let outcome = match &result {
                Ok(_) => "answered",
                Err(Failure::Refused(_)) => "refused",
                Err(Failure::Outage(_)) => "unavailable",
            };
            metrics::counter!("alo_schema_requests_total", "outcome" => outcome).increment(1);
            match result {
                Ok(answer) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(answer);
                }
                // That outranks a refusal that would nack a message.
                Err(Failure::Refused(fatal @ Refusal::Fatal(_))) => refusal = Some(fatal),
                Err(Failure::Refused(other)) => refusal = refusal.or(Some(other)),
                Err(Failure::Outage(outage)) => outages.push(outage),
            }
        }
        Err(match refusal {
            // A server that is down may be the only one that has it yet, and a nack is for good.
            Some(Refusal::Missing(cause)) if call.is_for_a_message() && !outages.is_empty() => {
                let mut outage = Outage::of_all(&outages);
                outage.cause += &format!("; at another URL, {cause}");
                Failure::Outage(outage)
            }
            Some(refusal) => Failure::Refused(refusal),
            None => Failure::Outage(Outage::of_all(&outages)),
        })
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls = self.servers.iter().map(|server| &server.url);
        f.debug_list().entries(urls).finish()
    }
}

/// Makes the next server the preferred one, also if a request is dropped while this one hangs.
struct Turn<'a>(&'a Http, usize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Self(http, index) = *self;
        (http.preferred).store((index + 1) % http.servers.len(), Ordering::Relaxed);
    }
}

/// Counts a request that has failed and goes on.
struct Waiting(metrics::Gauge);

impl Waiting {
    fn new() -> Self {
        let gauge = metrics::gauge!("alo_schema_requests_waiting");
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
