//! Making text fit a terminal. Output that goes to a file or a pipe is left as it is.

use std::os::fd::AsFd;

use terminal_size::terminal_size_of;
use textwrap::{Options, WordSplitter};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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

/// How a table's column gives way when there is too little room. The first kind goes first.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    /// A remark, whose first words say the most.
    End,
    /// A name. Those of devices and of folders differ at both ends.
    Middle,
    /// An id that people copy, or a time.
    Never,
}

impl Cut {
    pub fn for_column(header: &str) -> Self {
        match header {
            "END" | "NOTE" | "BEHIND" => Self::End,
            "CLAIM" | "UDID" | "CLAIMED" | "ASKED" => Self::Never,
            _ => Self::Middle,
        }
    }

    pub fn shorten(self, text: &str, width: usize) -> String {
        if text.width() <= width {
            return text.to_owned();
        }
        let mut room = if self == Self::End { width - 1 } else { width / 2 };
        let fits = |c: &char| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some();
        let start: String = text.chars().take_while(fits).collect();
        if self == Self::End {
            format!("{start}…")
        } else {
            format!("{start}{}", tail(text, width - start.width()))
        }
    }
}

/// Narrows the widest columns, until all of them fit in `room` or none can give any more.
pub fn narrow(columns: &mut [(Cut, usize)], room: usize) {
    for (kinds, narrowest) in [(&[Cut::End][..], 16), (&[Cut::End, Cut::Middle], 8)] {
        while columns.iter().map(|(_, width)| width + COLUMN_GAP).sum::<usize>() > room + COLUMN_GAP {
            let cuttable =
                columns.iter_mut().filter(|(cut, width)| kinds.contains(cut) && *width > narrowest);
            let Some((_, widest)) = cuttable.max_by_key(|(_, width)| *width) else { break };
            *widest -= 1;
        }
    }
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
