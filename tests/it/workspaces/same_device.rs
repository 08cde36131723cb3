//! Telling a caller whether its data is still on the device.

use nix::sys::signal::Signal;
use serde_json::json;

use super::scene::*;
use crate::support::{Client, Mac, Running, assert_has, until};

#[test]
fn it_is_true_only_if_this_workspace_had_the_previous_claim_and_nothing_erased_it() {
    let mac = Mac::with_iphones(1).0;
    mac.config(r#"{"models": ["iPhone 1"]}"#);
    for (step, (name, options, expected)) in [
        ("a", "", false),
        ("a", "", true),
        ("b", "", false),
        ("a", "", false),
        ("a", "--erase", false),
        ("a", "--boot", true),
        ("a", "--workspace none", false),
        ("a", "--workspace none", false),
        ("a", "", false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(visit(&mac, name, options).json["same_device"], expected, "step {step}");
    }
}

#[test]
fn it_outlasts_a_shutdown() {
    let (mac, udids) = Mac::with_iphones(1);
    visit(&mac, "a", "--boot");
    mac.sh(&format!("xcrun simctl shutdown {}", udids[0])).ok();
    assert_eq!(visit(&mac, "a", "").json["same_device"], true);
}

#[test]
fn a_request_that_is_interrupted_before_the_hand_over_earns_nothing() {
    for (name, options, step) in [("b", "", "migration"), ("a", "--erase", "erase")] {
        for signal in [Signal::SIGINT, Signal::SIGKILL] {
            let mac = Mac::with_iphones(1).0;
            visit(&mac, "a", "");
            mac.hold(step);
            let run = Running::start(&mut command_in(&mac, name, &format!("run {options} -- true")));
            mac.await_held(step);
            run.signal(signal);
            run.finish();
            mac.mend(step);
            assert_eq!(visit(&mac, name, "--wait").json["same_device"], false, "{step} {signal}");
            assert_eq!(visit(&mac, name, "").json["same_device"], true);
        }
    }
}

#[test]
fn nor_does_a_cancelled_call() {
    let mac = Mac::with_iphones(1).0;
    let mut client = Client::connect(command_in(&mac, "b", "mcp"));
    let is_free = || mac.sql("SELECT claim_id FROM active_claims").is_empty();
    // The second cancellation crosses the answer, which the client then ignores.
    for is_late in [false, true] {
        visit(&mac, "a", "--wait");
        mac.hold("migration");
        let call = client.begin("claim_simulator", json!({ "boot": !is_late, "wait_seconds": 60 }));
        if is_late {
            client.content(call);
        } else {
            mac.await_held("migration");
        }
        client.notify("notifications/cancelled", json!({ "requestId": call }));
        until("the claim is given back", is_free);
        mac.mend("migration");
        assert_eq!(visit(&mac, "b", "--wait").json["same_device"], false);
    }
}

#[test]
fn nor_does_a_request_that_moves_on_from_a_failed_boot() {
    let (mac, udids) = Mac::with_iphones(3);
    visit(&mac, "a", "--device 'iPhone 1'");
    mac.reply(&format!("boot-{}", udids[1]), 1, "", "launchd failed to respond");
    run_in(&mac, "b", "claim --json --boot --need 'ios,device=iPhone 1' --need 'ios,device=iPhone 2'")
        .error("device");
    for name in ["b", "a"] {
        assert_eq!(visit(&mac, name, "--device 'iPhone 1'").json["same_device"], false);
    }
}

#[test]
fn whatever_a_person_does_to_the_device_in_between_ends_it() {
    for (options, deeds) in [
        ("", &["boot", "shutdown"][..]),
        ("", &["boot"]),
        ("", &["erase"]),
        ("--boot", &["shutdown", "erase"]),
        ("--boot", &["shutdown", "boot", "shutdown"]),
    ] {
        for mac in [Mac::unconfigured(), Mac::with_iphones(1).0] {
            let udid = visit(&mac, "a", options).udid;
            deeds.iter().for_each(|deed| drop(mac.sh(&format!("xcrun simctl {deed} {udid}")).ok()));
            let claim = || visit(&mac, "a", &format!("--device {udid}")).json["same_device"].clone();
            assert_eq!(claim(), false, "{deeds:?}");
            assert_eq!(mac.json("history")["claims"][0]["same_device"], false);
            if deeds.last() != Some(&"boot") {
                assert_eq!(claim(), true, "{deeds:?}");
            }
        }
    }
}

#[test]
fn what_its_holder_or_gc_does_keeps_it() {
    let mac = Mac::unconfigured();
    mac.config(r#"{"idle_shutdown_seconds": 0.001}"#);
    let script = "xcrun simctl boot $SIMBROKER_UDID; xcrun simctl shutdown $SIMBROKER_UDID";
    run_in(&mac, "a", &format!("run --no-boot -- sh -c '{script}'")).ok();
    let claim = visit(&mac, "a", "--boot");
    until("it is stopped", || mac.json("gc")["stopped"] != json!([]));
    assert_eq!([&claim.json["same_device"], &visit(&mac, "a", "").json["same_device"]], [true, true]);
}

#[test]
fn a_new_worktree_at_the_same_path_does_not_have_it() {
    let mac = Mac::with_phones(1);
    visit(&mac, "a", "--class phone");
    std::fs::remove_file(mac.home.join("a/.git")).unwrap();
    assert_eq!(visit(&mac, "a", "--class phone").json["same_device"], false);
    assert_eq!(visit(&mac, "a", "--class phone").json["same_device"], true);
}

#[test]
fn scripts_get_it_as_a_variable_for_each_device() {
    let mac = Mac::with_phones(2);
    let show = "run --class phone -- sh -c 'echo $SIMBROKER_SAME_DEVICE'";
    assert_eq!([(); 2].map(|()| run_in(&mac, "a", show).ok()), ["0\n", "1\n"]);
    let script = r#"cd a; eval "$(simbroker claim --env --need phone,device=p1 --need phone)"
        echo $SIMBROKER_SAME_DEVICE $SIMBROKER_SAME_DEVICE_1 $SIMBROKER_SAME_DEVICE_2"#;
    assert_eq!(mac.sh(script).ok(), "1 1 0\n");
}

#[test]
fn a_workspace_whose_device_is_held_gets_another_at_once_and_is_told() {
    let mac = Mac::with_iphones(2).0;
    let claim = || {
        let ran = run_in(&mac, "a", "claim --json --wait=forever");
        mac.release(&(&ran.json()).into());
        ran
    };
    let first = claim();
    assert_eq!([first.stderr.as_str(), claim().stderr.as_str()], ["", ""]);
    let own = first.json()["device"].as_str().unwrap().to_owned();
    mac.claim(&format!("--device '{own}' --label intruder"));
    let moved = claim();
    assert_eq!(moved.json()["same_device"], false);
    assert_has(&moved.stderr, &["a different device", &format!("last had {own}"), "intruder"]);
    assert_eq!(claim().stderr, "", "it is told once");
}

#[test]
fn an_agent_is_told_of_a_different_device_in_the_same_answer() {
    let mac = Mac::with_phones(2);
    visit(&mac, "a", "--device p1");
    mac.claim("--device p1");
    let mut client = Client::connect(command_in(&mac, "a", "mcp"));
    let answer = client.call("claim_simulator", json!({ "class": "phone" }));
    assert_eq!(answer["same_device"], false);
    assert_has(&answer["notices"].to_string(), &["p2 is a different device", "last had p1"]);
}

#[test]
fn a_command_that_never_started_earns_nothing() {
    let mac = Mac::with_iphones(1).0;
    visit(&mac, "a", "");
    assert_eq!(run_in(&mac, "b", "run -- /nonexistent").status, 127);
    assert_eq!(visit(&mac, "b", "").json["same_device"], false);
}

#[test]
fn a_job_of_another_worktree_on_a_lent_device_leaves_it_nobodys() {
    let mac = Mac::with_iphones(1).0;
    visit(&mac, "a", "");
    let claim = claim_in(&mac, "a", "");
    let show = format!("run --claim {} -- printenv SIMBROKER_SAME_DEVICE", claim.id);
    assert_eq!(["a", "b"].map(|folder| run_in(&mac, folder, &show).ok()), ["1\n", "0\n"]);
    mac.release(&claim);
    assert_eq!(visit(&mac, "a", "").json["same_device"], false);
}
