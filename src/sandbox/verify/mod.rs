//! The offline static check of a snippet against the SDK's declarations.

mod cache;
mod checker;
mod declarations;
mod guards;
mod index;
mod limits;
mod model;
mod nesting;
mod package;
mod repair;
mod report;
mod resolve;
mod runtime;
mod snippet;
mod suggest;
mod table;
#[cfg(test)]
mod tests;
mod verdict;
mod version;
mod walk;

use anyhow::Result;
use oxc_allocator::Allocator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    checker::Checker,
    package::{Package, Pin, sha256_hex},
    report::{Finding, Report, Severity},
    version::OsVersion,
};
use self::{index::Index, snippet::Snippet};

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

/// Damage that turns up in the index is an `Err` here.
fn check(code: &str, target: Option<OsVersion>, index: &Index) -> Result<Report> {
    limits::within(code, || {
        let allocator = Allocator::default();
        let snippet = match Snippet::parse(&allocator, code, index.sdk)? {
            Ok(snippet) => snippet,
            Err(errors) => {
                return Ok(Report::new(
                    false,
                    errors,
                    vec!["Names were not checked: the snippet does not parse.".into()],
                ));
            }
        };
        let (findings, left_out) =
            verdict::findings(&snippet, walk::survey(&snippet, index, target)?, index)?;
        let mut notes = Vec::new();
        if index.sdk == Sdk::Macos {
            notes.push(
                "The macOS declarations carry no versions, so availability and deprecation were not checked."
                    .into(),
            );
        } else if target.is_none() {
            notes.push("No OS version was given, so availability was not checked.".into());
        }
        if left_out > 0 {
            notes.push(format!("{left_out} more findings are left out."));
        }
        Ok(Report::new(true, findings, notes))
    })
}

fn check_syntax(code: &str, sdk: Sdk, why: &str) -> Result<Report> {
    let errors = limits::within(code, || Ok(Snippet::parse(&Allocator::default(), code, sdk)?.err()))?;
    let note = format!("The snippet was not checked against the SDK, only for syntax: {why}");
    Ok(Report::new(false, errors.unwrap_or_default(), vec![note]))
}
