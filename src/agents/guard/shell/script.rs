//! From the steps of a script to the calls that it makes.
//!
//! Every step is taken once, in order, whichever branch it is in. A command that uses the variable of a
//! `for` loop gives one call for each of its values.

use std::collections::HashMap;

use super::CopyBudget;
use super::call::{
    Environment, MAX_VARIABLES, PIDS_OF, SOME_CLAIM, SOME_EMULATOR, ShellCall, UNKNOWN, has_any, is_in,
    operands, split_options,
};
use super::parse::{Input, Part, ShellStep, SimpleCommand, Word, is_variable_name, parse};

/// Defaults within defaults, as in `${A:-${B:-x}}`.
const MAX_DEFAULT_DEPTH: usize = 16;
const MAX_ROUNDS: usize = 32;
/// Separates the elements of an array in its value.
const NEXT_ELEMENT: &str = "\u{1f}";
/// Files that set up a shell or a language, and say nothing of devices.
const SETUP_FILES: [&str; 7] = [".zshrc", ".bashrc", "profile", "activate", "nvm.sh", "init.sh", "cargo/env"];

pub fn calls(text: &str, environment: Environment, budget: &mut CopyBudget) -> Vec<ShellCall> {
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
    budget: &'a mut CopyBudget,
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
    calls: Vec<ShellCall>,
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
        while values.is_empty() || (values.len() < self.rounds && self.budget.repeat(word.0.len())) {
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
        let size = assignments.iter().chain(words).map(|word| word.0.len()).sum();
        while !self.budget.is_spent() && (round == 0 || (round < self.rounds && self.budget.repeat(size))) {
            let mut call = ShellCall {
                words: self.fields(words, round, false),
                input: input.as_ref().and_then(Printed::text).map(|text| self.budget.copy(&text)),
                output_file: file.map(|file| self.expand(file, round, 0)),
                environment: self.variables.environment(round),
                is_through_xcrun: None,
            };
            for word in assignments {
                if let Some((name, value)) = self.expand(word, round, 0).split_once('=') {
                    call.environment.set(name, value);
                }
            }
            call.environment.variables.iter().for_each(|(_, value)| self.budget.spend(1 + value.len() / 16));
            self.last_output = Printed::of(&call, input.as_ref());
            self.follow_files(&call);
            if sets_variables(&call) {
                self.variables.forget_all();
            }
            self.calls.push(call);
            round += 1;
        }
    }

    /// Remembers what is written to a file. A call that runs such a file becomes a shell that reads it.
    fn follow_files(&mut self, call: &ShellCall) {
        let is_shell = is_in("sh bash zsh source .", call.program());
        let path = if is_shell { operands(call.arguments()).next() } else { operands(&call.words).next() };
        if let Some(script) = path.and_then(|path| self.files.get(path.trim_start_matches("./"))) {
            let words = ["sh", "-c", &self.budget.copy(script)].map(String::from).into();
            self.calls.push(ShellCall {
                words,
                environment: call.environment.clone(),
                ..ShellCall::default()
            });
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

fn sets_variables(call: &ShellCall) -> bool {
    let is_setup = |path: &String| SETUP_FILES.iter().any(|name| path.ends_with(name));
    match call.program() {
        "eval" => true,
        "source" | "." => !call.arguments().first().is_some_and(is_setup),
        _ => false,
    }
}

/// Room for a whole command line. A variable can double at each assignment.
const MAX_VALUE_BYTES: usize = 1024;

pub struct Variables {
    /// A loop's variable has several values, one for each round.
    values: HashMap<String, Vec<String>>,
    exported: Vec<String>,
    inherited: Environment,
    /// Each assignment, with the values that it replaced.
    changes: Vec<(String, Vec<String>)>,
    /// For each branch, loop or subshell that is open, where its changes begin.
    blocks: Vec<usize>,
}

impl Variables {
    pub fn new(inherited: Environment) -> Self {
        let (values, exported) = Default::default();
        Self { values, exported, inherited, changes: Vec::new(), blocks: Vec::new() }
    }

    /// How many values it has.
    pub fn count(&self, name: &str) -> usize {
        self.values.get(name).map_or(1, Vec::len)
    }

    /// Its value in one round of the loops. `None` if it is unset or empty.
    pub fn get(&self, name: &str, round: usize) -> Option<String> {
        match self.values.get(name) {
            Some(values) => values.get(round % values.len().max(1)).filter(|it| !it.is_empty()).cloned(),
            None => self.inherited.get(name),
        }
    }

    pub fn set(&mut self, name: &str, mut values: Vec<String>) {
        values.iter_mut().filter(|value| value.len() > MAX_VALUE_BYTES).for_each(|it| *it = UNKNOWN.into());
        let before = self.values.insert(name.to_owned(), values);
        let before = before.unwrap_or_else(|| Vec::from_iter(self.inherited.get(name)));
        self.changes.push((name.to_owned(), before));
    }

    pub fn export(&mut self, name: &str) {
        if !self.exported.iter().any(|known| known == name) {
            self.exported.push(name.to_owned());
        }
        if self.exported.len() > MAX_VARIABLES {
            self.exported.remove(0);
            self.inherited.has_unknown_variables = true;
        }
    }

    /// What a program gets that is started in this round.
    pub fn environment(&self, round: usize) -> Environment {
        let mut environment = self.inherited.clone();
        let inherited = self.inherited.variables.iter().map(|(name, _)| &**name);
        // The agent's shell may have exported the serial already, so an assignment is enough.
        for name in
            inherited.chain(self.exported.iter().map(String::as_str)).chain(["ANDROID_SERIAL", "PATH"])
        {
            if self.values.contains_key(name) {
                environment.set(name, &self.get(name, round).unwrap_or_default());
            }
        }
        environment
    }

    /// After an `eval` or a `source`, any variable may have any value.
    fn forget_all(&mut self) {
        let has_left_path = self.inherited.has_left_path || self.values.contains_key(crate::aim::SWITCH);
        let inherited = std::mem::take(&mut self.inherited);
        *self = Self::new(Environment {
            variables: Vec::new(),
            has_unknown_variables: true,
            has_left_path,
            ..inherited
        });
    }

    fn enter_block(&mut self) {
        self.blocks.push(self.changes.len());
    }

    /// What a subshell set is undone. What a branch or a loop set is unknown afterwards, as it may not run.
    fn leave_block(&mut self, is_subshell: bool) {
        let first = self.blocks.pop().unwrap_or(self.changes.len());
        for (name, before) in self.changes.split_off(first).into_iter().rev() {
            self.values.insert(name, if is_subshell { before } else { vec![UNKNOWN.to_owned()] });
        }
    }
}

// What a command prints, where its text shows that.
//
// Agents often pick a device or a process from a listing, as in `adb devices | cut -f1 | xargs …`. Whichever
// programs do the picking, what comes out may be anybody's: a simulator counts as `booted`.

#[derive(Clone)]
pub enum Printed {
    Text(String),
    /// Some of the running processes: those that match the pattern, if there is one.
    Processes(Option<String>),
    Simulators,
    Emulators,
    Claims,
}

impl Printed {
    pub fn of(call: &ShellCall, input: Option<&Self>) -> Option<Self> {
        let arguments = call.arguments();
        match (call.program(), input) {
            ("echo", _) => Some(Self::Text(split_options(arguments, &[]).1.join(" "))),
            ("printf", _) => {
                let (format, values) = arguments.split_first()?;
                let text = if values.is_empty() { format.replace("\\n", "\n") } else { values.join("\n") };
                Some(Self::Text(text))
            }
            ("cat", input) if arguments.is_empty() => input.cloned(),
            ("tee", input) => input.cloned(),
            // The program is all that its name is needed for.
            ("which", _) => arguments.last().cloned().map(Self::Text),
            ("command" | "xcrun", _) if has_any(arguments.get(..1)?, &["-v", "-f", "--find"]) => {
                arguments.last().cloned().map(Self::Text)
            }
            ("pgrep" | "pidof", _) => Some(Self::Processes(operands(arguments).last().map(str::to_owned))),
            ("ps", _) => Some(Self::Processes(None)),
            ("lsof", _) if arguments.iter().any(|word| word.ends_with(":5037")) => {
                Some(Self::Processes(Some("adb".to_owned())))
            }
            ("adb", _) if has_any(arguments.get(..1)?, &["devices", "get-serialno"]) => Some(Self::Emulators),
            ("simbroker", _) if has_any(arguments, &["list"]) => Some(Self::Claims),
            ("xcrun" | "simctl", _) if has_any(arguments, &["get_app_container"]) => {
                let device = arguments.iter().skip_while(|word| *word != "get_app_container").nth(1)?;
                Some(Self::Text(format!("~/Library/Developer/CoreSimulator/Devices/{device}/data")))
            }
            ("xcrun" | "simctl", _) if has_any(arguments, &["list"]) => Some(Self::Simulators),
            (_, None | Some(Self::Text(_))) => None,
            // `[S]imulator` is how grep is kept from finding itself.
            ("grep" | "egrep" | "rg" | "awk", Some(Self::Processes(None)))
                if !has_any(arguments, &["-v"]) =>
            {
                let pattern = operands(arguments)
                    .next()
                    .map(|it| it.split('/').nth(1).filter(|_| it.starts_with('/')).unwrap_or(it));
                Some(Self::Processes(pattern.map(|pattern| pattern.replace(['[', ']'], ""))))
            }
            (_, listing) => listing.cloned(),
        }
    }

    /// What stands for it in a word or on stdin.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.trim_end_matches('\n').to_owned()),
            Self::Processes(pattern) => pattern.as_ref().map(|pattern| format!("{PIDS_OF}{pattern}")),
            Self::Simulators => Some("booted".to_owned()),
            Self::Claims => Some(SOME_CLAIM.to_owned()),
            Self::Emulators => Some(SOME_EMULATOR.to_owned()),
        }
    }
}
