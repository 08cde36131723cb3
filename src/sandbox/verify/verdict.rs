//! Decides which problems are errors, and words them.

use std::collections::HashSet;

use anyhow::Result;

use super::index::Index;
use super::model::Arity;
use super::parse::ParsedSnippet;
use super::report::{Diagnostic, Severity};
use super::suggest;
use super::value::Problem;
use super::walk::{NameAccess, Survey, Use};

/// The findings, and how many more there would be without the limit. Warnings are left out before errors.
pub fn findings(parsed: &ParsedSnippet, survey: &Survey, index: &Index) -> Result<(Vec<Diagnostic>, usize)> {
    let tested = tested_names(survey);
    let mut judged = Vec::new();
    for used in survey.uses.iter().filter(|used| !is_excused(used, survey)) {
        let may_work = match &used.problem {
            Problem::MissingGlobal => {
                let may_search = judged.len() < Diagnostic::LIMIT;
                tested.contains(used.name)
                    || survey.has_computed_globals
                    || !is_meant_for_the_sdk(used.name, index, may_search)?
            }
            Problem::MissingMember(class, _) => {
                let is_extended =
                    survey.extended_types.iter().any(|it| it.is_a(&class.name) || class.is_a(&it.name));
                tested.contains(used.name) || is_extended
            }
            Problem::MisspeltAssignment(_) | Problem::NotUiKit(_) | Problem::SwiftClass(_) => {
                tested.contains(used.name)
            }
            Problem::TooNew { .. } | Problem::NotCallable | Problem::WrongArgumentCount { .. } => false,
            Problem::ForeignAssignment | Problem::NeedsSubclass(_) | Problem::Deprecated(_) => true,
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
    match used.problem {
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
        | Problem::SwiftClass(_) => is_own_member,
        Problem::MissingGlobal
        | Problem::Deprecated(_)
        | Problem::NotCallable
        | Problem::WrongArgumentCount { .. } => false,
    }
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
        || suggest::for_swift_class(index, name)?.is_some()
        || (may_search && suggest::global(index, name)?.is_some_and(is_typo_of)))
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
    let mut message = match &used.problem {
        Problem::MissingGlobal => {
            suggestion = suggest::global(index, name)?;
            format!("{name} is not declared in the snippet or the SDK.")
        }
        Problem::MissingMember(_, side) => {
            suggestion =
                suggest::member(name, used.access == NameAccess::Call, &index.member_names(owner, *side)?);
            if index.has_member(owner, side.other(), name)? {
                format!("{name} is {} member of {owner}.", side.other().with_article())
            } else {
                format!("{owner} has no member {name}.")
            }
        }
        Problem::MisspeltAssignment(meant) => {
            suggestion = Some(meant.clone());
            format!("{owner} has no member {name}, so this sets a JavaScript property only.")
        }
        Problem::ForeignAssignment => {
            format!("{owner} has no member {name}, so this sets a JavaScript property only.")
        }
        Problem::SwiftClass(class) => {
            suggestion = Some(class.clone());
            format!("{owner} is JavaScript's class, and has no member {name}.")
        }
        Problem::NotUiKit(working) => {
            suggestion = Some(working.clone());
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
    Ok(Diagnostic { since, suggestion, ..parsed.text.finding(used.offset, severity, symbol, message) })
}
