//! A program that still names the device keeps an idle claim from being ended.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use super::helpers::{Chat, pass_minutes};
use crate::support::{Claim, Mac, Running, until};

/// A process that shows this command line.
fn program(mac: &Mac, name: &str, argument: &str) -> Running {
    let mut command = mac.program("/bin/sh");
    let running =
        Running::start(command.arg0(name).args(["-c", "echo up; read line", argument]).stdin(Stdio::piped()));
    until("it runs", || running.stdout().contains("up"));
    running
}

fn long_idle_claim(mac: &Mac, options: &str) -> Claim {
    let chat = Chat::begin(mac, "a");
    let claim = chat.claim(options);
    chat.stop();
    pass_minutes(mac, 20);
    claim
}

fn mac_with_a_simulator() -> Mac {
    let mac = Mac::new();
    mac.add_simulator(&format!("iPhone {}", fastrand::u64(..)), "iOS-18-2");
    mac
}

#[test]
fn a_program_that_names_the_simulator_keeps_it_until_it_exits() {
    let mac = mac_with_a_simulator();
    let claim = long_idle_claim(&mac, "");
    for argument in [format!("id={}", claim.udid.to_lowercase()), format!("name={},OS=18.2", claim.device)] {
        let _test = program(&mac, "xcodebuild", &argument);
        mac.refused("claim", "busy");
    }
    let scan = program(&mac, "fastlane", &format!("{} (18.2)", claim.device));
    mac.refused("claim", "busy");
    scan.kill();
    let test = program(&mac, "flutter", &claim.udid);
    let waiter = mac.enqueue("claim --wait=forever");
    test.kill();
    waiter.finish().ok();
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn a_program_that_was_started_with_the_claims_variables_keeps_it() {
    let mac = mac_with_a_simulator();
    let claim = long_idle_claim(&mac, "");
    let mut command = mac.program("/bin/sh");
    command.env("SIMBROKER_CLAIM_ID", &claim.id).args(["-c", "echo up; read line"]);
    let test = Running::start(command.stdin(Stdio::piped()));
    until("it runs", || test.stdout().contains("up"));
    mac.refused("claim", "busy");
    test.kill();
    mac.claim("");
}

#[test]
fn a_command_that_runs_for_over_an_hour_keeps_the_claim_until_it_exits() {
    let mac = mac_with_a_simulator();
    let chat = Chat::begin(&mac, &format!("session-{}", fastrand::u64(..)));
    let claim = chat.claim("");
    chat.before_command("make test");
    let mut command = chat.in_shell(mac.program("/bin/sh"));
    let make = Running::start(command.args(["-c", "echo up; read line"]).stdin(Stdio::piped()));
    until("it runs", || make.stdout().contains("up"));
    pass_minutes(&mac, 80);
    mac.refused("claim", "busy");
    make.kill();
    mac.claim("");
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn the_simulators_own_processes_and_requests_for_it_do_not_count() {
    let mac = mac_with_a_simulator();
    let claim = long_idle_claim(&mac, "");
    let folder = format!("/Users/me/Library/Developer/CoreSimulator/Devices/{}/data", claim.udid);
    let _bystanders = [
        program(&mac, "launchd_sim", &format!("{folder}/var/run/launchd_bootstrap.plist")),
        program(&mac, &format!("{folder}/Containers/Bundle/App.app/App"), ""),
        program(&mac, "/Applications/Simulator.app/Contents/MacOS/Simulator", &claim.udid),
        program(&mac, "xcodebuild", &format!("name={} Pro", claim.device)),
    ];
    mac.sh(&format!("simbroker claim --device {} | cat; true", claim.udid)).ok();
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn an_emulator_is_kept_by_its_serial_and_not_by_its_own_process() {
    let mac = Mac::with_avds(&[&format!("Pixel_{}", fastrand::u64(..))]);
    let claim = long_idle_claim(&mac, "--class android --boot");
    let logcat = program(&mac, "adb", claim.json["serial"].as_str().unwrap());
    mac.refused("claim --class android", "busy");
    logcat.kill();
    mac.claim("--class android --wait=forever");
    assert_eq!(mac.end_reason(&claim), "idle");
}
