//! A program that is driving a device keeps its claim, whatever would otherwise end it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::json;

use super::helpers::{Chat, is_long_idle, listed, pass_minutes};
use crate::support::{Claim, Client, Mac, Running, assert_has, until};

/// A process that shows this command line. It is no shell, whose environment macOS would hide.
fn program(mac: &Mac, name: &str, arguments: &str) -> Command {
    let mut command = mac.program(mac.home.join("bin/job"));
    command.arg0(name).env("FAKE_LINGERS", "1").args(shlex::split(arguments).unwrap());
    command
}

fn start(command: &mut Command) -> Running {
    let running = Running::start(command.stdin(Stdio::piped()));
    until("it runs", || running.stdout().contains("up"));
    running
}

fn mac_with_a_simulator() -> Mac {
    let (mac, _) = Mac::with_iphones(1);
    mac.config(r#"{"grace_seconds": 0}"#);
    mac
}

fn expire(mac: &Mac) {
    mac.database().execute("UPDATE claims SET deadline = granted, expires_at = created_at", []).unwrap();
}

fn test_on(mac: &Mac, claim: &Claim) -> Running {
    start(&mut program(mac, "xcodebuild", &format!("test -destination id={}", claim.udid.to_lowercase())))
}

/// Checks that `test` is shown to keep the claim, and that a waiter gets the device when it exits.
#[track_caller]
fn assert_kept(mac: &Mac, claim: &Claim, test: Running, reason: &str) {
    let request = format!("claim --device {}", claim.udid);
    assert_has(&mac.refused(&request, "busy"), &["kept by", &format!("(pid {})", test.pid())]);
    assert_eq!(mac.json("gc")["reclaimed"], json!([]));
    assert_eq!(listed(mac, claim)["kept_by"]["pid"], test.pid());
    assert_has(&mac.run("list").ok(), &[&format!("(pid {})", test.pid())]);
    let waiter = mac.enqueue(&format!("{request} --wait=forever --json"));
    test.kill();
    mac.release(&Claim::from(&waiter.finish().json()));
    assert_eq!(mac.end_reason(claim), reason);
}

#[test]
fn a_test_keeps_a_claim_past_its_deadline() {
    let mac = mac_with_a_simulator();
    let claim = mac.claim("");
    let test = test_on(&mac, &claim);
    assert!(listed(&mac, &claim)["kept_by"].is_null(), "it would not have ended");
    expire(&mac);
    let launch = format!("xcrun simctl launch {} app", claim.udid);
    assert_eq!(
        Chat::begin(&mac, "b").before_command(&launch)["hookSpecificOutput"]["permissionDecision"],
        "deny"
    );
    assert_eq!(mac.json("gc --dry-run")["reclaimed"], json!([]));
    assert_eq!(listed(&mac, &claim)["kept_by"]["program"], "xcodebuild");
    assert_kept(&mac, &claim, test, "expired");
}

#[test]
fn a_test_keeps_the_claim_of_a_killed_script_or_server() {
    let mac = mac_with_a_simulator();
    let script = mac.holder();
    let claim = mac.claim(&format!("--pid {}", script.pid()));
    let test = test_on(&mac, &claim);
    script.kill();
    assert_kept(&mac, &claim, test, "holder_died");

    let mut server = Client::connect(mac.command("mcp"));
    let claim = Claim::from(&server.call("claim_simulator", json!({})));
    let test = test_on(&mac, &claim);
    server.close().ok();
    assert_kept(&mac, &claim, test, "holder_died");
}

#[test]
fn a_test_keeps_a_claim_whose_conversation_has_ended() {
    let mac = mac_with_a_simulator();
    let (chat, mut server) = (Chat::begin(&mac, "a"), Client::connect(mac.command("mcp")));
    let claim = chat.claim_through(&mut server, json!({}));
    let test = test_on(&mac, &claim);
    chat.end();
    assert_kept(&mac, &claim, test, "conversation_ended");
}

#[test]
fn a_test_that_is_seen_renews_an_idle_claim() {
    let mac = mac_with_a_simulator();
    let claim = Chat::begin(&mac, "a").claim("");
    let test = test_on(&mac, &claim);
    pass_minutes(&mac, 20);
    mac.refused("claim", "busy");
    test.kill();
    mac.refused("claim", "busy");
    assert!(listed(&mac, &claim)["kept_by"].is_null() && !is_long_idle(&mac, &claim));
}

#[test]
fn gc_stops_no_emulator_under_its_test() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.config(r#"{"grace_seconds": 0}"#);
    let claim = mac.claim("--class android --boot");
    let serial = claim.json["serial"].as_str().unwrap();
    let _logcat = start(&mut program(&mac, "adb", &format!("-s {serial} logcat")));
    let test = start(program(&mac, "gradle", "connectedCheck").env("ANDROID_SERIAL", serial));
    expire(&mac);
    mac.json("gc");
    assert_eq!((mac.end_reason(&claim), mac.consoles().len()), (String::new(), 1));
    test.kill();
    mac.json("gc");
    assert_eq!((mac.end_reason(&claim), mac.consoles().len()), ("expired".to_owned(), 0));
}

#[test]
fn the_serial_of_a_phone_or_any_claim_of_a_request_in_the_environment_keeps_it() {
    let mac = Mac::bare();
    mac.config(r#"{"devices": {"phone": ["R5CT10"]}, "grace_seconds": 0}"#);
    for variable in ["ANDROID_SERIAL", "SIMBROKER_CLAIM_ID_2"] {
        let claim = mac.claim("--class phone");
        let value = if variable == "ANDROID_SERIAL" { &claim.udid } else { &claim.id };
        let test = start(program(&mac, "gradle", "connectedCheck").env(variable, value));
        expire(&mac);
        assert_kept(&mac, &claim, test, "expired");
    }
}

#[test]
fn watchers_names_the_devices_own_processes_and_requests_keep_nothing() {
    let mac = mac_with_a_simulator();
    let udid = mac.simulators().remove(0).udid;
    let _older = start(&mut program(&mac, "xcodebuild", &format!("id={udid}")));
    let began = std::time::Instant::now();
    until("the system can tell their times apart", || began.elapsed().as_millis() > 30);
    let claim = mac.claim("");
    let folder = format!("/Users/me/Library/Developer/CoreSimulator/Devices/{udid}/data");
    let _bystanders = [
        ("launchd_sim", format!("{folder}/var/run/launchd_bootstrap.plist")),
        (&format!("{folder}/Containers/Bundle/App.app/App"), udid.clone()),
        ("/Applications/Simulator.app/Contents/MacOS/Simulator", format!("-CurrentDeviceUDID {udid}")),
        ("DeviceHub", format!("-CurrentDeviceUDID {udid}")),
        ("/usr/bin/simctl", format!("spawn {udid} log stream --level debug")),
        ("xcrun", format!("simctl launch --console-pty {udid} app")),
        ("xcodebuild", format!("test -destination 'name={}'", claim.device)),
    ]
    .map(|(name, arguments)| start(&mut program(&mac, name, &arguments)));
    expire(&mac);
    mac.sh(&format!("simbroker claim --device {udid} | cat; true")).ok();
    assert_eq!(mac.end_reason(&claim), "expired");
}

#[test]
fn a_daemon_is_a_driver_only_by_its_arguments() {
    let mac = mac_with_a_simulator();
    mac.install("bin/tool");
    for (label, is_named) in [("watchman", false), ("agent", true)] {
        let claim = mac.claim("");
        let device = if is_named { &claim.udid } else { "" };
        mac.sh(&format!("SIMBROKER_CLAIM_ID={} tool {label} daemon {device} >/dev/null 2>&1 &", claim.id))
            .ok();
        until("it runs", || !mac.logged(&format!("started {label}")).is_empty());
        expire(&mac);
        mac.json("gc");
        assert_eq!(mac.end_reason(&claim), if is_named { "" } else { "expired" });
    }
}

#[test]
fn after_two_hours_a_driver_keeps_a_claim_only_until_somebody_waits() {
    let mac = mac_with_a_simulator();
    let claim = mac.claim("");
    let mut test = test_on(&mac, &claim);
    mac.database().execute("UPDATE claims SET deadline = granted - 7201000000", []).unwrap();
    mac.refused("claim", "busy");
    mac.claim("--wait");
    assert_has(&mac.refused(&format!("check {}", claim.id), "claim_gone"), &["revoked", "xcodebuild", "2h"]);
    assert!(!test.has_exited());
}

#[test]
#[ignore = "needs Linux and root"]
fn a_request_from_a_sandbox_ends_no_claim_as_idle_and_says_why() {
    let mac = mac_with_a_simulator();
    let claim = Chat::begin(&mac, "a").claim("");
    pass_minutes(&mac, 20);
    let refusal = mac.sh("/usr/bin/unshare --pid --fork --mount-proc simbroker claim --json").error("busy");
    assert_has(&refusal, &["sandbox", "idle for 20m"]);
    mac.claim("");
    assert_eq!(mac.end_reason(&claim), "idle");
}

#[test]
fn a_waiter_is_no_driver_when_simbroker_has_been_installed_under_another_name() {
    let (mut mac, udids) = Mac::with_iphones(1);
    let renamed = mac.home.join("sb");
    std::os::unix::fs::symlink(crate::support::SIMBROKER, &renamed).unwrap();
    mac.use_binary(renamed);
    let holder = mac.holder();
    mac.claim(&format!("--pid {}", holder.pid()));
    let waiters = [(); 2].map(|()| mac.enqueue(&format!("run --device {} -- true", udids[0])));
    drop(holder);
    waiters.into_iter().for_each(|waiter| drop(waiter.finish().ok()));
}
