//! The static check, as the gate before a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::outcome::Ending;
use super::verify::{Checker, Finding, Package};
use super::{Report, Sdk, Severity, Snippet, Source, cache_folder, prepared};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::Version;

#[derive(Clone)]
pub struct Check(Arc<Checker>);

impl Check {
    pub fn new(home: &Home, sdk: Sdk) -> Self {
        // With nowhere to keep an index there is still a syntax check, and its report gives the cause.
        let _ = home.create();
        Self(Arc::new(Checker::new(Package::from_env(sdk), cache_folder(home))))
    }

    /// Blocks, and for some seconds if the index has yet to be built.
    pub fn report(&self, code: &Source, target: Option<Version>) -> Result<Report> {
        self.0.check(code.as_str(), target.map(Into::into)).map_err(|cause| {
            Code::Usage
                .because(format!("{cause:#}"))
                .hint("simplify the snippet, or run it with the check off")
        })
    }

    /// Gives up at `deadline` if the index is still being built.
    pub(super) async fn report_by(
        &self,
        deadline: Instant,
        code: &Source,
        target: Option<Version>,
    ) -> Result<Report> {
        if let Some(report) = self.0.check_at_once(code.as_str(), target.map(Into::into)) {
            return Ok(report);
        }
        let (check, code) = (self.clone(), code.clone());
        prepared(deadline, move || check.report(&code, target)).await
    }
}

/// Why a snippet with this report must not run, if it must not.
pub fn objection(snippet: &Snippet, report: Option<&Report>) -> Option<Ending> {
    let error = report?.findings.iter().find(|finding| finding.severity == Severity::Error);
    let Finding { line, message, .. } = error.filter(|_| !snippet.force)?;
    Some(Ending::failure(format!("not run without force, because of line {line}: {message}"), Duration::ZERO))
}
