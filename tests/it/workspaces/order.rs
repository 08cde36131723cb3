//! Which of the free devices a request gets.

use std::fs;

use serde_json::json;

use super::scene::*;
use crate::support::{Claim, Client, Mac, Running, until};

#[test]
fn worktrees_that_take_turns_each_keep_their_device_although_another_is_running() {
    let mac = Mac::with_iphones(4).0;
    mac.config(r#"{"capacity": 2}"#);
    let round = || ["a", "b", "c"].map(|name| run_in(&mac, name, "run -- echo {udid}").ok());
    let first = round();
    assert!(first[0] != first[1] && first[1] != first[2] && first[0] != first[2], "{first:?}");
    assert_eq!([round(), round()], [first.clone(), first]);
    assert_eq!(mac.simulators().iter().filter(|it| mac.is_booted(&it.udid)).count(), 2);
}

#[test]
fn its_own_come_first_then_nobodys_then_those_of_others() {
    let mac = Mac::with_phones(7);
    for (name, device) in [("new", "p7"), ("mine", "p4"), ("old", "p6"), ("mine", "p5"), ("new", "p1")] {
        visit(&mac, name, &format!("--device {device}"));
    }
    assert_eq!(order_for(&mac, "mine", "--class phone", 7), ["p5", "p4", "p2", "p3", "p7", "p6", "p1"]);
}

#[test]
fn a_device_is_nobodys_once_its_folder_is_gone_but_a_key_never_lapses() {
    let mac = Mac::with_phones(3);
    mac.release(&mac.claim("--device p1 --workspace nightly"));
    visit(&mac, "kept", "--device p2");
    visit(&mac, "removed", "--device p3");
    fs::remove_dir_all(worktree(&mac, "removed")).unwrap();
    assert!(mac.device("p3")["workspace"].is_null());
    assert_eq!(mac.device("p1")["workspace"], "nightly");
    assert_eq!(order_for(&mac, "mine", "--class phone", 3), ["p3", "p1", "p2"]);
}

#[test]
fn throwaway_checkouts_and_jobs_outside_git_reuse_the_running_device() {
    let mac = Mac::with_iphones(4).0;
    for name in ["job-1", "job-2", "job-3"] {
        run_in(&mac, name, "run -- true").ok();
        fs::remove_dir_all(worktree(&mac, name)).unwrap();
    }
    run_in(&mac, "kept", "run -- true").ok();
    mac.run("run -- true").ok();
    run_in(&mac, "other", "run --workspace none -- true").ok();
    assert_eq!(mac.logged("booted").len(), 1);
}

#[test]
fn among_nobodys_devices_running_comes_before_models_and_phones_before_tablets() {
    let stock_mac = || {
        let mac = Mac::new();
        mac.add_simulator("iPad mini", "iOS-26-0");
        mac.add_simulator("iPad Air", "iOS-18-2");
        mac.add_simulator("iPhone 15", "iOS-17-5");
        mac
    };
    assert_eq!(order_for(&stock_mac(), "mine", "", 3), ["iPhone 15", "iPad mini", "iPad Air"]);

    let mac = stock_mac();
    mac.config(r#"{"models": ["iPad Air", "iPhone 15", "iPad mini"]}"#);
    mac.run("run --device 'iPad mini' -- true").ok();
    assert_eq!(order_for(&mac, "mine", "", 3), ["iPad mini", "iPad Air", "iPhone 15"]);
}

#[test]
fn its_own_device_is_a_last_resort_while_a_person_has_it_running() {
    let (mac, udids) = Mac::with_iphones(2);
    mac.lend_by_name("{}");
    visit(&mac, "other", "--device 'iPhone 2'");
    visit(&mac, "mine", "--device 'iPhone 1'");
    mac.json("devices");
    mac.sh(&format!("xcrun simctl boot {}", udids[0])).ok();
    assert_eq!(order_for(&mac, "mine", "", 2), ["iPhone 2", "iPhone 1"]);
}

#[test]
fn waiters_that_are_served_together_each_get_their_own() {
    let mac = Mac::with_phones(2);
    visit(&mac, "a", "--device p2");
    visit(&mac, "b", "--device p1");
    let held = [claim_in(&mac, "a", "--class phone"), claim_in(&mac, "b", "--class phone")];
    let waiters = ["a", "b"].map(|name| {
        let waiter = Running::start(&mut command_in(&mac, name, "claim --json --class phone --wait=forever"));
        until("it queues", || waiter.stderr().contains("waiting at position"));
        waiter
    });
    mac.run(&format!("release {} {}", held[0].id, held[1].id)).ok();
    assert_eq!(waiters.map(|waiter| Claim::from(&waiter.finish().json()).udid), ["p2", "p1"]);
}

#[test]
fn the_command_line_and_mcp_share_a_worktrees_device() {
    let mac = Mac::with_phones(3);
    visit(&mac, "mine", "--device p2");
    let mut client = Client::connect(command_in(&mac, "mine", "mcp"));
    let claim = client.call("claim_simulator", json!({ "class": "phone" }));
    assert_eq!((&claim["udid"], &claim["same_device"]), (&json!("p2"), &json!(true)));
    client.close().ok();
    assert_eq!(run_in(&mac, "mine", "run --class phone -- echo {phone}").ok(), "p2\n");
}
