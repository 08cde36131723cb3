//! A person's devices are not granted, wiped or deleted by default.

use serde_json::json;

use super::{add_used, names};
use crate::support::{Claim, Client, Mac, assert_has, column};
use crate::workspaces::scene::*;

fn add_running(mac: &Mac, name: &str) -> String {
    let udid = mac.add_simulator(name, "iOS-26-0");
    mac.sh(&format!("xcrun simctl boot {udid}")).ok();
    udid
}

#[test]
fn one_is_granted_only_by_its_name_or_id() {
    let mac = Mac::unconfigured();
    let (stock, own) = (add_used(&mac, "iPhone 16", "iOS-26-0"), add_used(&mac, "My phone", "iOS-18-2"));
    assert_ne!(visit(&mac, "a", "--name 'iPhone 16'").udid, stock, "that is a model");
    assert_eq!(visit(&mac, "a", "--device 'iPhone 16'").udid, stock);
    assert_eq!(visit(&mac, "a", "--name 'My*'").udid, own);
}

#[test]
fn one_that_is_running_goes_only_to_who_names_it_and_they_are_told() {
    let mac = Mac::new();
    let udid = add_running(&mac, "Debugging");
    for options in ["", "--name Debugging"] {
        assert_has(&mac.refused(&format!("claim {options}"), "busy"), &["started outside a claim"]);
    }
    let ran = mac.run("run --device Debugging -- true");
    assert_has(&ran.stderr, &["Debugging was started outside a claim"]);

    let other = mac.add_simulator("Other", "iOS-18-2");
    mac.config(r#"{"models": ["Debugging", "Other"]}"#);
    assert_eq!(mac.claim("").udid, other);
    let last = mac.run("claim --json");
    assert_eq!(last.json()["udid"], udid);
    assert_has(&last.stderr, &["started outside a claim"]);
}

#[test]
fn a_workspace_gets_a_new_device_while_a_person_has_its_own_running() {
    let mac = Mac::unconfigured();
    let own = visit(&mac, "a", "").udid;
    mac.sh(&format!("xcrun simctl boot {own}")).ok();
    assert_ne!(visit(&mac, "a", "--boot").udid, own);
}

#[test]
fn a_take_of_one_that_is_running_needs_no_slot_and_costs_none() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"capacity": 1}"#);
    let (udid, job) = (add_running(&mac, "Debugging"), mac.claim(""));
    let taken = Claim::from(&mac.json("take Debugging --wait=1s"));
    assert_eq!((&taken.udid, &mac.json("list")["classes"][0]["held"]), (&udid, &json!(1)));
    mac.release(&job);
    mac.claim("--boot");
    mac.refused("claim", "busy");
    mac.release(&taken);
    assert!(mac.is_booted(&udid));
}

#[test]
fn an_erase_waits_for_a_device_with_nothing_to_lose_or_is_refused() {
    let mac = Mac::new();
    let personal = add_used(&mac, "Personal", "iOS-26-0");
    for command in
        ["claim --erase --wait=forever", "claim --erase --device Personal", "take Personal --erase"]
    {
        assert_has(&mac.refused(command, "no_match"), &["a person's data on Personal", "exact name"]);
    }
    let answer = Client::connect(mac.command("mcp")).call("claim_simulator", json!({ "erase": true }));
    assert_eq!(answer["error"]["code"], "no_match");

    let clean = mac.add_simulator("Clean", "iOS-18-2");
    let busy = mac.claim("--erase --boot");
    let waiter = mac.enqueue("run --erase -- true");
    mac.release(&busy);
    waiter.finish().ok();
    assert_eq!(mac.logged("erased"), [clean.clone(), clean.clone()]);

    // Once a person has used it, it has something to lose, even if that was between two looks.
    mac.sh(&format!(
        "xcrun simctl shutdown {clean}; xcrun simctl boot {clean}; xcrun simctl shutdown {clean}"
    ))
    .ok();
    mac.refused("claim --erase", "no_match");
    mac.config(r#"{"models": ["Personal"]}"#);
    assert_eq!(mac.claim("--erase").udid, personal);
}

#[test]
fn an_erase_by_a_cached_listing_spares_what_a_person_has_used_since() {
    let mac = Mac::new();
    let udid = mac.add_simulator("Fresh", "iOS-18-2");
    mac.json("devices");
    mac.sh(&format!("xcrun simctl boot {udid} && xcrun simctl shutdown {udid}")).ok();
    // A new simulator makes the files insufficient, and the tool then fails.
    mac.add_simulator("New", "iOS-18-2");
    mac.reply("list", 1, "", "the service is restarting");
    assert_has(&mac.refused("claim --erase", "device"), &["a person has used it"]);
    assert_eq!(mac.logged("erased"), [""; 0]);
}

#[test]
fn provision_neither_adopts_nor_deletes_one_whatever_its_name() {
    let mac = Mac::new();
    let personal = [add_used(&mac, "MyApp-1", "iOS-17-5"), add_used(&mac, "MyApp-2", "iOS-18-2")];
    let lost_runtime = add_used(&mac, "MyApp-1", "iOS-26-0");
    mac.remove_runtime("iOS-26-0");
    mac.config(r#"{"provision": [{"name": "MyApp", "type": "iPhone 15", "os": "18", "count": 2}]}"#);
    let report = mac.json("provision --prune --yes");
    assert_eq!(column(&report["created"], "name"), ["MyApp-1", "MyApp-2"]);
    assert_eq!((&report["deleted"], names(&mac).len()), (&json!([]), 5));
    assert!(mac.simulator(&lost_runtime).is_some());

    let claims = mac.json("claim --erase --need ios --need ios");
    assert!(column(&claims["claims"], "udid").iter().all(|udid| !personal.contains(udid)));
    assert_eq!(personal.map(|udid| mac.device(&udid)["origin"].clone()), ["personal", "personal"]);
    assert_eq!(mac.device(claims["claims"][0]["udid"].as_str().unwrap())["origin"], "lent");
    mac.json("doctor");
}

#[test]
fn what_a_person_has_used_under_take_is_neither_a_spare_nor_erased() {
    let mac = Mac::unconfigured();
    let udid = mac.add_simulator("Mine", "iOS-26-0");
    let taken = Claim::from(&run_in(&mac, "a", "take Mine --json").json());
    mac.sh(&format!("xcrun simctl boot {udid}; xcrun simctl shutdown {udid}")).ok();
    mac.release(&taken);
    mac.reply("create", 1, "", "No space left on device");
    assert_has(&run_in(&mac, "a", "claim --json").error("device"), &["No space left"]);
    mac.config(r#"{"provision": [{"name": "Mine", "type": "iPhone 15"}]}"#);
    assert_has(&mac.refused("claim --device Mine --erase", "no_match"), &["Mine"]);
    assert_eq!(mac.logged("erased"), [""; 0]);
}

#[test]
fn prune_goes_by_the_files_when_simctl_does_not_say_that_a_simulator_was_used() {
    let mac = Mac::unconfigured();
    let udid = add_used(&mac, "MyApp-1", "iOS-18-2");
    // With two builds of one runtime, some simulators are only in the text listing, which has no times.
    mac.add_runtime("iOS-18-2", "18.2.1");
    mac.config(r#"{"provision": [{"name": "MyApp", "count": 1, "type": "iPhone 16"}]}"#);
    mac.run("provision --prune --yes").ok();
    assert!(mac.simulator(&udid).is_some());
}

#[test]
fn no_pattern_lends_a_device_that_is_named_like_the_self_tests() {
    let mac = Mac::new();
    mac.add_simulator("simbroker self-test 1", "iOS-18-2");
    mac.refused("claim", "no_match");
    mac.config(r#"{"models": {"ios": ["simbroker self-test 1"]}}"#);
    mac.claim("");
}
