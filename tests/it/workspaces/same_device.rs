//! Telling a caller whether its app is still on the device.

use serde_json::json;

use super::scene::*;
use crate::support::{Client, Mac, assert_has};

#[test]
fn it_is_true_only_if_this_workspace_had_the_previous_claim_and_nothing_erased_it() {
    let mac = Mac::with_iphones(1).0;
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
