//! How the broker tells its caller what is going on.

use std::fmt;
use std::time::Duration;

use crate::model::brief;

/// Whoever the broker is working for. It is never called inside a transaction, since a terminal can block.
pub trait Reporter {
    fn warn(&self, text: &str);

    /// Called again every few seconds, also when there is no news.
    fn progress(&self, progress: &Progress);

    /// Whether what it is told reaches anybody. If not, news that is given only once is kept for the next.
    fn has_reader(&self) -> bool {
        true
    }
}

/// For work whose result says it all.
pub struct Silent;

impl Reporter for Silent {
    fn warn(&self, _: &str) {}
    fn progress(&self, _: &Progress) {}

    fn has_reader(&self) -> bool {
        false
    }
}

/// What is being waited for.
pub struct Progress {
    pub news: String,
    pub estimate: Option<Duration>,
}

impl Progress {
    pub fn of(news: String) -> Self {
        Self { news, estimate: None }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.news)?;
        match self.estimate {
            Some(estimate) => write!(f, "; about {} to go", brief(estimate)),
            None => Ok(()),
        }
    }
}
