//! An agent's MCP claim has the workspace that the agent is working in.

use serde_json::{Value, json};

use super::helpers::{CLAIM_TOOL, Chat, mac_with_phones};
use crate::support::{Client, Mac};

/// With the worktrees `app`, `app/one` and `app/two`.
fn mac_with_worktrees() -> Mac {
    let mac = mac_with_phones(4, 600);
    mac.sh(
        "mkdir -p app/.git app/one/ios app/two plain; touch app/one/.git app/two/.git; ln -s app/two link",
    )
    .ok();
    mac
}

fn path(mac: &Mac, folder: &str) -> String {
    mac.home.join(folder).to_str().unwrap().to_owned()
}

fn server_in(mac: &Mac, folder: &str, workspace_variable: &str) -> Client {
    let mut server = mac.command("mcp");
    server.current_dir(path(mac, folder)).env("SIMBROKER_WORKSPACE", workspace_variable);
    Client::connect(server)
}

#[test]
fn it_is_the_argument_then_the_variable_then_the_reported_worktree_then_the_servers() {
    let mac = mac_with_worktrees();
    let at = |folder: &str| path(&mac, folder);
    for (started_in, variable, reported, argument, workspace, label) in [
        ("app", "", at("app/one/ios"), "", json!(at("app/one")), "app/one/ios"),
        ("app", "", at("link"), "", json!(at("app/two")), "app/two"),
        ("app", "nightly", at("app/one"), "", json!("nightly"), "app/one"),
        ("app", "nightly", at("app/one"), "weekly", json!("weekly"), "app/one"),
        ("app", "", at("app/one"), "../two", json!(at("app/two")), "app/one"),
        ("app", "", at("app/one"), "none", Value::Null, "app/one"),
        ("app", "", at("plain"), "", json!(at("app")), "app"),
        ("app", "", at("app/one/deleted"), "", json!(at("app")), "app"),
        ("app", "", "one".to_owned(), "", json!(at("app")), "app"),
        ("bin", "", at("plain"), "", Value::Null, "plain"),
    ] {
        let mut server = server_in(&mac, started_in, variable);
        let chat = Chat::begin(&mac, "a").with("cwd", &reported);
        let claim = chat.claim_through(&mut server, json!({ "class": "phone", "workspace": argument }));
        assert_eq!(
            [&claim.json["workspace"], &claim.json["label"]],
            [&workspace, &json!(at(label))],
            "{reported}"
        );
        mac.release(&claim);
    }
}

#[test]
fn calls_that_are_under_way_together_each_have_their_own() {
    let claude: fn(&str) -> Value = |name| json!({ "claudecode/toolUseId": name });
    let codex_subagents: fn(&str) -> Value = |name| json!({ "sessionId": "a", "threadId": name });
    let codex_windows: fn(&str) -> Value = |name| json!({ "sessionId": name, "threadId": name });
    for (told_apart_by, meta) in
        [("agent_id", claude), ("agent_id", codex_subagents), ("session_id", codex_windows)]
    {
        let mac = mac_with_worktrees();
        let mut server = server_in(&mac, "app", "");
        let (phone, folder) = (json!({ "class": "phone" }), |name| path(&mac, &format!("app/{name}")));
        for name in ["one", "two"] {
            let chat = Chat::silent(&mac, "a").with(told_apart_by, name).with("cwd", &folder(name));
            chat.send(
                "PreToolUse",
                json!({ "tool_name": CLAIM_TOOL, "tool_input": phone, "tool_use_id": name }),
            );
            // A command's folder says nothing of a call to the server.
            chat.with("cwd", &path(&mac, "app")).before_command("simbroker run -- ./test");
        }
        for name in ["one", "two"] {
            server.meta = meta(name);
            assert_eq!(
                server.call("claim_simulator", phone.clone())["workspace"],
                folder(name),
                "{}",
                meta(name)
            );
        }
        server.meta = meta("unheard of");
        assert_eq!(server.call("claim_simulator", phone)["workspace"], path(&mac, "app"));
    }
}
