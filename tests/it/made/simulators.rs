//! Making simulators: which model, for whom, and what happens when that fails.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{add_used, names, remove_worktree};
use crate::support::world::RUNTIME_PREFIX;
use crate::support::{Claim, Client, Mac, Running, assert_has, column, until};
use crate::workspaces::scene::*;

fn kind_of(mac: &Mac, claim: &Claim) -> String {
    let runtime = mac.simulator(&claim.udid).unwrap().runtime;
    format!("{} {}", claim.json["model"].as_str().unwrap(), runtime.trim_start_matches(RUNTIME_PREFIX))
}

#[test]
fn the_first_command_works_on_a_mac_with_no_simulator() {
    let mac = Mac::unconfigured();
    assert_has(&mac.run("list").ok(), &["ios: 0 of 3 held, 3 free"]);
    assert_has(&mac.run("doctor").ok(), &["each workspace gets its own iPhone 16 on iOS 26.0"]);
    let ran = run_in(&mac, "login", "run -- job test 0 {udid}");
    assert_has(
        &ran.stderr,
        &["making simbroker login 1", "running on simbroker login 1 (iPhone 16 on iOS 26.0, "],
    );
    assert_eq!((ran.status, names(&mac)), (0, vec!["simbroker login 1".to_owned()]));
    assert_eq!(column(&mac.json("list")["classes"], "free"), ["3", "0"], "there is no Android SDK");
}

#[test]
fn every_worktree_gets_its_own_of_one_model_and_gets_it_back() {
    let mac = Mac::unconfigured();
    let stock = [mac.add_simulator("iPhone 15", "iOS-17-5"), mac.add_simulator("iPhone 16", "iOS-26-0")];
    let round = || ["a", "b", "c", "d", "e"].map(|name| visit(&mac, name, "--boot"));
    let (first, second) = (round(), round());
    for (first, second) in first.iter().zip(&second) {
        assert_eq!(kind_of(&mac, first), "iPhone 16 iOS-26-0");
        assert_eq!(first.udid, second.udid);
        assert_eq!([&first.json["same_device"], &second.json["same_device"]], [false, true]);
        let device = mac.device(&first.udid);
        assert_eq!([&device["origin"], &device["model"]], ["made", "iPhone 16"]);
        assert_eq!(device["workspace"], first.json["workspace"]);
        assert!(device["last_used_at"].is_string());
    }
    assert_eq!(mac.logged("created").len(), 5);
    assert!(stock.iter().all(|udid| !mac.logged("booted").contains(udid)));
    assert_eq!(
        [&mac.device(&stock[0])["origin"], &mac.device(&stock[0])["in_pool"]],
        [&json!("personal"), &json!(false)]
    );
}

#[test]
fn a_warm_claim_starts_no_tool() {
    let mac = Mac::unconfigured();
    for options in ["", "--name 'iPad*'"] {
        visit(&mac, "a", &format!("{options} --boot"));
        let calls = mac.logged("call").len();
        assert_eq!(visit(&mac, "a", options).json["same_device"], true);
        assert_eq!(mac.logged("call")[calls..], [""; 0]);
    }
}

#[test]
fn a_request_waits_for_a_slot_and_never_for_a_device() {
    let mac = Mac::unconfigured();
    let claims = run_in(&mac, "a", "claim --json --need ios --need ios").json()["claims"].clone();
    assert_eq!(
        (column(&claims, "model").len(), names(&mac)),
        (2, vec!["simbroker a 1".into(), "simbroker a 2".into()])
    );
    let third = claim_in(&mac, "a", "");
    assert_has(&run_in(&mac, "b", "claim --json").error("busy"), &["capacity reached"]);
    let waiter = Running::start(&mut command_in(&mac, "b", "claim --json --wait=forever"));
    until("it queues", || waiter.stderr().contains("waiting at position"));
    assert_eq!(names(&mac).len(), 3, "nothing is made before there is a slot");
    mac.release(&third);
    assert_eq!(waiter.finish().json()["device"], "simbroker b 1");
}

#[test]
fn requests_with_no_workspace_share_devices_among_themselves() {
    let mac = Mac::unconfigured();
    let own = visit(&mac, "a", "");
    let shared = mac.claim("");
    mac.release(&shared);
    assert_eq!(shared.device, "simbroker shared 1");
    assert_eq!(visit(&mac, "a", "--workspace none").udid, shared.udid);
    assert_eq!(visit(&mac, "a", "").udid, own.udid);
}

#[test]
fn a_name_picks_the_model_and_a_range_the_newest_runtime() {
    let mac = Mac::unconfigured();
    for (options, expected) in [
        ("--os 17", "iPhone 15 iOS-17-5"),
        ("--os 17..18", "iPhone 16 iOS-18-2"),
        ("--name 'iphone 8'", "iPhone 8 iOS-17-5"),
        ("--name 'iPhone*'", "iPhone 17 Pro iOS-26-0"),
        ("--name 'iPad*' --os 18", "iPad (A16) iOS-18-2"),
        ("--name 'Apple Watch*'", "Apple Watch SE (44mm) watchOS-11-2"),
    ] {
        let claim = visit(&mac, "a", options);
        assert_eq!(kind_of(&mac, &claim), expected, "{options}");
        assert_eq!(visit(&mac, "a", options).udid, claim.udid);
    }
    assert_has(&mac.refused("claim --os 99", "no_match"), &["range 99", "iOS 26.0"]);
    assert_has(&mac.refused("claim --name 'iPhone 61'", "no_match"), &["the nearest is \"iPhone"]);
    assert_has(&mac.refused("claim --name 'iPhone 8' --os 26", "no_match"), &["runs on iOS 17.5"]);
    mac.config(r#"{"os": "18"}"#);
    assert_eq!(kind_of(&mac, &visit(&mac, "b", "")), "iPhone 16 iOS-18-2");
    mac.refused("claim --os 26", "no_match");
}

#[test]
fn a_runtime_that_is_installed_after_a_refusal_is_found() {
    let mac = Mac::unconfigured();
    visit(&mac, "a", "");
    mac.refused("claim --os 26.1", "no_match");
    mac.add_runtime("iOS-26-1", "26.1");
    assert_eq!(kind_of(&mac, &mac.claim("--os 26.1")), "iPhone 16 iOS-26-1");
}

#[test]
fn each_xcode_has_its_own_answer_and_a_change_is_told_once() {
    let mac = Mac::unconfigured();
    mac.sh("mkdir old new; echo 18.2 > old/sdk-version; echo 26.0 > new/sdk-version").ok();
    let with = |xcode: &str| {
        let mut claim = command_in(&mac, "a", "claim --json");
        let ran = Running::start(claim.env("DEVELOPER_DIR", mac.home.join(xcode))).finish();
        let claim = Claim::from(&ran.json());
        mac.release(&claim);
        (kind_of(&mac, &claim), ran.stderr)
    };
    assert_eq!(with("old").0, "iPhone 16 iOS-18-2", "a runtime newer than the SDK is not the default");
    let (kind, told) = with("new");
    assert_eq!(kind, "iPhone 16 iOS-26-0");
    assert_has(&told, &["now gets iPhone 16 on iOS 26.0", ".simbroker.json"]);
    let asked = mac.logged("call xcrun --sdk").len();
    assert!(!with("new").1.contains(".simbroker.json"));
    assert_eq!((with("old").0.as_str(), mac.logged("call xcrun --sdk").len()), ("iPhone 16 iOS-18-2", asked));

    let pin = r#"{"ios":{"name":"iPhone 16","os":"18.2"}}"#;
    assert_has(&told.replace("\\\"", "\""), &[pin]);
    std::fs::write(mac.home.join("a/.simbroker.json"), pin).unwrap();
    assert_eq!(with("new").0, "iPhone 16 iOS-18-2");
    assert_eq!(names(&mac).len(), 2);
}

#[test]
fn a_new_worktree_at_an_old_ones_path_gets_a_new_device() {
    let mac = Mac::unconfigured();
    let old = visit(&mac, "a", "--boot");
    remove_worktree(&mac, "a");
    let new = visit(&mac, "a", "");
    assert_eq!((new.udid != old.udid, &new.json["same_device"]), (true, &json!(false)));
    run_in(&mac, "a", &format!("claim --json --device {}", old.udid)).error("no_match");
}

#[test]
fn another_workspaces_device_is_reached_only_by_take() {
    let mac = Mac::unconfigured();
    let theirs = visit(&mac, "a", "--boot");
    for options in [format!("--device {}", theirs.udid), "--name 'simbroker*'".to_owned()] {
        let refusal = run_in(&mac, "b", &format!("claim --json {options}")).error("no_match");
        assert_has(&refusal, &["was made for another workspace", "simbroker take"]);
    }
    mac.config(r#"{"models": ["*"]}"#);
    run_in(&mac, "b", "claim --json").error("no_match");
    mac.release(&Claim::from(&mac.json("take 'simbroker a 1'")));
    let back = visit(&mac, "a", "");
    assert_eq!((back.udid, &back.json["same_device"]), (theirs.udid, &json!(false)));
}

#[test]
fn a_job_can_run_on_its_claim_by_the_models_name() {
    let mac = Mac::unconfigured();
    let claim = claim_in(&mac, "a", "");
    run_in(&mac, "a", &format!("run --claim {} --name 'iPhone 16' -- true", claim.id)).ok();
    assert_eq!(run_in(&mac, "a", &format!("run --claim {} --name 'iPad*' -- true", claim.id)).status, 125);
}

#[test]
fn an_agent_gets_one_over_mcp_and_its_erase_wipes_only_that() {
    let mac = Mac::unconfigured();
    add_used(&mac, "iPhone 16", "iOS-26-0");
    let mut client = Client::connect(command_in(&mac, "login", "mcp"));
    let claim = client.call("claim_simulator", json!({ "erase": true, "boot": true }));
    assert_eq!([&claim["device"], &claim["model"]], ["simbroker login 1", "iPhone 16"]);
    assert_eq!(mac.logged("erased"), [claim["udid"].as_str().unwrap()]);
}

#[test]
fn if_none_can_be_made_one_that_was_never_booted_serves() {
    let mac = Mac::unconfigured();
    add_used(&mac, "iPhone 16", "iOS-26-0");
    mac.reply("create", 1, "", "No space left on device");
    assert_has(
        &run_in(&mac, "a", "claim --json").error("device"),
        &["can't make iPhone 16", "No space left"],
    );

    let unused = mac.add_simulator("iPhone 15", "iOS-18-2");
    let ran = run_in(&mac, "a", "claim --json --boot");
    assert_eq!(ran.json()["udid"], unused);
    assert_has(&ran.stderr, &["No space left", "iPhone 15 (iOS 18.2) serves instead"]);
    assert_has(&run_in(&mac, "b", "claim --json --wait=forever").error("device"), &["No space left"]);
    mac.release(&Claim::from(&ran.json()));
    run_in(&mac, "b", "claim --json").error("device");
    assert_eq!(visit(&mac, "a", "").udid, unused, "it has only this workspace's data");
    mac.mend("create");
    assert_eq!(visit(&mac, "a", "").json["model"], "iPhone 16");
}

#[test]
fn a_simulator_whose_maker_was_killed_is_recorded_all_the_same() {
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let mac = Mac::unconfigured();
        mac.hold("created");
        let maker = Running::start(&mut command_in(&mac, "a", "claim"));
        mac.await_held("created");
        let made = mac.simulators().remove(0).udid;
        assert_ne!(run_in(&mac, "b", &format!("claim --device {made}")).status, 0);
        maker.signal(signal);
        maker.finish();
        mac.mend("created");
        assert_eq!(visit(&mac, "a", "").udid, made, "{signal}");
        assert_eq!(names(&mac), ["simbroker a 1"]);
    }
}

#[test]
fn one_that_the_service_finishes_after_its_tool_was_killed_is_recorded_too() {
    let mac = Mac::unconfigured();
    mac.hold("create");
    let maker = Running::start(&mut command_in(&mac, "a", "claim"));
    mac.await_held("create");
    maker.kill();
    mac.json("gc");
    let late = mac.add_simulator_of_type(
        "simbroker a 1",
        "iOS-26-0",
        &crate::support::world::type_identifier("iPhone 16"),
    );
    // The second look is due half a minute later.
    mac.database().execute("UPDATE chores SET due = 0", []).unwrap();
    mac.json("gc");
    assert_eq!(mac.device(&late)["origin"], "made");
    assert_eq!(visit(&mac, "a", "").udid, late);
}

#[test]
fn a_listing_with_no_devices_makes_nothing_forgotten() {
    for mac in [Mac::unconfigured(), Mac::with_iphones(2).0] {
        let first = ["a", "b"].map(|name| visit(&mac, name, "").udid);
        mac.reply("list", 0, r#"{"devices": {}, "runtimes": [], "devicetypes": []}"#, "");
        mac.run("doctor");
        assert_eq!(visit(&mac, "b", "").udid, first[1], "even meanwhile");
        mac.mend("list");

        // Without their files too, nothing shows that the listing is wrong.
        let (set, away) = (mac.device_set(), mac.home.join("away"));
        std::fs::rename(&set, &away).unwrap();
        assert_eq!(mac.json("devices --class ios")["devices"], json!([]));
        std::fs::rename(&away, &set).unwrap();
        let again = ["b", "a"].map(|name| visit(&mac, name, ""));
        assert_eq!([&again[1].udid, &again[0].udid], first.each_ref());
        assert!(again.iter().all(|claim| claim.json["same_device"] == true));
    }
}

#[test]
fn a_run_in_another_worktree_cannot_borrow_one() {
    let mac = Mac::unconfigured();
    let claim = claim_in(&mac, "a", "");
    let borrow =
        |folder, options: &str| run_in(&mac, folder, &format!("run --claim {} {options} -- true", claim.id));
    let refused = borrow("b", "");
    assert_eq!(refused.status, 125);
    assert_has(&refused.stderr, &["another worktree", "--workspace"]);
    borrow("a", "").ok();
    borrow("b", "--workspace ../a").ok();
    assert_has(&mac.refused("release 'iPhone 16'", "usage"), &[&claim.id]);
}

#[test]
fn a_wipe_by_hand_is_noticed_although_the_first_holder_died() {
    let mac = Mac::unconfigured();
    let holder = mac.holder();
    let udid = claim_in(&mac, "a", &format!("--pid {}", holder.pid())).udid;
    mac.sh(&format!("xcrun simctl boot {udid} && xcrun simctl shutdown {udid}")).ok();
    holder.kill();
    mac.sh(&format!("simbroker gc && xcrun simctl erase {udid}")).ok();
    assert_eq!(visit(&mac, "a", "").json["same_device"], false);
}

#[test]
fn a_matrix_of_models_is_not_warned_that_each_has_a_device_of_its_own() {
    let mac = Mac::unconfigured();
    for options in ["", "--name 'iPad*'", "--os 18", ""] {
        let ran = mac.run(&format!("run --workspace app {options} -- true"));
        assert!(ran.status == 0 && !ran.stderr.contains("warning"), "{ran:?}");
    }
}
