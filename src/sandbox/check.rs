//! The static check, as the gate before a run.

use std::sync::Arc;
use std::time::Duration;

use super::outcome::Ending;
use super::verify::{Checker, Package};
use super::{Report, Sdk, Severity, Snippet, Source, cache_folder};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::Version;

#[derive(Clone)]
pub struct Check(Arc<Checker>);

/// What the gate made of a snippet.
#[derive(Default)]
pub struct Admission {
    pub report: Option<Report>,
    /// Present if the snippet must not run.
    pub refusal: Option<Ending>,
}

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

    pub(super) fn admit(&self, snippet: &Snippet, target: Option<Version>) -> Result<Admission> {
        if !snippet.verify {
            return Ok(Admission::default());
        }
        let report = self.report(&snippet.code, target)?;
        let error = report.findings.iter().find(|finding| finding.severity == Severity::Error);
        let refusal = error.filter(|_| !snippet.force).map(|error| {
            let (line, message) = (error.line, &error.message);
            let error = format!("not run, because of line {line}: {message} Use force to run it anyway.");
            Ending::failure(error, Duration::ZERO)
        });
        Ok(Admission { report: Some(report), refusal })
    }
}
