//! Repairs the generated declarations that are not valid TypeScript. They have one declaration a line.

use oxc_syntax::keyword::is_reserved_keyword;

/// Keeps every usable name and every line number.
pub fn repair(text: &str) -> String {
    text.lines().map(|line| repair_line(line) + "\n").collect()
}

fn repair_line(line: &str) -> String {
    // A nameless C field.
    if line.trim_start().starts_with(':') {
        return String::new();
    }
    // The same in a union, whose line cannot go because it may end the declaration.
    if line.contains("{ : ") {
        return line.replace("{ : ", "{ _: ");
    }
    // A C name that JavaScript reserves, and so cannot use either.
    let declared_name = line.strip_prefix("declare ").and_then(|rest| rest.split([' ', '(', ':']).nth(1));
    if line.ends_with(';') && declared_name.is_some_and(is_reserved_keyword) {
        return String::new();
    }
    // A type that is still C text.
    if let Some((field, declared)) = line.split_once(':')
        && !field.contains(['(', '{'])
        && ["(unnamed ", " struct ", " union ", " volatile "].iter().any(|c_text| declared.contains(c_text))
    {
        return format!("{field}: any;");
    }
    // Parameters may be named with reserved words. Without them, any number of arguments must pass.
    if let Some((head, _)) = line.split_once('(')
        && !head.contains([':', '<'])
        && let Some((_, result)) = line.rsplit_once("): ")
    {
        return format!("{head}(...any): {result}");
    }
    line.to_owned()
}
