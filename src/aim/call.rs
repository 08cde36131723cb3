//! Reading a call of `xcrun` or `xcodebuild` for the simulators that it concerns.

use crate::model::{Os, OsRange};

pub enum Call {
    /// It concerns no simulator.
    Other,
    Listing(ListingKind),
    Action(Action),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ListingKind {
    /// With the position of its search term, if that picks among devices.
    Simctl { term: Option<usize> },
    /// It has phones and the Mac too.
    Mixed,
}

pub struct Action {
    pub purpose: Purpose,
    /// Each with the position of its argument.
    pub wishes: Vec<(usize, Wish)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Boot,
    ShutDown,
    Erase,
    /// It makes, deletes or changes simulators themselves.
    Manage,
    /// Any other verb of simctl's.
    Drive,
    Test,
    /// It only reads its destination's platform.
    Build,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Wish {
    Booted,
    All,
    Id(String),
    Like { name: Option<String>, platform: Option<Os>, os: Option<OsRange> },
}

const VERBS_WITH_NO_DEVICE: [&str; 6] =
    ["diagnose", "help", "pair_activate", "runtime", "unpair", "--version"];
/// xcodebuild's options whose value may well be the word `test`.
const NAMING_OPTIONS: [&str; 6] =
    ["-configuration", "-derivedDataPath", "-resultBundlePath", "-scheme", "-target", "-testPlan"];

impl Call {
    pub fn read(tool: &str, words: &[String]) -> Self {
        if tool == "xcodebuild" {
            return xcodebuild(words, 0);
        }
        let at = after_options(words, 0, &["sdk", "toolchain"]);
        let only_looks_up = |option: &String| {
            let name = option.trim_start_matches('-');
            option.starts_with('-') && (["f", "find"].contains(&name) || name.starts_with("show-"))
        };
        let word = |at: usize| words.get(at).map_or("", String::as_str);
        match (word(at).rsplit('/').next().unwrap_or_default(), word(at + 1), word(at + 2)) {
            _ if words[..at].iter().any(only_looks_up) => Self::Other,
            ("simctl", ..) => simctl(words, at + 1),
            ("xcodebuild", ..) => xcodebuild(words, at + 1),
            ("xcdevice", "list", _) | ("xctrace", "list", "devices") => Self::Listing(ListingKind::Mixed),
            _ => Self::Other,
        }
    }
}

impl Purpose {
    /// What the real tool exits with when it has no such device.
    pub fn refusal_status(self) -> u8 {
        if self.is_of_xcodebuild() { 70 } else { 148 }
    }

    pub fn is_of_xcodebuild(self) -> bool {
        matches!(self, Self::Test | Self::Build)
    }
}

/// The position of the first word from `start` on that is neither an option nor the value of one.
fn after_options(words: &[String], start: usize, with_value: &[&str]) -> usize {
    let mut at = start;
    while let Some(option) = words.get(at).filter(|word| word.starts_with('-')) {
        at += if with_value.contains(&option.trim_start_matches('-')) { 2 } else { 1 };
    }
    at.min(words.len())
}

/// Whether the value of simctl's `--set` names the simulators that it has without one.
pub fn is_default_set(set: &str) -> bool {
    set.trim_end_matches('/').ends_with("Library/Developer/CoreSimulator/Devices")
}

fn simctl(words: &[String], start: usize) -> Call {
    let at = after_options(words, start, &["set", "profiles"]);
    if words[start..at].windows(2).any(|pair| pair[0] == "--set" && !is_default_set(&pair[1])) {
        return Call::Other;
    }
    let Some(verb) = words.get(at) else { return Call::Other };
    let first = after_options(words, at + 1, &["a", "arch", "stdout", "stderr"]);
    let mut operands = (first..words.len()).filter(|&at| !words[at].starts_with('-'));
    let (purpose, count) = match verb.as_str() {
        "list" => {
            let is_of_devices = operands.next().is_some_and(|at| words[at] == "devices");
            return Call::Listing(ListingKind::Simctl { term: operands.next().filter(|_| is_of_devices) });
        }
        "delete" if words[first..] == ["unavailable"] => return Call::Other,
        "create" | "clone" | "delete" | "rename" | "upgrade" if first < words.len() => (Purpose::Manage, 1),
        "boot" => (Purpose::Boot, 1),
        "shutdown" => (Purpose::ShutDown, usize::MAX),
        "erase" => (Purpose::Erase, usize::MAX),
        "pair" | "pbsync" => (Purpose::Drive, 2),
        verb if VERBS_WITH_NO_DEVICE.contains(&verb) => return Call::Other,
        _ => (Purpose::Drive, 1),
    };
    let wish = |word: &str| match word.to_lowercase().as_str() {
        "all" if count == usize::MAX => Wish::All,
        "booted" | "booted_phone" | "booted_watch" => Wish::Booted,
        _ if uuid::Uuid::try_parse(word).is_ok() => Wish::Id(word.to_owned()),
        _ => Wish::Like { name: Some(word.to_owned()), platform: None, os: None },
    };
    action(purpose, operands.take(count).map(|at| (at, wish(&words[at]))).collect())
}

fn xcodebuild(words: &[String], start: usize) -> Call {
    let before = |at: usize| if at > start { words[at - 1].as_str() } else { "" };
    let has = |wanted: &[&str]| {
        (start..words.len())
            .any(|at| wanted.contains(&words[at].as_str()) && !NAMING_OPTIONS.contains(&before(at)))
    };
    if has(&["-showdestinations", "-showDestinations"]) {
        return Call::Listing(ListingKind::Mixed);
    }
    let is_query = has(&["-showBuildSettings", "-showTestPlans", "-list", "-dry-run"]);
    let purpose =
        if has(&["test", "test-without-building"]) && !is_query { Purpose::Test } else { Purpose::Build };
    let specifiers = (start..words.len()).filter(|&at| before(at) == "-destination");
    action(purpose, specifiers.filter_map(|at| Some((at, destination(&words[at])?))).collect())
}

fn action(purpose: Purpose, wishes: Vec<(usize, Wish)>) -> Call {
    if wishes.is_empty() { Call::Other } else { Call::Action(Action { purpose, wishes }) }
}

/// `None` for what is no simulator, and for what only xcodebuild can make sense of.
fn destination(specifier: &str) -> Option<Wish> {
    let value = |wanted: &str| {
        let mut pairs = specifier.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    };
    let platform = match value("platform") {
        Some(platform) => Some(simulated_os(platform)?),
        None => None,
    };
    if let Some(id) = value("id") {
        return Some(Wish::Id(id.to_owned()));
    }
    if platform.is_none() && (value("name").is_none() || value("generic/platform").is_some()) {
        return None;
    }
    let os = value("OS").filter(|os| !os.eq_ignore_ascii_case("latest")).map(str::parse).transpose().ok()?;
    Some(Wish::Like { name: value("name").map(str::to_owned), platform, os })
}

/// A platform goes by the name of its SDK too.
fn simulated_os(platform: &str) -> Option<Os> {
    match platform.to_lowercase().strip_suffix("simulator")?.trim_end() {
        "ios" | "iphone" => Some(Os::Ios),
        "watchos" | "watch" => Some(Os::Watch),
        "tvos" | "appletv" => Some(Os::Tv),
        "visionos" | "xros" | "xr" => Some(Os::Vision),
        _ => None,
    }
}

/// The specifier with `id` in place of its name and OS.
pub fn with_id(specifier: &str, id: &str) -> String {
    let is_kept = |pair: &&str| {
        !pair
            .split_once('=')
            .is_some_and(|(key, _)| ["name", "os"].contains(&key.trim().to_lowercase().as_str()))
    };
    let (platform, rest): (Vec<_>, Vec<_>) =
        specifier.split(',').filter(is_kept).partition(|pair| pair.trim_start().starts_with("platform"));
    [platform, vec![&format!("id={id}")], rest].concat().join(",")
}
