//! Source code on a command line, as in `python3 -c …` and `node -e …`.

use crate::agents::guard::shell::call::{Call, is_in, values_of};

/// Source code starts other programs only if it has one of these.
const STARTS_PROGRAMS: [&str; 5] = ["subprocess", "system(", "popen", "exec", "spawn"];
/// Libraries for text and files, which reach no device.
const PLAIN_LIBRARIES: &str = "collections csv fs json os path pathlib plistlib pprint re sys yaml";

pub fn is_interpreter(program: &str) -> bool {
    program.starts_with("python") || is_in("node ruby perl", program)
}

pub fn starts_programs(source: &str) -> bool {
    STARTS_PROGRAMS.iter().any(|word| source.contains(word))
}

/// Whether the call runs source code that only works on text, such as a filter for `simctl list --json`.
pub fn only_handles_text(call: &Call) -> bool {
    let source = ["-c", "-e"].into_iter().find_map(|option| values_of(call.arguments(), option).next());
    let Some(source) = source.filter(|_| is_interpreter(call.program())) else { return false };
    !starts_programs(source)
        && source.split([';', '\n']).flat_map(libraries).all(|it| is_in(PLAIN_LIBRARIES, it))
}

/// The libraries that one statement loads.
fn libraries(statement: &str) -> Vec<&str> {
    let words = |text| str::split(text, |c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    match statement.trim_start().split_once(' ') {
        Some(("import", names)) => words(names).collect(),
        Some(("from" | "use", rest)) => words(rest).take(1).collect(),
        _ => statement.split("require").skip(1).filter_map(|rest| words(rest).next()).collect(),
    }
}
