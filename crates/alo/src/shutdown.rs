use std::io;

/// Resolves on Ctrl-C, or on Unix also on SIGTERM. Give it to [`Pipeline::until`](crate::Pipeline::until).
///
/// The signals are caught from the first poll on. If they cannot be caught, that is logged and
/// they keep ending the process at once, which loses nothing.
pub async fn shutdown_signal() {
    if let Err(error) = wait().await {
        tracing::warn!(%error, "cannot listen for shutdown signals");
        std::future::pending().await
    }
}

#[cfg(unix)]
async fn wait() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

#[cfg(not(unix))]
async fn wait() -> io::Result<()> {
    tokio::signal::ctrl_c().await
}
