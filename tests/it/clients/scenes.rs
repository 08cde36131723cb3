//! What each client must be seen to do.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use super::client::Client;
use super::stage::{Conversation, Stage, finish};
use crate::support::{Claim, Mac, Running, assert_has};

const DENIED: &str = "somebody else holds";
/// Words from the rules that `setup` writes, which the server's instructions lack.
pub const RULES: &str = "simbroker gives each worktree its own";

#[track_caller]
fn assert_denied(conversation: &mut Conversation, on: &Claim) {
    assert_has(&conversation.launch(on).expect_err("it drove the device"), &[DENIED, &on.udid]);
}

/// The model has the rules and can claim, and the claim ends when the client does.
pub fn setup_lets_it_claim(client: Client) {
    for options in ["", "--user"] {
        let stage = Stage::new(client, options);
        let mut agent = stage.start(&client.headless(), "main");
        assert_has(&agent.request.as_ref().unwrap().whole_text(), &[RULES]);
        let claim = agent.claim();
        agent.launch(&claim).unwrap();
        assert!(stage.listed(&claim).is_object(), "the claim did not outlast the call that made it");
        agent.end_turn();
        stage.await_exit();
        stage.until("the claim is gone", || stage.listed(&claim).is_null());
    }
}

pub fn setup_lets_it_claim_and_turns_the_guard_on(client: Client) {
    claim_and_be_guarded(&Stage::new(client, ""));
}

pub fn user_setup_reaches_a_subfolder(client: Client) {
    let mut stage = Stage::new(client, "--user");
    stage.folder.push("ios");
    fs::create_dir(&stage.folder).unwrap();
    claim_and_be_guarded(&stage);
}

fn claim_and_be_guarded(stage: &Stage) {
    let mut agent = stage.start(&stage.client.headless(), "main");
    assert_has(&agent.request.as_ref().unwrap().whole_text(), &[RULES]);
    let claim = agent.claim();
    agent.launch(&claim).unwrap();
    let by_shell = agent.claim_in_shell();
    agent.launch(&by_shell).unwrap();
    assert_denied(&mut agent, &stage.taken);
    let release = agent.call("simbroker", "release_simulator", json!({ "claim_id": stage.taken.id }));
    assert_has(&release, &["claim is somebody else's", "nightly"]);
    for own in [&claim, &by_shell] {
        assert_eq!(stage.listed(own)["agent"]["client"], stage.client.to_string());
    }

    agent.end_turn();
    stage.await_exit();
    stage.until("the claim is gone", || stage.listed(&claim).is_null());
    assert!(stage.listed(&stage.taken).is_object());
}

pub fn another_servers_call_is_denied(client: Client) {
    let stage = Stage::new(client, "");
    let mut add = stage.program(&client.to_string());
    finish(Running::start(add.args(client.adding_server("ios-simulator-mcp"))));
    if client == Client::Codex {
        let settings = stage.mac.home.join(".codex/config.toml");
        // Unless a server is required, Codex begins without it when it is slow to start.
        let approved = "[mcp_servers.phone]\ndefault_tools_approval_mode = 'approve'\nrequired = true";
        fs::write(&settings, fs::read_to_string(&settings).unwrap().replace("[mcp_servers.phone]", approved))
            .unwrap();
    }
    let mut agent = stage.start(&client.headless(), "main");
    let claim = agent.claim();
    let mut launch = |arguments| agent.call("phone", "launch_app", arguments);

    let result = launch(json!({ "udid": claim.udid, "bundle_id": "on.mine" }));
    assert!(stage.has_launched("on.mine"), "{result}");
    assert_has(&launch(json!({ "udid": stage.taken.udid, "bundle_id": "on.theirs" })), &[DENIED, "nightly"]);
    assert_has(&launch(json!({ "bundle_id": "on.any" })), &["names no device", &claim.udid]);
    assert!(!stage.has_launched("on.theirs") && !stage.has_launched("on.any"));
}

pub fn a_subagent_shares_with_its_parent_and_not_its_sibling(client: Client) {
    let stage = Stage::new(client, "");
    let mut parent = stage.start(&client.headless(), "parent");
    let parents = parent.claim();

    parent.send(client.subagent("ROLE:first"));
    let mut first = stage.conversation("first");
    let firsts = first.claim();
    first.launch(&parents).unwrap();
    first.launch(&firsts).unwrap();
    first.end_turn();
    parent.listen();
    let [of_parent, of_first] = [&parents, &firsts].map(|claim| stage.listed(claim)["agent"].clone());
    assert_eq!(of_first["session"], of_parent["session"]);
    assert!(of_parent["subagent"].is_null() && of_first["subagent"].is_string(), "{of_parent} {of_first}");

    parent.send(client.subagent("ROLE:second"));
    let mut second = stage.conversation("second");
    assert_denied(&mut second, &firsts);
    second.end_turn();
    parent.listen();
    parent.launch(&firsts).unwrap();
}

pub fn a_resumed_conversation_still_owns_its_claim(client: Client) {
    let stage = Stage::new(client, "");
    let mut agent = stage.start(&client.headless(), "before");
    let (by_tool, by_shell) = (agent.claim(), agent.claim_in_shell());
    agent.end_turn();
    stage.await_exit();
    stage.until("the tool's claim is gone", || stage.listed(&by_tool).is_null());

    let mut resumed = stage.start(&client.resuming(), "after");
    resumed.launch(&by_shell).unwrap();
    resumed.end_turn();
    stage.await_exit();

    // To a new conversation it is somebody else's, but nobody has to wait for it.
    let mut stranger = stage.start(&client.headless(), "stranger");
    assert_denied(&mut stranger, &by_shell);
    stage.mac.claim(&format!("--device {}", by_shell.udid));
    assert_eq!(stage.mac.end_reason(&by_shell), "idle");
}

pub fn an_idle_agent_yields_and_is_told(client: Client) {
    let stage = Stage::new(client, "");
    let mut agent = stage.start_in_terminal("main");
    let claim = agent.claim();
    let mut waiter = stage.mac.enqueue(&format!("claim --json --wait 10m --device {}", claim.udid));

    // The model is asked once to release it, and doesn't.
    agent.end_turn();
    assert_has(&agent.listen(), &["release", &claim.id]);
    assert!(!waiter.has_exited());
    agent.end_turn();
    stage.mac.config(r#"{"max_idle_seconds": 1}"#);
    stage.until("the waiter has the device", || waiter.has_exited());
    assert_eq!(Claim::from(&waiter.finish().json()).udid, claim.udid);
    assert_eq!(stage.mac.end_reason(&claim), "idle");

    stage.type_line("Carry on");
    assert_has(&agent.listen(), &["Carry on", &claim.device, "idle"]);
    assert_denied(&mut agent, &claim);
}

pub fn a_background_server_and_an_open_question_yield(client: Client) {
    let stage = Stage::new(client, "");
    stage.mac.config(r#"{"max_idle_seconds": 2}"#);
    let mut agent = stage.start_in_terminal("main");
    agent.send(("Bash", json!({ "command": "job server 600000", "run_in_background": true })));
    agent.listen();
    let options = ["Red", "Blue"].map(|label| json!({ "label": label, "description": label }));
    let question =
        json!({ "question": "Which colour?", "header": "Colour", "multiSelect": false, "options": options });
    let claim = agent.claim();
    agent.send(("AskUserQuestion", json!({ "questions": [question] })));
    stage.until("the question shows", || stage.times_shown("Which colour?") > 0);
    let mut waiter = stage.mac.spawn(&format!("claim --wait 10m --device {}", claim.udid));
    stage.until("the waiter has the device", || waiter.has_exited());
    assert_eq!(
        (stage.mac.end_reason(&claim), stage.mac.logged("call job server").len()),
        ("idle".to_owned(), 1)
    );
}

/// An open prompt and a command that was approved send the same events.
pub fn a_long_command_keeps_the_device(client: Client) {
    let stage = Stage::new(client, "");
    let mut agent = stage.start_in_terminal("main");
    let claim = agent.claim();
    stage.mac.hold("job");
    agent.send(client.shell("cd . && ../bin/job test 0"));
    stage.until("it asks", || stage.times_shown("Do you want to proceed?") > 0);
    stage.until("the command runs", || {
        stage.press("\r");
        !stage.mac.logged("held job").is_empty()
    });
    stage.mac.config(r#"{"max_idle_seconds": 1}"#);
    let mut waiter = stage.mac.enqueue(&format!("claim --wait 10m --device {}", claim.udid));
    stage.until("the command is seen to keep it", || stage.listed(&claim)["kept_by"].is_object());
    assert!(!waiter.has_exited());
    stage.mac.mend("job");
    stage.until("the waiter has the device", || waiter.has_exited());
    assert_eq!(stage.mac.end_reason(&claim), "idle");
}

/// The MCP server lives on, so only the hook can end the claim.
pub fn clearing_the_conversation_ends_its_claim(client: Client) {
    let stage = Stage::new(client, "");
    let mut agent = stage.start_in_terminal("main");
    let claim = agent.claim();
    agent.end_turn();
    stage.until("the turn is over", || stage.times_shown(super::wire::TEXT) > 0);
    stage.type_line("/clear");
    let mut refusals = 0;
    stage.until("the claim ends", || {
        // The last words show a moment before Codex counts the turn as over.
        if stage.times_shown("is disabled while a task is in progress") > refusals {
            refusals += 1;
            stage.type_line("/clear");
        }
        stage.listed(&claim).is_null()
    });
    assert_eq!(stage.mac.end_reason(&claim), "conversation_ended");
}

/// With the default pool, and a commit from which worktrees can be made.
pub fn stage_for_worktrees(client: Client) -> Stage {
    let stage = Stage::on(Mac::unconfigured(), client, "--user");
    stage
        .mac
        .sh("git -C app -c user.name=test -c user.email=test@example.invalid commit -qm start --allow-empty")
        .ok();
    stage
}

/// Claims through the server, checks that a new device was made for the folder of the agent's shell, and gives it back.
#[track_caller]
fn claim_in_own_worktree(stage: &Stage, agent: &mut Conversation) -> Claim {
    let claim = agent.claim();
    let workspace = claim.json["workspace"].as_str().unwrap();
    assert!(agent.shell("pwd").lines().any(|line| line.trim() == workspace), "{workspace}: {}", agent.news());
    assert_eq!([&claim.json["label"], &claim.json["same_device"]], [&json!(workspace), &json!(false)]);
    let device = stage.mac.device(&claim.udid);
    assert_eq!([&device["origin"], &device["workspace"]], ["made", workspace]);
    stage.mac.release(&claim);
    claim
}

pub fn isolated_subagents_each_have_their_own_workspace(client: Client) {
    let stage = stage_for_worktrees(client);
    let mut parent = stage.start(&client.headless(), "parent");
    let mut claims = vec![claim_in_own_worktree(&stage, &mut parent)];
    for role in ["first", "second"] {
        let (tool, mut input) = client.subagent(&format!("ROLE:{role}"));
        input["isolation"] = "worktree".into();
        parent.send((tool, input));
        let mut subagent = stage.conversation(role);
        claims.push(claim_in_own_worktree(&stage, &mut subagent));
        subagent.end_turn();
        parent.listen();
    }
    let workspaces = BTreeSet::from_iter(claims.iter().map(|claim| claim.json["workspace"].as_str()));
    assert_eq!(workspaces.len(), 3, "{workspaces:?}");
    assert_eq!(BTreeSet::from_iter(claims.iter().map(|claim| &claim.udid)).len(), 3, "{claims:?}");
    let again = parent.claim();
    assert_eq!([&again.json["workspace"], &again.json["same_device"]], [&json!(stage.folder), &json!(true)]);
    assert_eq!(again.udid, claims[0].udid);
}

pub fn entering_a_worktree_changes_the_workspace(client: Client) {
    let stage = stage_for_worktrees(client);
    let mut agent = stage.start(&client.headless(), "main");
    assert_eq!(claim_in_own_worktree(&stage, &mut agent).json["workspace"], json!(stage.folder));
    agent.send(("EnterWorktree", json!({ "name": "login" })));
    agent.listen();
    let entered = stage.folder.join(".claude/worktrees/login");
    assert_eq!(claim_in_own_worktree(&stage, &mut agent).json["workspace"], json!(entered));
}

/// Codex can run one server for windows in several folders. Here a setting puts the server in another worktree.
pub fn the_workspace_is_the_conversations_and_not_the_servers(client: Client) {
    let stage = stage_for_worktrees(client);
    stage.mac.sh("git -C app worktree add -q ../other").ok();
    let elsewhere = format!("mcp_servers.simbroker.cwd='{}'", stage.mac.home.join("other").display());
    let mut agent = stage.start(&[client.headless(), vec!["-c", &elsewhere]].concat(), "main");
    assert_eq!(claim_in_own_worktree(&stage, &mut agent).json["workspace"], json!(stage.folder));
}
