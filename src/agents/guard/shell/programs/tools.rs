//! The tools that drive devices: Apple's, Android's, and the frameworks that pick a device themselves.

use super::{destination, targets, unknown_program};
use crate::agents::guard::action::{DeviceAction, DeviceEffect, Devices, Target, is_id, takes_device};
use crate::agents::guard::shell::call::{
    Environment, SOME_EMULATOR, ShellCall, UNKNOWN, has_any, is_in, operands, program_name, split_options,
    values_of,
};
use crate::agents::guard::shell::{CopyBudget, script};

/// simctl's verbs that change no existing device. Any other, such as one that a later Xcode adds, drives it.
const SIMCTL_READING_VERBS: &str = "\
    appinfo bootstatus clone create diagnose get_app_container getenv help list listapps pbpaste runtime \
    status_bar ui";
/// xcodebuild's options whose value may well be the word `test`.
const NAMING_OPTIONS: &str = "-configuration -derivedDataPath -resultBundlePath -scheme -target -testPlan";
const XCODEBUILD_QUERIES: &[&str] = &[
    "-dry-run",
    "-help",
    "-list",
    "-showBuildSettings",
    "-showBuildSettingsForIndex",
    "-showTestPlans",
    "-showdestinations",
    "-showsdks",
    "-usage",
    "-version",
];

pub fn simctl(call: &ShellCall) -> Vec<DeviceAction> {
    let (options, command) = split_options(call.arguments(), &["--set"]);
    let Some((verb, rest)) = command.split_first() else { return Vec::new() };
    let (_, operands) = split_options(rest, &["-a", "--arch", "--stdout", "--stderr"]);
    let after_device = operands.get(1..).unwrap_or_default();
    let (effect, devices) = match verb.as_str() {
        // The devices of another set are not those of the pool.
        _ if values_of(options, "--set").any(|set| !crate::aim::is_default_set(set)) => return Vec::new(),
        // The simulators of a runtime go down with it.
        "runtime" if has_any(rest, &["delete"]) && !has_any(rest, &["-n", "--dry-run"]) => {
            return vec![DeviceEffect::Wipe.on(Target::All(Devices::Simulators))];
        }
        "shutdown" | "reboot" => (DeviceEffect::Stop, operands.len()),
        "erase" | "delete" => (DeviceEffect::Wipe, operands.len()),
        "pair" | "pbsync" => (DeviceEffect::Drive, operands.len()),
        "io" | "location" if has_any(after_device, &["enumerate", "list"]) => return Vec::new(),
        "spawn" if only_reads(after_device) => return Vec::new(),
        "bootstatus" if has_any(rest, &["-b"]) => (DeviceEffect::Drive, 1),
        "status_bar" if !has_any(rest, &["list"]) => (DeviceEffect::Drive, 1),
        // With no new value, it prints the setting.
        "ui" if operands.len() > 2 => (DeviceEffect::Drive, 1),
        verb if is_in(SIMCTL_READING_VERBS, verb) => return Vec::new(),
        _ => (DeviceEffect::Drive, 1),
    };
    let target = |word: &String| match word.as_str() {
        "all" => Target::All(Devices::Simulators),
        "booted" => Target::Booted,
        id_or_name => Target::Simulator(id_or_name.to_owned()),
    };
    operands.iter().take(devices).map(|word| effect.on(target(word)).by_path()).collect()
}

/// Only tests run on a device. A build just reads its destination's platform and architecture.
pub fn xcodebuild(call: &ShellCall) -> Vec<DeviceAction> {
    let arguments = call.arguments();
    let is_action = |at: usize| at == 0 || !is_in(NAMING_OPTIONS, &arguments[at - 1]);
    let is_test = |(at, word): (usize, &String)| is_in("test test-without-building", word) && is_action(at);
    if !arguments.iter().enumerate().any(is_test) || has_any(arguments, XCODEBUILD_QUERIES) {
        return Vec::new();
    }
    let destinations = Vec::from_iter(values_of(arguments, "-destination"));
    let is_vague = |specifier: &&str| specifier.starts_with("platform=") && specifier.ends_with(" Simulator");
    let is_unaimed = if destinations.is_empty() {
        !has_any(arguments, &["macosx", "iphoneos"]) && !has_unknown_options(arguments)
    } else {
        destinations.iter().any(is_vague)
    };
    let unaimed = Target::Unaimed(Devices::Simulators, "add `-destination id=UDID`");
    let targets = destinations.iter().copied().filter_map(destination).chain(is_unaimed.then_some(unaimed));
    let actions = targets.map(|target| DeviceEffect::Drive.on(target));
    // A stand-in adds no destination.
    actions.map(|action| if destinations.is_empty() { action } else { action.by_path() }).collect()
}

/// Whether an argument that is only known at run time could be an option, and not an option's value.
fn has_unknown_options(arguments: &[String]) -> bool {
    let is_free = |at: usize| at == 0 || !arguments[at - 1].starts_with('-');
    arguments.iter().enumerate().any(|(at, word)| word == UNKNOWN && is_free(at))
}

/// adb's verbs that change no device. Any other drives it.
const ADB_READING_VERBS: &str = "\
    bugreport connect devices disconnect features get-devpath get-serialno get-state help host-features jdwp \
    keygen ls mdns pair pull server-status start-server track-devices version";
/// One of these is in each console command that only reads, such as `avd name` or `avd snapshot list`.
const CONSOLE_QUERIES: &str = "discoverypath display get help id list name path ping status";
/// The usual names of an Android build type, which is the last word of a task such as `installFreeBeta`.
const BUILD_TYPES: &str = "\
    Alpha Benchmark Beta Canary Debug Dev Dogfood Internal Nightly Preview Prod Production QA Qa Release \
    Staging UAT Uat";

pub fn adb(call: &ShellCall) -> Vec<DeviceAction> {
    let (options, command) = split_options(call.arguments(), &["-s", "-t", "-H", "-P", "-L"]);
    let waits = command.iter().take_while(|word| word.starts_with("wait-for-")).count();
    let Some((verb, rest)) = command[waits..].split_first() else { return Vec::new() };
    let is_other_server =
        has_any(options, &["-H", "-L"]) || values_of(options, "-P").any(|port| port != "5037");
    let effect = match verb.as_str() {
        _ if is_other_server => None,
        // Every emulator loses its connection, and whatever test was using it.
        "kill-server" => return vec![DeviceEffect::Drive.on(Target::All(Devices::Emulators))],
        "shell" | "exec-out" => {
            let script = match split_options(rest, &[]).1 {
                [] => call.input.clone().unwrap_or_default(),
                words => words.join(" "),
            };
            (!script_only_reads(&script)).then_some(DeviceEffect::Drive)
        }
        "emu" if has_any(rest, &["kill"]) => Some(DeviceEffect::Stop),
        "emu" => {
            (!rest.iter().take(3).any(|word| is_in(CONSOLE_QUERIES, word))).then_some(DeviceEffect::Drive)
        }
        "logcat" => has_any(rest, &["-c", "--clear"]).then_some(DeviceEffect::Drive),
        "forward" | "reverse" => (!has_any(rest, &["--list"])).then_some(DeviceEffect::Drive),
        // In a shell function such as `phone() { adb -s X "$@"; }`, the serial is enough to go by.
        UNKNOWN => has_any(options, &["-s"]).then_some(DeviceEffect::Drive),
        verb => {
            (!is_in(ADB_READING_VERBS, verb) && !verb.starts_with(UNKNOWN)).then_some(DeviceEffect::Drive)
        }
    };
    let joined = || options.iter().find_map(|option| option.strip_prefix("-s").filter(|it| !it.is_empty()));
    let serial = match values_of(options, "-s").last().or_else(joined) {
        Some(serial) => Some(serial.to_owned()),
        // A phone on USB, or a transport that only adb can put a name to.
        None if has_any(options, &["-d", "-t"]) => return Vec::new(),
        None if has_any(options, &["-e"]) => None,
        None => call.environment.get("ANDROID_SERIAL"),
    };
    Vec::from_iter(effect.map(|effect| effect.on(serial_target(serial, "add `-s SERIAL` after `adb`"))))
}

fn serial_target(serial: Option<String>, how_to_aim: &'static str) -> Target {
    match serial {
        Some(serial) if serial != SOME_EMULATOR => Target::Device(serial),
        _ => Target::Unaimed(Devices::Emulators, how_to_aim),
    }
}

pub fn emulator(call: &ShellCall) -> Vec<DeviceAction> {
    let short = || call.arguments().iter().find_map(|word| word.strip_prefix('@'));
    let name = values_of(call.arguments(), "-avd").next().or_else(short);
    Vec::from_iter(name.map(|name| DeviceEffect::Drive.on(Target::Device(name.to_owned()))))
}

/// `create` replaces an AVD of the same name. Its `--device` is a model, and no device.
pub fn avdmanager(call: &ShellCall) -> Vec<DeviceAction> {
    let names = values_of(call.arguments(), "-n").chain(values_of(call.arguments(), "--name"));
    names.map(|name| DeviceEffect::Wipe.on(Target::Device(name.to_owned()))).collect()
}

/// Google's `android`. With no device it takes the only one that is connected, whoever holds that.
pub fn android(call: &ShellCall) -> Vec<DeviceAction> {
    let words = Vec::from_iter(operands(split_options(call.arguments(), &["--sdk"]).1));
    let (effect, name, how_to_aim) = match words[..] {
        ["emulator", verb @ ("start" | "stop" | "remove" | "delete"), ..] => {
            let effect = match verb {
                "start" => DeviceEffect::Drive,
                "stop" => DeviceEffect::Stop,
                _ => DeviceEffect::Wipe,
            };
            (effect, words.get(2).copied(), "name it, as in `android emulator stop SERIAL`")
        }
        ["run" | "install" | "layout", ..] | ["screen", "capture", ..] => {
            let how_to_aim = "add `--device=SERIAL`, or use `adb -s SERIAL` where that is not taken";
            (DeviceEffect::Drive, values_of(call.arguments(), "--device").next(), how_to_aim)
        }
        _ => return Vec::new(),
    };
    vec![effect.on(serial_target(name.map(str::to_owned), how_to_aim))]
}

/// The tasks that use a device use every connected one, unless `ANDROID_SERIAL` names some.
pub fn gradle(call: &ShellCall) -> Vec<DeviceAction> {
    let arguments = call.arguments();
    if has_any(arguments, &["-m", "--dry-run"]) {
        return Vec::new();
    }
    let is_run = |at: usize| at == 0 || !is_in("-x --exclude-task --task --tests", &arguments[at - 1]);
    let uses_devices = arguments.iter().enumerate().any(|(at, task)| is_device_task(task) && is_run(at));
    let mut targets = targets(arguments);
    if uses_devices && values_of(arguments, "--serial").next().is_none() {
        let how_to_aim = "put `ANDROID_SERIAL=SERIAL` before the command";
        match call.environment.get("ANDROID_SERIAL") {
            Some(serials) => {
                targets.extend(serials.split(',').map(|it| serial_target(Some(it.to_owned()), how_to_aim)));
            }
            None => targets.push(serial_target(None, how_to_aim)),
        }
    }
    targets.into_iter().map(|target| DeviceEffect::Drive.on(target)).collect()
}

fn is_device_task(path: &str) -> bool {
    let task = path.rsplit(':').next().unwrap_or(path);
    task.starts_with("connected")
        || task.starts_with("uninstall")
        || task.strip_prefix("install").is_some_and(is_variant)
        || is_in("cAT cC cDAT deviceCheck", task)
}

/// Other plugins have such tasks as `installDist`, so a build type with an unusual name has to pass.
fn is_variant(name: &str) -> bool {
    let has_build_type = BUILD_TYPES.split(' ').any(|build_type| name.ends_with(build_type));
    has_build_type || name.ends_with("AndroidTest")
}

const READERS: &str = "\
    [ [[ awk cat cd cut df du echo egrep exit false file free getenforce getprop grep head id ls lsof md5sum \
    netstat nproc pgrep pidof printenv printf ps pwd sha256sum sleep sort stat tail test top tr true uname uniq \
    uptime wc which whoami";
/// The subcommands with which other programs only read.
const READING_VERBS: &str = "\
    dump get get-config get-current-user getenv has-feature list path print query read read-type \
    resolve-activity show stream";
/// The arguments with which dumpsys changes things.
const DUMPSYS_CHANGES: &[&str] = &[
    "--reset",
    "disable",
    "enable",
    "force-idle",
    "force-inactive",
    "reset",
    "set",
    "step",
    "unforce",
    "unplug",
    "whitelist",
];

/// Whether every command of a device's shell only reads. An empty text starts an interactive shell.
fn script_only_reads(text: &str) -> bool {
    let mut budget = CopyBudget::for_text(text, 0);
    let mut scripts = vec![text.to_owned()];
    while let Some(text) = scripts.pop() {
        budget.spend(text.len());
        let calls = script::calls(&text, Environment::default(), &mut budget);
        if calls.is_empty() || budget.is_spent() {
            return false;
        }
        for call in calls {
            match call.arguments() {
                _ if call.output_file.is_some() => return false,
                [option, script, ..] if call.program() == "sh" && option == "-c" => {
                    scripts.push(script.clone())
                }
                _ if only_reads(&call.words) => {}
                _ => return false,
            }
        }
    }
    true
}

pub fn only_reads(command: &[String]) -> bool {
    let wrapper_words = match command.first().map(String::as_str) {
        Some("run-as" | "timeout") => 2,
        Some("toybox") => 1,
        _ => 0,
    };
    let command = command.get(wrapper_words..).unwrap_or_default();
    let Some((program, arguments)) = command.split_first() else { return false };
    let verb_at = |at: usize| arguments.get(at).is_some_and(|verb| is_in(READING_VERBS, verb));
    match program_name(program) {
        "dumpsys" => !has_any(arguments, DUMPSYS_CHANGES),
        "logcat" => !has_any(arguments, &["-c", "--clear"]),
        "find" => !has_any(arguments, &["-delete", "-exec"]),
        "sed" => !has_any(arguments, &["-i"]),
        // With a value, these set it.
        "wm" => arguments.len() == 1 && has_any(arguments, &["size", "density"]),
        "env" | "ifconfig" | "mount" => arguments.is_empty(),
        "ip" => !has_any(arguments, &["add", "change", "del", "delete", "flush", "replace", "set"]),
        "date" => arguments.iter().all(|word| word.starts_with('+')),
        "am" | "cmd" => verb_at(0) || verb_at(1),
        "appops" | "content" | "defaults" | "ime" | "launchctl" | "log" | "pm" | "service" | "settings" => {
            verb_at(0)
        }
        program => is_in(READERS, program),
    }
}

/// A tool, the subcommands with which it uses a device, and how to tell it which simulator and which emulator.
const TOOLS: [(&str, &str, &str, &str); 16] = [
    ("agent-device", "boot open", "add `--udid UDID`", "add `--serial SERIAL`"),
    ("cap", "run", "add `--target UDID`", "add `--target SERIAL`"),
    ("cordova", "run emulate", "add `--target=UDID`", "add `--target=SERIAL`"),
    (
        "detox",
        "test",
        "run it under `simbroker run`, with `device: {id: process.env.SIMBROKER_UDID}` in its configuration",
        "run it under `simbroker run --class android`, with `device: {adbName: process.env.ANDROID_SERIAL}` in its configuration",
    ),
    (
        "expo",
        "run run:ios run:android --ios --android -i -a",
        "use `expo run:ios --device UDID`",
        "use `expo run:android --device AVD_NAME`, since it ignores ANDROID_SERIAL",
    ),
    (
        "fastlane",
        "scan run_tests screengrab capture_android_screenshots",
        "add `--device NAME`",
        "add `--specific_device SERIAL`",
    ),
    ("flutter", "run install drive attach screenshot", "add `-d UDID`", "add `-d SERIAL`"),
    ("idb", "install uninstall launch terminate open screenshot record ui xctest", "add `--udid UDID`", ""),
    ("ionic", "run emulate", "add `--target UDID`", "add `--target SERIAL`"),
    ("maestro", "test record studio hierarchy", "add `--device UDID`", "add `--device SERIAL`"),
    ("nativescript", "run debug deploy test", "add `--device UDID`", "add `--device SERIAL`"),
    ("ns", "run debug deploy test", "add `--device UDID`", "add `--device SERIAL`"),
    ("patrol", "test develop", "add `-d UDID`", "add `-d SERIAL`"),
    (
        "react-native",
        "run-ios run-android",
        "add `--udid UDID`",
        "add `--device SERIAL`, since it ignores ANDROID_SERIAL",
    ),
    ("scrcpy", "", "", "add `-s SERIAL`"),
    ("tuist", "test run", "run it under `simbroker run`", ""),
];
/// They find their simulators through the `xcrun` on the PATH.
const USE_PATH: &str = "expo fastlane flutter maestro react-native npm yarn pnpm bun";
/// With one of these, a tool only describes or prepares what its subcommand would do.
const ASIDES: &[&str] = &["--list", "--list-devices", "--version", "-h", "action", "help", "init", "update"];
/// They take the device from the variables that `run` sets, or from a file of the project that can read them.
const CONFIGURED: &str = "detox fastlane tuist";

/// The names of the one action of fastlane's that is for Android. It ignores `ANDROID_SERIAL`.
const SCREENGRAB: &[&str] = &["screengrab", "capture_android_screenshots"];

pub fn is_known(program: &str) -> bool {
    TOOLS.iter().any(|(name, ..)| *name == program)
}

pub fn framework(call: &ShellCall) -> Vec<DeviceAction> {
    let mut actions = unknown_program(call);
    let Some((tool, verbs, for_ios, for_android)) = TOOLS.iter().find(|(name, ..)| *name == call.program())
    else {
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
    let is_configured =
        is_in(CONFIGURED, tool) && call.environment.claimed.is_some() && !has_any(arguments, SCREENGRAB);
    if uses_device && !is_configured && !is_aimed(call) {
        actions.extend(unaimed(call, for_ios, for_android));
    }
    if uses_device && *tool == "flutter" {
        let ids = values_of(arguments, "-d").chain(values_of(arguments, "--device-id"));
        actions.extend(ids.map(|id| match id {
            "all" => DeviceEffect::Drive.on(Target::All(Devices::Both)),
            start => DeviceEffect::Drive.on(Target::Prefix(start.to_owned())),
        }));
    }
    let mut actions = with_route(call, actions);
    actions.extend(takes_all_down(call).map(|effect| effect.on(Target::All(Devices::Simulators))));
    actions
}

fn with_route(call: &ShellCall, actions: Vec<DeviceAction>) -> Vec<DeviceAction> {
    if is_in(USE_PATH, call.program()) {
        actions.into_iter().map(DeviceAction::by_path).collect()
    } else {
        actions
    }
}

/// Some of fastlane's actions quit Simulator or reset every simulator, whichever one they are given.
fn takes_all_down(call: &ShellCall) -> Option<DeviceEffect> {
    let arguments = Some(call.arguments()).filter(|_| call.program() == "fastlane")?;
    let is_on = |option: &str| {
        let after_colon = arguments.iter().filter_map(|word| word.strip_prefix(option)?.strip_prefix(':'));
        let (flag, variable) =
            (format!("--{option}"), call.environment.get(&format!("SCAN_{}", option.to_uppercase())));
        let mut values = values_of(arguments, &flag).chain(after_colon).chain(variable.as_deref());
        values.any(|value| !is_in("false no 0", value)) || arguments.last() == Some(&flag)
    };
    if has_any(arguments, &["reset_simulator_contents", "reset_simulators"]) {
        return Some(DeviceEffect::Wipe);
    }
    let is_snapshot = has_any(arguments, &["snapshot", "capture_screenshots", "capture_ios_screenshots"]);
    (is_snapshot || is_on("force_quit_simulator")).then_some(DeviceEffect::Stop)
}

/// `npm run ios` and `yarn android`, which the templates of React Native and Expo define.
pub fn package_script(call: &ShellCall) -> Vec<DeviceAction> {
    let script = operands(call.arguments()).find(|word| *word != "run");
    let starts_app = is_in("npm yarn pnpm bun", call.program()) && matches!(script, Some("ios" | "android"));
    if starts_app && !is_aimed(call) {
        let for_ios = "pass it on, as in `npm run ios -- --udid UDID`";
        return with_route(
            call,
            unaimed(call, for_ios, "pass it on, as in `npm run android -- --device SERIAL`"),
        );
    }
    Vec::new()
}

fn runs_integration_test(arguments: &[String]) -> bool {
    has_any(arguments, &["test"]) && operands(arguments).any(|path| path.contains("integration_test"))
}

/// Whether it is told a device, or may be by an argument that is only known at run time.
fn is_aimed(call: &ShellCall) -> bool {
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

fn unaimed(call: &ShellCall, for_ios: &'static str, for_android: &'static str) -> Vec<DeviceAction> {
    let says = |platform: &str| {
        let mut parts = call.arguments().iter().flat_map(|word| word.split(['-', ':', '.', '=']));
        parts.any(|part| part == platform)
    };
    let devices = match call.program() {
        _ if says("macos") || says("browser") || says("web") => return Vec::new(),
        "scrcpy" => Devices::Emulators,
        "expo" if has_any(call.arguments(), &["-a"]) && !has_any(call.arguments(), &["-i"]) => {
            Devices::Emulators
        }
        "expo" if has_any(call.arguments(), &["-i"]) && !has_any(call.arguments(), &["-a"]) => {
            Devices::Simulators
        }
        _ if says("android") || has_any(call.arguments(), SCREENGRAB) => Devices::Emulators,
        "idb" | "fastlane" | "tuist" => Devices::Simulators,
        _ if says("ios") => Devices::Simulators,
        _ => Devices::Both,
    };
    // The others look at every emulator, whatever the variable says.
    let serial = call.environment.get("ANDROID_SERIAL").filter(|_| call.program() == "scrcpy");
    let simulator = (devices != Devices::Emulators).then_some(Target::Unaimed(Devices::Simulators, for_ios));
    let emulator = (devices != Devices::Simulators).then(|| serial_target(serial, for_android));
    simulator.into_iter().chain(emulator).map(|target| DeviceEffect::Drive.on(target)).collect()
}
