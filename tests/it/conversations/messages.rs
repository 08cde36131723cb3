//! What the model is asked and told.

use serde_json::json;

use super::helpers::{Chat, mac_with_phones, told};
use crate::support::{Claim, Client, Mac, assert_has, until};

#[test]
fn the_model_is_asked_once_for_a_claim_that_somebody_waits_for() {
    let mac = mac_with_phones(2, 600);
    let chat = Chat::begin(&mac, "a");
    let (wanted, unwanted) = (chat.claim("--class phone"), chat.claim("--class phone"));
    assert!(chat.stop().is_null(), "nobody is waiting");

    let _waiter =
        mac.enqueue(&format!("claim --class phone --device {} --wait=forever --label nightly", wanted.udid));
    chat.prompt();
    assert!(chat.subagent("one").stop().is_null());
    let answer = chat.stop();
    assert_eq!(answer["decision"], "block");
    let reason = answer["reason"].as_str().unwrap();
    assert_has(reason, &[&wanted.id, "nightly", "release"]);
    assert!(!reason.contains(&unwanted.id), "{reason}");
    chat.prompt();
    assert!(chat.stop().is_null());
}

#[test]
fn a_run_that_waits_for_its_turn_on_another_claim_is_no_reason_to_ask() {
    let mac = mac_with_phones(2, 600);
    let chat = Chat::begin(&mac, "a");
    chat.claim("--class phone");
    let run = format!("run --claim {} -- job first 0 {{udid}}", mac.claim("--class phone").id);
    mac.hold("job");
    let _first = mac.spawn(&run);
    mac.await_held("job");
    let next = mac.spawn(&run);
    until("it waits", || next.stderr().contains("waiting"));
    assert!(chat.stop().is_null());
}

#[test]
fn an_end_that_it_did_not_ask_for_is_told_once_at_the_next_tool_call() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    mac.run(&format!("revoke {} --reason 'the demo starts'", claim.id)).ok();
    assert!(chat.stop().is_null());
    let answer = chat.before_command("ls");
    assert_has(&told(&answer), &[&claim.id, "revoked", "the demo starts"]);
    assert!(
        answer["hookSpecificOutput"]["permissionDecision"].is_null(),
        "the user's prompt must not be skipped"
    );
    assert!(chat.before_command("ls").is_null());

    let claim = chat.claim("--class phone");
    mac.release(&claim);
    assert_has(&chat.prompt(), &[&claim.id, "released"]);
}

#[test]
fn a_conversation_that_is_resumed_after_a_crash_learns_that_its_mcp_claim_is_gone() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let mut server = Client::connect(mac.command("mcp"));
    let claim = chat.claim_through(&mut server, json!({ "class": "phone" }));
    server.server.kill();
    assert_has(&chat.prompt(), &[&claim.id, "holder died"]);
}

#[test]
fn its_own_release_is_no_news() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    let mut script = chat.in_shell(mac.command(&format!("release {}", claim.id)));
    assert!(script.output().unwrap().status.success());
    assert_eq!(chat.prompt(), "");

    let mut server = Client::connect(mac.command("mcp"));
    let claim = chat.claim_through(&mut server, json!({ "class": "phone" }));
    let arguments = json!({ "claim_id": claim.id });
    let event = json!({ "tool_name": "mcp__simbroker__release_simulator", "tool_input": arguments });
    chat.send("PreToolUse", event.clone());
    assert!(server.call("release_simulator", arguments)["notices"].is_null());
    assert!(chat.send("PostToolUse", event).is_null());
    assert_eq!(chat.prompt(), "");
}

#[test]
fn a_command_that_only_quotes_a_release_does_not_keep_the_end_from_being_told() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    chat.before_command(&format!("echo 'later: simbroker release {}'", claim.id));
    chat.shell(&format!("false && simbroker release {}; true", claim.id));
    mac.release(&claim);
    assert_has(&chat.prompt(), &[&claim.id, "released"]);
}

#[test]
fn a_denial_says_why_the_device_is_no_longer_its_own() {
    let (mac, _) = Mac::with_iphones(1);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("");
    mac.run("take 'iPhone 1' --label me").ok();
    let answer = chat.before_command(&format!("xcrun simctl boot {}", claim.udid));
    assert_has(
        answer["hookSpecificOutput"]["permissionDecisionReason"].as_str().unwrap(),
        &[&claim.id, "took it"],
    );
}

#[test]
fn a_claim_past_its_deadline_is_told_and_can_still_be_renewed() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    mac.run(&format!("renew {} --ttl 1ms", claim.id)).ok();
    until("it is told", || chat.prompt().contains("has expired"));
    assert_eq!(chat.prompt(), "");
    mac.run(&format!("renew {}", claim.id)).ok();
}

#[test]
fn a_device_that_goes_down_or_vanishes_is_told_once_and_the_claim_stays() {
    let (mac, _) = Mac::with_iphones(2);
    let chat = Chat::begin(&mac, "a");
    let mut server = Client::connect(mac.command("mcp"));
    let by_shell = chat.claim("--boot");
    let by_mcp = Claim::from(&server.call("claim_simulator", json!({ "boot": true })));
    let mut notices = || server.call("renew_simulator", json!({ "claim_id": by_mcp.id }))["notices"].clone();

    for (verb, news) in [("shutdown", "has shut down"), ("delete", "has vanished")] {
        mac.sh(&format!("xcrun simctl {verb} {}", by_shell.udid)).ok();
        assert_has(&chat.prompt(), &[&by_shell.id, news]);
        assert_eq!(chat.prompt(), "");
        mac.sh(&format!("xcrun simctl {verb} {}", by_mcp.udid)).ok();
        assert_has(&notices().to_string(), &[&by_mcp.id, news]);
        assert!(notices().is_null());
    }
    assert_eq!([mac.end_reason(&by_shell), mac.end_reason(&by_mcp)], ["", ""]);
}

#[test]
fn a_shared_server_gives_each_conversation_its_own_notices() {
    let mac = mac_with_phones(1, 600);
    let mut server = Client::connect(mac.command("mcp"));
    server.meta = json!({ "sessionId": "a" });
    let claim = Claim::from(&server.call("claim_simulator", json!({ "class": "phone" })));
    mac.run(&format!("revoke {}", claim.id)).ok();
    server.meta = json!({ "sessionId": "b" });
    assert!(server.call("claim_simulator", json!({ "class": "phone" }))["notices"].is_null());
    server.meta = json!({ "sessionId": "a" });
    assert_has(&server.call("list_simulators", json!({}))["notices"].to_string(), &["Stop using", &claim.id]);
}

#[test]
fn a_denial_is_given_while_the_database_is_locked() {
    let (mac, _) = Mac::with_iphones(2);
    let chat = Chat::begin(&mac, "a");
    let (_own, others) = (chat.claim(""), mac.claim(""));
    let lock = mac.database();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let answer = chat.before_command(&format!("xcrun simctl boot {}", others.udid));
    assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny");
}

#[test]
fn an_end_is_told_by_the_hook_or_by_the_server_and_not_by_both() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let mut server = Client::connect(mac.command("mcp"));
    for is_hook_first in [true, false] {
        let claim = chat.claim_through(&mut server, json!({ "class": "phone" }));
        mac.run(&format!("revoke {}", claim.id)).ok();
        let by_hook = if is_hook_first { chat.prompt() } else { String::new() };
        let all =
            by_hook + &server.call("list_simulators", json!({}))["notices"].to_string() + &chat.prompt();
        assert_eq!(all.matches(&claim.id).count(), 1, "{all}");
    }
}

#[test]
fn many_ends_are_told_briefly() {
    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let script = format!(
        "for _ in {}; do eval $(simbroker claim --class phone --env); simbroker revoke $SIMBROKER_CLAIM_ID --reason {}; done",
        "x ".repeat(30),
        "y".repeat(250)
    );
    crate::support::Running::start(chat.in_shell(mac.program("/bin/sh")).args(["-c", &script])).finish().ok();
    let news = chat.prompt();
    assert!(news.len() < 3000 && news.contains("22 more"), "{news}");
    assert_eq!(chat.prompt(), "");
}
