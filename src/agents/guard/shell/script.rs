//! From the text of a script to the calls in it, wherever they are nested.

use std::collections::HashMap;

use tree_sitter::{Node, Parser};

use super::{Call, Setting};

/// Stands for the part of a word that is only known when the script runs. It names no device, and
/// leaves the rest readable, as in `$ANDROID_HOME/platform-tools/adb`.
const UNKNOWN: &str = "\u{fffd}";
/// Nothing longer names a device, and a variable can double at each assignment.
const MAX_VALUE_BYTES: usize = 256;
/// Loops within loops multiply.
const MAX_STEPS: usize = 50_000;
/// After one of these, any variable may have any value.
const SETS_VARIABLES: &[&str] = &["eval", "source", ".", "read"];

/// In the order written. A script with a syntax error has none.
pub fn calls(text: &str, setting: &Setting) -> Vec<Call> {
    let mut parser = Parser::new();
    let tree =
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok().and_then(|()| parser.parse(text, None));
    let Some(tree) = tree.filter(|tree| !tree.root_node().has_error()) else { return Vec::new() };

    let inherited = setting.android_serial.clone().map(|serial| ("ANDROID_SERIAL", serial));
    let mut reader = Reader { text, setting, variables: inherited.into_iter().collect() };
    let mut calls = Vec::new();
    let mut pending = vec![Step::Read { node: tree.root_node(), is_main_line: true }];
    for _ in 0..MAX_STEPS {
        let (node, is_main_line) = match pending.pop() {
            None => break,
            Some(Step::Read { node, is_main_line }) => (node, is_main_line),
            Some(Step::Set(name, value)) => {
                reader.variables.insert(name, value);
                continue;
            }
        };
        match node.kind() {
            "command" => calls.push(reader.call(node)),
            "variable_assignment" => reader.assign(node, is_main_line),
            "unset_command" => reader.variables.clear(),
            "for_statement" => {
                pending.extend(reader.unroll(node).into_iter().flatten().rev());
                continue;
            }
            _ => {}
        }
        let is_sequence = match node.kind() {
            "program" | "declaration_command" | "variable_assignments" | "redirected_statement" => true,
            "list" => node.child(1).is_some_and(|operator| operator.kind() == "&&"),
            _ => false,
        };
        let is_main_line = is_main_line && is_sequence;
        pending.extend(children(node).into_iter().rev().map(|node| Step::Read { node, is_main_line }));
    }
    calls
}

enum Step<'a> {
    /// The main line is what lies outside branches and subshells.
    Read {
        node: Node<'a>,
        is_main_line: bool,
    },
    Set(&'a str, String),
}

struct Reader<'a> {
    text: &'a str,
    setting: &'a Setting,
    /// Those that the script has set to a plain value.
    variables: HashMap<&'a str, String>,
}

impl<'a> Reader<'a> {
    /// A `for` loop's body, once for each of its values.
    fn unroll(&self, statement: Node<'a>) -> Option<Vec<Step<'a>>> {
        let name = self.source(statement.child_by_field_name("variable")?);
        let body = statement.child_by_field_name("body")?;
        let read = |node| Step::Read { node, is_main_line: false };
        let mut values: Vec<_> =
            field(statement, "value").into_iter().map(|value| self.word(value)).collect();
        // This last round stands for the values that only the shell can know, and forgets the variable.
        values.push(UNKNOWN.to_owned());
        let rounds = values.into_iter().flat_map(|value| [Step::Set(name, value), read(body)]);
        Some(field(statement, "value").into_iter().map(read).chain(rounds).collect())
    }

    fn call(&mut self, command: Node) -> Call {
        let android_serial = self.variables.get("ANDROID_SERIAL").cloned();
        let mut call = Call { words: Vec::new(), setting: Setting { android_serial, ..*self.setting } };
        for part in children(command).into_iter().chain(words_after_redirects(command)) {
            match part.kind() {
                "variable_assignment" => call.assign(&self.word(part)),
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

fn field<'a>(node: Node<'a>, name: &str) -> Vec<Node<'a>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

/// The grammar files these under the redirect, which it hangs on the whole list that the command ends.
fn words_after_redirects(command: Node) -> Vec<Node> {
    let ends_with_it = |node: &Node| node.end_byte() == command.end_byte();
    let around = std::iter::successors(command.parent(), Node::parent).find(|node| !ends_with_it(node));
    let statement = around.filter(|node| node.kind() == "redirected_statement");
    let redirects = statement.into_iter().flat_map(|statement| field(statement, "redirect"));
    redirects.flat_map(|redirect| field(redirect, "destination").into_iter().skip(1)).collect()
}

fn unquote(text: &str) -> String {
    match shlex::split(text).as_deref() {
        Some([word]) => word.clone(),
        _ => UNKNOWN.to_owned(),
    }
}
