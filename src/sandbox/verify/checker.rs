//! The check, with its index kept open from one snippet to the next.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use oxc_allocator::Allocator;

use super::index::{Damaged, Index};
use super::parse::ParsedSnippet;
use super::report::Report;
use super::version::OsVersion;
use super::{cache, limits, verdict, walk};
use crate::sandbox::package::Package;
use crate::sandbox::sdk::Sdk;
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
        limits::check_text(code)?;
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
        match check_with(opened.get_or_insert_with(|| cache::open(&self.package, &self.cache).into())) {
            Err(error) if error.is::<Damaged>() => {
                check_with(opened.insert(cache::rebuild(&self.package, &self.cache).into()))
            }
            outcome => outcome,
        }
    }

    /// The same report, if it can be had without blocking: the snippet is short, and the index open and free.
    pub fn check_at_once(&self, code: &str, target: Option<OsVersion>) -> Option<Report> {
        match &mut *self.opened.try_lock().ok()? {
            Some(Opened::Index(index)) if limits::is_short(code) => {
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
    limits::with_enough_stack(code, move || {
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
        limits::with_enough_stack(code, || Ok(ParsedSnippet::new(&Allocator::default(), code, sdk)?.err()))?;
    let note = format!("The snippet was not checked against the SDK, only for syntax: {why}");
    Ok(Report::new(false, errors.unwrap_or_default(), vec![note]))
}
