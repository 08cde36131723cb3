//! The marked section in CLAUDE.md or AGENTS.md.

use anyhow::{Result, bail};

const BEGIN: &str = "<!-- simbroker:begin -->";
const END: &str = "<!-- simbroker:end -->";
const RULES: &str = include_str!("rules.md");

/// Adds the section at the end, or brings the one that is there up to date.
pub fn with_section(text: &str) -> Result<String> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let places = |marker| (0..lines.len()).filter(|&at| lines[at].trim() == marker).collect::<Vec<_>>();
    match (&places(BEGIN)[..], &places(END)[..]) {
        ([], []) => {
            let line_ends = text.chars().rev().take_while(|&c| c == '\n').count();
            let gap = if text.is_empty() { 0 } else { 2_usize.saturating_sub(line_ends) };
            Ok(format!("{text}{}{BEGIN}\n{RULES}{END}\n", "\n".repeat(gap)))
        }
        (&[begin], &[end]) if begin < end => {
            // A formatter may have wrapped it anew, and would only do so again.
            let is_current = lines[begin + 1..end].concat().split_whitespace().eq(RULES.split_whitespace());
            Ok(if is_current {
                text.to_owned()
            } else {
                lines[..=begin].concat() + RULES + &lines[end..].concat()
            })
        }
        _ => bail!("it must have one `{BEGIN}` line and then one `{END}` line, or neither"),
    }
}
