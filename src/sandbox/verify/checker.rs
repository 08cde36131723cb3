//! The check, with its index kept open from one snippet to the next.

use std::{
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Index, OsVersion, Package, Report, check, check_syntax, limits, table::Damaged};
use crate::sync::lock;

/// Offline, every snippet would otherwise wait for npm to give up.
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

    /// With no index to be had, the report covers syntax only and says why. `Err` is the refusal of a
    /// snippet that is too large or too deeply nested.
    pub fn check(&self, code: &str, target: Option<OsVersion>) -> Result<Report> {
        limits::record(code)?;
        let check_with = |opened: &Opened| match opened {
            Opened::Index(index) => check(code, target, index),
            Opened::Failed { why, .. } => check_syntax(code, self.package.sdk, why),
        };
        let mut opened = lock(&self.opened);
        opened.take_if(|opened| matches!(opened, Opened::Failed { at, .. } if at.elapsed() > RETRY_AFTER));
        match check_with(opened.get_or_insert_with(|| Index::open(&self.package, &self.cache).into())) {
            Err(error) if error.is::<Damaged>() => {
                check_with(opened.insert(Index::rebuild(&self.package, &self.cache).into()))
            }
            outcome => outcome,
        }
    }

    /// The same report, if it can be had in a moment: the snippet is short, and the index open and free.
    pub fn check_at_once(&self, code: &str, target: Option<OsVersion>) -> Option<Report> {
        match &*self.opened.try_lock().ok()? {
            Some(Opened::Index(index)) if limits::is_short(code) => check(code, target, index).ok(),
            _ => None,
        }
    }
}

impl From<Result<Index>> for Opened {
    fn from(index: Result<Index>) -> Self {
        index.map_or_else(|why| Self::Failed { why: format!("{why:#}"), at: Instant::now() }, Self::Index)
    }
}
