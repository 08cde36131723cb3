//! adb, the emulator, avdmanager and Gradle.

use super::inside::script_only_reads;
use super::other;
use crate::agents::guard::action::{Action, Devices, Effect, Target};
use crate::agents::guard::shell::call::{
    Call, SOME_EMULATOR, UNKNOWN, has_any, is_in, split_options, values_of,
};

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

pub fn adb(call: &Call) -> Vec<Action> {
    let (options, command) = split_options(call.arguments(), &["-s", "-t", "-H", "-P", "-L"]);
    let waits = command.iter().take_while(|word| word.starts_with("wait-for-")).count();
    let Some((verb, rest)) = command[waits..].split_first() else { return Vec::new() };
    let is_other_server =
        has_any(options, &["-H", "-L"]) || values_of(options, "-P").any(|port| port != "5037");
    let effect = match verb.as_str() {
        _ if is_other_server => None,
        // Every emulator loses its connection, and whatever test was using it.
        "kill-server" => return vec![Effect::Drive.on(Target::All(Devices::Emulators))],
        "shell" | "exec-out" => {
            let script = match split_options(rest, &[]).1 {
                [] => call.input.clone().unwrap_or_default(),
                words => words.join(" "),
            };
            (!script_only_reads(&script)).then_some(Effect::Drive)
        }
        "emu" if has_any(rest, &["kill"]) => Some(Effect::Stop),
        "emu" => (!rest.iter().take(3).any(|word| is_in(CONSOLE_QUERIES, word))).then_some(Effect::Drive),
        "logcat" => has_any(rest, &["-c", "--clear"]).then_some(Effect::Drive),
        "forward" | "reverse" => (!has_any(rest, &["--list"])).then_some(Effect::Drive),
        // In a shell function such as `phone() { adb -s X "$@"; }`, the serial is enough to go by.
        UNKNOWN => has_any(options, &["-s"]).then_some(Effect::Drive),
        verb => (!is_in(ADB_READING_VERBS, verb) && !verb.starts_with(UNKNOWN)).then_some(Effect::Drive),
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

pub fn emulator(call: &Call) -> Vec<Action> {
    let short = || call.arguments().iter().find_map(|word| word.strip_prefix('@'));
    let name = values_of(call.arguments(), "-avd").next().or_else(short);
    Vec::from_iter(name.map(|name| Effect::Drive.on(Target::Device(name.to_owned()))))
}

/// `create` replaces an AVD of the same name. Its `--device` is a model, and no device.
pub fn avdmanager(call: &Call) -> Vec<Action> {
    let names = values_of(call.arguments(), "-n").chain(values_of(call.arguments(), "--name"));
    names.map(|name| Effect::Stop.on(Target::Device(name.to_owned()))).collect()
}

/// The tasks that use a device use every connected one, unless `ANDROID_SERIAL` names some.
pub fn gradle(call: &Call) -> Vec<Action> {
    let arguments = call.arguments();
    if has_any(arguments, &["-m", "--dry-run"]) {
        return Vec::new();
    }
    let is_run = |at: usize| at == 0 || !is_in("-x --exclude-task --task --tests", &arguments[at - 1]);
    let uses_devices = arguments.iter().enumerate().any(|(at, task)| is_device_task(task) && is_run(at));
    let mut targets = other::targets(arguments);
    if uses_devices && values_of(arguments, "--serial").next().is_none() {
        let how_to_aim = "put `ANDROID_SERIAL=SERIAL` before the command";
        match call.environment.get("ANDROID_SERIAL") {
            Some(serials) => {
                targets.extend(serials.split(',').map(|it| serial_target(Some(it.to_owned()), how_to_aim)));
            }
            None => targets.push(serial_target(None, how_to_aim)),
        }
    }
    targets.into_iter().map(|target| Effect::Drive.on(target)).collect()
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
