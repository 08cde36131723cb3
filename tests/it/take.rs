//! `simbroker take`: the person at the Mac goes first.

use serde_json::json;

use crate::support::{Claim, Client, Mac, assert_has, column, until};

fn take(mac: &Mac, arguments: &str) -> Claim {
    Claim::from(&mac.json(&format!("take {arguments}")))
}

#[test]
fn it_revokes_the_holder_and_no_waiter_gets_in_between() {
    let mac = Mac::with_phones(1);
    let held = mac.claim("--class phone --label agent");
    let waiter = mac.enqueue("claim --json --class phone --wait=forever --priority high --label eager");
    let taken = take(&mac, "P1 --label me");
    assert_has(&mac.refused(&format!("check {}", held.id), "claim_gone"), &["revoked", "\"me\" took it"]);
    assert_eq!(column(&mac.json("list")["waiters"], "label"), ["eager"]);
    mac.release(&taken);
    waiter.finish().ok();
    let order = mac.sql("SELECT detail ->> 'label' FROM event_log WHERE kind = 'claimed' ORDER BY seq");
    assert_eq!(order, ["agent", "me", "eager"]);
    mac.assert_history_adds_up(1);
}

#[test]
fn it_gets_a_free_device_that_a_waiter_was_keeping() {
    let mac = Mac::with_phones(2);
    let held = mac.claim("--device p1");
    let _both = mac.enqueue("claim --need phone --need phone --wait=forever --priority high");
    mac.refused("claim --device p2", "busy");
    assert_eq!((take(&mac, "p2").udid.as_str(), mac.end_reason(&held).as_str()), ("p2", ""));
}

#[test]
fn it_prints_its_claim_only_once_the_revoked_job_has_ended() {
    let mac = Mac::with_phones(1);
    mac.install("bin/tool");
    let run = mac.spawn("run --class phone -- sh -c 'tool inner 0 p1; echo done'");
    until("the tool is at work", || !mac.logged("started inner").is_empty());
    let next = mac.enqueue("run --class phone -- job next 0 {udid}");
    mac.hold("tidy");
    let take = mac.spawn("take p1 --json --label me");
    mac.await_held("tidy");
    assert_eq!(take.stdout(), "");
    mac.mend("tidy");
    let taken = Claim::from(&take.finish().json());
    drop(mac.begin_use("p1", "me"));
    assert_has(&run.finish().stderr, &["revoked", "\"me\" took it"]);
    assert_eq!(mac.logged("done"), [""; 0]);
    mac.release(&taken);
    next.finish().ok();
    assert_eq!(mac.logged("VIOLATION"), [""; 0]);
}

#[test]
fn with_no_slot_or_memory_free_it_waits_first_in_line_and_revokes_nothing() {
    for config in [r#"{"capacity": 1}"#, r#"{"memory": {"budget_gb": 4}}"#] {
        let mac = Mac::with_iphones(3).0;
        mac.config(config);
        let held = mac.claim("--device 'iPhone 1' --boot");
        let _eager = mac.enqueue("claim --device 'iPhone 3' --wait=forever --priority high --label eager");
        mac.refused("take 'iPhone 2' --wait=50ms", "busy");
        let take = mac.enqueue("take 'iPhone 2' --json --label me");
        assert_eq!(column(&mac.json("list")["waiters"], "label"), ["me", "eager"], "{config}");
        assert_eq!(mac.end_reason(&held), "");
        mac.release(&held);
        assert_eq!(take.finish().json()["device"], "iPhone 2");
    }
}

#[test]
fn the_slot_that_it_frees_is_its_own() {
    let mac = Mac::with_iphones(2).0;
    mac.config(r#"{"capacity": 1}"#);
    mac.claim("--device 'iPhone 1'");
    let _waiter = mac.enqueue("claim --device 'iPhone 2' --wait=forever");
    assert_eq!(take(&mac, "'iPhone 1'").device, "iPhone 1");
    mac.assert_history_adds_up(1);
}

#[test]
fn of_namesakes_it_means_the_one_that_is_held() {
    let mac = Mac::new();
    let udids = ["iOS-17-5", "iOS-18-2", "iOS-26-0"].map(|runtime| mac.add_simulator("iPhone 16", runtime));
    let held = mac.claim(&format!("--device {}", udids[1]));
    let taken = take(&mac, "'iphone 16'");
    assert_eq!((&taken.udid, mac.end_reason(&held).as_str()), (&udids[1], "revoked"));

    let other = mac.claim(&format!("--device {}", udids[0]));
    assert_has(&mac.refused("take 'iPhone 16'", "usage"), &[&udids[0], &udids[1], "by its id"]);
    assert_eq!([&taken, &other].map(|claim| mac.end_reason(claim)), ["", ""]);
    assert_eq!(take(&mac, "'iPhone 16' --os 17").udid, udids[0]);
}

#[test]
fn a_take_that_cannot_succeed_revokes_nothing() {
    let mac = Mac::with_iphones(2).0;
    let held = mac.claim("--device 'iPhone 1'");
    mac.refused("take 'iPhone 9'", "no_match");
    mac.refused("take 'iPhone 1' --os 17", "no_match");
    mac.refused("take 'iPhone 1' --pid 0", "usage");
    mac.run("disable 'iPhone 1'").ok();
    mac.refused("take 'iPhone 1'", "no_match");
    assert_eq!(mac.end_reason(&held), "");
}

#[test]
fn it_revokes_nothing_while_it_could_not_erase_the_device_or_has_no_memory_for_it() {
    let (mac, udids) = Mac::with_iphones(3);
    mac.lend_by_name(r#"{"memory": {"budget_gb": 7}}"#);
    let [cold, other] = ["iPhone 1", "iPhone 2"].map(|name| mac.claim(&format!("--device '{name}'")));
    mac.sh(&format!("xcrun simctl boot {}", udids[2])).ok();
    assert_has(&mac.refused("take 'iPhone 1' --wait=50ms", "busy"), &["memory"]);
    let take = mac.enqueue("take 'iPhone 1' --json");
    assert_eq!(mac.end_reason(&cold), "");
    mac.release(&other);
    assert_eq!(
        (take.finish().json()["udid"].as_str(), mac.end_reason(&cold).as_str()),
        (Some(&*udids[0]), "revoked")
    );

    let running = mac.claim("--device 'iPhone 3'");
    assert_has(&mac.refused("take 'iPhone 3' --erase --wait=50ms", "busy"), &["outside"]);
    assert_eq!(mac.end_reason(&running), "");
}

#[test]
fn it_takes_the_options_of_claim() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.claim("");
    let script = r#"eval "$(simbroker take 'iPhone 1' --env --boot --pid $$ --workspace mine)"
        echo $SIMBROKER_UDID; simbroker release > /dev/null"#;
    assert_eq!(mac.sh(script).ok().trim(), udids[0]);
    assert!(mac.is_booted(&udids[0]));
    let history = mac.sql("SELECT end_reason, workspace FROM claim_history ORDER BY 1");
    assert_eq!(history, ["released|mine", "revoked|"]);
}

#[test]
fn an_agent_is_told_that_its_device_was_taken_and_has_no_such_tool() {
    let mac = Mac::with_phones(1);
    let mut client = Client::connect(mac.command("mcp"));
    client.call("claim_simulator", json!({ "class": "phone" }));
    take(&mac, "p1 --label me");
    assert_has(&client.call("list_simulators", json!({}))["notices"].to_string(), &["p1", "took it"]);
    let tools = column(&client.request("tools/list", json!({}))["tools"], "name");
    assert!(tools.iter().all(|name| !name.contains("take")), "{tools:?}");
}

#[test]
fn a_held_device_in_place_of_its_claim_id_is_an_error_that_gives_the_id() {
    let mac = Mac::with_avds(&["Pixel"]);
    mac.install("bin/xcrun");
    mac.add_simulator("iPhone 17", "iOS-18-2");
    let (phone, emulator) = (take(&mac, "'iPhone 17' --label me"), take(&mac, "Pixel --boot --label me"));
    let serial = emulator.json["serial"].as_str().unwrap();
    let mut client = Client::connect(mac.command("mcp"));
    for (name, claim) in [("iPhone 17", &phone), (&phone.udid.to_lowercase(), &phone), (serial, &emulator)] {
        for command in ["release", "renew", "check"] {
            assert_has(&mac.refused(&format!("{command} '{name}'"), "usage"), &[&claim.id, "\"me\""]);
        }
        for tool in ["release_simulator", "renew_simulator"] {
            let error = &client.call(tool, json!({ "claim_id": name }))["error"];
            assert_has(&error.to_string(), &["usage", &claim.id]);
        }
    }
    mac.refused(&format!("release {} 'iPhone 17'", emulator.id), "usage");
    assert_eq!([mac.end_reason(&phone), mac.end_reason(&emulator)], ["", ""]);

    mac.release(&phone);
    let late = mac.json(&format!("release {} 'iPhone 17' never-was", phone.id));
    assert_eq!(column(&late["claims"], "released"), ["false"; 3]);
}
