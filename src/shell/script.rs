//! From the text of a script to the calls in it, wherever they are nested.

use std::collections::HashMap;

use tree_sitter::{Node, Parser};

use super::Call;

/// Stands for the part of a word that is only known when the script runs. It names no device, and
/// leaves the rest readable, as in `$ANDROID_HOME/platform-tools/adb`.
const UNKNOWN: &str = "\u{fffd}";
/// Nothing longer names a device, and a variable can double at each assignment.
const MAX_VALUE_BYTES: usize = 256;
/// After one of these, any variable may have any value.
const SETS_VARIABLES: &[&str] = &["eval", "source", ".", "read"];

/// In the order written. A script with a syntax error has none.
pub fn calls(text: &str) -> Vec<Call> {
    let mut parser = Parser::new();
    let tree =
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().and_then(|()| parser.parse(text, None));
    let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else { return Vec::new() };

    let mut reader = Reader { text, variables: HashMap::new() };
    let mut calls = Vec::new();
    // Each node comes with whether it is on the script's main line, outside branches and subshells.
    let mut pending = vec![(tree.root_node(), true)];
    while let Some((node, is_main_line)) = pending.pop() {
        match node.kind() {
            "command" => calls.push(reader.call(node)),
            "variable_assignment" => reader.assign(node, is_main_line),
            "for_statement" | "unset_command" => reader.variables.clear(),
            _ => {}
        }
        let is_sequence = match node.kind() {
            "program" | "declaration_command" | "variable_assignments" | "redirected_statement" => true,
            "list" => node.child(1).is_some_and(|operator| operator.kind() == "&&"),
            _ => false,
        };
        pending.extend(children(node).into_iter().rev().map(|child| (child, is_main_line && is_sequence)));
    }
    calls
}

struct Reader<'a> {
    text: &'a str,
    /// Those that the script has set to a plain value.
    variables: HashMap<&'a str, String>,
}

impl<'a> Reader<'a> {
    fn call(&mut self, command: Node) -> Call {
        let mut call =
            Call { words: Vec::new(), android_serial: self.variables.get("ANDROID_SERIAL").cloned() };
        for part in children(command) {
            match part.kind() {
                "variable_assignment" => call.take_setting(&self.word(part)),
                kind if kind.ends_with("_redirect") => {}
                _ => call.words.push(self.word(part)),
            }
        }
        if SETS_VARIABLES.contains(&call.program()) {
            self.variables.clear();
        }
        call
    }

    fn assign(&mut self, assignment: Node, is_certain: bool) {
        let Some(name) = assignment.child_by_field_name("name").map(|name| self.source(name)) else { return };
        let setting = self.word(assignment);
        match setting.strip_prefix(name).and_then(|rest| rest.strip_prefix('=')) {
            Some(value) if is_certain && value.len() <= MAX_VALUE_BYTES => {
                self.variables.insert(name, value.to_owned())
            }
            _ => self.variables.remove(name),
        };
    }

    fn word(&self, node: Node) -> String {
        match node.kind() {
            "command_name" | "concatenation" | "variable_assignment" => {
                node.children(&mut node.walk()).map(|part| self.word(part)).collect()
            }
            "word" | "number" | "raw_string" | "variable_name" | "=" => unquote(self.source(node)),
            "string" => self.double_quoted(node),
            // Without quotes, the shell would make several words of it.
            _ => self.expansion(node).filter(|value| !value.contains(' ')).unwrap_or(UNKNOWN).to_owned(),
        }
    }

    fn double_quoted(&self, string: Node) -> String {
        let plain = |from, to| unquote(&format!("\"{}\"", self.text.get(from..to).unwrap_or(UNKNOWN)));
        let (mut word, mut at) = (String::new(), string.start_byte() + 1);
        for part in children(string).into_iter().filter(|part| part.kind() != "string_content") {
            word += &plain(at, part.end_byte() - self.source(part).len());
            word += self.expansion(part).unwrap_or(UNKNOWN);
            at = part.end_byte();
        }
        word + &plain(at, string.end_byte() - 1)
    }

    /// The value of `$NAME` or `${NAME}`.
    fn expansion(&self, node: Node) -> Option<&str> {
        let name = self.source(node).strip_prefix('$')?.trim_matches(['{', '}']);
        self.variables.get(name).map(String::as_str)
    }

    /// Inside double quotes, the grammar counts the space before an expansion as part of it.
    fn source(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default().trim_start()
    }
}

fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).collect()
}

fn unquote(text: &str) -> String {
    match shlex::split(text).as_deref() {
        Some([word]) => word.clone(),
        _ => UNKNOWN.to_owned(),
    }
}
