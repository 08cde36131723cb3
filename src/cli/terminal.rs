//! Warnings and progress on stderr: a live line on a terminal, and a line for each change elsewhere.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use super::live_line;
use super::output::{Page, WARNING, eprint};
use crate::broker::{Progress, Reporter};
use crate::model::{brief, printable};

static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(quiet: bool) {
    IS_QUIET.store(quiet, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

#[derive(Default)]
pub struct Terminal {
    last_news: RefCell<String>,
}

impl Reporter for Terminal {
    fn warn(&self, text: &str) {
        if is_quiet() {
            return;
        }
        let mut page = Page::default();
        page.tagged(WARNING, "warning:", text);
        eprint(&page.fitting(std::io::stderr()).0);
    }

    fn progress(&self, progress: &Progress) {
        if is_quiet() {
            return;
        }
        if std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") {
            // The line is cut at the terminal's edge, so the estimate comes first.
            let estimate = progress.estimate.map(|estimate| format!("(about {} to go) ", brief(estimate)));
            live_line::show_live_line(printable(&(estimate.unwrap_or_default() + &progress.news)));
        } else if self.last_news.replace(progress.news.clone()) != progress.news {
            announce(&progress.to_string());
        }
    }
}

/// A line of progress that stays on the screen.
pub fn announce(news: &str) {
    if !is_quiet() {
        eprint(&Page::of(format!("simbroker: {news}")).0);
    }
}

/// Asks on stderr, and reads the answer from stdin. Anything but a yes is a no.
pub fn confirm(question: &str) -> bool {
    eprint(&format!("{question} [y/N] "));
    let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
