//! What a tool call would do, in terms that don't depend on the program or the server that does it.

use std::rc::Rc;

use crate::model::{Class, OsRange};

#[derive(Clone, Debug)]
pub struct DeviceAction {
    pub effect: DeviceEffect,
    pub target: Target,
    /// The devices that an enclosing `simbroker run` asks for by name. It waits until they are the caller's.
    pub claimed: Option<Rc<[String]>>,
    pub route: Route,
}

/// How a call gets to Apple's tools.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// By a way that no stand-in is on, or none is known to be.
    Direct,
    /// By the PATH of the agent's shell.
    Path,
    /// By the PATH of a `simbroker run` that has a simulator.
    Job,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceEffect {
    Drive,
    Stop,
    /// Erase or delete.
    Wipe,
    /// Release, revoke or run on a claim.
    UseClaim,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// The id, serial or name of a device, given where a device is expected.
    Device(String),
    /// The same, where only a simulator can be meant. simctl may take any of those that share a name.
    Simulator(String),
    /// An argument that may be anything. It means a device only if it is spelled exactly like one.
    Word(String),
    /// A simulator's name with a version. With none, the tool takes the newest.
    Destination {
        name: String,
        os: Option<OsRange>,
    },
    /// A whole id or name, or else the start of one, as Flutter takes it.
    Prefix(String),
    /// Whichever running simulator simctl picks.
    Booted,
    /// The tool is told no device, and picks one itself. The text says how to tell it.
    Unaimed(Devices, &'static str),
    /// An MCP server's default device, which the guard has not seen it being given.
    ServerDefault(Devices),
    All(Devices),
    /// A claim's id.
    Claim(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Devices {
    Simulators,
    Emulators,
    Both,
}

impl Devices {
    pub fn include(self, class: &Class) -> bool {
        (*class == Class::IOS && self != Self::Emulators)
            || (*class == Class::ANDROID && self != Self::Simulators)
    }
}

impl DeviceAction {
    /// For a call that a stand-in would send to the caller's own simulator. It refuses another's UDID too, but the
    /// guard says so sooner, and can tell subagents apart.
    pub fn by_path(self) -> Self {
        let is_aimed = match &self.target {
            Target::Simulator(name) | Target::Device(name) | Target::Word(name) => !is_id(name),
            _ => true,
        };
        if is_aimed { Self { route: Route::Path, ..self } } else { self }
    }
}

impl DeviceEffect {
    pub fn on(self, target: Target) -> DeviceAction {
        DeviceAction { effect: self, target, claimed: None, route: Route::Direct }
    }

    pub fn stops(self) -> bool {
        matches!(self, Self::Stop | Self::Wipe)
    }
}

/// Nothing longer is a device's name.
const MAX_NAME_BYTES: usize = 256;

/// The words of a name in any style, in lower case: `deviceId`, `--device-id` and `DEVICE_ID` give the same.
pub fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower_case = false;
    for character in name.chars().take(MAX_NAME_BYTES) {
        if after_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        after_lower_case = character.is_ascii_lowercase();
        spaced.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether an option, variable or field of this name takes a device.
pub fn takes_device(key: &str) -> bool {
    const NOUNS: [&str; 14] = [
        "avd",
        "destination",
        "device",
        "deviceid",
        "devices",
        "emulator",
        "serial",
        "serials",
        "sim",
        "simulator",
        "simulators",
        "udid",
        "udids",
        "uuid",
    ];
    let mut words = words_of(key);
    // `deviceName` takes one, and `deviceType` doesn't.
    words.pop_if(|last| ["id", "identifier", "ids", "name", "names", "number"].contains(&last.as_str()));
    key == "-d" || key == "-s" || words.last().is_some_and(|last| NOUNS.contains(&last.as_str()))
}

/// Whether it takes text for people, or text to search for. A device in such a text is only mentioned.
pub fn takes_prose(key: &str) -> bool {
    const NOUNS: [&str; 22] = [
        "body",
        "comment",
        "content",
        "contents",
        "description",
        "filter",
        "grep",
        "label",
        "message",
        "msg",
        "note",
        "notes",
        "pattern",
        "prompt",
        "query",
        "reason",
        "regex",
        "search",
        "subject",
        "summary",
        "text",
        "title",
    ];
    words_of(key).last().is_some_and(|last| NOUNS.contains(&last.as_str()))
}

/// Whether it has the shape of a simulator's UDID or an emulator's serial.
pub fn is_id(value: &str) -> bool {
    let is_udid = value.len() == 36 && uuid::Uuid::try_parse(value).is_ok();
    is_udid || value.strip_prefix("emulator-").is_some_and(|port| port.parse::<u16>().is_ok())
}

/// The device that `value` may name, when it is given for `key`.
pub fn target(key: &str, value: &str) -> Option<Target> {
    let value = value.trim();
    if value.is_empty() || value.len() > MAX_NAME_BYTES || value.starts_with('-') || takes_prose(key) {
        None
    } else if is_id(value) {
        Some(Target::Device(value.to_owned()))
    } else if takes_device(key) {
        Some(device(value))
    } else {
        stands_out(key, value).then(|| Target::Word(value.to_owned()))
    }
}

/// A value that is known to be meant as a device.
pub fn device(value: &str) -> Target {
    if value == "booted" { Target::Booted } else { Target::Device(value.to_owned()) }
}

/// fastlane and React Native write the version after the name, as in `iPhone 15 (17.5)`. A device's own name may
/// look like that too.
pub fn name_and_version(value: &str) -> Option<Target> {
    let (name, os) = value.strip_suffix(')')?.rsplit_once(" (")?;
    Some(Target::Destination { name: name.to_owned(), os: Some(os.parse().ok()?) })
}

/// An emulator may well be called `test`, and `cargo test` doesn't drive it. So where nothing says that a
/// device is expected, an ordinary word or a number is never taken for one.
fn stands_out(key: &str, value: &str) -> bool {
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return key == "-p" || words_of(key).last().is_some_and(|last| last == "port");
    }
    !value.contains('/') && value.contains(|c: char| !c.is_ascii_lowercase() && c != '.')
}
