//! Runs JavaScript against the live SDK: on a claimed simulator, or on macOS in a Node child.
//!
//! It is a client of the broker like any other, and keeps nothing in the database.

mod check;
pub mod client;
mod download;
pub mod ios;
pub mod macos;
mod outcome;
pub mod registry;
pub mod server;
mod snippet;
mod verify;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Context;

pub use self::check::Check;
pub use self::outcome::Simulator;
pub use self::snippet::{MAX_CODE_BYTES, Snippet, Source, Timeout};
pub use self::verify::{Report, Sdk, Severity};
use crate::error::{Code, Error, Result};
use crate::home::Home;

/// What has been downloaded or built from a download. It is safe to delete.
fn cache_folder(home: &Home) -> PathBuf {
    home.folder().join("sandbox/cache")
}

/// Makes a device error of an outside program's failure. One that began as an `Error` stays as it was.
fn tool_failure(hint: &str) -> impl Fn(anyhow::Error) -> Error {
    move |cause| {
        cause.downcast().unwrap_or_else(|cause| Code::Device.because(format!("{cause:#}")).hint(hint))
    }
}

/// Runs blocking work off the runtime's thread. If the caller stops waiting, the work goes on.
async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a worker thread failed")?
}

/// As `unblocked`, for work that comes before a snippet and must be done by `deadline`.
async fn prepared<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::time::timeout_at(deadline.into(), unblocked(work)).await;
    done.unwrap_or_else(|_| Err(not_yet("a package is still being fetched or indexed")))
}

fn not_yet(why: &str) -> Error {
    Code::Pending
        .because(format!("not ready yet: {why}"))
        .hint("nothing has run; send the same request again")
}
