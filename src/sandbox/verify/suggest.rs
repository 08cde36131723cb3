//! Picks the declared name that a missing one was probably meant to be.

use anyhow::Result;

use super::index::Index;

/// Longer than any name in an SDK.
pub const LONGEST_NAME: usize = 400;

/// Searches only the globals with the same first two letters, since a miss has to be quick too.
pub fn global(index: &Index, name: &str) -> Result<Option<String>> {
    if let Some(class) = for_swift_class(index, name)? {
        return Ok(Some(class));
    }
    let start: String = name.chars().take(2).collect();
    let mut candidates = index.global_names_starting(&start)?;
    if start != start.to_uppercase() {
        candidates.extend(index.global_names_starting(&start.to_uppercase())?);
    }
    Ok(respelling(name, &candidates, usual_edits(name)).cloned())
}

/// Swift drops the prefix of Foundation's classes, as in `FileManager`, and has classes where C has functions.
pub fn for_swift_class(index: &Index, swift_name: &str) -> Result<Option<String>> {
    if swift_name == "DispatchQueue" {
        return Ok(Some("dispatch_async".into()));
    }
    let class = index.type_named(&format!("NS{swift_name}"))?;
    Ok(class.filter(|class| class.is_a("NSObject")).map(|class| class.name))
}

/// Swift names a flag after its getter, so this gives `hidden` for `isHidden`.
pub fn without_is(name: &str) -> Option<String> {
    let rest = name.strip_prefix("is").filter(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))?;
    Some(rest[..1].to_ascii_lowercase() + &rest[1..])
}

/// Code may add a property of its own to any object. So this is stricter than `member`, and finds only
/// a name that is Swift's, is very close, or is a member's with more words after it.
pub fn assigned_member(name: &str, candidates: &[String]) -> Option<String> {
    let swift = without_is(name).and_then(|flag| candidates.iter().find(|it| it.eq_ignore_ascii_case(&flag)));
    let edits = match name.len() {
        0..4 => 0,
        4..9 => 1,
        _ => 2,
    };
    let extended =
        || candidates.iter().filter(|known| adds_words(name, known)).max_by_key(|known| known.len());
    swift.or_else(|| respelling(name, candidates, edits)).or_else(extended).cloned()
}

pub fn member(name: &str, is_called: bool, candidates: &[String]) -> Option<String> {
    let wanted = name.to_lowercase();
    let accessed = ["set", "get", "is"].iter().find_map(|verb| wanted.strip_prefix(verb));
    // Foundation's collections have a `count` where JavaScript's have a `length`.
    let accessed = accessed.or((name == "length").then_some("count"));
    let property =
        || candidates.iter().find(|known| accessed.is_some_and(|name| known.eq_ignore_ascii_case(name)));
    // `presentViewController` lacks its later parts, and is no slip for `presentedViewController`.
    let whole_selector = || {
        candidates.iter().filter(|known| is_called && adds_words(known, name)).min_by_key(|known| known.len())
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
        .or_else(|| respelling(name, candidates, usual_edits(name)))
        .or_else(longer_or_shorter)
        .cloned()
}

pub fn adds_words(longer: &str, shorter: &str) -> bool {
    longer.strip_prefix(shorter).is_some_and(|rest| rest.starts_with(|c: char| !c.is_lowercase()))
}

fn usual_edits(name: &str) -> usize {
    (name.len() / 4).clamp(1, 3)
}

/// The closest candidate that is at most `allowed` edits away, letter case aside.
fn respelling<'c>(name: &str, candidates: &'c [String], allowed: usize) -> Option<&'c String> {
    if name.len() > LONGEST_NAME {
        return None;
    }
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
