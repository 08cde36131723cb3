//! Whose a claim or a running device is.

use serde_json::{Value, json};

use super::helpers::{Agent, BOOT_TAKEN, answer, mac_with_a_taken_simulator, tool_event};
use crate::support::world::{BOOTED, Simulator};
use crate::support::{Mac, assert_has};

/// As Codex and Copilot call the hook: with no `CLAUDE_PID`.
fn is_denied(mac: &Mac, caller: Value, command: &str) -> bool {
    answer(&mut mac.command("guard"), &tool_event(caller, "Bash", json!({ "command": command }))).is_some()
}

#[test]
fn a_client_that_gives_no_pid_is_guarded_too() {
    let (mac, _) = mac_with_a_taken_simulator();
    assert!(is_denied(&mac, json!({ "session_id": "s" }), BOOT_TAKEN));
    assert!(!is_denied(&mac, json!({}), BOOT_TAKEN), "with no session either, it could be anybody's");
}

#[test]
fn a_simulator_that_a_person_started_is_not_stopped() {
    let (mac, udids) = Mac::with_iphones(2);
    let agent = Agent::on(&mac);
    let start = |udid: &str| mac.save(&Simulator { state: BOOTED, ..mac.simulator(udid).unwrap() });
    // The agent boots its own without simbroker.
    agent.claim("--device 'iPhone 1'");
    mac.sh(&format!("xcrun simctl boot {}", udids[0])).ok();
    agent.assert_passed(&["xcrun simctl shutdown all", "xcrun simctl erase 'iPhone 2'"]);

    // simbroker has listed neither of these boots, and has never seen the second device.
    start(&udids[1]);
    start(&mac.add_simulator("Personal", "iOS-18-2"));
    agent.assert_denied(&[
        "xcrun simctl shutdown 'iPhone 2'",
        &format!("xcrun simctl erase {}", udids[1]),
        "xcrun simctl delete Personal",
        "xcrun simctl shutdown booted",
        "xcrun simctl shutdown all",
        "killall Simulator",
        &format!("idb erase --udid {}", udids[1]),
    ]);
    let erase = agent.tool_denial("mcp__xb__erase_sims", json!({ "simulatorId": udids[1] }));
    assert_has(&erase.unwrap(), &["outside a claim", "iPhone 2", "ask the user"]);
    agent.assert_passed(&["xcrun simctl shutdown 'iPhone 1'", "xcrun simctl launch 'iPhone 2' app"]);

    // A claim on it lets the agent drive it, but it is still the person's boot.
    agent.claim("--device 'iPhone 2'");
    agent.assert_denied(&["xcrun simctl erase 'iPhone 2'"]);
}
