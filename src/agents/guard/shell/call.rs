//! One program as the shell would start it, and the ways of reading its arguments.

use std::rc::Rc;

use crate::agents::guard::action::Route;
use crate::aim::{self, SWITCH};

/// Stands for the part of a word that is only known when the script runs. It names no device, and
/// leaves the rest readable, as in `$ANDROID_HOME/platform-tools/adb`.
pub const UNKNOWN: &str = "\u{fffd}";
/// Stands for a serial that was picked from the list of all running emulators.
pub const SOME_EMULATOR: &str = "\u{e000}";
/// Stands for an id that was picked from the list of everybody's claims.
pub const SOME_CLAIM: &str = "\u{e002}";
/// Followed by a pattern, stands for the pids of the processes that match it.
pub const PIDS_OF: &str = "\u{e001}";

/// Few commands set more, and each call gets a copy.
pub const MAX_VARIABLES: usize = 16;

#[derive(Default)]
pub struct ShellCall {
    /// The program and its arguments, with quotes removed.
    pub words: Vec<String>,
    /// What it reads on stdin, if the script shows that.
    pub input: Option<String>,
    /// The file that its output is redirected to.
    pub output_file: Option<String>,
    pub environment: Environment,
    /// If `xcrun` starts it, whether that is the one on the PATH.
    pub is_through_xcrun: Option<bool>,
}

/// What a program has from those that started it.
#[derive(Clone, Default)]
pub struct Environment {
    /// Those that the command exported, oldest first.
    pub variables: Vec<(Rc<str>, Rc<str>)>,
    /// An `eval` or a `source` may have set any other.
    pub has_unknown_variables: bool,
    /// Present under `simbroker run`. It holds the devices that `run` asks for by name, which will be the
    /// caller's own by the time the command starts.
    pub claimed: Option<Rc<[String]>>,
    pub is_in_aimed_job: bool,
    /// Its PATH, or its knowledge of who is calling, may not be that of the agent's shell.
    pub has_left_path: bool,
}

impl Environment {
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.retain(|(known, _)| **known != *name);
        if self.variables.len() == MAX_VARIABLES {
            self.variables.remove(0);
            self.has_unknown_variables = true;
        }
        self.variables.push((name.into(), value.into()));
    }

    /// `None` if it is unset or empty. The hook's own environment stands in for that of the agent's shell.
    pub fn get(&self, name: &str) -> Option<String> {
        let value = match self.variables.iter().find(|(known, _)| **known == *name) {
            Some((_, value)) => value.to_string(),
            None if self.has_unknown_variables => UNKNOWN.to_owned(),
            None if self.claimed.is_some() && name.starts_with("SIMBROKER_") => UNKNOWN.to_owned(),
            None => std::env::var(name).ok()?,
        };
        Some(value).filter(|value| !value.is_empty())
    }
}

impl ShellCall {
    /// Without its folder.
    pub fn program(&self) -> &str {
        self.words.first().map(|path| program_name(path)).unwrap_or_default()
    }

    /// How it gets to Apple's tools, if it looks for them on the PATH.
    pub fn route(&self) -> Route {
        let is_by_path = self.is_through_xcrun.unwrap_or_else(|| match self.program() {
            "simctl" => false,
            "xcodebuild" => self.words[0] == "xcodebuild",
            _ => true,
        });
        let set = |name: &str| {
            self.environment.variables.iter().find(|(known, _)| **known == *name).map(|(_, it)| it)
        };
        let is_off = set(SWITCH).map_or_else(aim::is_switched_off, |value| &**value != "1");
        match self.environment {
            _ if !is_by_path || is_off || set("PATH").is_some() => Route::Direct,
            Environment { has_left_path: true, .. } => Route::Direct,
            Environment { is_in_aimed_job: true, .. } => Route::Job,
            _ => Route::Path,
        }
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

/// `adb` for `/sdk/adb`, and `expo` for `expo@latest`.
pub fn program_name(path: &str) -> &str {
    if path.starts_with("@react-native-community/cli") {
        return "react-native";
    }
    let file = path.rsplit('/').next().unwrap_or(path);
    file.split('@').next().unwrap_or(file)
}

/// Splits off the leading options. Those in `with_value` take the next word too.
pub fn split_options<'a>(words: &'a [String], with_value: &[&str]) -> (&'a [String], &'a [String]) {
    let mut at = 0;
    while let Some(option) = words.get(at).filter(|word| word.starts_with('-')) {
        at += if with_value.contains(&option.as_str()) { 2 } else { 1 };
    }
    words.split_at(at.min(words.len()))
}

/// The words that don't start with a dash.
pub fn operands(words: &[String]) -> impl Iterator<Item = &str> {
    words.iter().map(String::as_str).filter(|word| !word.starts_with('-'))
}

pub fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

/// Each value of `option`, whether it follows a space or an `=`.
pub fn values_of<'a>(words: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    words.iter().enumerate().filter_map(move |(at, word)| match word.strip_prefix(option)? {
        "" => words.get(at + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

/// Whether `word` is one of the words of `list`.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
