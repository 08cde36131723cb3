//! From the steps of a script to the calls that it makes.
//!
//! Every step is taken once, in order, whichever branch it is in. A command that uses the variable of a
//! `for` loop gives one call for each of its values.

use std::collections::HashMap;

use super::budget::Budget;
use super::call::{Call, Environment, UNKNOWN, is_in, operands};
use super::output::Printed;
use super::parse::parse;
use super::syntax::{Input, Part, ShellStep, SimpleCommand, Word, is_variable_name};
use super::variables::Variables;

/// Defaults within defaults, as in `${A:-${B:-x}}`.
const MAX_DEFAULT_DEPTH: usize = 16;
const MAX_ROUNDS: usize = 32;
/// Separates the elements of an array in its value.
const NEXT_ELEMENT: &str = "\u{1f}";
/// Files that set up a shell or a language, and say nothing of devices.
const SETUP_FILES: [&str; 7] = [".zshrc", ".bashrc", "profile", "activate", "nvm.sh", "init.sh", "cargo/env"];

pub fn calls(text: &str, environment: Environment, budget: &mut Budget) -> Vec<Call> {
    let script = parse(text);
    let mut reader = ScriptReader {
        texts: &script.texts,
        budget,
        variables: Variables::new(environment),
        last_output: None,
        substitutions: HashMap::new(),
        outputs_before: Vec::new(),
        files: HashMap::new(),
        rounds: 1,
        calls: Vec::new(),
    };
    for step in &script.steps {
        reader.take(step);
    }
    reader.calls
}

struct ScriptReader<'a> {
    texts: &'a [Word],
    budget: &'a mut Budget,
    variables: Variables,
    /// Of the last command, for a pipe or a substitution to take.
    last_output: Option<Printed>,
    substitutions: HashMap<usize, String>,
    /// The last output from before each open subshell. A pipe may still be waiting for it.
    outputs_before: Vec<Option<Printed>>,
    /// What the script has written to files, which it may go on to run.
    files: HashMap<String, String>,
    /// The most values of any variable in the command being read.
    rounds: usize,
    calls: Vec<Call>,
}

impl ScriptReader<'_> {
    fn take(&mut self, step: &ShellStep) {
        match step {
            ShellStep::Run(command) => self.run(command),
            ShellStep::Array(name, words) => {
                let elements = self.fields(words, 0, true);
                self.variables.set(name, vec![elements.join(NEXT_ELEMENT)]);
            }
            ShellStep::EnterSubshell => {
                self.variables.enter_block();
                self.outputs_before.push(self.last_output.take());
            }
            ShellStep::LeaveSubshell(substitution) => {
                self.variables.leave_block(true);
                let before = self.outputs_before.pop().flatten();
                if let Some(number) = substitution {
                    let output = std::mem::replace(&mut self.last_output, before);
                    self.substitutions.extend(output.and_then(|it| it.text()).map(|text| (*number, text)));
                }
            }
        }
    }

    fn run(&mut self, command: &SimpleCommand) {
        let input = match command.input {
            Some(Input::Pipe) => self.last_output.take(),
            Some(Input::Text(index)) => Some(Printed::Text(self.expand(&self.texts[index], 0, 0))),
            None => None,
        };
        self.last_output = None;
        let words = self.after_keywords(&command.words);
        let assignments = words.iter().take_while(|word| word.assigned_name().is_some()).count();
        let (assignments, words) = words.split_at(assignments);
        let Some((first, rest)) = words.split_first() else {
            return assignments.iter().for_each(|word| self.assign(word));
        };
        match first.literal().unwrap_or_default() {
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                for word in rest {
                    self.assign(word);
                    let name = word.assigned_name().or(word.literal());
                    if let Some(name) = name.filter(|_| first.literal() == Some("export")) {
                        self.variables.export(name);
                    }
                }
            }
            "unset" => self.set_each(rest, &[""]),
            "read" => {
                // In a loop it takes each line in turn.
                let text = input.and_then(|it| it.text()).unwrap_or(UNKNOWN.to_owned());
                self.set_each(rest, &Vec::from_iter(text.split('\n').take(MAX_ROUNDS)));
            }
            _ => self.start(assignments, words, input, command.output_file.as_ref()),
        }
    }

    /// Acts on the keywords at the start of a command, and gives the words after them.
    fn after_keywords<'w>(&mut self, mut words: &'w [Word]) -> &'w [Word] {
        while let Some((first, rest)) = words.split_first() {
            words = match first.literal().unwrap_or_default() {
                "then" | "do" | "{" | "}" | "!" | "time" => rest,
                "function" => rest.get(1..).unwrap_or_default(),
                "if" | "while" | "until" => {
                    self.variables.enter_block();
                    rest
                }
                "else" | "elif" => {
                    self.variables.leave_block(false);
                    self.variables.enter_block();
                    rest
                }
                "fi" | "done" | "esac" => {
                    self.variables.leave_block(false);
                    rest
                }
                "case" => {
                    self.variables.enter_block();
                    &[]
                }
                "for" | "select" => {
                    self.variables.enter_block();
                    self.begin_loop(rest);
                    &[]
                }
                _ => break,
            };
        }
        words
    }

    /// Takes `NAME in VALUE…`.
    fn begin_loop(&mut self, words: &[Word]) {
        let Some(name) = words.first().and_then(Word::literal) else { return };
        let mut values = self.fields(words.get(2..).unwrap_or_default(), 0, true);
        values.truncate(MAX_ROUNDS);
        if values.is_empty() {
            values.push(UNKNOWN.to_owned());
        }
        self.variables.set(name, values);
    }

    fn assign(&mut self, word: &Word) {
        let Some(name) = word.assigned_name() else { return };
        let mut values = Vec::new();
        self.rounds = 1;
        while values.len() < self.rounds {
            let assignment = self.expand(word, values.len(), 0);
            values.push(assignment.split_once('=').map_or(UNKNOWN, |(_, value)| value).to_owned());
        }
        self.variables.set(name, values);
    }

    fn set_each(&mut self, names: &[Word], values: &[&str]) {
        for name in names.iter().filter_map(Word::literal).filter(|name| is_variable_name(name)) {
            let values = values.iter().map(|value| self.budget.copy(value)).collect();
            self.variables.set(name, values);
        }
    }

    fn start(&mut self, assignments: &[Word], words: &[Word], input: Option<Printed>, file: Option<&Word>) {
        self.rounds = 1;
        let mut round = 0;
        while round < self.rounds && !self.budget.is_spent() {
            let mut call = Call {
                words: self.fields(words, round, false),
                input: input.as_ref().and_then(Printed::text).map(|text| self.budget.copy(&text)),
                output_file: file.map(|file| self.expand(file, round, 0)),
                environment: self.variables.environment(round),
            };
            for word in assignments {
                if let Some((name, value)) = self.expand(word, round, 0).split_once('=') {
                    call.environment.set(name, value);
                }
            }
            call.environment.variables.iter().for_each(|(_, value)| self.budget.spend(value.len() / 16));
            self.last_output = Printed::of(&call, input.clone());
            self.follow_files(&call);
            if sets_variables(&call) {
                self.variables.forget_all();
            }
            self.calls.push(call);
            round += 1;
        }
    }

    /// Remembers what is written to a file. A call that runs such a file becomes a shell that reads it.
    fn follow_files(&mut self, call: &Call) {
        let is_shell = is_in("sh bash zsh source .", call.program());
        let path = if is_shell { operands(call.arguments()).next() } else { operands(&call.words).next() };
        if let Some(script) = path.and_then(|path| self.files.get(path.trim_start_matches("./"))) {
            let words = ["sh", "-c", &self.budget.copy(script)].map(String::from).into();
            self.calls.push(Call { words, environment: call.environment.clone(), ..Call::default() });
        }
        let teed = || operands(call.arguments()).next().filter(|_| call.program() == "tee");
        let written = call.output_file.as_deref().or_else(teed);
        if let Some((path, Printed::Text(text))) = written.zip(self.last_output.clone()) {
            self.files.insert(path.trim_start_matches("./").to_owned(), text);
        }
    }

    /// The words after expansion. bash splits an unquoted value at its spaces and zsh doesn't, so this splits
    /// one where that must be meant: in a list, in place of the program, and when it begins with an option.
    fn fields(&mut self, words: &[Word], round: usize, is_list: bool) -> Vec<String> {
        let mut fields = Vec::new();
        for word in words {
            let value = self.expand(word, round, 0);
            // Quotes leave a text part behind, even an empty one.
            let is_bare = matches!(word.0[..], [Part::Variable { .. } | Part::Substitution(_)]);
            if value.contains(NEXT_ELEMENT) {
                fields.extend(value.split(NEXT_ELEMENT).map(str::to_owned));
            } else if is_bare && (is_list || fields.is_empty() || value.starts_with('-')) {
                fields.extend(value.split_whitespace().map(str::to_owned));
            } else {
                fields.push(value);
            }
        }
        fields
    }

    fn expand(&mut self, word: &Word, round: usize, depth: usize) -> String {
        let mut text = String::new();
        for part in &word.0 {
            text += &match part {
                Part::Text(text) => self.budget.copy(text),
                Part::Substitution(number) => {
                    self.budget.copy(self.substitutions.get(number).map_or(UNKNOWN, String::as_str))
                }
                Part::Variable { name, default, assigns } if is_variable_name(name) => {
                    self.rounds = self.rounds.max(self.variables.count(name));
                    match (self.variables.get(name, round), default) {
                        (Some(value), _) => self.budget.copy(&value),
                        (None, Some(index)) if depth < MAX_DEFAULT_DEPTH => {
                            let value = self.expand(&self.texts[*index], round, depth + 1);
                            if *assigns {
                                self.variables.set(name, vec![self.budget.copy(&value)]);
                            }
                            value
                        }
                        (None, _) => UNKNOWN.to_owned(),
                    }
                }
                Part::Variable { .. } | Part::Unknown => UNKNOWN.to_owned(),
            };
        }
        text
    }
}

fn sets_variables(call: &Call) -> bool {
    let is_setup = |path: &String| SETUP_FILES.iter().any(|name| path.ends_with(name));
    match call.program() {
        "eval" => true,
        "source" | "." => !call.arguments().first().is_some_and(is_setup),
        _ => false,
    }
}
