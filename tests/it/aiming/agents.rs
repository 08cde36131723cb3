//! In an agent's shell, the first use claims.

use std::process::Command;

use serde_json::json;

use super::{OPEN, crowded_mac, driven, made_for};
use crate::conversations::helpers::{Chat, pass_minutes};
use crate::support::{Claim, Client, Mac, Ran, Running, assert_has, until};

/// A conversation in Claude Code, whose hook has written the script that comes before each command.
struct Agent<'a> {
    mac: &'a Mac,
    chat: Chat<'a>,
    client: Running,
}

impl<'a> Agent<'a> {
    fn in_app(mac: &'a Mac) -> Self {
        let event = r#"{"hook_event_name": "SessionStart", "session_id": "a"}"#;
        mac.sh(&format!("echo '{event}' | CLAUDE_ENV_FILE=$HOME/env simbroker guard")).ok();
        let chat = Chat::silent(mac, "a").with("cwd", mac.home.join("app").to_str().unwrap());
        Self { mac, chat, client: mac.holder() }
    }

    fn command(&self, script: &str) -> Command {
        let mut shell = self.chat.in_shell(self.mac.program("/bin/bash"));
        // The second line is another hook's.
        shell.args(["-ec", &format!(". $HOME/env\nPATH=$HOME/bin:/bin\n{script}")]);
        shell.env("CLAUDE_PID", self.client.pid().to_string()).current_dir(self.mac.home.join("app"));
        shell
    }

    #[track_caller]
    fn shell(&self, script: &str) -> Ran {
        assert!(!self.is_denied(script), "{script}");
        let ran = Running::start(&mut self.command(script)).finish();
        self.chat.after_command(script, &ran.stdout);
        ran
    }

    fn is_denied(&self, script: &str) -> bool {
        self.chat.before_command(script)["hookSpecificOutput"]["permissionDecision"] == "deny"
    }

    fn held(&self) -> Vec<String> {
        self.mac.json("gc");
        self.mac.sql("SELECT udid FROM active_claims WHERE workspace LIKE '%/app'")
    }
}

#[test]
fn a_listing_or_a_build_claims_nothing_and_the_first_action_does() {
    let (mac, persons, others) = crowded_mac();
    let agent = Agent::in_app(&mac);
    let listing = agent.shell("xcrun simctl list");
    let own = made_for(&mac, "app");
    assert_has(&listing.ok(), &[&format!("iPhone 16 ({}) (Shutdown)", own[0])]);
    assert!(listing.stderr.is_empty() && !listing.stdout.contains(&others.udid));
    agent.shell(&format!("xcodebuild build -destination 'name=iPhone 15'; {OPEN} {persons} x")).ok();
    agent.shell("xcodebuild build -destination 'name=iPhone 16'").ok();
    let builds = mac.logged("call xcodebuild build -destination");
    assert_eq!(builds, ["name=iPhone 15".to_owned(), format!("id={}", own[0])]);
    assert_eq!((agent.held(), driven(&mac)), (vec![], vec![persons]));

    assert_has(&agent.shell(&format!("xcrun simctl boot {}", own[0])).stderr, &["booting"]);
    agent.shell(&format!("cd /; {OPEN} booted x")).ok();
    assert_eq!((agent.held(), driven(&mac)), (own.clone(), own));
    agent.chat.end();
    assert_eq!(agent.held(), [""; 0]);
}

#[test]
fn commands_side_by_side_wait_their_turn_and_share_one_simulator() {
    let (mac, _, others) = crowded_mac();
    mac.config(r#"{"capacity": {"ios": 1}}"#);
    let agent = Agent::in_app(&mac);
    agent.shell("xcrun simctl list").ok();
    let both = Running::start(&mut agent.command(&format!("{OPEN} booted x & {OPEN} booted y; wait")));
    until("it waits", || both.stderr().contains("waiting at position 1"));
    mac.release(&others);
    both.finish().ok();
    assert_eq!(driven(&mac), [made_for(&mac, "app"), agent.held()].concat());
}

#[test]
fn the_claim_goes_idle_with_no_hooks_and_ends_with_its_client() {
    let (mac, ..) = crowded_mac();
    mac.config(r#"{"capacity": {"ios": 2}}"#);
    let agent = Agent::in_app(&mac);
    let open = || Running::start(&mut agent.command(&format!("{OPEN} booted x"))).finish().ok();
    open();
    pass_minutes(&mac, 11);
    open();
    mac.refused("claim", "busy");
    pass_minutes(&mac, 11);
    mac.release(&mac.claim(""));
    open();
    assert_eq!(agent.chat.prompt(), "", "it never knew of the claim");
    agent.client.signal(nix::sys::signal::Signal::SIGKILL);
    until("the claim ends", || agent.held().is_empty());
}

#[test]
fn an_agent_never_waits_behind_its_own_first_use() {
    let (mac, _, others) = crowded_mac();
    mac.release(&others);
    mac.config(r#"{"capacity": {"ios": 1}}"#);
    let agent = Agent::in_app(&mac);
    let open = format!("{OPEN} booted x");
    agent.shell(&format!("{open}; simbroker run --no-wait -- {open}; {open}")).ok();
    let _waiter = mac.enqueue("claim --wait=forever");
    let mut server = Client::connect(mac.command("mcp"));
    let claim = agent.chat.claim_through(&mut server, json!({}));
    assert_eq!((driven(&mac), &claim.json["same_device"]), (vec![claim.udid.clone(); 3], &json!(true)));
    assert_eq!(mac.logged(&format!("booted {}", claim.udid)).len(), 1);
}

#[test]
fn another_model_replaces_the_claim_unless_a_test_is_running_on_it() {
    let (mac, ..) = crowded_mac();
    let agent = Agent::in_app(&mac);
    let test = |name: &str| format!("xcodebuild test -destination 'platform=iOS Simulator,name={name}'");
    agent.shell(&format!("{}; {}", test("iPhone 16"), test("iPhone 15,OS=18.2"))).ok();
    let made = made_for(&mac, "app");
    assert_eq!((driven(&mac), agent.held()), (made.clone(), vec![made[1].clone()]));
    assert_has(&mac.simulator(&made[1]).unwrap().runtime, &["18-2"]);

    mac.hold("test");
    let running = Running::start(&mut agent.command(&test("iPhone 15")));
    mac.await_held("test");
    agent.shell(&format!("{OPEN} 'iPhone 16' x")).ok();
    assert_eq!(agent.held().len(), 2);
    mac.mend("test");
    running.finish().ok();
}

#[test]
fn with_several_simulators_only_ids_will_do() {
    let (mac, ..) = crowded_mac();
    let agent = Agent::in_app(&mac);
    let first = Claim::from(&agent.shell("simbroker claim --boot --json").json());
    agent.shell(&format!("{OPEN} booted x")).ok();
    let second = agent.shell("simbroker claim --json");
    assert_has(&second.stderr, &["you already hold"]);
    let refused = agent.shell(&format!("{OPEN} booted x"));
    assert_has(&refused.stderr, &[&first.udid, &Claim::from(&second.json()).udid]);
    assert_eq!((refused.status, driven(&mac)), (148, vec![first.udid]));
}

#[test]
fn under_a_run_the_jobs_simulator_serves_its_own_worktree() {
    let (mac, ..) = crowded_mac();
    let script = format!(
        "export CLAUDE_CODE_SESSION_ID=a; {OPEN} booted x; mkdir -p ../third/.git; cd ../third; {OPEN} booted x"
    );
    super::job(&mac, "", &script).ok();
    assert_eq!(driven(&mac), [made_for(&mac, "app"), made_for(&mac, "third")].concat());
}

#[test]
fn from_a_sandbox_it_fails_with_a_hint() {
    let (mac, ..) = crowded_mac();
    let ran = Agent::in_app(&mac).shell(&format!("ADB_FAKE_SANDBOX=1 {OPEN} booted x"));
    assert_has(&ran.stderr, &["sandbox", "MCP server"]);
    assert_eq!((ran.status, driven(&mac)), (148, vec![]));
}

#[test]
fn the_guard_leaves_to_the_stand_ins_only_what_they_will_see() {
    let (mac, _, others) = crowded_mac();
    let (agent, open) = (Agent::in_app(&mac), format!("{OPEN} booted x"));
    for aimed in [&open, "xcrun simctl shutdown all", "npx react-native run-ios", "npm run ios"] {
        assert!(!agent.is_denied(aimed), "{aimed}");
    }
    for direct in [
        &*format!("/usr/bin/{open}"),
        &format!("SIMBROKER_AIM=0 {open}"),
        &format!("PATH=/usr/bin; {open}"),
        &format!("sudo {open}"),
        &format!("{OPEN} {} x", others.udid),
        "$(xcrun -f simctl) shutdown all",
        "xcodebuild test -scheme App",
        "killall Simulator",
        "fastlane snapshot",
    ] {
        assert!(agent.is_denied(direct), "{direct}");
    }
    let unaimed = Chat::begin(&mac, "b").with("cwd", mac.home.join("app").to_str().unwrap());
    assert!(!unaimed.before_command(&open).is_null());
    assert!(unaimed.before_command(&format!("simbroker run -- {open}")).is_null());

    let sibling = agent.chat.subagent("one");
    sibling.before_command("simbroker claim");
    Running::start(&mut agent.command("simbroker claim --boot")).finish().ok();
    assert!(!agent.chat.subagent("two").before_command(&open).is_null());

    mac.release(&others);
    mac.sh(&format!("xcrun simctl shutdown {}", others.udid)).ok();
    assert_has(
        &agent.chat.before_command(&format!("axe tap --udid {}", others.udid)).to_string(),
        &["another workspace"],
    );
    assert!(agent.is_denied("/usr/bin/xcrun simctl erase all"));
}

#[test]
fn codexs_hook_writes_the_stand_ins_again_when_the_state_folder_has_been_deleted() {
    let mac = Mac::unconfigured();
    mac.run("setup --user --yes --client codex").ok();
    std::fs::remove_dir_all(mac.state()).unwrap();
    mac.sh(r#"echo '{"hook_event_name": "SessionStart", "session_id": "a"}' | simbroker guard"#).ok();
    assert!(mac.state().join("simbroker-stand-ins/xcrun").exists());
}
