//! Printing. Data goes to stdout, and everything else to stderr.

use std::fmt::Display;
use std::io;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use serde::Serialize;
use terminal_size::terminal_size_of;
use textwrap::{Options, WordSeparator, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::terminal;
use crate::error::{Code, Error, Result};
use crate::model::{Keep, Label, printable, shorten};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn render<T: Serialize>(self, data: &T, for_people: impl FnOnce(&T) -> Page) -> Result<String> {
        if !self.json {
            return Ok(for_people(data).0);
        }
        let json = serde_json::to_string(data).context("can't write JSON")?;
        // JSON allows these unescaped, but a terminal may act on them.
        let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
        Ok(if json.contains(char::is_control) { json.chars().map(escape).collect() } else { json } + "\n")
    }

    /// A reader that has seen enough, such as `head`, is no error.
    pub fn show<T: Serialize>(self, data: &T, for_people: impl FnOnce(&T) -> Page) -> Result<()> {
        let text = self.render(data, |data| for_people(data).fitting(io::stdout()))?;
        match print(&text) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(unwritable(&cause)),
            _ => Ok(()),
        }
    }

    pub fn error(self, error: &Error) {
        let report = self.render(&serde_json::json!({ "error": error }), |_| {
            let mut page = Page::default();
            let (headline, details) = error.in_parts();
            page.tagged(BAD, "error:", headline);
            for detail in details {
                page.line(format!("  - {detail}"));
            }
            if let Some(hint) = &error.hint {
                page.tagged(BOLD, "hint:", hint);
            }
            page.fitting(io::stderr())
        });
        eprint(&report.unwrap_or_default());
    }

    pub fn usage_error(self, error: &clap::Error) {
        // clap quotes the argument as it came, however long and whatever is in it.
        let tame = |line: &str| shorten(&printable(line), 400, Keep::BothEnds);
        let lines: Vec<_> = error.render().to_string().lines().map(tame).collect();
        if !self.json {
            return eprint(&wrap(&(lines.join("\n") + "\n"), width_of(io::stderr())));
        }
        let cause: Vec<_> =
            lines.iter().map(|line| line.trim()).take_while(|line| !line.is_empty()).collect();
        self.error(&Code::Usage.because(cause.join(" ").trim_start_matches("error: ")).hint("see --help"));
    }
}

pub fn unwritable(cause: &io::Error) -> Error {
    Code::Internal.because(format!("can't write to stdout: {cause}")).hint("check where the output goes")
}

/// Styles are kept for a terminal, and dropped elsewhere and under `NO_COLOR`.
pub fn print(text: &str) -> io::Result<()> {
    terminal::clear_live_line();
    let mut stdout = anstream::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    stdout.flush()
}

pub fn eprint(text: &str) {
    terminal::clear_live_line();
    // With stderr gone there is nowhere left to complain.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Text for people. Whatever goes in is made safe for a terminal.
#[derive(Default)]
pub struct Page(pub(super) String);

impl Page {
    pub fn of(line: impl Display) -> Self {
        let mut page = Self::default();
        page.line(line);
        page
    }

    pub fn line(&mut self, text: impl Display) {
        self.0 += &(printable(&text.to_string()) + "\n");
    }

    pub fn tagged(&mut self, style: Style, tag: &str, text: impl Display) {
        self.0 += &format!("{style}{}{style:#} ", printable(tag));
        self.line(text);
    }

    /// With its lines broken to fit, if `stream` is a terminal.
    pub fn fitting(self, stream: impl AsFd) -> Self {
        Self(wrap(&self.0, width_of(stream)))
    }

    /// An empty line, unless nothing has been written yet.
    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    /// Leaves out columns with nothing in them, and the whole table if it has no rows.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<_> = rows.into_iter().collect();
        let filled: Vec<_> =
            (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let cells =
            |row: &[String; N]| filled.iter().map(|&column| printable(&row[column])).collect::<Vec<_>>();
        let lines: Vec<_> = [&header.map(String::from)].into_iter().chain(&rows).map(cells).collect();
        let widest = |at: usize| lines.iter().map(|line| line[at].width()).max().unwrap_or(0);
        let mut columns: Vec<_> =
            (0..filled.len()).map(|at| (Cut::for_column(&lines[0][at]), widest(at))).collect();
        let room = width_of(io::stdout());
        if let Some(room) = room {
            narrow(&mut columns, room);
        }
        for (index, line) in lines.iter().enumerate().filter(|_| !rows.is_empty()) {
            let mut text = String::new();
            for (cell, &(cut, width)) in line.iter().zip(&columns) {
                let cell = cut.shorten(cell, width);
                text += &format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()) + COLUMN_GAP));
            }
            let style = if index == 0 { DIM } else { Style::new() };
            self.0 += &format!("{style}{}{style:#}\n", text.trim_end());
            if let Some(below) = line.get(columns.len()).filter(|cell| index > 0 && !cell.is_empty()) {
                let name = lines[0][columns.len()].to_lowercase();
                self.0 += &wrap(&format!("  {name} {below}\n"), room);
            }
        }
    }
}

/// A value that may be absent, for a cell.
pub fn cell(value: Option<impl Display>) -> String {
    value.map_or_else(String::new, |value| value.to_string())
}

/// Who holds or waits, for a cell. Of a path, the end says the most.
pub fn origin_cell(origin: &str) -> String {
    Cut::Origin.shorten(origin, if origin.starts_with('/') { 40 } else { 60 })
}

/// For a label that is on record without its workspace. The default one is a whole path, and its last
/// folder is what tells one from another.
pub fn last_folder(label: &Label) -> String {
    let path = Path::new(label.as_str());
    match path.file_name().filter(|_| path.is_absolute()) {
        Some(folder) => shorten(&folder.to_string_lossy(), 24, Keep::End),
        None => shorten(label.as_str(), 24, Keep::End),
    }
}

// Making text fit a terminal. Output that goes to a file or a pipe is left as it is.

const COLUMN_GAP: usize = 2;

pub fn width_of(stream: impl AsFd) -> Option<usize> {
    terminal_size_of(stream).map(|(width, _)| width.0.into())
}

/// Breaks long lines between words, and indents what is carried over.
pub fn wrap(text: &str, width: Option<usize>) -> String {
    let Some(width) = width else { return text.to_owned() };
    let wrap_line = |line: &str| {
        let indent = " ".repeat(line.len() - line.trim_start().len() + 2);
        // A path or a flag must stay whole, so that it can be copied.
        let options = Options::new(width)
            .word_separator(WordSeparator::AsciiSpace)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(line, options.subsequent_indent(&indent))
    };
    text.split('\n').map(wrap_line).collect::<Vec<_>>().join("\n")
}

/// How a table's column gives way when there is too little room. The first kind goes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// A list that must be read whole. It is the last column, and moves to a line below its row.
    Below,
    /// A remark, whose first words say the most.
    End,
    /// A name. Those of devices and of folders differ at both ends.
    Middle,
    /// Who holds or waits, as in `shop (fix-login)`. The branch gives way first.
    Origin,
    /// An id that people copy, or a time.
    Never,
}

impl Cut {
    fn for_column(header: &str) -> Self {
        match header {
            "BEHIND" => Self::Below,
            "END" | "NOTE" => Self::End,
            "HOLDER" | "WAITER" => Self::Origin,
            "CLAIM" | "UDID" | "CLAIMED" | "ASKED" => Self::Never,
            _ => Self::Middle,
        }
    }

    pub fn shorten(self, text: &str, width: usize) -> String {
        match self {
            Self::Origin if text.width() > width => shorten_origin(text, width),
            Self::End => shorten(text, width, Keep::Start),
            _ => shorten(text, width, Keep::BothEnds),
        }
    }
}

fn shorten_origin(text: &str, width: usize) -> String {
    if text.starts_with('/') {
        return shorten(text, width, Keep::End);
    }
    // A label may end in brackets too, but a branch has no spaces.
    let parts = text.strip_suffix(')').and_then(|text| text.rsplit_once(" ("));
    let Some((name, branch)) = parts.filter(|(_, branch)| !branch.contains(' ')) else {
        return Cut::Middle.shorten(text, width);
    };
    match width.saturating_sub(name.width()) {
        0 => Cut::Middle.shorten(name, width),
        1..4 => format!("{name}…"),
        room => format!("{name} ({})", Cut::End.shorten(branch, room - " ()".len())),
    }
}

/// Narrows the widest columns, until all of them fit in `room` or none can give any more. It takes away
/// a column that is to go below its row.
pub fn narrow(columns: &mut Vec<(Cut, usize)>, room: usize) {
    let is_too_wide = |columns: &[(Cut, usize)]| {
        columns.iter().map(|(_, width)| width + COLUMN_GAP).sum::<usize>() > room + COLUMN_GAP
    };
    if is_too_wide(columns) {
        columns.pop_if(|(cut, _)| *cut == Cut::Below);
    }
    for (kinds, narrowest) in [(&[Cut::End][..], 16), (&[Cut::End, Cut::Middle, Cut::Origin], 8)] {
        while is_too_wide(columns) {
            let cuttable =
                columns.iter_mut().filter(|(cut, width)| kinds.contains(cut) && *width > narrowest);
            let Some((_, widest)) = cuttable.max_by_key(|(_, width)| *width) else { break };
            *widest -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_loses_its_branch_before_its_name() {
        for (text, width, shown) in [
            ("shop (fix-login)", 16, "shop (fix-login)"),
            ("shop (fix-login)", 12, "shop (fix-…)"),
            ("shop (fix-login)", 7, "shop…"),
            ("checkout (fix-login)", 5, "ch…ut"),
            ("checkout ui tests (shard 2 of 2)", 18, "checkout … 2 of 2)"),
            ("/Users/me/shop", 6, "…/shop"),
        ] {
            assert_eq!(Cut::Origin.shorten(text, width), shown);
        }
    }

    #[test]
    fn a_path_is_not_wrapped() {
        assert_eq!(
            wrap("fix /Users/me/.simbroker/config.json", Some(20)),
            "fix\n  /Users/me/.simbroker/config.json"
        );
    }

    /// A text can be wider than the sum of its characters.
    #[test]
    fn a_cut_text_fits() {
        for piece in ["a", "界", "\n", "❤\u{fe0f}", "1\u{fe0f}\u{20e3}"] {
            let text = piece.repeat(40) + &"z".repeat(30);
            for cut in [Cut::End, Cut::Middle, Cut::Origin] {
                for width in 1..70 {
                    let shown = cut.shorten(&text, width);
                    assert!(shown.width() <= width, "{shown:?} is wider than {width}");
                }
            }
        }
    }
}
