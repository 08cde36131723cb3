//! A shell script as a flat list of steps, in the order in which the shell would take them.
//!
//! Nothing here nests: a word refers to a substitution or a default by its number. So a script of any
//! depth is built, read and dropped without recursion.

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
    pub fn push_str(&mut self, text: &str) {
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

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
