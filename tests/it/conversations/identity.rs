//! Whose conversation a claim belongs to.

use serde_json::{Value, json};

use super::helpers::{Chat, listed, mac_with_phones};
use crate::support::{Claim, Client, Mac};

fn agent(client: &str, session: &str, subagent: Option<&str>) -> Value {
    json!({ "client": client, "session": session, "subagent": subagent })
}

#[test]
fn a_shell_claim_takes_its_conversation_from_the_environment() {
    let mac = mac_with_phones(1, 600);
    for (prefix, expected) in [
        ("", Value::Null),
        ("CLAUDE_CODE_SESSION_ID=", Value::Null),
        ("CLAUDE_CODE_SESSION_ID=../a/b", agent("claude", "../a/b", None)),
        ("CODEX_SESSION_ID=b CODEX_THREAD_ID=b", agent("codex", "b", None)),
        ("CODEX_SESSION_ID=b CODEX_THREAD_ID=t", agent("codex", "b", Some("t"))),
        ("COPILOT_AGENT_SESSION_ID=c", agent("copilot", "c", None)),
    ] {
        let claim = Claim::from(&mac.sh(&format!("{prefix} simbroker claim --class phone --json")).json());
        assert_eq!(claim.json["agent"], expected, "{prefix}");
        mac.release(&claim);
    }
}

#[test]
fn a_client_that_another_started_claims_for_itself() {
    let mac = mac_with_phones(2, 600);
    mac.install("bin/parent");
    let [claude, codex] = ["CLAUDE_CODE_SESSION_ID=a", "CODEX_SESSION_ID=b"];
    for (outer, inner, client) in [(claude, codex, "codex"), (codex, claude, "claude")] {
        let script = format!("{outer} parent sh -c '{inner} simbroker claim --class phone --json; true'");
        assert_eq!(mac.sh(&script).json()["agent"]["client"], client);
    }
}

#[test]
fn an_mcp_claim_takes_its_conversation_from_the_call_and_never_from_the_servers_environment() {
    let mac = mac_with_phones(4, 600);
    let phone = json!({ "class": "phone" });
    let mut server = Client::connect(Chat::silent(&mac, "stale").in_shell(mac.command("mcp")));

    let by_hook = Chat::begin(&mac, "new").subagent("one").claim_through(&mut server, phone.clone());
    assert_eq!(by_hook.json["agent"], agent("claude", "new", Some("one")));
    server.meta = json!({ "sessionId": "window", "threadId": "thread" });
    assert_eq!(
        server.call("claim_simulator", phone.clone())["agent"],
        agent("codex", "window", Some("thread"))
    );
    server.meta = json!({ "claudecode/toolUseId": "unheard of" });
    let unknown = Claim::from(&server.call("claim_simulator", phone));
    assert_eq!(unknown.json["agent"], Value::Null);

    Chat::silent(&mac, "stale").stop();
    Chat::silent(&mac, "stale").end();
    assert!(listed(&mac, &unknown)["idle_since"].is_null());
}

#[test]
fn where_a_call_names_nobody_its_result_shows_whose_the_claim_is() {
    let mac = mac_with_phones(3, 600);
    let persons = mac.claim("--class phone");
    let gemini = Chat::silent(&mac, "g").with("timestamp", "2026-01-01T00:00:00Z");
    let call = |tool: &str, input: Value, make: &mut dyn FnMut() -> Value| {
        let mut event = json!({ "tool_name": tool, "tool_input": input });
        gemini.send("BeforeTool", event.clone());
        let claim = Claim::from(&make());
        event["tool_response"] = json!({ "llmContent": format!("{}\n{}", persons.json, claim.json) });
        gemini.send("AfterTool", event);
        claim
    };
    let mut server = Client::connect(mac.command("mcp"));
    let phone = json!({ "class": "phone" });
    let by_mcp = call("mcp_simbroker_claim_simulator", phone.clone(), &mut || {
        server.call("claim_simulator", phone.clone())
    });
    let script = json!({ "command": "cat other.json; simbroker claim --class phone --json" });
    let by_shell = call("run_shell_command", script, &mut || mac.json("claim --class phone"));

    gemini.send("AfterAgent", json!({}));
    for claim in [by_mcp, by_shell] {
        assert_eq!(listed(&mac, &claim)["agent"], agent("gemini", "g", None));
        assert!(listed(&mac, &claim)["idle_since"].is_string());
    }
    assert_eq!(listed(&mac, &persons)["agent"], Value::Null);
}

#[test]
fn a_conversation_without_claims_leaves_no_trace() {
    let mac = Mac::bare();
    let chat = Chat::begin(&mac, "a");
    chat.subagent("one").shell("echo hello");
    chat.stop();
    chat.end();
    assert!(!mac.state().exists());

    let mac = mac_with_phones(1, 600);
    let chat = Chat::begin(&mac, "a");
    let claim = chat.claim("--class phone");
    let markers = || std::fs::read_dir(mac.state().join("conversations")).unwrap().count();
    assert_eq!(markers(), 1);
    chat.shell(&format!("simbroker release {}", claim.id));
    assert_eq!((markers(), mac.sql("SELECT session FROM conversations")), (0, Vec::new()));
}

#[test]
fn a_claim_whose_conversation_cannot_be_marked_is_not_left_behind() {
    let mac = Mac::with_phones(1);
    mac.json("list");
    std::fs::write(mac.state().join("conversations"), "a file in place of the folder").unwrap();
    let ran = mac.sh("CLAUDE_CODE_SESSION_ID=one simbroker claim --class phone");
    assert_eq!((ran.status, ran.stdout.as_str()), (1, ""), "{ran:#?}");
    assert_eq!(mac.sql("SELECT end_reason FROM claim_history"), ["released"]);
}
