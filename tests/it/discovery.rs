//! Finding simulators, from whatever simctl prints and from the files on disk.

use serde_json::{Value, json};

use crate::support::world::{BOOTED, Simulator};
use crate::support::{Mac, Running, assert_has, column, until};

fn replaying(output: impl Into<Vec<u8>>) -> Mac {
    let mac = Mac::new();
    mac.reply("list", 0, output, "");
    mac
}

fn listing(runtime: &str, devices: Value) -> String {
    format!("{:#}", json!({ "devices": { runtime: devices } }))
}

fn one_iphone(name: &str, state: &str) -> String {
    listing("iOS 18.2", json!([{ "udid": "A", "name": name, "state": state }]))
}

fn listings(mac: &Mac) -> usize {
    mac.logged("call xcrun simctl list").len()
}

#[test]
fn every_era_of_availability_is_read_through_any_noise() {
    let device = |udid: &str, mut fields: Value| {
        (fields["udid"], fields["name"], fields["state"]) = (udid.into(), udid.into(), "Shutdown".into());
        fields
    };
    let devices = json!([
        device("yes1", json!({ "availability": "(available)" })),
        device("yes2", json!({ "isAvailable": "YES", "availabilityError": "" })),
        device(
            "yes3",
            json!({ "isAvailable": true, "availability": "(available)", "dataPathSize": 1_u64 << 40 })
        ),
        device("yes4", json!({})),
        device("no1", json!({ "availability": " (unavailable, runtime profile not found)" })),
        device("no2", json!({ "isAvailable": "NO" })),
        device("no3", json!({ "isAvailable": false, "availabilityError": "runtime profile not found" })),
    ]);
    let mut output = b"Install Started\n1%....{50}....\xff\xfe Install Succeeded\r\n".to_vec();
    output.extend(listing("iOS 12.0", devices).bytes().chain(*b"\ntrailing noise\n"));
    assert_eq!(column(&replaying(output).json("devices")["devices"], "id"), ["yes1", "yes2", "yes3", "yes4"]);
}

#[test]
fn runtimes_and_states_are_named_as_documented() {
    for (runtime, state, expected) in [
        ("iOS 10.0", "Booted", json!(["iOS", "10.0", "booted"])),
        (
            "com.apple.CoreSimulator.SimRuntime.iOS-27-2-iPhone19-4",
            "Booting",
            json!(["iOS", "27.2", "booting"]),
        ),
        (
            "com.apple.CoreSimulator.SimRuntime.xrOS-1-0",
            "Shutting Down",
            json!(["visionOS", "1.0", "shutting_down"]),
        ),
        (
            "com.apple.CoreSimulator.SimRuntime.watchOS-11-2",
            "Creating",
            json!(["watchOS", "11.2", "unknown"]),
        ),
        ("tvOS 9.2", "Shutdown", json!(["tvOS", "9.2", "shutdown"])),
        ("com.apple.CoreSimulator.SimRuntime.carOS-1", "Shutdown", json!([null, "1", "shutdown"])),
    ] {
        let device =
            replaying(listing(runtime, json!([{ "udid": "A", "name": "iPhone Xʀ", "state": state }])))
                .device("A");
        assert_eq!(json!(["os", "version", "state"].map(|field| &device[field])), expected);
    }
}

#[test]
fn a_failed_listing_is_the_cached_one_or_exit_7_and_never_no_devices() {
    let whole = one_iphone("iPhone", "Shutdown");
    let invalid =
        "CoreSimulatorService connection became invalid.  Simulator services will no longer be available.";
    for (status, stdout, stderr, quoted) in [
        (1, "", invalid, "connection became invalid"),
        (0, r#"{"devices": {}}"#, invalid, "connection became invalid"),
        (0, "", "", "can't read"),
        (0, &whole[..whole.len() / 2], "", "can't read"),
        (0, "{}", "", "missing field"),
        (
            72,
            "",
            "xcrun: error: unable to find utility \"simctl\", not a developer tool or in PATH",
            "unable to find",
        ),
    ] {
        let mac = Mac::new();
        mac.reply("list", status, stdout, stderr);
        assert_has(&mac.refused("claim", "device"), &[quoted]);
        mac.reply("list", 0, whole.as_str(), "");
        mac.json("devices");
        mac.reply("list", status, stdout, stderr);
        let ran = mac.run("claim --json");
        assert_eq!(ran.json()["udid"], "A");
        assert_has(&ran.stderr, &["warning", quoted, "cached list"]);
    }
}

#[test]
fn a_tool_that_never_stops_printing_is_cut_off() {
    let mac = Mac::bare();
    mac.sh("printf '#!/bin/sh\\nexec cat /dev/zero\\n' > bin/xcrun; chmod +x bin/xcrun").ok();
    assert_has(&mac.refused("claim", "device"), &["printed more than 32 MiB"]);
}

#[test]
fn a_hung_simctl_holds_nobody_up_and_then_the_cache_serves() {
    let mac = replaying(one_iphone("iPhone", "Shutdown"));
    mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
    let first = mac.claim("");
    mac.hold("list");
    let mut second = mac.spawn("claim --json");
    let simctl = mac.await_held("list");
    mac.release(&first);
    mac.claim("--class phone");
    assert!(!second.has_exited());
    let ran = second.finish();
    assert_eq!(ran.json()["udid"], "A");
    assert_has(&ran.stderr, &["did not finish within 10s"]);
    assert!(!crate::support::is_alive(simctl));
}

#[test]
#[ignore = "takes 45 s"]
fn a_hung_simctl_with_no_cache_is_exit_7() {
    let mac = Mac::new();
    mac.hold("list");
    assert_has(&mac.refused("claim", "device"), &["did not finish within 45s"]);
}

#[test]
fn a_platform_whose_tools_were_never_found_troubles_no_other() {
    let mac = Mac::with_phones(1);
    let listed = mac.run("list --json");
    assert_eq!(
        (column(&listed.json()["devices"], "id"), listed.stderr),
        (vec!["p1".to_owned()], String::new())
    );
    assert_has(&mac.refused("claim", "no_match"), &["xcrun is not on PATH"]);
    assert_has(&mac.refused("claim --class android", "no_match"), &["ANDROID_HOME"]);
}

#[test]
fn a_claim_outlives_its_device() {
    let (mac, udids) = Mac::with_iphones(2);
    let claim = mac.claim("--device 'iPhone 1'");
    std::fs::remove_dir_all(mac.device_set().join(&udids[0])).unwrap();
    let list = mac.json("list");
    assert_eq!(
        (column(&list["devices"], "name"), &list["classes"][0]["held"]),
        (vec!["iPhone 2".to_owned()], &json!(1))
    );
    mac.release(&claim);
    assert_eq!(mac.end_reason(&claim), "released");
}

#[test]
fn the_choice_is_running_then_models_then_newest_and_last_somebodys_own() {
    let mac = Mac::new();
    let own = mac.add_simulator("Own", "iOS-26-0");
    for (name, runtime) in
        [("Old", "iOS-17-5"), ("New", "iOS-26-0"), ("Warm", "iOS-17-5"), ("Middle", "iOS-18-2")]
    {
        mac.add_simulator(name, runtime);
    }
    mac.sh(&format!("xcrun simctl boot {own}")).ok();
    mac.release(&mac.claim("--device Warm --boot"));
    let order = |config: &str, count| {
        mac.config(config);
        let claims: Vec<_> = (0..count).map(|_| mac.claim("")).collect();
        claims.into_iter().inspect(|claim| mac.release(claim)).map(|claim| claim.device).collect::<Vec<_>>()
    };
    assert_eq!(order(r#"{"capacity": 9}"#, 4), ["Warm", "New", "Middle", "Old"]);
    assert_eq!(
        order(r#"{"capacity": 9, "models": [" old ", "NEW", "Own", "Warm"]}"#, 4),
        ["Warm", "Old", "New", "Own"]
    );
    assert_eq!(order(r#"{"capacity": 9, "os": {"ios": "18..18"}}"#, 1), ["Middle"]);
    mac.refused("claim --device New", "no_match");
}

#[test]
fn the_files_show_boots_renames_and_deletions_with_no_tool() {
    let (mac, udids) = Mac::with_iphones(3);
    mac.add_simulator("Unavailable", "iOS-9-0");
    for _ in 0..3 {
        mac.release(&mac.claim(""));
    }
    let first = mac.simulator(&udids[0]).unwrap();
    mac.save(&Simulator { state: BOOTED, ..first.clone() });
    assert_eq!(mac.device(&udids[0])["state"], "booted");
    // The same size, at once: only the file's times can tell.
    mac.save(&Simulator { state: BOOTED, name: "iPhone 9".into(), ..first });
    mac.claim("--device 'iPhone 9'");
    std::fs::remove_dir_all(mac.device_set().join(&udids[1])).unwrap();
    assert_eq!((mac.json("devices")["devices"].as_array().unwrap().len(), listings(&mac)), (2, 1));
    // Only before it says that waiting can't help does a claim make sure with the tool.
    mac.refused(&format!("claim --class ios --device {}", udids[1]), "no_match");
    assert_eq!(listings(&mac), 2);
}

#[test]
fn what_the_files_cannot_explain_goes_to_the_tool() {
    let (mac, udids) = Mac::with_iphones(1);
    let plist = mac.device_set().join(&udids[0]).join("device.plist");
    let changes: [&dyn Fn(); 5] = [
        &|| drop(mac.add_simulator("Made", "iOS-26-0")),
        &|| drop(mac.sql("UPDATE listings SET asked = asked - 301e6")),
        &|| drop(mac.sql("UPDATE listings SET asked_at = asked_at - 301e3")),
        &|| mac.save(&Simulator { state: 2, ..mac.simulator(&udids[0]).unwrap() }),
        &|| std::fs::write(&plist, "<plist").unwrap(),
    ];
    mac.json("devices");
    for (index, change) in changes.iter().enumerate() {
        change();
        mac.release(&mac.claim("--class ios --device Made"));
        assert_eq!(listings(&mac), index + 2);
    }
}

#[test]
fn concurrent_claims_share_one_listing() {
    let (mac, _) = Mac::with_iphones(3);
    mac.hold("list");
    let claims: Vec<_> = (0..3).map(|_| mac.spawn("claim")).collect();
    mac.await_held("list");
    mac.mend("list");
    claims.into_iter().map(Running::finish).for_each(|ran| drop(ran.ok()));
    assert_eq!(listings(&mac), 1);
}

#[test]
fn a_slow_listing_never_overwrites_newer_knowledge() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.json("devices");
    mac.hold("list");
    let doctor = mac.spawn("doctor");
    mac.await_held("list");
    mac.release(&mac.claim("--boot"));
    mac.mend("list");
    doctor.finish();
    assert_eq!(mac.sql("SELECT udid, state FROM known_devices"), [format!("{}|booted", udids[0])]);
    until("it is still ours", || mac.device(&udids[0])["started_outside"] == false);
}

#[test]
fn a_process_stopped_in_its_listing_blinds_nobody() {
    let (mac, _) = Mac::with_iphones(1);
    mac.json("devices");
    mac.add_simulator("New", "iOS-26-0");
    mac.hold("list");
    let stopped = mac.spawn("devices");
    mac.await_held("list");
    mac.stop_between_transactions(stopped.pid());
    mac.mend("list");
    assert_eq!(mac.claim("").device, "New");
}

#[test]
fn names_match_however_their_spaces_and_accents_were_typed() {
    let mac = Mac::new();
    mac.add_simulator("Zo\u{eb} 16", "iOS-18-2");
    mac.config("{\"models\": [\"ZOE\u{308}\u{a0}16\"]}");
    assert_eq!(mac.claim("").device, "Zo\u{eb} 16");
}
