//! The tool calls of MCP servers, and the clients' other tools.

use serde_json::{Value, json};

use super::helpers::{Agent, mac_with_a_taken_simulator};
use super::shared::{Shared, mac};
use crate::support::assert_has;

/// A tool's name as Claude Code and Codex, Gemini CLI and Copilot CLI write it.
fn names(server: &str, tool: &str) -> [String; 3] {
    [format!("mcp__{server}__{tool}"), format!("mcp_{server}_{tool}"), format!("{server}-{tool}")]
}

#[test]
fn a_servers_call_is_judged_by_its_tool_and_arguments_in_every_clients_naming() {
    let mac = mac();
    let shared = Shared::on(&mac);
    let denied = [
        ("ios-simulator", "launch_app", json!({ "udid": "THEIRS", "bundle_id": "app" })),
        ("ios-simulator", "launch_app", json!({ "bundle_id": "app" })),
        ("phone", "ui_tap", json!({ "x": 1, "y": 2, "udid": "" })),
        ("my_own_name", "open_url", json!({ "url": "app://home", "udid": null })),
        ("phone", "screenshot", json!({ "output_path": "shot.png" })),
        ("phone", "ui_describe_all", json!({ "udid": "THEIRS" })),
        ("XcodeBuildMCP", "session_set_defaults", json!({ "simulatorId": "THEIRS" })),
        ("xb", "session_set_defaults", json!({ "simulatorName": "iPhone 15" })),
        ("xb", "session_set_defaults", json!({ "deviceId": "R5CT10" })),
        ("xb", "erase_sims", json!({ "all": true })),
        ("xb", "build_run_sim", json!({ "simulatorUuid": "THEIRS" })),
        ("mobile", "mobile_click_on_screen_at_coordinates", json!({ "device": "THEIR_SERIAL", "x": 1 })),
        ("mobile", "mobile_launch_app", json!({ "device": "Pixel_8" })),
        ("agent-device", "open", json!({ "serial": "THEIR_SERIAL" })),
        ("appium", "create_session", json!({ "capabilities": { "appium:udid": "THEIRS" } })),
        ("new", "poke", json!({ "targets": ["MINE", "THEIRS"] })),
        ("android", "adb_shell", json!({ "command": "input tap 1 2" })),
        ("terminal", "start_process", json!({ "command": "killall Simulator" })),
        ("simbroker", "release_simulator", json!({ "claim_id": "THEIR_CLAIM" })),
        ("leases", "release_simulator", json!({ "claim_id": "THEIR_CLAIM" })),
    ];
    let passed = [
        ("ios-simulator", "launch_app", json!({ "udid": "MINE", "bundle_id": "app" })),
        ("ios-simulator", "ui_type", json!({ "udid": "MINE", "text": "THEIRS" })),
        ("ios-simulator", "get_booted_sim_id", json!({})),
        ("ios-simulator", "open_simulator", json!({})),
        ("XcodeBuildMCP", "list_sims", json!({})),
        ("XcodeBuildMCP", "build_sim", json!({ "simulatorId": "THEIRS" })),
        ("XcodeBuildMCP", "test_macos", json!({})),
        ("XcodeBuildMCP", "session_set_defaults", json!({ "scheme": "App" })),
        ("mobile", "mobile_list_apps", json!({ "device": "THEIRS" })),
        ("github", "create_issue", json!({ "title": "iPhone 15", "body": "THEIRS" })),
        ("playwright", "browser_resize", json!({ "device": "iPhone 15" })),
        ("desktop", "screenshot", json!({})),
        ("simbroker-sandbox", "screenshot", json!({})),
        ("simbroker", "claim_simulator", json!({ "device": "THEIRS", "wait_seconds": 60 })),
        ("simbroker", "release_simulator", json!({ "claim_id": "MY_CLAIM" })),
        ("simbroker", "list_simulators", Value::Null),
    ];
    let mut wrong = Vec::new();
    for (calls, is_denied) in [(&denied[..], true), (&passed[..], false)] {
        for (server, tool, arguments) in calls {
            let arguments: Value = shared.fill(&arguments.to_string()).parse().unwrap();
            let is_wrong =
                |name: &String| shared.agent.tool_denial(name, arguments.clone()).is_some() != is_denied;
            wrong.extend(
                names(server, tool).into_iter().filter(is_wrong).map(|name| format!("{name} {arguments}")),
            );
        }
    }
    assert!(wrong.is_empty(), "judged wrongly: {wrong:#?}");
}

#[test]
fn of_a_clients_own_tools_only_those_that_run_commands_count() {
    let (mac, taken) = mac_with_a_taken_simulator();
    let agent = Agent::on(&mac);
    let boot = json!({ "command": format!("xcrun simctl boot {}", taken.udid) });
    for tool in ["Bash", "Monitor", "run_shell_command"] {
        assert!(agent.tool_denial(tool, boot.clone()).is_some(), "{tool}");
    }
    for (tool, input) in [
        ("apply_patch", boot),
        ("Grep", json!({ "pattern": taken.udid })),
        ("Agent", json!({ "device": "Taken" })),
    ] {
        assert_eq!(agent.tool_denial(tool, input), None, "{tool}");
    }
}

#[test]
fn a_call_with_no_device_goes_to_the_default_that_the_server_was_given() {
    let (mac, _) = mac_with_a_taken_simulator();
    mac.add_simulator("Third", "iOS-18-2");
    let agent = Agent::on(&mac);
    let call = |tool: &str, arguments| agent.tool_denial(&format!("mcp__xb__{tool}"), arguments);
    assert_has(&call("boot_sim", json!({})).unwrap(), &["names no device", "session_set_defaults"]);

    let first = agent.claim("--device Spare");
    assert_eq!(call("session_set_defaults", json!({ "simulatorId": first.udid })), None);
    // A default that is denied is never set.
    assert!(call("session_set_defaults", json!({ "simulatorName": "Taken" })).is_some());
    assert_eq!(call("tap", json!({ "x": 1, "y": 2 })), None);

    // The default outlives the claim, though the agent has another device by now.
    mac.release(&first);
    mac.claim("--device Spare --label next");
    let second = agent.claim("--device Third");
    for tool in ["tap", "stop_app_sim", "screenshot", "type_text"] {
        assert_has(&call(tool, json!({})).unwrap(), &["\"next\"", &second.udid]);
    }
    assert_eq!(call("session_set_defaults", json!({ "simulatorId": second.udid })), None);
    assert_eq!(call("test_sim", json!({})), None);
}

#[test]
fn xcodes_own_tool_and_cursors_events_are_judged() {
    let (mac, taken) = super::helpers::mac_with_a_taken_simulator();
    let agent = super::helpers::Agent::on(&mac);
    for (device, is_denied) in [("Taken", true), ("Spare", false)] {
        let denial = agent
            .tool_denial("mcp__xcode__DeviceInteractionStartSession", json!({ "deviceIdentifier": device }));
        assert_eq!(denial.is_some(), is_denied, "{device}");
    }
    for (tool, input) in
        [("Shell", json!({ "command": "killall Simulator" })), ("MCP:ui_tap", json!({ "udid": taken.udid }))]
    {
        let event = json!({ "hook_event_name": "preToolUse", "session_id": "c", "cursor_version": "3", "tool_name": tool, "tool_input": input });
        assert!(
            super::helpers::answer(&mut mac.command("guard"), event.to_string().as_bytes()).is_some(),
            "{tool}"
        );
    }
}
