//! The line of progress that is redrawn in place at the bottom of a terminal.

use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::sync::lock;

static LINE: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn show_live_line(text: String) {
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
