//! What a command prints, where its text shows that.
//!
//! Agents often pick a device or a process from a listing, as in `kill $(pgrep Simulator)` or
//! `adb devices | cut -f1 | xargs …`. The output of such a pipeline is known well enough to judge by.

use super::call::{Call, PIDS_OF, SOME_CLAIM, SOME_EMULATOR, has_any, is_in, operands, split_options};

/// They pick lines or fields, so what comes out of a listing is still some of its entries.
const FILTERS: &str = "awk cut egrep grep head jq rg sed sort tail tr uniq xargs";

#[derive(Clone)]
pub enum Printed {
    Text(String),
    /// Some of the running processes: those that match the pattern, if there is one.
    Processes(Option<String>),
    /// Some of the simulators: `booted` ones, or those with a name.
    Simulators(Option<String>),
    Emulators,
    Claims,
}

impl Printed {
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
            ("lsof", _) if arguments.iter().any(|word| word.ends_with(":5037")) => {
                Some(Self::Processes(Some("adb".to_owned())))
            }
            ("adb", _) if has_any(arguments.get(..1)?, &["devices", "get-serialno"]) => Some(Self::Emulators),
            ("simbroker", _) if has_any(arguments, &["list"]) => Some(Self::Claims),
            ("xcrun" | "simctl", _) if has_any(arguments, &["get_app_container"]) => {
                let device = arguments.iter().skip_while(|word| *word != "get_app_container").nth(1)?;
                Some(Self::Text(format!("~/Library/Developer/CoreSimulator/Devices/{device}/data")))
            }
            ("xcrun" | "simctl", _) if has_any(arguments, &["list"]) => {
                Some(Self::Simulators(says_booted().then(|| "booted".to_owned())))
            }
            (_, None | Some(Self::Text(_))) => None,
            (filter, Some(Self::Simulators(None)))
                if is_in(FILTERS, filter) && says_booted() && !is_inverted(arguments) =>
            {
                let booted = Self::Simulators(Some("booted".to_owned()));
                booted.narrowed(selection(filter, arguments).unwrap_or("booted"))
            }
            ("grep" | "egrep" | "rg", Some(listing)) if is_inverted(arguments) => match listing {
                // It may leave out just the devices or the claims that are somebody else's.
                Self::Simulators(None) | Self::Claims => None,
                listing => Some(listing),
            },
            (filter, Some(listing)) if is_in(FILTERS, filter) => match selection(filter, arguments) {
                Some(pattern) => listing.narrowed(pattern),
                None => Some(listing),
            },
            _ => None,
        }
    }

    /// The entries that match `pattern`, or `None` if there is no telling which those are.
    fn narrowed(self, pattern: &str) -> Option<Self> {
        let is_plain = !pattern.is_empty() && !pattern.contains(['[', '{', '*', '|']);
        match self {
            // `[S]imulator` is how grep is kept from finding itself.
            Self::Processes(None) => Some(Self::Processes(Some(pattern.replace(['[', ']'], "")))),
            Self::Processes(_) | Self::Emulators => Some(self),
            // A pattern for hexadecimal digits only cuts the id out of each line.
            _ if pattern.contains("0-9") || pattern.eq_ignore_ascii_case("booted") => Some(self),
            Self::Simulators(_) if is_plain => {
                Some(Self::Simulators(Some(pattern.trim_matches([' ', '(', '\\', '^']).to_owned())))
            }
            _ => None,
        }
    }

    /// What stands for it in a word or on stdin.
    pub fn text(&self) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.trim_end_matches('\n').to_owned()),
            Self::Processes(pattern) => pattern.as_ref().map(|pattern| format!("{PIDS_OF}{pattern}")),
            Self::Simulators(name) => Some(name.as_deref().unwrap_or("all").to_owned()),
            Self::Claims => Some(SOME_CLAIM.to_owned()),
            Self::Emulators => Some(SOME_EMULATOR.to_owned()),
        }
    }
}

fn is_inverted(arguments: &[String]) -> bool {
    has_any(arguments, &["-v", "-vE", "-Ev", "-vi", "-iv"])
}

/// The pattern by which a filter picks entries, if it does. It is empty where it can't be made out.
fn selection<'a>(filter: &str, arguments: &'a [String]) -> Option<&'a str> {
    let between = |text: &'a str, mark: char| text.split(mark).nth(1).unwrap_or_default();
    match filter {
        "grep" | "egrep" | "rg" => split_options(arguments, &["-m"]).1.first().map(String::as_str),
        "awk" => Some(between(arguments.iter().find(|word| word.contains(['/', '~']))?, '/')),
        "sed" if has_any(arguments, &["-n", "-nE", "-En"]) => Some(between(arguments.last()?, '/')),
        "jq" => {
            let (_, condition) = arguments.iter().find_map(|word| word.split_once("select"))?;
            match condition.split_once(".name") {
                Some((_, rest)) => Some(between(rest, '"')),
                None if condition.contains("Booted") => Some("booted"),
                None => Some(""),
            }
        }
        _ => None,
    }
}
