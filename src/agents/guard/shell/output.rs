//! What a command prints, where its text shows that.
//!
//! Agents often pick a device or a process from a listing, as in `kill $(pgrep Simulator)` or
//! `adb devices | cut -f1 | xargs …`. The output of such a pipeline is known well enough to judge by.

use super::call::{Call, PIDS_OF, SOME_EMULATOR, has_any, is_in, operands, split_options};

/// They pick lines or fields, so what comes out of a listing is still some of its entries.
const FILTERS: &str = "awk cut head jq sed sort tail tr uniq xargs";

#[derive(Clone)]
pub enum Output {
    Text(String),
    /// Some of the running processes: those that match the pattern, if there is one.
    Processes(Option<String>),
    /// Some of the simulators: `booted` ones, or those with a name.
    Simulators(Option<String>),
    Emulators,
}

impl Output {
    pub fn of(call: &Call, input: Option<Self>) -> Option<Self> {
        let arguments = call.arguments();
        let says_booted = || arguments.iter().any(|word| word.to_lowercase().contains("booted"));
        match (call.program(), input) {
            ("echo", _) => Some(Self::Text(split_options(arguments, &[]).1.join(" "))),
            ("printf", _) => {
                let (format, values) = arguments.split_first()?;
                let text = if values.is_empty() { format.replace("\\n", "\n") } else { values.join("\n") };
                Some(Self::Text(text))
            }
            ("cat", input) if arguments.is_empty() => input,
            ("tee", input) => input,
            // The program is all that its name is needed for.
            ("which", _) => arguments.last().cloned().map(Self::Text),
            ("command" | "xcrun", _) if has_any(arguments.get(..1)?, &["-v", "-f", "--find"]) => {
                arguments.last().cloned().map(Self::Text)
            }
            ("pgrep" | "pidof", _) => Some(Self::Processes(operands(arguments).last().map(str::to_owned))),
            ("ps", _) => Some(Self::Processes(None)),
            ("adb", _) if has_any(arguments, &["devices"]) => Some(Self::Emulators),
            ("xcrun" | "simctl", _) if has_any(arguments, &["list"]) => {
                Some(Self::Simulators(says_booted().then(|| "booted".to_owned())))
            }
            (_, None | Some(Self::Text(_))) => None,
            ("grep" | "egrep" | "rg", Some(listing)) if !has_any(arguments, &["-v", "-vE", "-Ev"]) => {
                let pattern = split_options(arguments, &["-m"]).1.first()?;
                Some(listing.narrowed(pattern, says_booted()))
            }
            ("grep" | "egrep" | "rg", listing) => listing,
            // It picks by something that can't be followed here.
            ("jq", _) if arguments.iter().any(|word| word.contains(".name")) => None,
            (filter, Some(Self::Simulators(None))) if is_in(FILTERS, filter) && says_booted() => {
                Some(Self::Simulators(Some("booted".to_owned())))
            }
            (filter, listing) => listing.filter(|_| is_in(FILTERS, filter)),
        }
    }

    fn narrowed(self, pattern: &str, says_booted: bool) -> Self {
        match self {
            // `[S]imulator` is how grep is kept from finding itself.
            Self::Processes(None) => Self::Processes(Some(pattern.replace(['[', ']'], ""))),
            Self::Simulators(None) if says_booted => Self::Simulators(Some("booted".to_owned())),
            Self::Simulators(_) if !says_booted && !pattern.contains(['[', '{', '\\']) => {
                Self::Simulators(Some(pattern.trim_end_matches([' ', '(']).to_owned()))
            }
            listing => listing,
        }
    }

    /// What stands for it in a word or on stdin.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.trim_end_matches('\n').to_owned()),
            Self::Processes(pattern) => pattern.as_ref().map(|pattern| format!("{PIDS_OF}{pattern}")),
            Self::Simulators(name) => name.clone(),
            Self::Emulators => Some(SOME_EMULATOR.to_owned()),
        }
    }
}
