//! Listings that are wrong, stale or incomplete, and every place in which devices can be.

use std::fs;

use serde_json::json;

use super::steps::{EAGER, calls, simctl, warm_up};
use crate::support::world::{CREATING, RUNTIME_PREFIX, Simulator};
use crate::support::{Mac, assert_has, column};

fn ids(mac: &Mac, environment: &str) -> Vec<String> {
    column(&mac.sh(&format!("{environment} simbroker devices --json")).json()["devices"], "id")
}

/// Makes an AVD whose files are in another home than the usual one.
fn add_avd_in(mac: &Mac, home: &str, name: &str) {
    mac.add_avd(name, 35);
    mac.sh(&format!("mkdir -p {home}; mv .android/avd/{name}.* {home}")).ok();
}

#[test]
fn a_runtimes_version_has_the_patch_that_its_identifier_lacks() {
    let mac = Mac::new();
    mac.add_runtime("iOS-26-1", "26.1.1");
    let udid = mac.add_simulator("Patched", "iOS-26-1");
    mac.add_simulator("Plain", "iOS-26-0");
    for range in ["26.1.1", "26.1", "26.1.1+", "26.0.1..26.1"] {
        let claim = mac.claim(&format!("--os {range} --boot"));
        assert_eq!(claim.udid, udid, "{range}");
        mac.release(&claim);
    }
    assert_eq!(mac.device(&udid)["version"], "26.1.1");
    mac.refused("claim --os 26.1.2", "no_match");
    mac.config(r#"{"os": "26.1.1", "provision": [{"name": "App", "type": "iPhone 16", "os": "26.1.1"}]}"#);
    mac.json("provision");
    assert_eq!(mac.claim("").device, "App-1");
}

#[test]
fn api_levels_are_read_in_each_form() {
    let mac = Mac::with_avds(&[]);
    fs::create_dir_all(mac.avd_home()).unwrap();
    for (name, target) in
        [("A", "android-36.1"), ("B", "android-34-ext10"), ("C", "Google Inc.:Google APIs:23")]
    {
        fs::write(mac.avd_home().join(format!("{name}.ini")), format!("target={target}\n")).unwrap();
    }
    assert_eq!(column(&mac.json("devices")["devices"], "version"), ["36.1", "34", "23"]);
    assert_eq!(mac.claim("--class android --os 36").udid, "A");
}

#[test]
fn a_previews_api_level_comes_from_its_system_image() {
    let mac = Mac::with_avds(&[]);
    let image = "system-images/android-Baklava/google_apis/arm64-v8a";
    mac.sh(&format!(
        "mkdir -p .android/avd/Next.avd Library/Android/sdk/{image}
         echo target=android-Baklava > .android/avd/Next.ini
         echo image.sysdir.1={image}/ > .android/avd/Next.avd/config.ini
         echo AndroidVersion.ApiLevel=35 > Library/Android/sdk/{image}/source.properties"
    ))
    .ok();
    assert_eq!(mac.claim("--class android --os 35+").udid, "Next");
}

#[test]
fn a_version_is_the_same_with_or_without_its_last_zero() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    mac.add_simulator("iPhone", "iOS-26-0");
    for options in ["--os 26", "--os 26.0", "--os 26.0.0", "--class android --os 35.0"] {
        mac.release(&mac.claim(options));
    }
}

#[test]
fn a_declared_id_that_is_also_a_discovered_device_is_a_config_error() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.install_sdk("Android/Sdk");
    mac.add_avd("Pixel", 35);
    for (class, id) in [("ios", udids[0].as_str()), ("android", "Pixel")] {
        mac.config(json!({ "devices": { "rig": [id], "port": [8082] } }).to_string());
        for command in [&format!("claim --class {class}"), "claim --class rig", "list"] {
            assert_has(&mac.refused(command, "config"), &["config.json", id, "two classes", "rig", class]);
        }
        let doctor = mac.run("doctor");
        assert_eq!((doctor.status, doctor.stdout.matches("two classes").count()), (1, 1), "{doctor:#?}");
        mac.release(&mac.claim("--class port"));
    }
    fs::remove_file(mac.avd_home().join("Pixel.ini")).unwrap();
    assert_eq!(mac.claim("--class rig").udid, "Pixel");
}

#[test]
fn the_log_says_why_a_listing_is_trusted_or_not() {
    let (mac, _) = Mac::with_iphones(1);
    let log = || mac.sh("SIMBROKER_LOG=debug simbroker devices --class ios").stderr;
    assert_has(&log(), &["no listing of ios yet", "`xcrun simctl list -j` ended (exit status: 0)", " ms="]);
    let again = log();
    assert!(
        again.contains("the listing of ios is trusted: its files") && !again.contains("xcrun"),
        "{again}"
    );
    mac.sql("UPDATE listings SET asked_at = asked_at - 600000");
    mac.reply("list", 1, "", "Out of order");
    assert_has(&log(), &["the listing of ios is not trusted: it is over 5m old", "failed", "Out of order"]);
}

#[test]
fn simulators_that_the_json_loses_to_a_twin_runtime_are_found() {
    let mac = Mac::new();
    mac.add_runtime("iOS-26-0", "26.0.1");
    let lost = mac.add_simulator("iPad (A16) (Booted)", "iOS-26-0");
    mac.add_simulator("Unavailable", "iOS-9-0");
    let claim = mac.claim("--os 26.0.1 --boot");
    assert_eq!((&claim.udid, claim.device.as_str()), (&lost, "iPad (A16) (Booted)"));
    mac.release(&claim);
    assert_eq!(ids(&mac, ""), [lost]);
    assert_eq!(calls(&mac, "simctl list"), 2, "the files are trusted all the same");
}

#[test]
fn a_runtime_that_is_twice_a_key_of_the_json_keeps_its_devices() {
    let mac = Mac::new();
    let device = json!([{ "udid": "A", "name": "iPhone", "state": "Shutdown" }]);
    mac.reply("list", 0, format!(r#"{{"devices": {{"iOS 26.0": {device}, "iOS 26.0": []}}}}"#), "");
    assert_eq!(ids(&mac, ""), ["A"]);
}

#[test]
fn a_simulator_that_is_upgraded_shows_its_new_version() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.add_simulator("Other", "iOS-26-0");
    mac.json("devices");
    mac.save(&Simulator {
        runtime: format!("{RUNTIME_PREFIX}iOS-26-0"),
        ..mac.simulator(&udids[0]).unwrap()
    });
    assert_eq!(mac.device(&udids[0])["version"], "26.0");
}

#[test]
fn a_simulator_that_is_stuck_in_creating_slows_no_claim() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.save(&Simulator { state: CREATING, ..mac.simulator(&udids[0]).unwrap() });
    (0..3).for_each(|_| warm_up(&mac, &udids[1]));
    assert_eq!((mac.device(&udids[0])["state"].as_str(), calls(&mac, "simctl list")), (Some("unknown"), 1));
}

#[test]
fn a_boot_is_known_by_the_newer_of_its_two_times() {
    let (mac, udids) = Mac::with_iphones(2);
    udids.iter().for_each(|udid| ["boot", "shutdown"].into_iter().for_each(|verb| simctl(&mac, verb, udid)));
    mac.set_quirk("xcode-27");
    udids.iter().for_each(|udid| warm_up(&mac, udid));
    // A person restarts one, and its lastBootedAt stays as the older Xcode left it.
    ["shutdown", "boot"].into_iter().for_each(|verb| simctl(&mac, verb, &udids[0]));
    mac.config(EAGER);
    assert_eq!(mac.run("gc").ok(), "Stopped iPhone 2\n");
}

#[test]
fn the_listing_cache_is_shared_with_the_first_release() {
    let (mac, _) = Mac::with_iphones(1);
    mac.install_sdk("opt/sdk");
    add_avd_in(&mac, "avds", "Pixel");
    mac.sh("ANDROID_HOME=$HOME/opt/sdk ANDROID_AVD_HOME=$HOME/avds simbroker devices").ok();
    mac.sql(
        "UPDATE listings SET memo = iif(class = 'ios',
             json_object('fingerprint', memo -> 'fingerprint', 'unavailable', memo -> 'unavailable'),
             json_object('root', memo -> 'root', 'avd_home', memo -> 'avd_home'))",
    );
    assert_eq!(mac.sql("SELECT memo -> 'unavailable' FROM listings WHERE class = 'ios'"), ["[]"]);
    // What it wrote of simulators lacks their types, so simctl is asked again.
    assert_eq!((ids(&mac, "").len(), calls(&mac, "simctl list")), (2, 2));
}

#[test]
fn an_empty_avd_home_hides_no_other() {
    for (variable, below) in [
        ("XDG_CONFIG_HOME", ".android/avd"),
        ("ANDROID_USER_HOME", "avd"),
        ("ANDROID_EMULATOR_HOME", "avd"),
        ("ANDROID_SDK_HOME", ".android/avd"),
    ] {
        let mac = Mac::with_avds(&["Pixel"]);
        fs::create_dir_all(mac.home.join("elsewhere").join(below)).unwrap();
        mac.sh(&format!("{variable}=$HOME/elsewhere simbroker claim --class android --boot")).ok();
    }
}

#[test]
fn the_avds_of_avdmanager_and_of_the_emulator_are_all_found() {
    let mac = Mac::with_avds(&["Studio"]);
    add_avd_in(&mac, ".config/.android/avd", "Manager");
    assert_eq!(ids(&mac, "XDG_CONFIG_HOME=$HOME/.config"), ["Manager", "Studio"]);
    assert_eq!(ids(&mac, "ANDROID_HOME=$HOME/Library/Android/sdk"), ["Manager", "Studio"]);
    ["Manager", "Studio"].into_iter().for_each(|avd| warm_up(&mac, avd));

    add_avd_in(&mac, "ci", "Apart");
    assert_eq!(ids(&mac, "ANDROID_AVD_HOME=$HOME/ci XDG_CONFIG_HOME=$HOME/.config"), ["Apart"]);
}

#[test]
fn the_sdk_is_found_on_the_path_and_one_with_an_emulator_comes_first() {
    let mac = Mac::bare();
    mac.install("adb-only/platform-tools/adb");
    mac.install_sdk("brew");
    mac.add_avd("Pixel", 35);
    let script = "export ANDROID_HOME=$HOME/adb-only PATH=$HOME/brew/emulator:$PATH; simbroker doctor";
    assert_has(&mac.sh(script).ok(), &["/brew, AVDs in"]);
    mac.claim("--class android --boot");
}
