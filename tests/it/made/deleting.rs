//! Made devices are deleted again, and no others.

use std::fs;

use serde_json::json;

use super::{add_used, names, remove_worktree};
use crate::support::{Mac, Running, assert_has, column, until};
use crate::workspaces::scene::*;

fn deleted_by(mac: &Mac, command: &str) -> Vec<String> {
    let mut names = column(&mac.json(command)["deleted"], "device");
    names.sort();
    names
}

#[test]
fn gc_deletes_those_whose_workspace_is_gone_unless_somebody_is_using_them() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    add_used(&mac, "simbroker removed 7", "iOS-26-0");
    let debugged = visit(&mac, "debugged", "").udid;
    mac.sh(&format!("xcrun simctl boot {debugged}")).ok();
    for name in ["kept", "removed", "replaced"] {
        visit(&mac, name, "--boot");
    }
    visit(&mac, "kept", "--workspace nightly");
    let held = claim_in(&mac, "held", "");
    ["debugged", "removed", "replaced", "held"].iter().for_each(|name| remove_worktree(&mac, name));
    worktree(&mac, "replaced");

    let expected = ["simbroker removed 1", "simbroker replaced 1"];
    assert_eq!(deleted_by(&mac, "gc --dry-run"), expected);
    assert_eq!(names(&mac).len(), 7);
    assert_eq!(deleted_by(&mac, "gc"), expected);
    mac.release(&held);
    assert_eq!(mac.run("gc").ok(), "Deleted simbroker held 1\n");
    assert_eq!(
        names(&mac),
        ["simbroker debugged 1", "simbroker kept 1", "simbroker nightly 1", "simbroker removed 7"]
    );
    assert_eq!(mac.sql("SELECT count(*) FROM event_log WHERE kind = 'deleted'"), ["3"]);
    assert_has(
        &mac.run("doctor").ok(),
        &["3 made devices, of at most 12", "not in the database: simbroker removed 7"],
    );
}

#[test]
fn they_are_kept_for_a_while_and_for_good_if_the_workspace_comes_back() {
    let mac = Mac::unconfigured();
    let first = visit(&mac, "a", "");
    visit(&mac, "b", "");
    fs::rename(mac.home.join("a"), mac.home.join("away")).unwrap();
    remove_worktree(&mac, "b");
    // With little disk they rightly go at once, and this machine's disk is not the test's to choose.
    if !mac.run("doctor").ok().contains("of disk is free") {
        assert_eq!(deleted_by(&mac, "gc"), [""; 0]);
    }
    fs::rename(mac.home.join("away"), mac.home.join("a")).unwrap();
    mac.config(r#"{"keep_devices_seconds": 0.3}"#);
    until("the other one goes", || deleted_by(&mac, "gc") == ["simbroker b 1"]);
    assert_eq!(visit(&mac, "a", "").udid, first.udid);
}

#[test]
fn at_max_devices_a_request_deletes_the_least_useful_itself() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"max_devices": 1}"#);
    for name in ["a", "b", "c", "a"] {
        visit(&mac, name, "--boot");
    }
    visit(&mac, "d", "");
    assert_eq!(
        names(&mac),
        ["simbroker a 1", "simbroker c 1", "simbroker d 1"],
        "never fewer than the capacity"
    );
    remove_worktree(&mac, "d");
    visit(&mac, "e", "--os 17");
    assert_eq!(names(&mac), ["simbroker a 1", "simbroker c 1", "simbroker e 1"]);
    mac.remove_runtime("iOS-17-5");
    mac.json("doctor");
    visit(&mac, "f", "");
    assert_eq!(names(&mac), ["simbroker a 1", "simbroker c 1", "simbroker f 1"]);
    assert_eq!(mac.logged("VIOLATION"), [""; 0]);
}

#[test]
fn a_deletion_that_fails_costs_no_other_device_and_is_named() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"max_devices": 3}"#);
    ["a", "b", "c"].iter().for_each(|name| drop(visit(&mac, name, "")));
    mac.reply("delete", 1, "", "Permission denied");
    assert_has(&run_in(&mac, "d", "claim --json").error("device"), &["max_devices", "Permission denied"]);
    mac.mend("delete");
    assert_eq!((deleted_by(&mac, "gc").len(), names(&mac).len()), (0, 3));
}

#[test]
fn with_all_of_them_in_a_persons_use_none_is_made() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"max_devices": 1, "capacity": 1}"#);
    mac.sh(&format!("xcrun simctl boot {}", visit(&mac, "a", "").udid)).ok();
    assert_has(&run_in(&mac, "b", "claim --json").error("device"), &["max_devices is 1"]);
    assert_eq!(names(&mac), ["simbroker a 1"]);
}

#[test]
fn a_deletion_whose_process_was_killed_is_finished_by_the_next() {
    for step in ["delete", "deleted"] {
        let mac = Mac::unconfigured();
        mac.config(r#"{"max_devices": 1, "capacity": 1}"#);
        visit(&mac, "a", "");
        mac.hold(step);
        let request = Running::start(&mut command_in(&mac, "b", "claim"));
        mac.await_held(step);
        request.kill();
        mac.mend(step);
        assert_eq!(visit(&mac, "a", "").json["same_device"], false, "{step}");
        assert_eq!(column(&mac.json("devices")["devices"], "name"), names(&mac));
        assert_eq!(names(&mac).len(), 1);
    }
}

/// Runs a script in a mount namespace of its own.
fn with_own_mounts(mac: &Mac, script: &str) -> Vec<serde_json::Value> {
    let mut unshare = mac.program("/usr/bin/unshare");
    let stdout =
        Running::start(unshare.args(["--mount", "--map-root-user", "sh", "-ec", script])).finish().ok();
    serde_json::Deserializer::from_str(&stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn a_worktree_on_an_unplugged_disk_is_not_gone() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"keep_devices_seconds": 0}"#);
    let answers = with_own_mounts(
        &mac,
        "mkdir disk aside; mount -t tmpfs none disk; mkdir -p disk/src/app/.git
         (cd disk/src/app; simbroker run --no-boot -- true)
         mount --move disk aside; simbroker gc --json
         mount --move aside disk; simbroker gc --json
         rm -r disk/src; simbroker gc --json",
    );
    assert_eq!(
        answers.iter().map(|gc| column(&gc["deleted"], "device").len()).collect::<Vec<_>>(),
        [0, 0, 1]
    );
}

#[test]
#[ignore = "needs Linux, and the right to mount"]
fn with_little_disk_the_useless_ones_go_at_once_and_doctor_warns() {
    let mac = Mac::unconfigured();
    let answers = with_own_mounts(
        &mac,
        "mkdir -p Library a/.git b/.git; mount -t tmpfs -o size=1g none Library
         for name in a b; do (cd $name; simbroker run --no-boot -- true); done
         rm -r a; simbroker gc --json; simbroker doctor --json",
    );
    assert_eq!(answers[0]["deleted"][0]["device"], json!("simbroker a 1"));
    assert_eq!(answers[0]["deleted"].as_array().unwrap().len(), 1);
    assert_has(&answers[1].to_string(), &["only 1.1 GB of disk is free"]);
}
