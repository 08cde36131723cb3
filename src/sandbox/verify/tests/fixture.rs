//! What the tests of the check share.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::sandbox::Sdk;
use crate::sandbox::package::Package;
use crate::sandbox::verify::{Checker, OsVersion, Report, Severity};

pub const IOS: &str = include_str!("ios.d.ts");
pub const MACOS: &str = include_str!("macos.d.ts");

/// One check, as a new process would make it.
pub fn verify(
    code: &str,
    target: Option<OsVersion>,
    package: &Package,
    cache: &Path,
) -> anyhow::Result<Report> {
    Checker::new(package.clone(), cache.to_owned()).check(code, target)
}

/// A package of our own declarations, and an empty cache.
pub struct Fixture {
    pub package: Package,
    pub folder: TempDir,
    pub cache: TempDir,
}

impl Fixture {
    pub fn new(sdk: Sdk, declarations: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("Kit.d.ts"), declarations).unwrap();
        let package = Package { sdk, folder: Some(folder.path().to_owned()) };
        Self { package, folder, cache: TempDir::new().unwrap() }
    }

    pub fn ios() -> Self {
        Self::new(Sdk::Ios, IOS)
    }

    pub fn verify_for(&self, code: &str, target: Option<&str>) -> anyhow::Result<Report> {
        verify(code, target.map(|target| target.parse().unwrap()), &self.package, self.cache.path())
    }

    pub fn verify(&self, code: &str) -> Report {
        self.verify_for(code, Some("18.0")).unwrap()
    }
}

/// Each finding as `error Symbol`, followed by `>suggestion` and `@since` where it has them.
pub fn summary(report: &Report) -> String {
    let findings = report.findings.iter().map(|finding| {
        let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
        let suggestion = finding.suggestion.as_ref().map(|name| format!(" >{name}")).unwrap_or_default();
        let since = finding.since.as_ref().map(|version| format!(" @{version}")).unwrap_or_default();
        format!("{severity} {}{suggestion}{since}", finding.symbol)
    });
    findings.collect::<Vec<_>>().join(", ")
}
