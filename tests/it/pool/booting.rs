//! A boot ends when the device is usable, and one that is stuck or fails says why.

use serde_json::json;

use super::steps::{calls, running_avds, start_by_hand};
use crate::support::{Mac, assert_has, column, until};

#[test]
fn an_emulator_is_ready_only_when_it_can_take_an_install_and_a_tap() {
    for (step, question) in [("package-service", "pm path android"), ("boot-animation", "init.svc.bootanim")]
    {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.hold(step);
        let mut claimer = mac.spawn("claim --class android --boot --json");
        until("adb is asked twice", || calls(&mac, question) > 1);
        assert!(!claimer.has_exited());
        assert_eq!(mac.device("Pixel")["state"], "booting");
        mac.mend(step);
        assert!(claimer.finish().json()["serial"].is_string());
    }
}

#[test]
fn a_simulator_that_is_down_after_bootstatus_has_failed_to_boot() {
    let (mac, _) = Mac::with_iphones(1);
    mac.set_quirk("down-after-bootstatus");
    assert_has(&mac.refused("claim --boot", "device"), &["can't boot iPhone 1", "Shutdown"]);
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["boot_failed"]);
}

#[test]
fn the_crash_dialog_is_turned_off_where_the_emulator_knows_how() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.set_quirk("crash-to-report");
    mac.release(&mac.claim("--class android --boot"));
    assert_has(&mac.logged("call emulator -avd")[0], &["-crash-report-mode never"]);

    mac.set_quirk("old-emulator");
    assert_has(
        &mac.refused("claim --class android --boot", "device"),
        &["Showing crashdialog to get consent."],
    );
    mac.end_quirk("crash-to-report");
    mac.claim("--class android --boot");
    assert_eq!(calls(&mac, "-crash-report-mode"), 1);
}

#[test]
fn an_unauthorized_emulator_is_reported_and_stopped() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.set_quirk("unauthorized");
    assert_has(&mac.refused("claim --class android --boot", "device"), &["as unauthorized", "--erase"]);
    until("it is stopped", || running_avds(&mac).is_empty());
}

#[test]
fn the_decisive_line_is_quoted_wherever_it_stands() {
    let noise = "INFO         | Tidying up one more thing\n".repeat(40);
    for line in [
        "FATAL | Not enough space to create userdata partition.",
        "ERROR | x86_64 emulation currently requires hardware acceleration!",
        "USER_WARNING | Showing crashdialog to get consent.",
        "PANIC: Missing emulator engine program for 'arm' CPU.",
    ] {
        let mac = Mac::with_avds(&["Pixel"]);
        mac.reply("emulator", 1, format!("{noise}{line}\n{noise}"), "");
        let error = mac.refused("claim --class android --boot", "device");
        assert!(error.contains(line) && !error.contains("Tidying"), "{error}");
    }

    let (mac, _) = Mac::with_iphones(1);
    mac.reply(
        "boot",
        60,
        "",
        &format!("Unable to boot the Simulator.\n{noise}\tlaunchd_sim may have crashed"),
    );
    assert_has(&mac.refused("claim --boot", "device"), &["Unable to boot", "launchd_sim may have crashed"]);
}

#[test]
fn an_emulator_that_hangs_is_asked_once_and_then_left_alone() {
    for keeps_files in [true, false] {
        let mac = Mac::with_avds(&["Hung", "Pixel"]);
        let quirks = if keeps_files { &[][..] } else { &["no-lock-file", "no-discovery-file"] };
        quirks.iter().for_each(|quirk| mac.set_quirk(quirk));
        let _hung = start_by_hand(&mac, "Hung", 5554);
        quirks.iter().for_each(|quirk| mac.end_quirk(quirk));
        mac.hold("adb-Hung");

        let listed = mac.run("devices --json");
        assert_eq!((column(&listed.json()["devices"], "id").len(), listed.stderr.as_str()), (2, ""));
        let asked = calls(&mac, "-s emulator-5554");
        let claim = mac.claim("--device Pixel --boot");
        assert_eq!(mac.device("Pixel")["state"], "booted");
        mac.release(&claim);
        assert_eq!((mac.logged("stopping"), running_avds(&mac)), (vec!["Pixel".into()], vec!["Hung".into()]));
        assert_eq!(calls(&mac, "-s emulator-5554"), asked);
    }
}

#[test]
fn the_configs_arguments_reach_the_emulator_as_they_are() {
    let mac = Mac::with_avds(&["Pixel"]);
    let arguments = json!(["-memory", 4096, "-crash-report-mode", "always", "-prop", "a=$b; c"]);
    mac.config(json!({ "android_emulator_args": arguments }).to_string());
    let claim = mac.claim("--class android --boot --headless");
    let port = claim.json["serial"].as_str().unwrap().trim_start_matches("emulator-");
    let expected = "-no-window -no-audio -no-boot-anim -memory 4096 -crash-report-mode always -prop a=$b; c";
    assert_eq!(mac.logged("call emulator"), [format!("-avd Pixel -port {port} {expected}")]);
}

#[test]
fn the_log_has_each_tool_and_says_whether_the_files_are_trusted() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.install_sdk("Android/Sdk");
    mac.add_avd("Pixel", 35);
    mac.reply("migration", 60, "", "launchd failed to respond");
    let log =
        mac.sh("export SIMBROKER_LOG=debug; simbroker claim --boot; simbroker claim --class android --boot");
    let failure =
        format!("`xcrun simctl bootstatus {} -b` ended (exit status: 60): launchd failed", udids[0]);
    assert_has(
        &log.stderr,
        &[&failure, " ms=", "are trusted", "launching", "\"-avd\", \"Pixel\"", "`adb devices` ended"],
    );
    assert!(!log.stderr.contains("grpc.token"));

    let new = mac.add_simulator("New", "iOS-18-2");
    assert_has(&mac.sh("SIMBROKER_LOG=debug simbroker devices").stderr, &[&format!("{new} is new")]);
}
