//! Decides which problems are errors, and words them.

use std::collections::HashSet;

use anyhow::Result;

use super::index::{Arity, Index, NameKind, Side};
use super::parse::ParsedSnippet;
use super::resolve::Problem;
use super::walk::{NameAccess, Survey, Use};
use super::{Diagnostic, Severity};

/// The findings, and how many more there would be without the limit. Warnings are left out before errors.
pub fn findings(parsed: &ParsedSnippet, survey: &Survey, index: &Index) -> Result<(Vec<Diagnostic>, usize)> {
    let tested = tested_names(survey);
    let mut judged = Vec::new();
    for used in survey.uses.iter().filter(|used| !is_excused(used, survey)) {
        let may_work = match &used.problem {
            // A subclass has properties of its own, and a short name is often close to another by chance.
            Problem::MisspeltAssignment(_) if used.name.len() < 8 && survey.may_be_own_class(used) => true,
            Problem::MissingGlobal => {
                let may_search = judged.len() < Diagnostic::LIMIT;
                tested.contains(used.name)
                    || survey.has_computed_globals
                    || !is_meant_for_the_sdk(used.name, index, may_search)?
            }
            Problem::MissingMember(class, _) => {
                let is_extended =
                    survey.extended_types.iter().any(|it| it.is_a(&class.name) || class.is_a(&it.name));
                let is_open = survey.has_computed_members && survey.may_be_own_class(used);
                tested.contains(used.name) || is_extended || is_open
            }
            Problem::MisspeltAssignment(_)
            | Problem::NotUiKit(_)
            | Problem::SwiftClass(_)
            | Problem::NotCalled => tested.contains(used.name),
            Problem::ForeignAssignment
            | Problem::NeedsSubclass(_)
            | Problem::Deprecated(_)
            | Problem::NearMiss(_) => true,
            _ => false,
        };
        judged.push((if may_work { Severity::Warning } else { Severity::Error }, used));
    }
    judged.sort_by_key(|(severity, _)| *severity);
    let left_out = judged.len().saturating_sub(Diagnostic::LIMIT);
    let kept = judged.into_iter().take(Diagnostic::LIMIT);
    Ok((
        kept.map(|(severity, used)| finding(severity, used, parsed, index)).collect::<Result<_>>()?,
        left_out,
    ))
}

/// The names that the snippet expects may be missing.
fn tested_names<'s>(survey: &'s Survey) -> HashSet<&'s str> {
    let used_for =
        |access| survey.uses.iter().filter(move |used| used.access == access).map(|used| used.name);
    // `if (view.isHidden)` reads a flag, but `if (view.glow) view.glow()` tests for a method.
    let called: HashSet<_> = used_for(NameAccess::Call).collect();
    let methods = used_for(NameAccess::Condition).filter(|name| called.contains(name));
    used_for(NameAccess::PresenceTest)
        .chain(methods)
        .chain(survey.tested_names.iter().map(String::as_str))
        .collect()
}

/// Whether the snippet itself makes the use sound, so that there is nothing to report.
fn is_excused(used: &Use, survey: &Survey) -> bool {
    let is_defined = survey.defined_members.contains(used.name);
    let is_own_member =
        is_defined || (used.access != NameAccess::Write && survey.assigned_members.contains(used.name));
    let may_be_own_class = survey.may_be_own_class(used);
    match &used.problem {
        Problem::NearMiss(meant) => survey.defined_members.contains(meant.as_str()),
        _ if may_be_own_class && is_defined => true,
        Problem::ForeignAssignment if may_be_own_class => true,
        Problem::MisspeltAssignment(meant) if may_be_own_class && used.name.starts_with(meant) => true,
        Problem::MisspeltAssignment(meant) if keeps_alive(used.name, meant, survey) => true,
        _ if used.owner.is_none() && survey.defined_globals.contains(used.name) => true,
        Problem::TooNew { .. } => {
            used.is_guarded || used.access.is_test() || (used.is_in_function && survey.guards_functions)
        }
        Problem::NeedsSubclass(_) => {
            is_own_member || survey.tests_classes || used.is_guarded || used.access.is_test()
        }
        Problem::MissingMember(..)
        | Problem::MisspeltAssignment(_)
        | Problem::ForeignAssignment
        | Problem::NotUiKit(_)
        | Problem::NotCalled
        | Problem::SwiftClass(_) => is_own_member,
        _ => false,
    }
}

/// An object holds its delegate weakly, so code keeps that alive in a property of its own, such as `delegateRef`.
fn keeps_alive(name: &str, real: &str, survey: &Survey) -> bool {
    let has_any = |text: &str, words: &str| words.split(' ').any(|word| text.contains(word));
    let (name, lower) = (name.to_lowercase(), real.to_lowercase());
    let Some((before, after)) = name.split_once(&lower).filter(|_| name != lower) else { return false };
    has_any(&[before, after].concat(), "ref strong retain keep kept hold alive impl instance")
        || (survey.assigned_members.contains(real)
            && has_any(&lower, "delegate source target provider handler"))
}

/// An earlier snippet or an import can leave a global behind. So an unknown one is a certain mistake only
/// if it is written like Apple's, is Swift's name for a class, or is one letter from a distinctive name.
/// The search for the last is too slow to make for thousands of names, so it needs `may_search`.
fn is_meant_for_the_sdk(name: &str, index: &Index, may_search: bool) -> Result<bool> {
    let is_typo_of = |known: String| {
        let is_distinctive = has_framework_prefix(&known) || (known.len() >= 8 && known.contains('_'));
        is_distinctive && strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 1
    };
    Ok(has_framework_prefix(name)
        || for_swift_class(index, name)?.is_some()
        || (may_search && global(index, name)?.is_some_and(is_typo_of)))
}

/// As in `UIThing` and `kCFThing`, but not `Thing` or `MY_THING`.
fn has_framework_prefix(name: &str) -> bool {
    let name = name.strip_prefix('k').unwrap_or(name);
    name.bytes().take_while(u8::is_ascii_uppercase).count() >= 3 && name.contains(char::is_lowercase)
}

fn finding(severity: Severity, used: &Use, parsed: &ParsedSnippet, index: &Index) -> Result<Diagnostic> {
    let (name, owner) = (used.name, used.owner.as_deref().unwrap_or_default());
    let symbol = if owner.is_empty() { name.to_owned() } else { format!("{owner}.{name}") };
    let (mut since, mut suggestion) = (None, None);
    if let Problem::MisspeltAssignment(meant)
    | Problem::SwiftClass(meant)
    | Problem::NotUiKit(meant)
    | Problem::NearMiss(meant) = &used.problem
    {
        suggestion = Some(meant.clone());
    }
    let mut message = match &used.problem {
        Problem::MissingGlobal => {
            suggestion = global(index, name)?;
            format!("{name} is not declared in the snippet or the SDK.")
        }
        Problem::MissingMember(_, side) => {
            suggestion = member(name, used.access == NameAccess::Call, &index.member_names(owner, *side)?);
            let (other, kind) = if *side == Side::Static {
                (Side::Instance, "an instance")
            } else {
                (Side::Static, "a static")
            };
            if index.has_member(owner, other, name)? {
                format!("{name} is {kind} member of {owner}.")
            } else {
                format!("{owner} has no member {name}.")
            }
        }
        Problem::MisspeltAssignment(_) | Problem::ForeignAssignment => {
            format!("{owner} has no member {name}, so this sets a JavaScript property only.")
        }
        Problem::SwiftClass(_) => format!("{owner} is JavaScript's class, and has no member {name}."),
        Problem::NotUiKit(_) => {
            format!("{owner} is a NativeScript view and no UIView, so it has no member {name}.")
        }
        Problem::NeedsSubclass(subclass) => {
            format!("{symbol} works only if the value is of a type that has it, such as {subclass}.")
        }
        Problem::TooNew { since: version, target } => {
            since = Some(version.to_string());
            format!("{symbol} needs iOS {version}, and the target is {target}.")
        }
        Problem::Deprecated(version) => format!("{symbol} is deprecated since iOS {version}."),
        Problem::NotCallable => format!("{name} is a property, so it is read without parentheses."),
        Problem::NotCalled => {
            suggestion = Some(format!("{owner}().{name}"));
            format!("{owner} is a method, so it needs parentheses.")
        }
        Problem::CalledType(kind) => {
            suggestion = (*kind != NameKind::Enum).then(|| format!("{name}.new()"));
            format!("{name} is a type, and can't be called.")
        }
        Problem::NearMiss(_) => format!("{owner} has no method {name}, so the system never calls this one."),
        Problem::WrongArgumentCount { arity, given } => {
            let expected = match *arity {
                Arity(1, Some(1)) => "1 argument".to_owned(),
                Arity(least, Some(most)) if least == most => format!("{least} arguments"),
                Arity(least, Some(most)) => format!("{least} to {most} arguments"),
                Arity(least, None) => format!("{least} or more arguments"),
            };
            format!("{symbol} takes {expected}, not {given}.")
        }
    };
    if let Some(suggestion) = &suggestion {
        message += &format!(" Did you mean {suggestion}?");
    }
    Ok(Diagnostic { since, suggestion, ..parsed.finding(used.offset, severity, symbol, message) })
}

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
fn for_swift_class(index: &Index, swift_name: &str) -> Result<Option<String>> {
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

/// A subclass may have helpers of any name. So this finds only a slip, or a long name that is a selector
/// with parts missing or added.
pub fn implemented_member(name: &str, candidates: &[String]) -> Option<String> {
    let is_part =
        |whole: &str, part: &str| part.len() >= 12 && whole.to_lowercase().contains(&part.to_lowercase());
    let related = candidates.iter().filter(|known| is_part(known, name) || is_part(name, known));
    respelling(name, candidates, name.len() / 6)
        .or_else(|| related.min_by_key(|known| known.len().abs_diff(name.len())))
        .cloned()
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
