//! Making text fit a terminal. Output that goes to a file or a pipe is left as it is.

use std::os::fd::AsFd;

use terminal_size::terminal_size_of;
use textwrap::{Options, WordSeparator, WordSplitter};
use unicode_width::UnicodeWidthStr;

use crate::model::{Keep, shorten};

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
    pub fn for_column(header: &str) -> Self {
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
