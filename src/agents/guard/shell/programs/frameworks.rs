//! The tools that pick a device themselves when they are told none.

use super::other;
use crate::agents::guard::action::{Action, Devices, Effect, Target};
use crate::agents::guard::naming::{is_id, takes_device};
use crate::agents::guard::shell::call::{Call, UNKNOWN, has_any, is_in, operands, values_of};

/// A tool, the subcommands with which it uses a device, and how to tell it which.
const TOOLS: [(&str, &str, &str); 15] = [
    ("agent-device", "boot open", "add `--udid UDID` or `--serial SERIAL`"),
    ("cap", "run", "add `--target ID`"),
    ("cordova", "run emulate", "add `--target=ID`"),
    ("detox", "test", "run it under `simbroker run`, with SIMBROKER_UDID in its configuration"),
    ("expo", "run:ios run:android --ios --android", "use `expo run:ios` or `run:android` with `--device ID`"),
    (
        "fastlane",
        "scan run_tests snapshot capture_screenshots screengrab reset_simulator_contents",
        "add `--device NAME`",
    ),
    ("flutter", "run install drive attach screenshot", "add `-d ID`"),
    ("idb", "install uninstall launch terminate open screenshot record ui xctest", "add `--udid UDID`"),
    ("ionic", "run emulate", "add `--target ID`"),
    ("maestro", "test record studio hierarchy", "add `--device ID`"),
    ("nativescript", "run debug deploy test", "add `--device ID`"),
    ("ns", "run debug deploy test", "add `--device ID`"),
    ("patrol", "test develop", "add `-d ID`"),
    ("react-native", "run-ios run-android", "add `--udid UDID` for iOS, or `--device SERIAL` for Android"),
    ("scrcpy", "", "add `-s SERIAL`"),
];
/// With one of these, a tool only describes or prepares what its subcommand would do.
const ASIDES: &[&str] = &["--list", "--list-devices", "--version", "-h", "action", "help", "init"];
/// They take the device from a file of the project, which can read the variables that `run` sets.
const CONFIGURED: &str = "detox fastlane";

pub fn is_known(program: &str) -> bool {
    TOOLS.iter().any(|(name, ..)| *name == program)
}

pub fn framework(call: &Call) -> Vec<Action> {
    let mut actions = other::unknown_program(call);
    let Some((tool, verbs, how_to_aim)) = TOOLS.iter().find(|(name, ..)| *name == call.program()) else {
        return actions;
    };
    let arguments = call.arguments();
    if has_any(arguments, ASIDES) {
        return actions;
    }
    // `flutter pub run` runs a package.
    let mut leading = arguments.iter().take(4).take_while(|word| *word != "pub");
    let uses_device = verbs.is_empty()
        || leading.any(|word| is_in(verbs, word))
        || (*tool == "flutter" && runs_integration_test(arguments));
    let is_configured = is_in(CONFIGURED, tool) && call.environment.claimed.is_some();
    if uses_device && !is_configured && !is_aimed(call) {
        actions.extend(unaimed(call, how_to_aim));
    }
    if uses_device && *tool == "flutter" {
        let ids = values_of(arguments, "-d").chain(values_of(arguments, "--device-id"));
        actions.extend(ids.map(|id| match id {
            "all" => Effect::Drive.on(Target::All(Devices::Both)),
            start => Effect::Drive.on(Target::Prefix(start.to_owned())),
        }));
    }
    actions
}

/// `npm run ios` and `yarn android`, which the templates of React Native and Expo define.
pub fn package_script(call: &Call) -> Vec<Action> {
    let script = operands(call.arguments()).find(|word| *word != "run");
    let starts_app = is_in("npm yarn pnpm bun", call.program()) && matches!(script, Some("ios" | "android"));
    if starts_app && !is_aimed(call) {
        return Vec::from_iter(unaimed(call, "pass the device on, as in `npm run ios -- --udid UDID`"));
    }
    Vec::new()
}

fn runs_integration_test(arguments: &[String]) -> bool {
    has_any(arguments, &["test"]) && operands(arguments).any(|path| path.contains("integration_test"))
}

/// Whether it is told a device, or may be by an argument that is only known at run time.
fn is_aimed(call: &Call) -> bool {
    let aims = |word: &String| {
        let key = word.split(['=', ':']).next().unwrap_or(word);
        let is_key = word.starts_with('-') || key != word;
        // Alone, `--emulator` only says what kind of device to pick.
        let takes_one = word != "--emulator" && (takes_device(key) || key == "--target");
        // To Flutter, the target is a source file.
        (is_key && takes_one && !(key == "--target" && call.program() == "flutter"))
            || word == UNKNOWN
            || is_id(word)
    };
    let mut variables = call.environment.variables.iter();
    call.arguments().iter().any(aims)
        || variables.any(|(name, _)| &**name != "ANDROID_SERIAL" && takes_device(name))
}

fn unaimed(call: &Call, how_to_aim: &'static str) -> Option<Action> {
    let says = |platform: &str| {
        let mut parts = call.arguments().iter().flat_map(|word| word.split(['-', ':', '.', '=']));
        parts.any(|part| part == platform)
    };
    let devices = match call.program() {
        _ if says("macos") || says("browser") || says("web") => return None,
        "scrcpy" => Devices::Emulators,
        _ if says("android") || says("screengrab") => Devices::Emulators,
        "idb" | "fastlane" => Devices::Simulators,
        _ if says("ios") => Devices::Simulators,
        _ => Devices::Both,
    };
    let target = match call.environment.get("ANDROID_SERIAL") {
        Some(serial) if devices == Devices::Emulators => Target::Device(serial),
        _ => Target::Unaimed(devices, how_to_aim),
    };
    Some(Effect::Drive.on(target))
}
