//! Whose a claim or a running device is.

use serde_json::{Value, json};

use super::helpers::{Agent, BOOT_TAKEN, answer, mac_with_a_taken_simulator, tool_event};
use crate::support::world::{BOOTED, Simulator};
use crate::support::{Claim, Mac, Running, assert_has};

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

/// A claim that a Codex conversation makes in its shell. Its main thread has the conversation's own id.
fn claim_taken_as(mac: &Mac, session: &str, thread: &str) -> Claim {
    let mut claim = mac.command("claim --json --device Taken");
    claim.env("CODEX_SESSION_ID", session).env("CODEX_THREAD_ID", thread);
    Claim::from(&Running::start(&mut claim).finish().json())
}

#[test]
fn a_claim_is_shared_between_a_parent_and_its_subagent_and_with_nobody_else() {
    let (mac, taken) = mac_with_a_taken_simulator();
    mac.release(&taken);
    let callers = [
        json!({ "session_id": "s" }),
        json!({ "session_id": "s", "agent_id": "first" }),
        json!({ "session_id": "s", "agent_id": "second" }),
        json!({ "session_id": "other", "agent_id": "first" }),
    ];
    for (maker, expected) in [("s", [false, false, false, true]), ("first", [false, false, true, true])] {
        let claim = claim_taken_as(&mac, "s", maker);
        let id = &claim.id;
        for command in [
            BOOT_TAKEN,
            "simbroker take Taken",
            &format!("simbroker release {id}"),
            &format!("simbroker run --claim {id} -- make"),
            &format!("SIMBROKER_USE_CLAIM={id} simbroker run -- make"),
        ] {
            let denied = callers.clone().map(|caller| is_denied(&mac, caller, command));
            assert_eq!(denied, expected, "{command}, on a claim of {maker}");
        }
        mac.sh(&format!("CODEX_SESSION_ID=s simbroker release {id}")).ok();
    }
}

#[test]
fn a_claim_goes_with_its_conversation_and_not_with_the_clients_process() {
    let (mac, taken) = mac_with_a_taken_simulator();
    mac.release(&taken);
    let (first, resumed) = (Agent::on(&mac), Agent::on(&mac));
    let claim_in_first = |options: &str| {
        let mut claim = first.command(&format!("claim --json --device Taken {options}"));
        Claim::from(&Running::start(claim.env("CLAUDE_CODE_SESSION_ID", "s")).finish().json())
    };
    let is_denied = |process: &Agent, caller: Value| {
        let event = tool_event(caller, "Bash", json!({ "command": BOOT_TAKEN }));
        answer(&mut process.command("guard"), &event).is_some()
    };
    let claim = claim_in_first("");
    assert!(!is_denied(&resumed, json!({ "session_id": "s" })));
    assert!(is_denied(&first, json!({ "session_id": "after-clear" })));
    // An event that names no conversation is judged by the process.
    assert!(!is_denied(&first, json!({})) && is_denied(&resumed, json!({})));
    mac.release(&claim);

    claim_in_first(&format!("--pid {}", first.process.pid()));
    assert!(!is_denied(&first, json!({ "session_id": "after-clear" })));
    assert!(is_denied(&resumed, json!({ "session_id": "other" })));
}
