//! What an emulator's log says about a boot that failed or is stuck.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::model::{Keep, shorten};

/// With `-verbose` or `-logcat` a log grows without end, and only its last part is read.
const TAIL_BYTES: u64 = 256 << 10;
const MAX_QUOTED_CHARS: usize = 500;
/// After one of these the emulator will not boot, though it may not exit either.
const HOPELESS: [&str; 3] = ["Showing crashdialog to get consent", "FATAL ", "PANIC:"];

pub struct Log<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> Log<'a> {
    pub fn read(path: &'a Path) -> Self {
        let mut bytes = Vec::new();
        let _ = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
            file.take(TAIL_BYTES).read_to_end(&mut bytes)
        });
        Self { path, text: String::from_utf8_lossy(&bytes).into_owned() }
    }

    /// The line after which there is no use in waiting.
    pub fn hopeless_line(&self) -> Option<String> {
        let is_hopeless = |line: &&str| {
            // The guest's own log, which `-logcat` mixes in, has such words in the middle of its lines.
            let line = line.trim_start_matches("emulator: ");
            HOPELESS.iter().any(|start| line.starts_with(start) || without_level(line).starts_with(start))
        };
        self.lines().find(is_hopeless).map(|line| self.quote(&[line]))
    }

    /// The cause is seldom in the last lines, since the emulator goes on logging as it tidies up.
    pub fn decisive_lines(&self) -> String {
        self.hopeless_line().unwrap_or_else(|| {
            let is_error = |line: &&str| line.contains("ERROR") || line.starts_with("unknown option");
            let errors: Vec<_> = self.lines().filter(is_error).collect();
            let lines = if errors.is_empty() { self.lines().collect() } else { errors };
            self.quote(&lines[lines.len().saturating_sub(3)..])
        })
    }

    fn lines(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter(|line| !line.is_empty())
    }

    fn quote(&self, lines: &[&str]) -> String {
        let words: Vec<_> = lines.iter().flat_map(|line| line.split_whitespace()).collect();
        let quoted = shorten(&words.join(" "), MAX_QUOTED_CHARS, Keep::Start);
        format!("\"{quoted}\" (from {})", self.path.display())
    }
}

/// The message of a line such as `INFO    | message`. The levels and their padding differ between versions.
fn without_level(line: &str) -> &str {
    let is_level = |text: &str| text.trim_end().chars().all(|c| c.is_ascii_uppercase() || c == '_');
    line.split_once('|')
        .filter(|(level, _)| is_level(level))
        .map_or(line, |(_, message)| message.trim_start())
}
