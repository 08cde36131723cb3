//! The marked section in CLAUDE.md, AGENTS.md or the like.

use std::ops::Range;

use anyhow::{Result, bail};

const BEGIN: &str = "<!-- simbroker:begin -->";
const END: &str = "<!-- simbroker:end -->";
const RULES: &str = include_str!("rules.md");

/// Adds the section at the end, or brings the one that is there up to date.
pub fn add_rules(text: &str) -> Result<String> {
    let section = format!("{BEGIN}\n{RULES}{END}\n");
    let Some(old) = find_section(text)? else {
        let line_ends = text.chars().rev().take_while(|&c| c == '\n').count();
        let gap = if text.is_empty() { 0 } else { 2_usize.saturating_sub(line_ends) };
        return Ok(format!("{text}{}{section}", "\n".repeat(gap)));
    };
    // A formatter may have wrapped the lines anew, and would only do so again.
    if text[old.clone()].split_whitespace().eq(section.split_whitespace()) {
        return Ok(text.to_owned());
    }
    Ok([&text[..old.start], &section, &text[old.end..]].concat())
}

/// Takes out the section, and the empty line that was put before it.
pub fn remove_rules(text: &str) -> Result<String> {
    let Some(section) = find_section(text)? else { return Ok(text.to_owned()) };
    let (before, after) = (&text[..section.start], &text[section.end..]);
    let has_gap_to_spare = before.ends_with("\n\n") && (after.is_empty() || after.starts_with('\n'));
    Ok([&before[..before.len() - usize::from(has_gap_to_spare)], after].concat())
}

/// The bytes of the section, with the lines of its markers.
pub fn find_section(text: &str) -> Result<Option<Range<usize>>> {
    let (mut begins, mut ends, mut offset) = (Vec::new(), Vec::new(), 0);
    for line in text.split_inclusive('\n') {
        match line.trim() {
            BEGIN => begins.push(offset),
            END => ends.push(offset + line.len()),
            _ => {}
        }
        offset += line.len();
    }
    match (&begins[..], &ends[..]) {
        ([], []) => Ok(None),
        (&[begin], &[end]) if begin < end => Ok(Some(begin..end)),
        _ => bail!("it must have one `{BEGIN}` line and then one `{END}` line, or neither"),
    }
}
