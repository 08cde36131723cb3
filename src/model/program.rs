//! A running program, and what its command line says about the devices that it uses.

use std::cell::LazyCell;

use super::process::Process;
use super::time::Timestamp;

/// These are the device itself, or stay beside it whether or not anybody is using it.
const DEVICE_PROGRAMS: [&str; 8] = [
    "launchd_sim",
    "Simulator",
    "DeviceHub",
    "DevicesTrampoline",
    "idb_companion",
    "emulator",
    "crashpad_handler",
    "netsimd",
];

/// One row of the process table.
pub struct Program {
    pub process: Process,
    pub parent: i32,
    pub started: Timestamp,
    pub leads_session: bool,
    /// It costs far more to read than the rest, and is seldom needed.
    pub invocation: LazyCell<Invocation, Box<dyn FnOnce() -> Invocation>>,
}

/// What a process was started with. Both lists are empty for a moment while it starts another program.
#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    pub arguments: Vec<String>,
    /// Each is `NAME=value`. macOS may withhold those of Apple's own programs.
    pub environment: Vec<String>,
}

impl Invocation {
    /// The name of its file.
    pub fn name(&self) -> &str {
        self.arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables().find_map(|(its, value)| (its == name).then_some(value))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.environment.iter().filter_map(|pair| pair.split_once('='))
    }

    /// The command that it runs, such as `claim`, if it is simbroker.
    pub fn simbroker_command(&self) -> Option<&str> {
        let words = self.arguments.iter().skip(1).map(String::as_str);
        (self.name() == "simbroker").then(|| words.clone().find(|word| !word.starts_with('-')).unwrap_or(""))
    }

    /// Whether it is a part of a device, as an app is, which runs from the simulator's own folder.
    pub fn is_device(&self) -> bool {
        DEVICE_PROGRAMS.contains(&self.name())
            || self.name().starts_with("qemu-system-")
            || self.arguments.first().is_some_and(|path| path.contains("/CoreSimulator/Devices/"))
    }

    /// Whether it only shows a device's output. Tools leave such programs behind for hours.
    pub fn is_watcher(&self) -> bool {
        // A shell has the whole command in one argument.
        let words = self.arguments.iter().flat_map(|argument| argument.split([' ', '\'', '"', '/', '\n']));
        let has = |wanted: &str| words.clone().any(|word| word == wanted);
        let follows_app = has("launch") && words.clone().any(|word| word.starts_with("--console"));
        (has("adb") && has("logcat"))
            || (has("simctl") && (follows_app || (has("spawn") && has("log") && has("stream"))))
    }

    /// Whether `id` is in its arguments, in any letter case, other than as a part of a longer word.
    pub fn names(&self, id: &str) -> bool {
        let id = id.to_lowercase();
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        self.arguments.iter().skip(1).map(|argument| argument.to_lowercase()).any(|text| {
            let is_whole =
                |at: usize| !text[..at].ends_with(is_word) && !text[at + id.len()..].starts_with(is_word);
            text.match_indices(&id).any(|(at, _)| is_whole(at))
        })
    }
}
