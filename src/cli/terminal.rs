//! Warnings and progress on stderr: a live line on a terminal, and a line for each change elsewhere.

use std::cell::RefCell;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::output::{Page, WARNING, eprint};
use crate::broker::{Progress, Reporter};
use crate::model::printable;

static LIVE_LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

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
        eprint(&page.0);
    }

    fn progress(&self, progress: &Progress) {
        if is_quiet() {
            return;
        }
        if std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb") {
            live_line().get_or_insert_with(spinner).set_message(printable(&progress.to_string()));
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

fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is constant");
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner
}

/// Makes way for whatever is printed next.
pub fn clear_live_line() {
    live_line().take().inspect(|line| line.finish_and_clear());
}

fn live_line() -> MutexGuard<'static, Option<ProgressBar>> {
    LIVE_LINE.lock().unwrap_or_else(PoisonError::into_inner)
}
