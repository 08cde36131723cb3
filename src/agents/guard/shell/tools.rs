//! The command lines of the device tools. A verb that is not listed here drives nothing.

use super::{Call, has_any, split_options, values_of};
use crate::agents::guard::Target;
use crate::model::DeviceId;

pub const NAMES: [&str; 4] = ["simctl", "xcodebuild", "adb", "emulator"];

pub fn targets(call: &Call) -> Vec<Target> {
    let arguments = call.arguments();
    match call.program() {
        _ if arguments.last().is_some_and(|last| last == "--help") => Vec::new(),
        "simctl" => simctl(arguments),
        "xcodebuild" => xcodebuild(arguments),
        "adb" => Vec::from_iter(adb(arguments, call.setting.android_serial.as_deref())),
        "emulator" => Vec::from_iter(emulator(arguments)),
        _ => Vec::new(),
    }
}

/// With `--set` before the verb, the devices are not those of the pool, and no verb is found.
fn simctl(arguments: &[String]) -> Vec<Target> {
    let Some((verb, rest)) = arguments.split_first() else { return Vec::new() };
    let (_, operands) = split_options(rest, &["-a", "--arch"]);
    let after_device = operands.get(1..).unwrap_or_default().join(" ");
    let devices = match verb.as_str() {
        "io" | "location" | "spawn" if is_query(&after_device) => 0,
        "shutdown" | "erase" | "delete" | "pair" | "pbsync" => operands.len(),
        "addmedia" | "boot" | "icloud_sync" | "install" | "install_app_data" | "io" | "keychain"
        | "launch" | "location" | "logverbose" | "notify_post" | "openurl" | "pbcopy" | "privacy"
        | "push" | "rename" | "spawn" | "terminate" | "uninstall" | "upgrade" => 1,
        "bootstatus" if has_any(rest, &["-b"]) => 1,
        "status_bar" if !has_any(rest, &["list"]) => 1,
        // With no new value, it prints the setting.
        "ui" if operands.len() > 2 => 1,
        _ => 0,
    };
    let target = |word: &String| match word.as_str() {
        "all" => Target::AllSimulators,
        "booted" => Target::BootedSimulator,
        id_or_name => Target::Simulator(DeviceId::trusted(id_or_name)),
    };
    operands.iter().take(devices).map(target).collect()
}

/// Whether what is asked of a device, or run in it, only looks.
fn is_query(request: &str) -> bool {
    const QUERIES: &[&str] = &[
        "cat",
        "defaults read",
        "df",
        "enumerate",
        "getprop",
        "list",
        "log show",
        "log stream",
        "ls",
        "pidof",
        "pm list",
        "pm path",
        "ps",
        "settings get",
    ];
    let starts_with = |query: &&str| {
        request.strip_prefix(query).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    // With more than a service's name, dumpsys can change things.
    let is_dump = starts_with(&"dumpsys") && request.split(' ').count() <= 2;
    (is_dump || QUERIES.iter().any(starts_with)) && !request.contains([';', '&', '>'])
}

/// A build only reads its destination's platform and architecture.
fn xcodebuild(arguments: &[String]) -> Vec<Target> {
    let runs_tests = has_any(arguments, &["test", "test-without-building"]);
    values_of(arguments, "-destination").filter(|_| runs_tests).filter_map(destination).collect()
}

fn destination(specifier: &str) -> Option<Target> {
    let value = |wanted: &str| {
        let mut pairs = specifier.split(',').filter_map(|pair| pair.split_once('='));
        pairs.find(|(key, _)| key.trim() == wanted).map(|(_, value)| value.trim())
    };
    if let Some(id) = value("id") {
        return Some(Target::Id(DeviceId::trusted(id)));
    }
    let is_simulator = value("platform").is_none_or(|platform| platform.ends_with("Simulator"));
    let name = DeviceId::trusted(value("name").filter(|_| is_simulator)?);
    let os = value("OS").filter(|os| *os != "latest").map(str::parse).transpose().ok()?;
    Some(Target::Destination { name, os })
}

fn adb(arguments: &[String], android_serial: Option<&str>) -> Option<Target> {
    let (options, command) = split_options(arguments, &["-s", "-t", "-H", "-P", "-L"]);
    let mut command = command.iter().map(String::as_str).skip_while(|word| word.starts_with("wait-for-"));
    let drives = match command.next()? {
        "shell" | "exec-out" => !is_query(&command.collect::<Vec<_>>().join(" ")),
        "logcat" => command.any(|option| option == "-c" || option == "--clear"),
        "forward" | "reverse" => command.next() != Some("--list"),
        "emu"
        | "install"
        | "install-multiple"
        | "install-multi-package"
        | "push"
        | "reboot"
        | "remount"
        | "root"
        | "sync"
        | "tcpip"
        | "uninstall"
        | "unroot"
        | "usb" => true,
        _ => false,
    };
    let is_picked_otherwise = has_any(options, &["-d", "-e", "-t"]);
    let is_other_server = has_any(options, &["-H", "-P", "-L"]);
    let serial = values_of(options, "-s").last().or(android_serial.filter(|_| !is_picked_otherwise))?;
    (drives && !is_other_server).then(|| Target::Id(DeviceId::trusted(serial)))
}

fn emulator(arguments: &[String]) -> Option<Target> {
    let short = || arguments.iter().find_map(|word| word.strip_prefix('@'));
    values_of(arguments, "-avd").next().or_else(short).map(|name| Target::Avd(DeviceId::trusted(name)))
}
