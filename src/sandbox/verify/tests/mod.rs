mod cache;
mod checks;
mod limits;
mod real_packages;

use std::{fs, path::Path};

use tempfile::TempDir;

use super::{Checker, OsVersion, Package, Report, Sdk, Severity};

const IOS: &str = include_str!("ios.d.ts");
const MACOS: &str = include_str!("macos.d.ts");

/// One check, as a new process would make it.
fn verify(code: &str, target: Option<OsVersion>, package: &Package, cache: &Path) -> anyhow::Result<Report> {
    Checker::new(package.clone(), cache.to_owned()).check(code, target)
}

/// A package of our own declarations, and an empty cache.
struct Fixture {
    package: Package,
    folder: TempDir,
    cache: TempDir,
}

impl Fixture {
    fn new(sdk: Sdk, declarations: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("Kit.d.ts"), declarations).unwrap();
        let package = Package { sdk, folder: Some(folder.path().to_owned()) };
        Self { package, folder, cache: TempDir::new().unwrap() }
    }

    fn ios() -> Self {
        Self::new(Sdk::Ios, IOS)
    }

    fn verify_for(&self, code: &str, target: Option<&str>) -> anyhow::Result<Report> {
        verify(code, target.map(|target| target.parse().unwrap()), &self.package, self.cache.path())
    }

    fn verify(&self, code: &str) -> Report {
        self.verify_for(code, Some("18.0")).unwrap()
    }
}

/// Each finding as `error Symbol`, followed by `>suggestion` and `@since` where it has them.
fn summary(report: &Report) -> String {
    let findings = report.findings.iter().map(|finding| {
        let severity = if finding.severity == Severity::Error { "error" } else { "warning" };
        let suggestion = finding.suggestion.as_ref().map(|name| format!(" >{name}")).unwrap_or_default();
        let since = finding.since.as_ref().map(|version| format!(" @{version}")).unwrap_or_default();
        format!("{severity} {}{suggestion}{since}", finding.symbol)
    });
    findings.collect::<Vec<_>>().join(", ")
}
