//! From the text of a shell script to its steps, in one pass.
//!
//! The parser keeps a stack of what it is inside: lists of commands, double quotes, here-documents and
//! `${…}`. Each turn of its loop takes the next piece of text by the rules of the innermost one. It never
//! goes back and never recurses, so time and memory are linear in the text, however that nests.
//!
//! It finds words, quotes, expansions and operators, and checks no grammar. That lets it read most of zsh
//! too. If a quote or a bracket is never closed, only the lines before it count, as they do for a shell.

use std::mem::take;

pub fn parse(text: &str) -> ShellScript {
    let mut parser = Parser { rest: text, script: ShellScript::default(), stack: Vec::new(), complete: 0 };
    let mut innermost = Inside::List(Box::default());
    while let Some(next) = parser.rest.chars().next() {
        innermost = match innermost {
            Inside::List(list) => parser.in_list(list, next),
            Inside::Text(word, end) => parser.in_text(word, end, next),
        };
    }
    match innermost {
        Inside::List(mut list) if list.kind == ListKind::Script => list.end_command(&mut parser.script),
        Inside::Text(body, End::Document { document, .. }) => parser.script.texts[document.index] = body,
        _ => parser.script.steps.truncate(parser.complete),
    }
    parser.script
}

struct Parser<'a> {
    rest: &'a str,
    script: ShellScript,
    /// All that encloses the innermost context.
    stack: Vec<Inside>,
    /// How many steps the finished lines have.
    complete: usize,
}

enum Inside {
    List(Box<List>),
    /// Text with expansions, but no words or operators.
    Text(Word, End),
}

/// What ends such a text.
enum End {
    DoubleQuote,
    /// The `}` of `${NAME…}`. The text before it is either a default, or says how to edit the value.
    Brace {
        name: String,
        is_default: bool,
        assigns: bool,
    },
    Document {
        document: HereDocument,
        at_line_start: bool,
    },
}

impl Inside {
    fn word(&mut self) -> &mut Word {
        match self {
            Self::List(list) => &mut list.word,
            Self::Text(word, _) => word,
        }
    }
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_character(&mut self) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.chars().next().map_or(0, char::len_utf8));
        self.rest = rest;
        taken
    }

    fn enter(&mut self, outer: Inside, inner: Inside) -> Inside {
        self.stack.push(outer);
        inner
    }

    fn enter_list(&mut self, outer: Inside, kind: ListKind) -> Inside {
        if !matches!(kind, ListKind::Array(_)) {
            self.script.steps.push(ShellStep::EnterSubshell);
        }
        self.enter(outer, Inside::List(Box::new(List { kind, ..List::default() })))
    }

    /// Goes back out, and adds `parts` to the word that was being read there.
    fn leave(&mut self, parts: Vec<Part>) -> Inside {
        let mut outer = self.stack.pop().unwrap_or_else(|| Inside::List(Box::default()));
        for part in parts {
            match part {
                Part::Text(text) => outer.word().push_str(&text),
                part => outer.word().0.push(part),
            }
        }
        outer
    }

    fn leave_list(&mut self, mut list: List) -> Inside {
        list.end_command(&mut self.script);
        let number = self.script.steps.len();
        let (step, parts) = match list.kind {
            ListKind::Array(name) => (ShellStep::Array(name, list.command.words), Vec::new()),
            ListKind::Script | ListKind::Subshell => (ShellStep::LeaveSubshell(None), Vec::new()),
            ListKind::Substitution | ListKind::Backticks => {
                (ShellStep::LeaveSubshell(Some(number)), vec![Part::Substitution(number)])
            }
        };
        self.script.steps.push(step);
        self.leave(parts)
    }

    fn in_list(&mut self, mut list: Box<List>, next: char) -> Inside {
        if self.eat("<(") || self.eat(">(") {
            return self.enter_list(Inside::List(list), ListKind::Substitution);
        }
        let character = self.take_character();
        match next {
            ' ' | '\t' | '\r' => list.end_word(&mut self.script),
            '&' | '|' | '(' | ')' | '<' | '>' if list.in_condition => list.end_word(&mut self.script),
            '|' | '(' if list.in_pattern => list.end_word(&mut self.script),
            '\n' => {
                list.end_command(&mut self.script);
                list.documents.reverse();
                return self.after_line(list);
            }
            '#' if list.word.0.is_empty() => drop(self.take_while(|c| c != '\n')),
            ';' => {
                list.end_command(&mut self.script);
                list.in_pattern = self.eat(";&") || self.eat(";") || self.eat("&");
            }
            '&' if self.rest.starts_with('>') => list.end_word(&mut self.script),
            '&' => list.end_command(&mut self.script),
            '|' => {
                list.end_command(&mut self.script);
                if !self.eat("|") {
                    list.command.input = Some(Input::Pipe);
                }
            }
            '<' | '>' => self.redirect(&mut list, next),
            '(' => return self.open_parenthesis(list),
            ')' => {
                list.end_command(&mut self.script);
                if !take(&mut list.in_pattern) && !matches!(list.kind, ListKind::Script | ListKind::Backticks)
                {
                    return self.leave_list(*list);
                }
            }
            '`' if list.kind == ListKind::Backticks => return self.leave_list(*list),
            '`' => return self.enter_list(Inside::List(list), ListKind::Backticks),
            '$' if self.eat("'") => list.word.push_str(&self.escaped_string()),
            '$' => return self.expansion(Inside::List(list)),
            '\\' if self.eat("\n") => {}
            '\\' => {
                list.is_quoted = true;
                list.word.push_str(self.take_character());
            }
            '\'' => {
                list.is_quoted = true;
                list.word.push_str(self.take_while(|c| c != '\''));
                if !self.eat("'") {
                    return self.enter(Inside::List(list), Inside::Text(Word::default(), End::DoubleQuote));
                }
            }
            '"' => {
                list.is_quoted = true;
                list.word.push_str("");
                return self.enter(Inside::List(list), Inside::Text(Word::default(), End::DoubleQuote));
            }
            _ => {
                list.word.push_str(character);
                list.word.push_str(self.take_while(|c| !" \t\r\n;&|<>()`$\\'\"".contains(c)));
            }
        }
        Inside::List(list)
    }

    /// Goes into the next here-document that the line announced, if there is one.
    fn after_line(&mut self, mut list: Box<List>) -> Inside {
        if let Some(document) = list.documents.pop() {
            let body = Inside::Text(Word::default(), End::Document { document, at_line_start: true });
            return self.enter(Inside::List(list), body);
        }
        if list.kind == ListKind::Script {
            self.complete = self.script.steps.len();
        }
        Inside::List(list)
    }

    fn redirect(&mut self, list: &mut List, arrow: char) {
        let descriptor = list.word.literal().and_then(|text| text.parse::<u8>().ok());
        if descriptor.is_some() && !list.is_quoted {
            list.word = Word::default();
        }
        list.end_word(&mut self.script);
        list.redirect = Some(match arrow {
            '<' if self.eat("<<") => Redirect::HereString,
            '<' if self.eat("<") => Redirect::HereDocument { strips_tabs: self.eat("-") },
            _ if self.eat("&") => Redirect::Other,
            '<' => Redirect::Other,
            _ => {
                self.take_while(|c| c == '>' || c == '|');
                Redirect::Output
            }
        });
    }

    fn open_parenthesis(&mut self, mut list: Box<List>) -> Inside {
        let assigned = list.word.literal().and_then(|text| text.strip_suffix('='));
        if let Some(name) = assigned.map(str::to_owned) {
            list.word = Word::default();
            return self.enter_list(Inside::List(list), ListKind::Array(name));
        }
        if self.eat(")") {
            // `name()` only defines a function.
            list.word = Word::default();
            list.command.words.clear();
            return Inside::List(list);
        }
        list.end_command(&mut self.script);
        self.enter_list(Inside::List(list), ListKind::Subshell)
    }

    /// What follows a `$`.
    fn expansion(&mut self, mut outer: Inside) -> Inside {
        if self.eat("((") {
            let mut depth = 2;
            while depth > 0 && !self.rest.is_empty() {
                match self.take_character() {
                    "(" => depth += 1,
                    ")" => depth -= 1,
                    _ => {}
                }
            }
            outer.word().0.push(Part::Unknown);
        } else if self.eat("(") {
            return self.enter_list(outer, ListKind::Substitution);
        } else if self.eat("{") {
            let name = self.take_while(is_name_character).to_owned();
            let is_whole_array = self.eat("[@]") || self.eat("[*]");
            let assigns = !is_whole_array && (self.eat(":=") || self.eat("="));
            let is_default = assigns || (!is_whole_array && (self.eat(":-") || self.eat("-")));
            return self
                .enter(outer, Inside::Text(Word::default(), End::Brace { name, is_default, assigns }));
        } else if ["@", "*", "!", "?", "#", "$"].iter().any(|special| self.eat(special)) {
            outer.word().0.push(Part::Unknown);
        } else {
            match self.take_while(is_name_character) {
                "" => outer.word().push_str("$"),
                name => outer.word().0.push(Part::Variable {
                    name: name.to_owned(),
                    default: None,
                    assigns: false,
                }),
            }
        }
        outer
    }

    /// The rest of `$'…'`.
    fn escaped_string(&mut self) -> String {
        let mut text = String::new();
        while !self.rest.is_empty() && !self.eat("'") {
            text += if self.eat("\\n") {
                "\n"
            } else {
                self.eat("\\");
                self.take_character()
            };
        }
        text
    }

    fn in_text(&mut self, mut word: Word, mut end: End, next: char) -> Inside {
        if let End::Document { document, at_line_start } = &mut end {
            if take(at_line_start) {
                let line = self.rest.split_inclusive('\n').next().unwrap_or_default();
                let content = if document.strips_tabs { line.trim_start_matches('\t') } else { line };
                if content.trim_end_matches(['\r', '\n']) == document.delimiter {
                    self.eat(line);
                    self.script.texts[document.index] = word;
                    return match self.leave(Vec::new()) {
                        Inside::List(list) => self.after_line(list),
                        text => text,
                    };
                }
            }
            if document.is_literal || next == '\n' {
                word.push_str(self.take_while(|c| c != '\n'));
                word.push_str(self.take_character());
                *at_line_start = true;
                return Inside::Text(word, end);
            }
        }
        let character = self.take_character();
        match (next, end) {
            ('"', End::DoubleQuote) => self.leave(word.0),
            ('}', End::Brace { name, is_default, assigns }) => {
                let part = if is_default {
                    self.script.texts.push(word);
                    Part::Variable { name, default: Some(self.script.texts.len() - 1), assigns }
                } else if word.0.is_empty() {
                    Part::Variable { name, default: None, assigns }
                } else {
                    Part::Unknown
                };
                self.leave(vec![part])
            }
            ('"', end @ End::Brace { .. }) => {
                self.enter(Inside::Text(word, end), Inside::Text(Word::default(), End::DoubleQuote))
            }
            ('\'', end @ End::Brace { .. }) => Inside::Text(word, end),
            ('$', end) => self.expansion(Inside::Text(word, end)),
            ('`', end) => self.enter_list(Inside::Text(word, end), ListKind::Backticks),
            ('\\', end) => {
                let escapes = self.rest.starts_with(['$', '`', '\\'])
                    || (self.rest.starts_with('"') && !matches!(end, End::Document { .. }))
                    || matches!(end, End::Brace { .. });
                if !self.eat("\n") {
                    word.push_str(if escapes { self.take_character() } else { character });
                }
                Inside::Text(word, end)
            }
            (_, end) => {
                word.push_str(character);
                word.push_str(self.take_while(|c| !"\n\"'}$`\\".contains(c)));
                Inside::Text(word, end)
            }
        }
    }
}

/// A shell script as a flat list of steps, in the order in which the shell would take them.
///
/// Nothing here nests: a word refers to a substitution or a default by its number. So a script of any
/// depth is built, read and dropped without recursion.
#[derive(Default)]
pub struct ShellScript {
    pub steps: Vec<ShellStep>,
    /// The bodies of here-documents, here-strings and defaults.
    pub texts: Vec<Word>,
}

pub enum ShellStep {
    Run(SimpleCommand),
    /// `NAME=(a b c)`
    Array(String, Vec<Word>),
    EnterSubshell,
    /// With the number by which a word takes the output, if it was a substitution.
    LeaveSubshell(Option<usize>),
}

/// The words between two operators. Keywords such as `if` and `do` are among them.
#[derive(Default)]
pub struct SimpleCommand {
    pub words: Vec<Word>,
    pub input: Option<Input>,
    pub output_file: Option<Word>,
}

#[derive(Clone, Copy)]
pub enum Input {
    Pipe,
    /// An index into [`ShellScript::texts`].
    Text(usize),
}

#[derive(Default)]
pub struct Word(pub Vec<Part>);

pub enum Part {
    /// With quotes and backslashes removed.
    Text(String),
    Variable {
        name: String,
        /// For `${NAME:-default}`, an index into [`ShellScript::texts`].
        default: Option<usize>,
        /// With `${NAME:=default}`, the variable keeps the default.
        assigns: bool,
    },
    Substitution(usize),
    /// Arithmetic, or an expansion that edits its value.
    Unknown,
}

impl Word {
    fn push_str(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Part::Text(last)) => last.push_str(text),
            _ => self.0.push(Part::Text(text.to_owned())),
        }
    }

    /// Its text, if it has no expansion.
    pub fn literal(&self) -> Option<&str> {
        match &self.0[..] {
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The `NAME` of `NAME=value`.
    pub fn assigned_name(&self) -> Option<&str> {
        let Some(Part::Text(text)) = self.0.first() else { return None };
        text.split_once('=').map(|(name, _)| name).filter(|name| is_variable_name(name))
    }
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[derive(Default)]
pub struct List {
    pub kind: ListKind,
    pub command: SimpleCommand,
    /// The word being read.
    pub word: Word,
    /// Whether any of that word was quoted.
    pub is_quoted: bool,
    /// What the word is for, if a redirection came before it.
    pub redirect: Option<Redirect>,
    /// The here-documents whose bodies begin on the next line.
    pub documents: Vec<HereDocument>,
    /// In the patterns of a `case`, up to the `)`.
    pub in_pattern: bool,
    /// Between `[[` and `]]`, where operators join conditions and not commands.
    pub in_condition: bool,
}

#[derive(Default, PartialEq)]
pub enum ListKind {
    #[default]
    Script,
    Subshell,
    Substitution,
    Backticks,
    Array(String),
}

pub enum Redirect {
    Output,
    HereString,
    HereDocument { strips_tabs: bool },
    Other,
}

pub struct HereDocument {
    pub delimiter: String,
    pub strips_tabs: bool,
    /// With a quoted delimiter, nothing in the body is expanded.
    pub is_literal: bool,
    /// Where in [`ShellScript::texts`] the body goes.
    pub index: usize,
}

impl List {
    fn end_word(&mut self, script: &mut ShellScript) {
        let (word, is_quoted) = (take(&mut self.word), take(&mut self.is_quoted));
        if word.0.is_empty() {
            return;
        }
        let index = script.texts.len();
        match self.redirect.take() {
            Some(Redirect::Output) if word.literal() != Some("/dev/null") => {
                self.command.output_file = Some(word);
            }
            Some(Redirect::HereString) => {
                self.command.input = Some(Input::Text(index));
                script.texts.push(word);
            }
            Some(Redirect::HereDocument { strips_tabs }) => {
                self.command.input = Some(Input::Text(index));
                script.texts.push(Word::default());
                let delimiter = word.literal().unwrap_or_default().to_owned();
                self.documents.push(HereDocument { delimiter, strips_tabs, is_literal: is_quoted, index });
            }
            Some(Redirect::Output | Redirect::Other) => {}
            None => self.add_word(word, is_quoted, script),
        }
    }

    fn add_word(&mut self, word: Word, is_quoted: bool, script: &mut ShellScript) {
        let mut opens_case = false;
        match word.literal().filter(|_| !is_quoted) {
            Some("[[") => self.in_condition = true,
            Some("]]") => self.in_condition = false,
            Some("esac") => self.in_pattern = false,
            Some("in") => {
                let before_subject = self.command.words.iter().rev().nth(1);
                opens_case = before_subject.and_then(Word::literal) == Some("case");
            }
            _ => {}
        }
        if !self.in_pattern {
            self.command.words.push(word);
        }
        if opens_case {
            self.end_command(script);
            self.in_pattern = true;
        }
    }

    fn end_command(&mut self, script: &mut ShellScript) {
        self.end_word(script);
        self.redirect = None;
        // An array goes on over several lines, and so does a pipe that has no command yet.
        if !self.command.words.is_empty() && !matches!(self.kind, ListKind::Array(_)) {
            script.steps.push(ShellStep::Run(take(&mut self.command)));
        }
    }
}
