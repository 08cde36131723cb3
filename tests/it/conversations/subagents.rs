//! A subagent's claims, and a subagent at work on its parent's.

use serde_json::json;

use super::helpers::{Chat, is_long_idle, listed, mac_with_phones, pass_minutes};
use crate::support::{Claim, Mac, Running, assert_has};

#[test]
fn a_subagents_claim_is_renewed_by_its_parents_use_and_not_by_its_siblings() {
    let (mac, _) = Mac::with_iphones(2);
    let parent = Chat::begin(&mac, "a");
    let subagent = parent.subagent("one");
    let (parents, claim) = (parent.claim(""), subagent.claim(""));
    assert_eq!(claim.json["agent"]["subagent"], "one");
    subagent.stop();
    pass_minutes(&mac, 6);
    parent.shell("echo other work");
    parent.before_command(&format!("xcrun simctl launch {} app", parents.udid));
    assert!(is_long_idle(&mac, &claim) && !is_long_idle(&mac, &parents));

    let launch = format!("xcrun simctl launch {} app", claim.udid);
    let by_sibling = parent.subagent("two");
    assert_eq!(by_sibling.before_command(&launch)["hookSpecificOutput"]["permissionDecision"], "deny");
    by_sibling.stop();
    assert!(is_long_idle(&mac, &claim));

    assert!(parent.before_command(&launch).is_null());
    assert!(!is_long_idle(&mac, &claim));
}

#[test]
fn subagents_that_claim_at_once_each_get_their_own() {
    let mac = mac_with_phones(2, 600);
    let parent = Chat::begin(&mac, "a");
    let (one, two) = (parent.subagent("one"), parent.subagent("two"));
    one.before_command("simbroker claim --class phone --wait=1m");
    let claim = two.claim("--class phone");
    assert!(claim.json["agent"]["subagent"].is_null(), "either could have been asking");
    assert_eq!(listed(&mac, &claim)["agent"]["subagent"], "two");
}

#[test]
fn a_parents_claim_that_was_taken_for_its_subagents_is_put_right() {
    let mac = mac_with_phones(1, 600);
    let parent = Chat::begin(&mac, "a");
    let script = "simbroker claim --class phone --json";
    parent.before_command(script);
    let subagent = parent.subagent("one");
    subagent.before_command("simbroker claim --class phone --wait=1m");
    let printed =
        Running::start(&mut parent.in_shell(mac.command("claim --class phone --json"))).finish().json();
    parent.send(
        "PostToolUse",
        json!({ "tool_name": "Bash", "tool_input": { "command": script }, "tool_response": printed }),
    );
    assert!(listed(&mac, &Claim::from(&printed))["agent"]["subagent"].is_null());
}

#[test]
fn a_subagent_is_not_given_its_parents_news() {
    let mac = mac_with_phones(1, 600);
    let parent = Chat::begin(&mac, "a");
    let claim = parent.claim("--class phone");
    mac.run(&format!("revoke {}", claim.id)).ok();
    assert!(parent.subagent("one").before_command("ls").is_null());
    assert_has(&parent.prompt(), &[&claim.id, "revoked"]);
}
