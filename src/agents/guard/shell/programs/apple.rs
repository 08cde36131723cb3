//! simctl and xcodebuild.

use super::inside::only_reads;
use super::other::destination;
use crate::agents::guard::action::{Action, Devices, Effect, Target};
use crate::agents::guard::shell::call::{Call, UNKNOWN, has_any, is_in, split_options, values_of};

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

pub fn simctl(call: &Call) -> Vec<Action> {
    let (options, command) = split_options(call.arguments(), &[]);
    let Some((verb, rest)) = command.split_first() else { return Vec::new() };
    let (_, operands) = split_options(rest, &["-a", "--arch", "--stdout", "--stderr"]);
    let after_device = operands.get(1..).unwrap_or_default();
    let (effect, devices) = match verb.as_str() {
        // The devices of another set are not those of the pool.
        _ if has_any(options, &["--set"]) => return Vec::new(),
        // The simulators of a runtime go down with it.
        "runtime" if has_any(rest, &["delete"]) && !has_any(rest, &["-n", "--dry-run"]) => {
            return vec![Effect::Stop.on(Target::All(Devices::Simulators))];
        }
        "shutdown" | "erase" | "delete" | "reboot" => (Effect::Stop, operands.len()),
        "pair" | "pbsync" => (Effect::Drive, operands.len()),
        "io" | "location" if has_any(after_device, &["enumerate", "list"]) => return Vec::new(),
        "spawn" if only_reads(after_device) => return Vec::new(),
        "bootstatus" if has_any(rest, &["-b"]) => (Effect::Drive, 1),
        "status_bar" if !has_any(rest, &["list"]) => (Effect::Drive, 1),
        // With no new value, it prints the setting.
        "ui" if operands.len() > 2 => (Effect::Drive, 1),
        verb if is_in(SIMCTL_READING_VERBS, verb) => return Vec::new(),
        _ => (Effect::Drive, 1),
    };
    let target = |word: &String| match word.as_str() {
        "all" => Target::All(Devices::Simulators),
        "booted" => Target::Booted,
        id_or_name => Target::Simulator(id_or_name.to_owned()),
    };
    operands.iter().take(devices).map(|word| effect.on(target(word))).collect()
}

/// Only tests run on a device. A build just reads its destination's platform and architecture.
pub fn xcodebuild(call: &Call) -> Vec<Action> {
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
    let targets = destinations.into_iter().filter_map(destination).chain(is_unaimed.then_some(unaimed));
    targets.map(|target| Effect::Drive.on(target)).collect()
}

/// Whether an argument that is only known at run time could be an option, and not an option's value.
fn has_unknown_options(arguments: &[String]) -> bool {
    let is_free = |at: usize| at == 0 || !arguments[at - 1].starts_with('-');
    arguments.iter().enumerate().any(|(at, word)| word == UNKNOWN && is_free(at))
}
