//! Steps that these tests share.

use crate::support::{Mac, Running, until};

/// With this, `gc` stops every idle device of ours.
pub const EAGER: &str = r#"{"idle_shutdown_seconds": 0.001, "grace_seconds": 0}"#;

/// Starts an emulator as a person would.
pub fn start_by_hand(mac: &Mac, avd: &str, port: u16) -> Running {
    let mut command = mac.program(mac.home.join("Library/Android/sdk/emulator/emulator"));
    let emulator = Running::start(command.args(["-avd", avd, "-port", &port.to_string()]));
    until("it has booted", || mac.file(&format!("boot-completed-{}", emulator.pid())).exists());
    emulator
}

pub fn running_avds(mac: &Mac) -> Vec<String> {
    mac.consoles().into_iter().map(|console| console.avd).collect()
}

pub fn simctl(mac: &Mac, verb: &str, udid: &str) {
    mac.sh(&format!("xcrun simctl {verb} {udid}")).ok();
}

/// Leaves the device running, idle and ours.
pub fn warm_up(mac: &Mac, device: &str) {
    mac.release(&mac.claim(&format!("--boot --device '{device}'")));
}

/// How many calls of the fake tools mention `text`.
pub fn calls(mac: &Mac, text: &str) -> usize {
    mac.logged("call ").iter().filter(|call| call.contains(text)).count()
}

/// Puts a shell script on the PATH.
pub fn install_script(mac: &Mac, name: &str, body: &str) {
    // A shell writes it. A file that this process had open could be inherited, and then be too busy to run.
    let script = shlex::try_quote(&format!("#!/bin/sh\n{body}\n")).unwrap().into_owned();
    mac.sh(&format!("rm -f bin/{name}; printf %s {script} > bin/{name}; chmod +x bin/{name}")).ok();
}
