//! Commands that reach devices through the machine: its processes, its services and its files.

use crate::agents::guard::action;
use crate::agents::guard::action::{DeviceAction, DeviceEffect, Devices, Target};
use crate::agents::guard::shell::call::{PIDS_OF, ShellCall, has_any, is_in, operands, split_options};

/// The command lines of the processes that every device of a kind depends on, in lower case.
const SHARED_PROCESSES: [(&str, Devices, DeviceEffect); 12] = [
    ("xcode.app/contents/developer/applications/simulator.app/contents/macos/simulator", SIMULATORS, STOP),
    ("coresimulator.framework/com.apple.coresimulator.coresimulatorservice", SIMULATORS, STOP),
    ("devicehub", SIMULATORS, STOP),
    ("ios simulator", SIMULATORS, STOP),
    ("launchd_sim", SIMULATORS, STOP),
    ("springboard", SIMULATORS, DeviceEffect::Drive),
    ("backboardd", SIMULATORS, DeviceEffect::Drive),
    ("sdk/emulator/qemu/darwin-aarch64/qemu-system-aarch64-headless -avd", EMULATORS, STOP),
    ("sdk/emulator/qemu/darwin-x86_64/qemu-system-x86_64-headless -avd", EMULATORS, STOP),
    ("sdk/emulator/emulator -avd", EMULATORS, STOP),
    ("adb -l tcp:5037 fork-server server", EMULATORS, DeviceEffect::Drive),
    ("platform-tools/adb", EMULATORS, DeviceEffect::Drive),
];
const SIMULATORS: Devices = Devices::Simulators;
const EMULATORS: Devices = Devices::Emulators;
const STOP: DeviceEffect = DeviceEffect::Stop;

pub fn kill(call: &ShellCall) -> Vec<DeviceAction> {
    let (options, names) = split_options(call.arguments(), &["-u", "-U", "-P", "-g", "-t"]);
    if has_any(options, &["-0", "-l"]) {
        return Vec::new();
    }
    let is_whole_name = call.program() == "killall" && !has_any(options, &["-m", "-r"]);
    let mut actions = Vec::new();
    for name in names {
        let pattern = if call.program() == "kill" { name.strip_prefix(PIDS_OF) } else { Some(name.as_str()) };
        for alternative in pattern.into_iter().flat_map(|pattern| pattern.split('|')) {
            actions.extend(killed_by(alternative, is_whole_name));
        }
    }
    actions
}

/// killall takes a program's whole name, and pkill any part of it.
fn killed_by(pattern: &str, is_whole_name: bool) -> Vec<DeviceAction> {
    let pattern =
        pattern.trim_matches(['^', '$', '(', ')']).replace('\\', "").replace("Device Hub", "DeviceHub");
    let pieces = Vec::from_iter(
        pattern.split(".*").map(|piece| piece.trim_matches('*')).filter(|piece| !piece.is_empty()),
    );
    let matches = |line: &str| {
        if is_whole_name {
            let program = line.split(" -").next().and_then(|path| path.rsplit('/').next()).unwrap_or(line);
            let name = pattern.to_lowercase();
            let short = program.trim_end_matches("-headless").rsplit('.').next();
            return name == program || Some(name.as_str()) == short;
        }
        // `Xcode` is in the Simulator's path too, but whoever writes it means the IDE.
        let is_telling = pieces.concat().len() > 2 && !pattern.eq_ignore_ascii_case("xcode");
        is_telling && pattern != "server" && pieces.iter().all(|piece| line.contains(&piece.to_lowercase()))
    };
    let shared = SHARED_PROCESSES.iter().filter(|(line, ..)| matches(line));
    let mut actions = Vec::from_iter(shared.map(|(_, devices, effect)| effect.on(Target::All(*devices))));
    // One device's own processes have its id on their command lines.
    let mut key = "";
    for word in pieces.iter().flat_map(|piece| piece.split([' ', '/', '@'])) {
        actions.extend(action::target(key, word).map(|target| STOP.on(target)));
        key = word;
    }
    actions
}

pub fn launchctl(call: &ShellCall) -> Vec<DeviceAction> {
    let stops = has_any(call.arguments(), &["bootout", "kickstart", "kill", "remove", "stop", "unload"]);
    let is_of_simulators = call.arguments().iter().any(|word| word.contains("CoreSimulator"));
    Vec::from_iter((stops && is_of_simulators).then(|| STOP.on(Target::All(SIMULATORS))))
}

pub fn osascript(call: &ShellCall) -> Vec<DeviceAction> {
    let script =
        Vec::from_iter(call.arguments().iter().chain(&call.input).map(|it| it.to_lowercase())).join("\n");
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| script.contains(phrase));
    let is_to_simulator =
        says(&["\"simulator\"", "'simulator'", "simulator.app", "com.apple.iphonesimulator"]);
    let is_to_simulator = is_to_simulator || says(&["device hub", "devicehub", "com.apple.dt.devices"]);
    if says(&["display notification", "display dialog", "display alert"]) && !says(&["tell "]) {
        Vec::new()
    } else if is_to_simulator && says(&["quit"]) {
        vec![STOP.on(Target::All(SIMULATORS))]
    } else if is_to_simulator && says(&["keystroke", "key code", "click"]) {
        let how_to_aim =
            "keys and clicks go to whichever window is in front, so use a tool that takes a UDID";
        vec![DeviceEffect::Drive.on(Target::Unaimed(SIMULATORS, how_to_aim))]
    } else if says(&["\"system events\"", "\"finder\""])
        && says(&["to restart", "to shut down", "to log out"])
    {
        vec![STOP.on(Target::All(Devices::Both))]
    } else {
        Vec::new()
    }
}

pub fn reboot(_: &ShellCall) -> Vec<DeviceAction> {
    vec![STOP.on(Target::All(Devices::Both))]
}

/// Removing or overwriting what is in a device's own folder.
pub fn change_files(call: &ShellCall) -> Vec<DeviceAction> {
    let paths = Vec::from_iter(operands(call.arguments()));
    match (call.program(), paths.last()) {
        ("cp" | "rsync", Some(to)) => {
            let one_device = owner_of(to).filter(|target| !matches!(target, Target::All(_)));
            Vec::from_iter(one_device.map(|target| DeviceEffect::Drive.on(target)))
        }
        _ => paths.into_iter().filter_map(owner_of).map(|target| DeviceEffect::Wipe.on(target)).collect(),
    }
}

/// Writing into a device's own folder with `>`, or with a program that otherwise only reads.
pub fn write_files(call: &ShellCall) -> Vec<DeviceAction> {
    let changes_operands = changes_operands(call);
    let paths = operands(call.arguments()).filter(|_| changes_operands).chain(call.output_file.as_deref());
    paths.filter_map(owner_of).map(|target| DeviceEffect::Drive.on(target)).collect()
}

fn changes_operands(call: &ShellCall) -> bool {
    let arguments = call.arguments();
    let begins_with_any = |verbs: &str| {
        let mut statements = arguments.iter().chain(&call.input).flat_map(|text| text.split([';', '\n']));
        statements
            .any(|it| it.split_whitespace().next().is_some_and(|verb| is_in(verbs, &verb.to_lowercase())))
    };
    match call.program() {
        "tee" => true,
        "find" => has_any(arguments, &["-delete"]),
        "sed" | "gsed" => arguments.iter().any(|word| word.starts_with("-i") || word == "--in-place"),
        "defaults" => has_any(arguments, &["delete", "import", "rename", "write"]),
        "plutil" => has_any(arguments, &["-insert", "-remove", "-replace"]),
        "PlistBuddy" => begins_with_any("add clear copy delete import merge set"),
        "sqlite3" => begins_with_any(".import .restore alter create delete drop insert replace update"),
        _ => false,
    }
}

/// The devices whose files are at `path`.
fn owner_of(path: &str) -> Option<Target> {
    let below = |folder: &str| {
        let (_, rest) = path.split_once(folder)?;
        let is_whole_name = rest.is_empty() || rest.starts_with('/');
        is_whole_name.then(|| rest.split('/').find(|name| !name.is_empty()).unwrap_or("*"))
    };
    if let Some(name) = below("Developer/CoreSimulator/Devices") {
        return Some(match name {
            "*" => Target::All(SIMULATORS),
            "booted" => Target::Booted,
            id => Target::Simulator(id.to_owned()),
        });
    }
    if let Some(name) = below(".android/avd") {
        let avd = name.trim_end_matches(".avd").trim_end_matches(".ini").trim_end_matches(".*");
        return Some(if avd == "*" { Target::All(EMULATORS) } else { Target::Device(avd.to_owned()) });
    }
    (below("Developer/CoreSimulator") == Some("*")).then_some(Target::All(SIMULATORS))
}
