//! An entry of `provision` stands for a name, a type and an OS, and `--prune` deletes what no longer fits.

use serde_json::json;

use super::steps::{simctl, warm_up};
use crate::support::{Mac, Screen, assert_has, column, until};

fn provisioned(device_type: &str, os: &str, count: usize) -> String {
    json!({ "provision": [{ "name": "App", "type": device_type, "os": os, "count": count }] }).to_string()
}

/// With `App-1` and so on, on iOS 18. Gives their UDIDs too.
fn provisioned_mac(count: usize) -> (Mac, Vec<String>) {
    let mac = Mac::new();
    mac.config(provisioned("iPhone 16", "18", count));
    let udids = column(&mac.json("provision")["created"], "udid");
    (mac, udids)
}

fn names(mac: &Mac) -> Vec<String> {
    let mut names: Vec<_> = mac.simulators().into_iter().map(|simulator| simulator.name).collect();
    names.sort();
    names
}

#[test]
fn a_simulator_that_no_longer_matches_leaves_the_pool_and_is_made_anew() {
    let by_identifier = "com.apple.CoreSimulator.SimDeviceType.iPhone-15";
    for changed in [("iPhone 16", "26"), ("iPhone 15", "18"), (by_identifier, "18")] {
        let (mac, old) = provisioned_mac(1);
        mac.config(provisioned(changed.0, changed.1, 1));
        assert_has(&mac.refused("claim", "no_match"), &["provision"]);
        let doctor = mac.run("doctor");
        assert_eq!(doctor.status, 1);
        assert_has(&doctor.stdout, &["App-1", "iPhone 16 on iOS 18.2", "simbroker provision"]);

        let new = column(&mac.json("provision")["created"], "udid");
        assert_eq!(mac.claim("--device App-1").udid, new[0]);
        assert_has(&mac.run("doctor").ok(), &["provision --prune"]);
        assert_eq!(column(&mac.json("provision")["existing"], "udid"), new);
        assert!(mac.simulator(&old[0]).is_some());
    }
}

#[test]
fn prune_deletes_what_is_outdated_or_no_longer_listed_and_nothing_of_a_persons() {
    let (mac, made) = provisioned_mac(3);
    mac.add_simulator("App-7", "iOS-18-2");
    mac.add_simulator("Mine", "iOS-9-0");
    mac.config(provisioned("iPhone 16", "26", 1));
    assert_has(
        &mac.run("provision --prune --dry-run").ok(),
        &["Would create App-1 (iOS 26.0)", "Would delete App-1 (iOS 18.2)", "Would delete App-3"],
    );
    assert_has(&mac.refused("provision --prune", "usage"), &["App-2", "--yes"]);
    assert_eq!(mac.simulators().len(), 5);

    assert_eq!(column(&mac.json("provision --prune --yes")["deleted"], "udid"), made);
    assert_eq!(names(&mac), ["App-1", "App-7", "Mine"]);
    assert_eq!(column(&mac.json("devices")["devices"], "name"), ["App-1", "App-7"]);

    // Neither an empty config nor a runtime that has been removed hides what `provision` made.
    mac.config("{}");
    mac.remove_runtime("iOS-26-0");
    assert_has(&mac.run("provision --prune --yes").ok(), &["Deleted App-1"]);
    assert_eq!(names(&mac), ["App-7", "Mine"]);
}

#[test]
fn prune_asks_first_and_deletes_only_what_it_showed() {
    let (mac, _) = provisioned_mac(2);
    mac.config(provisioned("iPhone 16", "18", 1));
    let ask = || {
        let mut screen = Screen::start(mac.command("provision --prune"));
        screen.line_with(&["Delete 1 simulator", "[y/N]"]);
        assert_has(&screen.text(), &["Would delete App-2 (iOS 18.2)"]);
        screen
    };
    for (answer, status) in [("\n", Some(0)), ("\x03", None)] {
        let mut screen = ask();
        screen.press(answer);
        assert_eq!((screen.exit_status(), names(&mac).len()), (status, 2));
    }
    let mut screen = ask();
    mac.config("{}");
    screen.press("y\n");
    assert_eq!((screen.exit_status(), names(&mac)), (Some(0), vec!["App-1".to_owned()]));
}

#[test]
fn prune_keeps_what_is_held_or_running() {
    let (mac, udids) = provisioned_mac(4);
    mac.claim("--device App-1");
    warm_up(&mac, "App-2");
    simctl(&mac, "boot", &udids[2]);
    mac.config("{}");
    for options in ["--dry-run", "--yes"] {
        let report = mac.json(&format!("provision --prune {options}"));
        assert_eq!(column(&report["kept"], "reason"), ["held", "running", "running"]);
        assert_eq!(column(&report["deleted"], "name"), ["App-4"]);
    }
    assert_eq!(names(&mac), ["App-1", "App-2", "App-3"]);
}

#[test]
fn a_simulator_is_never_granted_while_it_is_deleted_nor_deleted_once_it_is_taken() {
    let (mac, udids) = provisioned_mac(3);
    mac.config("{}");
    mac.hold("delete");
    let prune = mac.spawn("provision --prune --yes --json");
    mac.await_held("delete");
    mac.claim("--device App-2");
    simctl(&mac, "boot", &udids[2]);
    let mut doomed = mac.spawn("claim --device App-1 --json");
    until("the claim waits", || !doomed.stderr().is_empty() || doomed.has_exited());
    mac.mend("delete");
    assert_eq!(column(&prune.finish().json()["kept"], "name"), ["App-2", "App-3"]);
    doomed.finish().error("no_match");
    assert_eq!(names(&mac), ["App-2", "App-3"]);
}

#[test]
fn a_delete_left_by_a_killed_prune_never_reaches_the_next_holder() {
    let (mac, _) = provisioned_mac(1);
    mac.config("{}");
    mac.hold("delete");
    let prune = mac.spawn("provision --prune --yes");
    let orphan = mac.await_held("delete");
    prune.kill();
    mac.claim("");
    assert!(!crate::support::is_alive(orphan));
    assert_eq!(names(&mac), ["App-1"]);
}

#[test]
fn a_simulator_that_cannot_be_deleted_is_reported_and_stays_usable() {
    let (mac, _) = provisioned_mac(1);
    mac.config("{}");
    mac.reply("delete", 1, "", "Unable to delete: Permission denied");
    assert_has(&mac.refused("provision --prune --yes", "device"), &["App-1", "Permission denied"]);
    mac.claim("");
}

#[test]
fn gc_stops_an_outdated_simulator_at_once_so_that_it_can_be_pruned() {
    let mac = Mac::new();
    let provision =
        |os| mac.config(format!(r#"{{"provision": [{{"name": "CI", "type": "iPhone 16", "os": "{os}"}}]}}"#));
    provision("18");
    mac.json("provision");
    let claim = mac.claim("--boot");
    mac.release(&claim);
    provision("26");
    mac.json("gc");
    mac.json("provision --prune --yes");
    assert!(mac.simulator(&claim.udid).is_none());
}
