//! Reading a shell command, without running it, for the devices that it would drive.
//!
//! Whatever can't be told from the text alone yields no target.

mod script;
mod tools;
mod wrappers;

use self::wrappers::Unwrapped;
use super::Target;

/// How much is parsed in all, with the scripts of `sh -c` and `eval`.
const MAX_SCRIPT_BYTES: usize = 32 << 10;

pub fn targets(command: &str) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut scripts = vec![(command.to_owned(), Setting::default())];
    let mut allowance = MAX_SCRIPT_BYTES;
    while let Some((script, setting)) = scripts.pop() {
        if script.len() > allowance || !tools::NAMES.iter().any(|tool| script.contains(tool)) {
            continue;
        }
        allowance -= script.len();
        for call in script::calls(&script, &setting) {
            match wrappers::unwrap(call) {
                Unwrapped::Script(inner, setting) => scripts.push((inner, setting)),
                Unwrapped::Call(call) => {
                    let is_sweeping =
                        |target: &Target| matches!(target, Target::AllSimulators | Target::BootedSimulator);
                    let named = tools::targets(&call).into_iter();
                    targets
                        .extend(named.filter(|target| !call.setting.claims_by_name || is_sweeping(target)));
                }
            }
        }
    }
    targets.dedup();
    targets
}

/// One program, as the shell would start it.
struct Call {
    /// The program and its arguments, with quotes removed.
    words: Vec<String>,
    setting: Setting,
}

/// What a program has from those that started it.
#[derive(Clone, Default)]
struct Setting {
    android_serial: Option<String>,
    /// It is under a `simbroker run` that names a device, which will be its own by the time it starts.
    claims_by_name: bool,
}

impl Call {
    /// Without its folder.
    fn program(&self) -> &str {
        self.words.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }

    /// Takes in a `NAME=value` from before the program.
    fn assign(&mut self, assignment: &str) {
        if let Some(serial) = assignment.strip_prefix("ANDROID_SERIAL=") {
            self.setting.android_serial = Some(serial.to_owned());
        }
    }
}

/// Splits off the leading options. Those in `with_value` take the next word too.
fn split_options<'a>(words: &'a [String], with_value: &[&str]) -> (&'a [String], &'a [String]) {
    let mut at = 0;
    while let Some(option) = words.get(at).filter(|word| word.starts_with('-')) {
        at += if with_value.contains(&option.as_str()) { 2 } else { 1 };
    }
    words.split_at(at.min(words.len()))
}

fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}

/// The word after each `option`.
fn values_of<'a>(words: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    words.windows(2).filter(move |pair| pair[0] == option).map(|pair| pair[1].as_str())
}
