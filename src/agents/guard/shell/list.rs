//! The state of the parser inside one list of commands: the script itself, a subshell or a substitution.

use std::mem::take;

use super::syntax::{Input, ShellScript, ShellStep, SimpleCommand, Word};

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
    pub fn end_word(&mut self, script: &mut ShellScript) {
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

    pub fn end_command(&mut self, script: &mut ShellScript) {
        self.end_word(script);
        self.redirect = None;
        // An array goes on over several lines, and so does a pipe that has no command yet.
        if !self.command.words.is_empty() && !matches!(self.kind, ListKind::Array(_)) {
            script.steps.push(ShellStep::Run(take(&mut self.command)));
        }
    }
}
