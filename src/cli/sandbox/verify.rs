//! `simbroker sandbox verify`

use super::input::SnippetArgs;
use crate::cli::context::Context;
use crate::cli::output::{BAD, DIM, GOOD, Page, WARNING};
use crate::error::Result;
use crate::home::Home;
use crate::sandbox::{Check, OsVersion, Report, Severity};

#[derive(clap::Args)]
#[command(after_help = VERIFY_EXAMPLES)]
pub struct VerifyArgs {
    #[command(flatten)]
    snippet: SnippetArgs,
    /// Also find APIs that are newer than this iOS version
    #[arg(long, value_name = "VERSION")]
    os_version: Option<OsVersion>,
}

const VERIFY_EXAMPLES: &str = "\
The exit status is 1 when a finding is an error.

Example:
  echo 'return UIGlassEffect.new()' | simbroker sandbox verify - --os-version 18";

/// Tells whether the snippet is free of errors.
pub fn verify(args: &VerifyArgs, home: &Home, context: &Context) -> Result<bool> {
    let code = args.snippet.read()?;
    let report = Check::new(home, args.snippet.platform).report(&code, args.os_version)?;
    context.out.show(&report, describe_report)?;
    Ok(report.ok)
}

fn describe_report(report: &Report) -> Page {
    let mut page = Page::default();
    for finding in &report.findings {
        let (style, severity) = match finding.severity {
            Severity::Error => (BAD, "error"),
            Severity::Warning => (WARNING, "warning"),
        };
        page.tagged(style, &format!("{}:{}: {severity}:", finding.line, finding.column), &finding.message);
    }
    if report.checked && report.findings.is_empty() {
        page.tagged(GOOD, "ok:", "nothing found");
    }
    report.notes.iter().for_each(|note| page.tagged(DIM, "note:", note));
    page
}
