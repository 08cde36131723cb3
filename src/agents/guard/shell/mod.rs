//! Reading a shell command, without running it, for what it would do to devices.
//!
//! `parse` turns the text into steps, and `script` turns those into calls, with variables and pipes followed
//! as far as the text shows them. Programs that only start another are seen through, and `programs`
//! says what each call does. Whatever is only known when the command runs names no device.

mod call;
mod parse;
mod programs;
mod script;

use self::call::{
    Environment, ShellCall, UNKNOWN, has_any, is_in, operands, program_name, split_options, values_of,
};
use self::parse::is_variable_name;
use self::programs::ProgramKind;
use super::action::{DeviceAction, Route};

const EXTRA_BUDGET: usize = 256 << 10;

/// What a command would do.
#[derive(Default)]
pub struct Reading {
    pub actions: Vec<DeviceAction>,
    /// Of each `simbroker` that it runs, such as `claim`.
    pub verbs: Vec<String>,
}

pub fn read(command: &str) -> Reading {
    let mut budget = CopyBudget::for_text(command, EXTRA_BUDGET);
    let mut pending: Vec<ShellCall> = script::calls(command, Environment::default(), &mut budget);
    pending.reverse();
    let mut reading = Reading::default();
    while let Some(call) = pending.pop() {
        let claimed = &call.environment.claimed;
        let done = programs::actions(&call).into_iter();
        if call.program() == "simbroker" {
            reading.verbs.extend(operands(call.arguments()).next().map(str::to_owned));
        }
        let route =
            |action: &DeviceAction| if action.route == Route::Direct { Route::Direct } else { call.route() };
        reading.actions.extend(done.map(|it| DeviceAction {
            claimed: claimed.clone(),
            route: route(&it),
            ..it
        }));
        if !budget.is_spent() {
            pending.extend(started_by(&call, &mut budget).into_iter().rev());
        }
    }
    reading
}

// The limit that keeps the reading of a command linear in its size.
//
// Parsing is linear by itself. But variables, loops, wrappers and `sh -c` all copy text, and copies of
// copies can grow without bound. So each copy is paid for, and once the budget is spent the rest is unknown.

/// How many times its own size a command may grow to.
const GROWTH: usize = 32;
const MAX_BYTES: usize = 4 << 20;

/// How many words the later rounds of its loops may add. Each costs far more than its bytes.
const MAX_REPEATED_WORDS: usize = 20_000;

pub struct CopyBudget {
    bytes: usize,
    repeated_words: usize,
}

impl CopyBudget {
    /// With `extra` bytes, so that a short command can afford long values and many rounds.
    pub fn for_text(text: &str, extra: usize) -> Self {
        Self { bytes: (text.len() * GROWTH).min(MAX_BYTES) + extra, repeated_words: MAX_REPEATED_WORDS }
    }

    pub fn is_spent(&self) -> bool {
        self.bytes == 0
    }

    /// Pays for another round of a command with so many words, if it can.
    pub fn repeat(&mut self, words: usize) -> bool {
        self.repeated_words = self.repeated_words.saturating_sub(words);
        self.repeated_words > 0
    }

    pub fn spend(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    pub fn copy(&mut self, text: &str) -> String {
        self.spend(text.len() + 1);
        if self.is_spent() { UNKNOWN } else { text }.to_owned()
    }
}

/// The calls that `call` would make in turn.
pub fn started_by(call: &ShellCall, budget: &mut CopyBudget) -> Vec<ShellCall> {
    if let Some(words) = wrapped_command(call) {
        return vec![inner_call(call, words, budget)];
    }
    let mut calls = Vec::new();
    for script in scripts(call) {
        budget.spend(script.len());
        let mut environment = call.environment.clone();
        // Such a program may hand its command to a server, as tmux does.
        environment.has_left_path |= matches!(programs::kind(call.program()), ProgramKind::Other);
        calls.extend(script::calls(&script, environment, budget));
    }
    calls
}

/// The words of the command that `call` starts, with any `NAME=value` before them.
fn wrapped_command(call: &ShellCall) -> Option<&[String]> {
    let arguments = call.arguments();
    // `lookups` are the options with which it starts nothing.
    let after_options = |with_value: &[&str], lookups: &[&str]| {
        let (options, rest) = split_options(arguments, with_value);
        (!has_any(options, lookups)).then_some(rest)
    };
    let after = |marks: &[&str]| arguments.splitn(2, |word| marks.contains(&word.as_str())).nth(1);
    match call.program() {
        "nohup" | "time" | "setsid" | "builtin" | "noglob" => after_options(&[], &[]),
        "arch" => after_options(&["-arch", "-d", "-e"], &[]),
        "caffeinate" => after_options(&["-t", "-w"], &[]),
        "command" => after_options(&[], &["-v", "-V"]),
        "env" => after_options(&["-u", "-C", "-P"], &[]),
        "exec" => after_options(&["-a"], &[]),
        "find" => after(&["-exec", "-execdir"]),
        "git" if has_any(arguments.get(..1)?, &["bisect"]) => after(&["run"]),
        "nice" => after_options(&["-n"], &[]),
        "simbroker" if has_any(arguments, &["run"]) => after(&["--"]),
        "stdbuf" => after_options(&["-i", "-o", "-e"], &[]),
        "sudo" => after_options(&["-u", "-g", "-p", "-C", "-D"], &["-l"]),
        "timeout" | "gtimeout" => after_options(&["-k", "-s", "--kill-after", "--signal"], &[])?.get(1..),
        "xargs" => after_options(&["-I", "-J", "-L", "-n", "-P"], &[]),
        "xcrun" => after_options(&["-sdk", "--sdk", "-toolchain", "--toolchain"], &["-f", "-find", "--find"]),
        _ => programs::launched_by(call),
    }
}

fn inner_call(outer: &ShellCall, words: &[String], budget: &mut CopyBudget) -> ShellCall {
    let options = &outer.words[..outer.words.len() - words.len()];
    let mut inner = ShellCall { environment: outer.environment.clone(), ..ShellCall::default() };
    for word in words {
        match word.split_once('=').filter(|(name, _)| inner.words.is_empty() && is_variable_name(name)) {
            Some((name, value)) => inner.environment.set(name, value),
            None => inner.words.push(budget.copy(word)),
        }
    }
    match outer.program() {
        "env" => {
            values_of(options, "-u").for_each(|name| inner.environment.set(name, ""));
            inner.environment.has_left_path |= has_any(options, &["-i", "-", "-u", "-P"]);
        }
        "sudo" => inner.environment.has_left_path = true,
        // The stand-in is `xcrun` itself, wherever the tool that it starts is.
        "xcrun" => inner.is_through_xcrun = Some(outer.words[0] == "xcrun"),
        "simbroker" => enter_run(&mut inner, options),
        "xargs" => return with_input_as_arguments(inner, options, outer.input.as_deref(), budget),
        _ => {}
    }
    ShellCall { input: outer.input.as_ref().map(|input| budget.copy(input)), ..inner }
}

/// Gives the command of `simbroker run` what `run` would set.
fn enter_run(command: &mut ShellCall, options: &[String]) {
    let needs = values_of(options, "--need").flat_map(|need| need.split(','));
    let by_need = needs.filter_map(|part| part.strip_prefix("device=").or(part.strip_prefix("name=")));
    let named = values_of(options, "--device").chain(values_of(options, "--name")).chain(by_need);
    command.environment.claimed = Some(named.take(16).map(str::to_owned).collect());

    let classes = Vec::from_iter(values_of(options, "--class").chain(values_of(options, "--need")));
    let is_vague = options.iter().any(|it| it.starts_with("--device") || it.starts_with("--claim"));
    command.environment.is_in_aimed_job =
        classes.iter().any(|it| it.starts_with("ios")) || (classes.is_empty() && !is_vague);
    command.environment.has_left_path |= has_any(options, &["--no-aim"]);

    let may_be_android = |word: &String| {
        word.contains("android") || ["--device", "--claim", UNKNOWN].iter().any(|it| word.contains(it))
    };
    let uses_claim = command.environment.variables.iter().any(|(name, _)| &**name == "SIMBROKER_USE_CLAIM");
    if uses_claim || options.iter().any(may_be_android) {
        command.environment.set("ANDROID_SERIAL", UNKNOWN);
    }
}

fn with_input_as_arguments(
    mut command: ShellCall,
    options: &[String],
    input: Option<&str>,
    budget: &mut CopyBudget,
) -> ShellCall {
    let input = input.unwrap_or(UNKNOWN);
    let mark = options.iter().find_map(|option| option.strip_prefix("-I").filter(|mark| !mark.is_empty()));
    match mark.or(values_of(options, "-I").next()).filter(|mark| !mark.is_empty()) {
        Some(mark) => {
            let line = input.lines().next().unwrap_or_default();
            for word in &mut command.words {
                budget.spend(word.matches(mark).count() * line.len());
                *word = word.replace(mark, if budget.is_spent() { UNKNOWN } else { line });
            }
        }
        None if command.words.is_empty() => {}
        // A name with spaces may stand for the id that a pipeline picked by it, so each line is tried whole too.
        None => {
            let words = input.split_whitespace().filter(|_| input.contains(' '));
            command.words.extend(input.lines().chain(words).map(|word| budget.copy(word)));
        }
    }
    command
}

/// The texts that `call` would run as shell commands.
fn scripts(call: &ShellCall) -> Vec<String> {
    let arguments = call.arguments();
    match programs::kind(call.program()) {
        _ if call.program() == "eval" => vec![arguments.join(" ")],
        _ if call.program() == "trap" => Vec::from_iter(arguments.first().cloned()),
        ProgramKind::Shell => {
            let (options, rest) = split_options(arguments, &["-o", "-eo", "-euo", "-euxo"]);
            let has_flag = |flag| options.iter().any(|it| !it.starts_with("--") && it.contains(flag));
            let script = match rest.first() {
                _ if has_flag('n') => None,
                inline if has_flag('c') => inline,
                Some(file) if !has_flag('s') && file != "/dev/stdin" => None,
                _ => call.input.as_ref(),
            };
            Vec::from_iter(script.cloned())
        }
        ProgramKind::Other => quoted_commands(call),
        _ => Vec::new(),
    }
}

/// The commands inside the arguments of `tmux`, `watch` or `python -c`, or inside a program on stdin.
fn quoted_commands(call: &ShellCall) -> Vec<String> {
    let mut commands = Vec::new();
    if programs::is_interpreter(call.program()) {
        for source in call.arguments().iter().chain(&call.input).filter(|it| programs::starts_programs(it)) {
            // `["adb", "-s", "x"]` is read as `"adb -s x"`.
            let joined = ["\", \"", "\",\"", "', '", "','"]
                .iter()
                .fold(source.clone(), |text, comma| text.replace(comma, " "));
            let strings = joined.split(['"', '\'', '`']);
            commands.extend(strings.filter(|text| begins_with_tool(text)).map(str::to_owned));
        }
    } else {
        let is_command =
            |word: &&String| word.contains(' ') && word.split([';', '&', '|']).any(begins_with_tool);
        commands.extend(programs::without_prose(call.arguments()).filter(is_command).cloned());
    }
    commands
}

fn begins_with_tool(text: &str) -> bool {
    let first = text.split_whitespace().next().map(program_name).unwrap_or_default();
    is_in("npx npm yarn pnpm", first)
        || matches!(programs::kind(first), ProgramKind::Tool(_) | ProgramKind::Wrapper)
}
