//! Blocking work, as the servers' async code calls it.

use std::time::Instant;

use anyhow::Context;

use crate::error::{Code, Error, Result};

/// Runs `work` on another thread. If the caller stops waiting, the work goes on.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a worker thread failed")?
}

/// As `run`, for work that comes before a snippet. At `deadline` the answer is `pending`.
pub async fn prepare<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::time::timeout_at(deadline.into(), run(work)).await;
    done.unwrap_or_else(|_| Err(not_ready("a package is still being fetched or indexed")))
}

pub fn not_ready(why: &str) -> Error {
    Code::Pending
        .because(format!("not ready yet: {why}"))
        .hint("nothing has run; send the same request again")
}
