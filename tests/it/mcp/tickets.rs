//! Waits that take longer than one call may.

use std::time::Duration;

use serde_json::{Value, json};

use super::helpers::{claim, connect};
use crate::support::{Client, Mac, column, until, until_within};

fn pending_ticket(client: &Client, call: u64) -> Value {
    let error = &client.content(call)["error"];
    assert_eq!(error["code"], "pending", "{error}");
    json!({ "ticket": error["ticket"] })
}

/// The product's own limits apply, so these spend up to 165 s waiting. Side by side, they keep only one of
/// the test runner's threads.
#[test]
fn tickets_keep_their_place_and_lapse() {
    std::thread::scope(|scope| {
        scope.spawn(a_ticket_keeps_the_time_of_arrival_or_the_booting_device_and_blocks_nobody);
        scope.spawn(a_ticket_keeps_its_turn_between_two_calls_and_loses_it_if_no_call_comes);
        scope.spawn(a_device_that_is_never_collected_is_released);
    });
}

fn a_ticket_keeps_the_time_of_arrival_or_the_booting_device_and_blocks_nobody() {
    let (mac, udids) = Mac::with_iphones(1);
    mac.config(r#"{"devices": {"phone": ["p1"]}}"#);
    let first = mac.claim("--class phone");
    mac.hold("migration");
    let mut client = connect(&mac);
    let calls = [json!({ "class": "phone", "wait_seconds": 600, "label": "agent" }), json!({ "boot": true })];
    let [waiting, booting] = calls
        .map(|arguments| client.begin("claim_simulator", arguments))
        .map(|call| pending_ticket(&client, call));

    until("it stands aside", || mac.json("list")["waiters"] == json!([]));
    mac.release(&first);
    let passer = mac.claim("--class phone");
    let _later = mac.enqueue("claim --class phone --wait=forever --label later");
    let resumed = client.begin("claim_simulator", waiting.clone());
    until("it is back in its place", || column(&mac.json("list")["waiters"], "label") == ["agent", "later"]);
    mac.release(&passer);
    assert_eq!(client.content(resumed)["udid"], "p1");
    assert_eq!(client.call("claim_simulator", waiting)["error"]["code"], "usage");

    mac.refused("claim", "busy");
    mac.mend("migration");
    assert_eq!(claim(&mut client, booting).udid, udids[0]);
}

fn a_ticket_keeps_its_turn_between_two_calls_and_loses_it_if_no_call_comes() {
    let mac = Mac::with_phones(2);
    let held = ["p1", "p2"].map(|id| mac.claim(&format!("--class phone --device {id}")));
    let mut client = connect(&mac);
    let calls = ["p1", "p2"].map(|id| {
        client.begin("claim_simulator", json!({ "class": "phone", "device": id, "wait_seconds": 600 }))
    });
    let [first_later, second_later] = ["p1", "p2"].map(|id| {
        until("both calls wait", || mac.json("list")["waiters"].as_array().unwrap().len() >= 2);
        mac.enqueue(&format!("claim --class phone --device {id} --wait=forever"))
    });
    let [prompt, _tardy] = calls.map(|call| pending_ticket(&client, call));

    mac.run(&format!("release {} {}", held[0].id, held[1].id)).ok();
    mac.refused("claim --class phone", "busy");
    let claim = claim(&mut client, prompt);
    assert_eq!(claim.udid, "p1");
    assert_eq!(mac.sql("SELECT udid FROM active_claims"), ["p1"]);
    second_later.finish().ok();
    mac.release(&claim);
    first_later.finish().ok();
}

fn a_device_that_is_never_collected_is_released() {
    let (mac, _) = Mac::with_iphones(1);
    mac.hold("migration");
    let mut client = connect(&mac);
    let call = client.begin("claim_simulator", json!({ "boot": true }));
    let ticket = pending_ticket(&client, call);
    mac.mend("migration");
    until_within(Duration::from_mins(4), "it is released", || {
        mac.sql("SELECT end_reason FROM claim_history") == ["released"]
    });
    assert_eq!(mac.sql("SELECT held_ms > 120000 FROM claim_history"), ["1"]);
    assert_eq!(client.call("claim_simulator", ticket)["error"]["code"], "usage");
}
