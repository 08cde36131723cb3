//! The static check, as the commands and the servers use it.

use std::sync::Arc;
use std::time::Instant;

use super::blocking;
use super::download::cache_folder;
use super::package::Package;
use super::sdk::Sdk;
use super::snippet::SourceCode;
use super::verify::{Checker, OsVersion, Report};
use crate::error::{Code, Result};
use crate::home::Home;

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
        blocking::prepare(deadline, move || check.report(&code, target)).await
    }
}
