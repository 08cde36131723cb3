//! Runs JavaScript against the live SDK: on a claimed simulator, or on macOS in a Node child.
//!
//! It is a client of the broker like any other, and keeps nothing in the broker's database.

mod download;
pub mod ios;
pub mod macos;
mod package;
pub mod registry;
pub mod server;
mod snippet;
mod verify;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::download::cache_folder;
use self::package::Package;
pub use self::snippet::{MAX_CODE_BYTES, Snippet, SnippetOutcome, SourceCode, Timeout};
use self::verify::Checker;
pub use self::verify::{OsVersion, Report, Severity};
use crate::error::{Code, Error, Result};
use crate::home::Home;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(inline)]
pub enum Sdk {
    #[default]
    Ios,
    Macos,
}

#[derive(Clone)]
pub struct Check(Arc<Checker>);

impl Check {
    pub fn new(home: &Home, sdk: Sdk) -> Self {
        // With nowhere to keep an index there is still a syntax check, and its report gives the cause.
        let _ = home.create();
        Self(Arc::new(Checker::new(Package::from_env(sdk), cache_folder(home))))
    }

    /// Blocks for some seconds if the index has yet to be built.
    pub fn report(&self, code: &SourceCode, target: Option<OsVersion>) -> Result<Report> {
        self.0.check(code.as_str(), target).map_err(|cause| {
            Code::Usage
                .because(format!("{cause:#}"))
                .hint("simplify the snippet, or run it with the check off")
        })
    }

    /// Gives up at `deadline` if the index is still being built.
    pub(super) async fn report_by(
        &self,
        deadline: Instant,
        code: &SourceCode,
        target: Option<OsVersion>,
    ) -> Result<Report> {
        if let Some(report) = self.0.check_at_once(code.as_str(), target) {
            return Ok(report);
        }
        let (check, code) = (self.clone(), code.clone());
        prepare_in_time(deadline, move || check.report(&code, target)).await
    }
}

/// Runs `work` on another thread. If the caller stops waiting, the work goes on.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("a worker thread failed")?
}

/// As `run`, for work that comes before a snippet. At `deadline` the answer is `pending`.
pub async fn prepare_in_time<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::time::timeout_at(deadline.into(), run_blocking(work)).await;
    done.unwrap_or_else(|_| Err(not_ready("a package is still being fetched or indexed")))
}

pub fn not_ready(why: &str) -> Error {
    Code::Pending
        .because(format!("not ready yet: {why}"))
        .hint("nothing has run; send the same request again")
}
