//! Serving MCP on stdio, and leaving in the short time that clients allow.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Context;
use rmcp::service::{RxJsonRpcMessage, ServerInitializeError, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleServer, ServerHandler, ServiceExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::error::Result;

/// Claude Code sends SIGKILL 500 ms after its first signal.
const FAREWELL_LIMIT: Duration = Duration::from_millis(300);
/// For a client that sends its requests and closes at once, as a shell pipeline does.
const LAST_REPLIES: Duration = Duration::from_millis(100);

/// Serves until input ends or a signal comes, and then gives `farewell` a moment.
pub fn serve(
    server: impl ServerHandler,
    max_message_bytes: usize,
    farewell: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("can't start the server")?;
    let served = runtime.block_on(until_dismissed(server, max_message_bytes));
    let (done, wait) = mpsc::channel();
    std::thread::spawn(move || {
        farewell();
        done.send(())
    });
    // If the database is locked for longer, the claims end with this process instead.
    let _ = wait.recv_timeout(FAREWELL_LIMIT - LAST_REPLIES / 2);
    // A read of stdin can't be cancelled, so the runtime is not waited for.
    runtime.shutdown_background();
    Ok(served?)
}

async fn until_dismissed(server: impl ServerHandler, max_message_bytes: usize) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let (ended, end_of_input) = oneshot::channel();
    let inner = AsyncRwTransport::new(tokio::io::stdin(), tokio::io::stdout())
        .with_max_line_length(max_message_bytes);
    let serving = async {
        match server.serve(Watched { inner, ended: Some(ended) }).await {
            Ok(service) => service.waiting().await.map(drop).context("the server failed"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(cause).context("the client's handshake failed"),
        }
    };
    // Left alone, rmcp would give a waiting call five more seconds.
    let input_ended = async {
        let _ = end_of_input.await;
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

/// A transport that tells when its input ends.
struct Watched<T> {
    inner: T,
    ended: Option<oneshot::Sender<()>>,
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for Watched<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        let message = self.inner.receive().await;
        if message.is_none() {
            self.ended = None;
        }
        message
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
