//! Decides which doubts are errors, and words them.

use anyhow::Result;

use super::{
    Finding, Index, Severity,
    resolve::Problem,
    snippet::Snippet,
    suggest,
    walk::{Access, Doubt, Survey},
};

/// The findings, and how many more there would be without the limit. Errors are the last to go.
pub fn findings(snippet: &Snippet, survey: Survey, index: &Index) -> Result<(Vec<Finding>, usize)> {
    let mut doubts: Vec<_> = survey.doubts.iter().filter(|doubt| !is_settled(doubt, &survey)).collect();
    doubts.sort_by_key(|doubt| severity(doubt, &survey, None));
    let left_out = doubts.len().saturating_sub(Finding::LIMIT);
    let kept = doubts.into_iter().take(Finding::LIMIT);
    Ok((kept.map(|doubt| finding(doubt, &survey, snippet, index)).collect::<Result<_>>()?, left_out))
}

/// Whether the snippet reads a name that it defines itself, or has checked the class that it relies on.
fn is_settled(doubt: &Doubt, survey: &Survey) -> bool {
    match doubt.problem {
        _ if doubt.owner.is_none() => survey.defined_globals.contains(doubt.name),
        Problem::NeedsDowncast(_) if doubt.guarded => true,
        Problem::MissingMember(..) | Problem::NeedsDowncast(_) => {
            doubt.access != Access::Write && survey.defined_members.contains(doubt.name)
        }
        _ => false,
    }
}

fn is_guarded(doubt: &Doubt, survey: &Survey) -> bool {
    doubt.guarded || (doubt.in_function && survey.functions_guarded)
}

fn severity(doubt: &Doubt, survey: &Survey, suggestion: Option<&str>) -> Severity {
    let certain = match doubt.problem {
        Problem::MissingGlobal => !survey.dynamic_globals && is_meant_for_the_sdk(doubt.name, suggestion),
        Problem::MissingMember(..) => !survey.dynamic_members && doubt.access != Access::Write,
        Problem::TooNew { .. } => true,
        Problem::FullEnumName(_)
        | Problem::NeedsDowncast(_)
        | Problem::Deprecated(_)
        | Problem::NotCallable => false,
    };
    if certain && !is_guarded(doubt, survey) { Severity::Error } else { Severity::Warning }
}

/// An earlier snippet or an import can leave a global behind, so an unknown one is a certain miss only
/// if it is written like Apple's, or is one slip away from a distinctive name (`dispatch_asnyc`).
fn is_meant_for_the_sdk(name: &str, suggestion: Option<&str>) -> bool {
    let is_slip_of = |known: &str| {
        let distinctive = has_framework_prefix(known) || (known.len() >= 8 && known.contains('_'));
        distinctive && strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) <= 1
    };
    has_framework_prefix(name) || suggestion.is_some_and(is_slip_of)
}

/// As in `UIThing` and `kCFThing`, but not `Thing` or `MY_THING`.
fn has_framework_prefix(name: &str) -> bool {
    let name = name.strip_prefix('k').unwrap_or(name);
    name.bytes().take_while(u8::is_ascii_uppercase).count() >= 3 && name.contains(char::is_lowercase)
}

fn finding(doubt: &Doubt, survey: &Survey, snippet: &Snippet, index: &Index) -> Result<Finding> {
    let Doubt { name, .. } = *doubt;
    let symbol = doubt.owner.as_ref().map_or(name.to_owned(), |owner| format!("{owner}.{name}"));
    let suggestion = match &doubt.problem {
        Problem::MissingGlobal => suggest::global(index, name)?,
        Problem::MissingMember(shape, side) => {
            suggest::member(name, doubt.access == Access::Call, &index.member_names(shape, *side)?)
        }
        Problem::FullEnumName(case) => Some(case.clone()),
        _ => None,
    };
    let severity = severity(doubt, survey, suggestion.as_deref());
    let mut since = None;
    let mut message = match &doubt.problem {
        Problem::MissingGlobal | Problem::FullEnumName(_) => {
            format!("{name} is not declared in the snippet or the SDK.")
        }
        Problem::MissingMember(shape, _) if doubt.access == Access::Write => {
            format!("{} has no member {name}, so this sets a JavaScript property only.", shape.name)
        }
        Problem::MissingMember(shape, side) if !index.inherited(shape, side.other(), name)?.is_empty() => {
            format!("{name} is {} member of {}.", side.other().with_article(), shape.name)
        }
        Problem::MissingMember(shape, _) => format!("{} has no member {name}.", shape.name),
        Problem::NeedsDowncast(other) => {
            format!("{symbol} works only if the value is of a type that has it, such as {other}.")
        }
        Problem::TooNew { since: version, target } => {
            since = Some(version.to_string());
            format!("{symbol} needs iOS {version}, and the target is {target}.")
        }
        Problem::NotCallable => format!("{name} is a property, so it is read without parentheses."),
        Problem::Deprecated(version) => format!("{symbol} is deprecated since iOS {version}."),
    };
    if let Some(suggestion) = &suggestion {
        message += &format!(" Did you mean {suggestion}?");
    }
    if is_guarded(doubt, survey) && !matches!(doubt.problem, Problem::Deprecated(_)) {
        message += " The use looks guarded.";
    }
    Ok(Finding { since, suggestion, ..snippet.text.finding(doubt.offset, severity, symbol, message) })
}
