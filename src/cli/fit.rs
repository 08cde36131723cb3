//! Making text fit a terminal. Output that goes to a file or a pipe is left as it is.

use std::os::fd::AsFd;

use terminal_size::terminal_size_of;
use textwrap::{Options, WordSplitter};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A table's column is never cut narrower than this.
const NARROWEST: usize = 9;
pub const COLUMN_GAP: usize = 2;

pub fn width_of(stream: impl AsFd) -> Option<usize> {
    terminal_size_of(stream).map(|(width, _)| width.0.into())
}

/// Breaks long lines between words, and indents what is carried over.
pub fn wrap(text: &str, width: Option<usize>) -> String {
    let Some(width) = width else { return text.to_owned() };
    let wrap_line = |line: &str| {
        let indent = " ".repeat(line.len() - line.trim_start().len() + 2);
        // A path or a flag must stay whole, so that it can be copied.
        let options = Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(line, options.subsequent_indent(&indent))
    };
    text.split('\n').map(wrap_line).collect::<Vec<_>>().join("\n")
}

/// Narrows the widest of the columns that `may_cut` allows, until all of them fit.
pub fn narrow(widths: &mut [usize], room: usize, may_cut: impl Fn(usize) -> bool) {
    while widths.iter().map(|width| width + COLUMN_GAP).sum::<usize>() > room + COLUMN_GAP {
        let cuttable = (0..widths.len()).filter(|&column| may_cut(column) && widths[column] > NARROWEST);
        let Some(widest) = cuttable.max_by_key(|&column| widths[column]) else { return };
        widths[widest] -= 1;
    }
}

/// Leaves out the middle, since names of devices and of folders differ at both ends.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut room = width / 2;
    let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
    let start: String = text.chars().take_while(fits).collect();
    format!("{start}{}", tail(text, width - start.width()))
}

/// The last `width` columns, since labels are often paths.
pub fn tail(text: impl std::fmt::Display, width: usize) -> String {
    let text = text.to_string();
    if text.width() <= width {
        return text;
    }
    let fitting =
        text.char_indices().rev().map(|(at, _)| &text[at..]).take_while(|rest| rest.width() < width);
    format!("…{}", fitting.last().unwrap_or_default())
}
