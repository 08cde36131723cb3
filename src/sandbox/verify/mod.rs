//! The static check, which compares a snippet with the SDK's declarations and runs nothing.
//!
//! `declarations` reads the SDK's `.d.ts` files once, into the SQLite file that `index` queries. For each
//! snippet, `walk` follows types through the code and asks `resolve` about every name. `verdict` then
//! decides which of the problems are errors.

mod declarations;
mod index;
mod parse;
mod resolve;
mod runtime;
#[cfg(test)]
mod tests;
mod verdict;
mod walk;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use oxc_allocator::Allocator;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::index::{Damaged, Index};
use self::parse::ParsedSnippet;
use super::Sdk;
use super::package::Package;
use crate::model::{Version, serde_as_text};
use crate::sync::lock;

/// How long a failure to get the index is remembered. Offline, every snippet would otherwise wait for npm.
const RETRY_AFTER: Duration = Duration::from_mins(5);

pub struct Checker {
    package: Package,
    cache: PathBuf,
    opened: Mutex<Option<Opened>>,
}

enum Opened {
    Index(Index),
    Failed { why: String, at: Instant },
}

impl Checker {
    /// The index of `package` is kept in the folder `cache`.
    pub fn new(package: Package, cache: PathBuf) -> Self {
        Self { package, cache, opened: Mutex::default() }
    }

    /// If there is no index, the report covers only syntax and says why. An `Err` refuses a snippet that
    /// is too large or too deeply nested.
    pub fn check(&self, code: &str, target: Option<OsVersion>) -> Result<Report> {
        parse::check_text(code)?;
        let check_with = |opened: &mut Opened| match opened {
            Opened::Index(index) => {
                let report = check(code, target, index)?;
                // A damaged index can seem to lack a name, and that must block no snippet.
                if !report.ok {
                    index.prove_sound()?;
                }
                Ok(report)
            }
            Opened::Failed { why, .. } => check_syntax(code, self.package.sdk, why),
        };
        let mut opened = lock(&self.opened);
        opened.take_if(|opened| matches!(opened, Opened::Failed { at, .. } if at.elapsed() > RETRY_AFTER));
        match check_with(opened.get_or_insert_with(|| index::open(&self.package, &self.cache).into())) {
            Err(error) if error.is::<Damaged>() => {
                check_with(opened.insert(index::rebuild(&self.package, &self.cache).into()))
            }
            outcome => outcome,
        }
    }

    /// The same report, if it can be had without blocking: the snippet is short, and the index open and free.
    pub fn check_at_once(&self, code: &str, target: Option<OsVersion>) -> Option<Report> {
        match &mut *self.opened.try_lock().ok()? {
            Some(Opened::Index(index)) if parse::is_short(code) => {
                check(code, target, index).ok().filter(|report| report.ok || index.is_proven_sound())
            }
            _ => None,
        }
    }
}

impl From<Result<Index>> for Opened {
    fn from(index: Result<Index>) -> Self {
        index.map_or_else(|why| Self::Failed { why: format!("{why:#}"), at: Instant::now() }, Self::Index)
    }
}

/// The index is borrowed exclusively because a connection can move to another thread, but not be shared.
fn check(code: &str, target: Option<OsVersion>, index: &mut Index) -> Result<Report> {
    parse::with_enough_stack(code, move || {
        let allocator = Allocator::default();
        let parsed = match ParsedSnippet::new(&allocator, code, index.sdk)? {
            Ok(parsed) => parsed,
            Err(errors) => {
                let note = "Names were not checked: the snippet does not parse.";
                return Ok(Report::new(false, errors, vec![note.into()]));
            }
        };
        let (findings, left_out) = verdict::findings(&parsed, &walk::survey(&parsed, index, target)?, index)?;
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
    let errors =
        parse::with_enough_stack(code, || Ok(ParsedSnippet::new(&Allocator::default(), code, sdk)?.err()))?;
    let note = format!("The snippet was not checked against the SDK, only for syntax: {why}");
    Ok(Report::new(false, errors.unwrap_or_default(), vec![note]))
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    /// False when a finding is an error.
    pub ok: bool,
    /// Whether the names were compared with the SDK's declarations. If not, `notes` says why.
    pub checked: bool,
    /// In source order.
    pub findings: Vec<Diagnostic>,
    /// What the check could not cover.
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn new(checked: bool, mut findings: Vec<Diagnostic>, notes: Vec<String>) -> Self {
        findings.sort_by_key(|finding| (finding.line, finding.column));
        let ok = findings.iter().all(|finding| finding.severity != Severity::Error);
        Self { ok, checked, findings, notes }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Diagnostic {
    pub severity: Severity,
    /// `Global` or `Type.member`. Empty for a syntax error.
    pub symbol: String,
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
    pub message: String,
    /// The OS version that introduces the API, when it is newer than the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The declared name that was probably meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
}

impl Diagnostic {
    pub(super) const LIMIT: usize = 100;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// Such as `18`, `18.2` or `iOS 18.2`. Unlike a device's `Version` it forgets how it was written, so 26 is 26.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OsVersion([u16; 3]);
serde_as_text!(OsVersion);

impl OsVersion {
    pub fn major(self) -> u16 {
        self.0[0]
    }
}

impl FromStr for OsVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let number = ["ios", "ipados", "macos"].iter().find_map(|os| text.strip_prefix(os)).unwrap_or(&text);
        Ok(Self(number.trim().parse::<Version>()?.parts()))
    }
}

impl fmt::Display for OsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [major, minor, 0] => write!(f, "{major}.{minor}"),
            [major, minor, patch] => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Availability {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<OsVersion>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deprecated: Option<OsVersion>,
}

impl Availability {
    /// `@deprecated 100000` means "some day". It is too large to parse, and so counts as no tag.
    pub fn from_doc_comment(comment: &str) -> Self {
        let tag = |name: &str| match comment.split_once(name)?.1.split_whitespace().next()?.parse().ok()? {
            // The release after iOS 18 is 26, but some headers still carry its earlier number.
            OsVersion([19, minor, patch]) => Some(OsVersion([26, minor, patch])),
            version => Some(version),
        };
        Self { since: tag("@since"), deprecated: tag("@deprecated") }
    }

    /// Of two declarations of one name, the more permissive reading. No tag means no restriction.
    pub fn widest(self, other: Self) -> Self {
        Self {
            since: self.since.min(other.since),
            deprecated: self.deprecated.zip(other.deprecated).map(|(a, b)| a.max(b)),
        }
    }

    /// The version that brings this API, if `target` is older.
    pub fn arrives_after(self, target: Option<OsVersion>) -> Option<OsVersion> {
        self.since.filter(|since| target.is_some_and(|target| target < *since))
    }

    /// The version that deprecates this API, unless `target` is older.
    pub fn deprecated_by(self, target: Option<OsVersion>) -> Option<OsVersion> {
        self.deprecated.filter(|deprecated| target.is_none_or(|target| target >= *deprecated))
    }
}
