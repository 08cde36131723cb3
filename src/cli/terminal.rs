//! Warnings and progress on stderr: a live line on a terminal, and a line for each change elsewhere.

use std::cell::RefCell;
use std::io;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::time::SystemTime;

use super::output::{Page, WARNING, eprint};
use crate::broker::{Progress, Reporter};
use crate::model::{brief, printable};
use crate::sync::lock;

static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(quiet: bool) {
    IS_QUIET.store(quiet, Ordering::Relaxed);
}

fn is_quiet() -> bool {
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
            show_live_line(printable(&(estimate.unwrap_or_default() + &progress.news)));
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

static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn show_live_line(text: String) {
    lock(&LINE).get_or_insert_with(spinner).set_message(text);
}

/// Makes way for whatever is printed next.
pub fn clear_live_line() {
    if let Some(line) = lock(&LINE).take() {
        line.finish_and_clear();
    }
}

fn spinner() -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is constant");
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(250));
    spinner
}

// The log that `SIMBROKER_LOG` turns on. It goes to stderr, a line an event.

/// Without the variable nothing is set up, and each `debug!` costs one comparison.
pub fn start_log() {
    let Some(level) = std::env::var_os("SIMBROKER_LOG").filter(|level| !level.is_empty()) else { return };
    // Whoever sets the variable to anything else, such as `1`, wants to see the log too.
    let level = match level.to_string_lossy().to_lowercase().as_str() {
        "off" | "0" => return,
        "error" => LevelFilter::ERROR,
        "warn" => LevelFilter::WARN,
        "info" => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let log =
        tracing_subscriber::fmt().with_max_level(level).with_timer(SystemTime).with_writer(|| LogWriter);
    let _ = log.try_init();
}

/// Each write is one whole event, which may quote a label or a tool's output.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = printable(String::from_utf8_lossy(event).trim_end());
        eprint(&format!("[{}] {text}\n", std::process::id()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
