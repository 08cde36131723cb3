//! The log that `SIMBROKER_LOG` turns on. It goes to stderr, a line an event.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::time::SystemTime;

use super::output::eprint;
use crate::model::printable;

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
