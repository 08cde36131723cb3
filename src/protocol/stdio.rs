//! Serving MCP on stdio, and leaving in the short time that clients allow.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rmcp::service::ServerInitializeError;
use rmcp::{ServerHandler, ServiceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::wire::Wire;
use crate::error::Result;

/// Claude Code sends SIGKILL 500 ms after its first signal.
const CLEANUP_LIMIT: Duration = Duration::from_millis(250);
/// For a client that sends its requests and closes at once, as a shell pipeline does.
const LAST_REPLIES: Duration = Duration::from_millis(100);

/// Serves until the client is gone or a signal comes, and then gives `cleanup` a moment.
pub fn serve(
    server: impl ServerHandler,
    max_message_bytes: usize,
    cleanup: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("can't start the server")?;
    let served = runtime.block_on(serve_until_told_to_stop(server, max_message_bytes));
    let (done, wait) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        cleanup();
        done.send(())
    });
    // If the database is locked for longer, the claims end with this process instead.
    let _ = wait.recv_timeout(CLEANUP_LIMIT);
    // Work that is still blocking would hold up the exit.
    runtime.shutdown_background();
    Ok(served?)
}

async fn serve_until_told_to_stop(
    server: impl ServerHandler,
    max_message_bytes: usize,
) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let broken = Arc::new(Notify::new());
    let wire = Wire::on_stdio(max_message_bytes, Arc::clone(&broken));
    let serving = async {
        match server.serve(wire).await {
            Ok(service) => service.waiting().await.map(drop).context("the server failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(cause).context("the client's handshake failed"),
        }
    };
    // Left alone, rmcp would give a waiting call five more seconds.
    let input_ended = async {
        broken.notified().await;
        tokio::time::sleep(LAST_REPLIES).await;
    };
    tokio::select! {
        served = serving => return served,
        () = input_ended => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hang_up.recv() => {}
    }
    Ok(())
}
