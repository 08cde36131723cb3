//! Picks the declared name that a missing one was probably meant to be.

use anyhow::Result;

use super::Index;

/// Longer than any name in an SDK.
const LONGEST_NAME: usize = 400;

/// Searches only the globals with the same first two letters, since a miss has to be quick too.
pub fn global(index: &Index, name: &str) -> Result<Option<String>> {
    let start: String = name.chars().take(2).collect();
    let mut candidates = index.globals_starting(&start)?;
    if start != start.to_uppercase() {
        candidates.extend(index.globals_starting(&start.to_uppercase())?);
    }
    Ok(respelling(name, &candidates).cloned())
}

pub fn member(name: &str, is_called: bool, candidates: &[String]) -> Option<String> {
    let wanted = name.to_lowercase();
    let accessed = ["set", "get", "is"].iter().find_map(|verb| wanted.strip_prefix(verb));
    let property =
        || candidates.iter().find(|known| accessed.is_some_and(|name| known.eq_ignore_ascii_case(name)));
    // `presentViewController` lacks its later parts, and is no slip for `presentedViewController`.
    let whole_selector = || {
        let goes_on = |known: &&String| {
            known.strip_prefix(name).is_some_and(|rest| rest.starts_with(char::is_uppercase))
        };
        candidates.iter().filter(|known| is_called && goes_on(known)).min_by_key(|known| known.len())
    };
    // A name with too few or too many of its parts, or an enum case cut at another place.
    let longer_or_shorter = || {
        let related = candidates.iter().filter(|known| {
            known.len().min(name.len()) >= 3 && (known.starts_with(name) || name.starts_with(known.as_str()))
        });
        related.min_by_key(|known| (known.len() < name.len(), known.len().abs_diff(name.len())))
    };
    property()
        .or_else(whole_selector)
        .or_else(|| respelling(name, candidates))
        .or_else(longer_or_shorter)
        .cloned()
}

fn respelling<'c>(name: &str, candidates: &'c [String]) -> Option<&'c String> {
    if name.len() > LONGEST_NAME {
        return None;
    }
    let allowed = (name.len() / 4).clamp(1, 3);
    let wanted = name.to_ascii_lowercase();
    let letters = letter_counts(name);
    candidates
        .iter()
        .filter(|known| known.len().abs_diff(name.len()) <= allowed)
        // An edit changes two counts at most. This rules out nearly all candidates cheaply.
        .filter(|known| {
            letter_counts(known).iter().zip(&letters).map(|(a, b)| a.abs_diff(*b)).sum::<usize>()
                <= 2 * allowed
        })
        .map(|known| (strsim::osa_distance(&wanted, &known.to_ascii_lowercase()), known))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, known)| known)
}

/// The low five bits of a letter are the same in both cases.
fn letter_counts(name: &str) -> [usize; 32] {
    let mut counts = [0; 32];
    name.bytes().for_each(|byte| counts[usize::from(byte & 31)] += 1);
    counts
}
