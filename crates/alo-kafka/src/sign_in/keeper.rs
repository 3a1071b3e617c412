//! The thread that gets tokens.
//!
//! It has a runtime of its own, since the one that called `connect` may be blocked by a handler,
//! may run only now and then, or may be gone.

use std::sync::Arc;
use std::time::Duration;

use alo::{BoxError, Error, ErrorKind};
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinError;
use tokio::time::timeout;

use super::Token;
use super::tokens::{Shared, Supplier, now};
use crate::background;

/// The wall clock may jump past the token's end at any time.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How long a try that is cancelled has to let go of the runtime's timers and sockets.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn spawn(
    supplier: Supplier,
    shared: Arc<Shared>,
    ended: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let mut runtime = runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().thread_name("alo-token").build();
    let failed = |cause| Error::new(ErrorKind::Connect, "cannot start a runtime").caused_by(cause);
    let runtime = runtime.map_err(failed)?;
    let work = move || {
        runtime.block_on(until(ended, keep(Arc::new(supplier), &shared)));
        runtime.shutdown_timeout(EXIT_PATIENCE);
    };
    background::spawn("alo-token", work).map(drop)
}

/// Drops `work` when the sender is dropped.
async fn until<T>(ended: oneshot::Receiver<()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = ended => None,
        output = work => Some(output),
    }
}

async fn keep(supplier: Arc<Supplier>, shared: &Shared) {
    loop {
        if shared.holders.lock().is_empty() {
            shared.changed.notified().await;
            continue;
        }
        let rest = shared.schedule.lock().rest(now());
        if !rest.is_zero() {
            let _ = timeout(rest.min(LOOK_EVERY), shared.changed.notified()).await;
            continue;
        }
        match try_once(&supplier).await {
            Ok(token) => publish(shared, Arc::new(token)),
            Err(cause) => {
                let mut schedule = shared.schedule.lock();
                let (cause, now) = (schedule.redact(&cause), now());
                schedule.failed(cause.clone(), fastrand::f32(), now);
                let (has_expired, wait) = (schedule.valid(now).is_none(), schedule.rest(now));
                drop(schedule);
                metrics::counter!("alo_token_failures_total", "system" => crate::SYSTEM)
                    .increment(1);
                let text = "cannot get an OAuth token for Kafka: trying again";
                tracing::warn!(cause, has_valid_token = !has_expired, ?wait, "{text}");
            }
        }
    }
}

fn publish(shared: &Shared, token: Arc<Token>) {
    let (holders, now) = (shared.holders.lock(), now());
    let life = token
        .expires_at
        .duration_since(now.wall)
        .unwrap_or_default();
    let failures = shared.schedule.lock().obtained(Arc::clone(&token), now);
    holders.values().for_each(|take| take(&token));
    drop(holders);
    match failures {
        0 => tracing::debug!(?life, "got an OAuth token for Kafka"),
        _ => tracing::info!(?life, "got an OAuth token for Kafka again"),
    }
}

/// On another thread, so that it can be given up on even if it blocks.
async fn try_once(supplier: &Arc<Supplier>) -> Result<Token, String> {
    let ((_wanted, unwanted), user) = (oneshot::channel(), Arc::clone(supplier));
    // Its error is turned into text there too, since that runs the user's code, which may panic.
    let get = async move { (user.get)().await.map_err(with_causes) };
    let call = move || Handle::current().block_on(until(unwanted, get));
    let limit = supplier.timing.timeout;
    let token = match timeout(limit, tokio::task::spawn_blocking(call)).await {
        Ok(Ok(Some(result))) => result?,
        Ok(Err(error)) => return Err(panic_text(error)),
        Ok(Ok(None)) | Err(_) => return Err(format!("none came within {limit:?}")),
    };
    let token = token.or_extensions(&supplier.extensions);
    token.check(now().wall).map(|()| token)
}

/// An HTTP client's error says what went wrong only in its sources.
fn with_causes(error: BoxError) -> String {
    const MAX_CAUSES: usize = 10;
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    let causes = causes.take(MAX_CAUSES).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| {
        match text.contains(&cause) {
            true => text,
            false => format!("{text}: {cause}"),
        }
    })
}

fn panic_text(error: JoinError) -> String {
    let payload = error.try_into_panic().ok();
    let text = payload.as_ref().and_then(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        owned.or(payload.downcast_ref::<&str>().copied())
    });
    format!("the function panicked: {}", text.unwrap_or("no message"))
}
