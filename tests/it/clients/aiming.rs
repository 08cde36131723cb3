//! With the stand-ins in its shell, an agent that knows nothing of simbroker gets its worktree's simulator.

use std::fs;

use serde_json::{Value, json};

use super::client::Client;
use super::scenes::{RULES, stage_for_worktrees};
use super::stage::{Conversation, Stage};
use crate::aiming::{OPEN, driven, made_for};
use crate::support::assert_has;

const TEST: &str = "xcodebuild test -destination 'platform=iOS Simulator,name=iPhone 16'";
const INSTALL: &str = "xcrun simctl install booted App.app";

/// Gives the worktree a built app and a Makefile, as written for a Mac with one simulator.
fn add_project(stage: &Stage) {
    fs::create_dir(stage.folder.join("App.app")).unwrap();
    fs::write(stage.folder.join("App.app/Info.plist"), stage.client.to_string()).unwrap();
    let makefile = format!(
        "test:\n\t@{INSTALL}\n\t@{OPEN} booted app://test\n\t@echo Tests passed\n\
         shell:\n\t@echo Started by $$(ps -o comm= -p $$(ps -o ppid= -p $$PPID))\n"
    );
    fs::write(stage.folder.join("Makefile"), makefile).unwrap();
}

/// Whose build is on that simulator.
fn installed_on(stage: &Stage, udid: &str) -> Option<String> {
    fs::read_to_string(stage.mac.file(&format!("installed-{udid}"))).ok()
}

#[track_caller]
fn only(udids: Vec<String>) -> String {
    let [udid] = udids.try_into().expect("one simulator");
    udid
}

/// Ends the turn. The client would not exit if a hook had asked the model for another.
fn finish(stage: &Stage, mut agent: Conversation) {
    agent.end_turn();
    stage.await_exit();
}

pub fn each_worktree_gets_its_own_simulator(shell: &str) {
    let claude = stage_for_worktrees(Client::Claude);
    let codex = claude.beside(Client::Codex, "login");
    let mut stages = [claude, codex];
    for stage in &mut stages {
        stage.use_shell(shell);
        add_project(stage);
    }
    let mac = &stages[0].mac;
    mac.config(r#"{"capacity": {"ios": 3}}"#);
    // With no stand-in, this one would answer to both the name and `booted`.
    let persons = mac.add_simulator("iPhone 16", "iOS-26-0");
    mac.sh(&format!("xcrun simctl boot {persons}; rm .claude/CLAUDE.md .codex/AGENTS.md")).ok();

    // The server has instructions of its own.
    let no_server = ["--strict-mcp-config", "--config=mcp_servers.simbroker.enabled=false"];
    let mut agents = [0, 1]
        .map(|at| stages[at].start(&[stages[at].client.headless(), vec![no_server[at]]].concat(), "main"));
    for agent in &mut agents {
        let prompt = agent.request.as_ref().unwrap().whole_text();
        assert!(!prompt.contains(RULES) && !prompt.contains("claim_simulator"), "{prompt}");
        agent.send(agent.client().shell("make test"));
    }
    agents.iter_mut().for_each(|agent| assert_has(&agent.listen(), &["Tests passed"]));
    let own = ["app", "login"].map(|worktree| only(made_for(mac, worktree)));
    for (stage, udid) in stages.iter().zip(&own) {
        assert_eq!(installed_on(stage, udid), Some(stage.client.to_string()));
    }
    assert_eq!(driven(mac).len(), 2);

    // The first test is still running when the second begins.
    mac.hold("test");
    for (begun, agent) in agents.iter_mut().enumerate() {
        agent.send(agent.client().shell(TEST));
        stages[begun].until("its test runs", || mac.logged("held test").len() > begun);
    }
    mac.mend("test");
    agents.iter_mut().for_each(|agent| drop(agent.listen()));
    assert_eq!(driven(mac), own);

    for (agent, udid) in agents.iter_mut().zip(&own) {
        assert_has(&agent.shell("make shell; true"), &[&format!("Started by {shell}")]);
        let nested = agent.shell(&format!("{shell} -lc '{OPEN} booted app://nested'"));
        assert_eq!(driven(mac), [udid.as_str()], "{nested}");
    }
    stages.iter().zip(agents).for_each(|(stage, agent)| finish(stage, agent));
    stages[0].until("only the nightly job has a claim", || {
        mac.json("list")["claims"].as_array().unwrap().len() == 1
    });
    assert_eq!([&persons, &stages[0].taken.udid].map(|udid| installed_on(&stages[0], udid)), [None, None]);
}

/// The rules name `booted`, so they would stop matching if the command were rewritten.
pub fn the_users_allow_and_deny_rules_still_hold(client: Client) {
    let stage = stage_for_worktrees(client);
    let (arguments, if_denied, if_unlisted) = if client == Client::Claude {
        let file = stage.mac.home.join(".claude/settings.json");
        let mut settings: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        settings["permissions"]["allow"]
            .as_array_mut()
            .unwrap()
            .push(format!("Bash({OPEN} booted *)").into());
        settings["permissions"]["deny"] = json!([format!("Bash({OPEN} booted app://reset)")]);
        fs::write(file, settings.to_string()).unwrap();
        (vec!["--permission-mode=default", "-p"], "denied", "requires approval")
    } else {
        let words = "'xcrun', 'simctl', 'openurl', 'booted'";
        let rules = format!(
            "prefix_rule(pattern = [{words}], decision = 'allow')\n\
             prefix_rule(pattern = [{words}, 'app://reset'], decision = 'forbidden')\n"
        );
        fs::create_dir(stage.mac.home.join(".codex/rules")).unwrap();
        fs::write(stage.mac.home.join(".codex/rules/default.rules"), rules).unwrap();
        // Only a command that a rule allows gets out of the sandbox.
        ([client.headless(), vec!["--sandbox=read-only"]].concat(), "forbid", "In an agent's sandbox")
    };
    let mut agent = stage.start(&arguments, "main");

    assert_has(&agent.shell(&format!("{OPEN} booted app://reset")), &[if_denied]);
    assert_has(&agent.shell(TEST), &[if_unlisted]);
    assert!(driven(&stage.mac).is_empty() && made_for(&stage.mac, "app").is_empty());
    let allowed = agent.shell(&format!("{OPEN} booted app://home"));
    assert_eq!(driven(&stage.mac), [only(made_for(&stage.mac, "app"))], "{allowed}");
    finish(&stage, agent);
}

pub fn on_a_capacity_of_one_it_never_waits_behind_itself(client: Client) {
    let stage = stage_for_worktrees(client);
    stage.mac.release(&stage.taken);
    stage.mac.config(r#"{"capacity": {"ios": 1}}"#);
    add_project(&stage);
    let mut agent = stage.start(&client.headless(), "main");

    let listing = agent.shell("xcrun simctl list devices");
    let own = only(made_for(&stage.mac, "app"));
    assert!(listing.contains(&own) && !listing.contains(&stage.taken.udid), "{listing}");
    let installed = agent.shell(INSTALL);
    assert_eq!(installed_on(&stage, &own), Some(client.to_string()), "{installed}");
    assert_has(&agent.shell("simbroker run -- make test"), &["Tests passed"]);
    assert_eq!([driven(&stage.mac), made_for(&stage.mac, "app")], [[own.as_str()]; 2]);
    assert_eq!(stage.mac.logged(&format!("booted {own}")).len(), 1);
    assert_eq!(stage.mac.sql("SELECT count(*) FROM event_log WHERE kind = 'queued'"), ["0"]);
    finish(&stage, agent);
}

/// The shell's variables are the same for parent and subagent, so only the folder tells them apart.
pub fn an_isolated_subagents_booted_is_its_own(client: Client) {
    let stage = stage_for_worktrees(client);
    let open = |agent: &mut Conversation, before: &str| {
        let result = agent.shell(&format!("{before}{OPEN} booted app://home"));
        driven(&stage.mac).pop().unwrap_or_else(|| panic!("{result}"))
    };
    let elsewhere = stage.mac.home.join("notes");
    fs::create_dir(&elsewhere).unwrap();
    let adding = format!("--add-dir={}", elsewhere.display());
    let mut parent = stage.start(&[client.headless(), vec![&adding]].concat(), "parent");
    let parents = open(&mut parent, "");
    let (tool, mut input) = client.subagent("ROLE:helper");
    input["isolation"] = "worktree".into();
    parent.send((tool, input));

    let mut helper = stage.conversation("helper");
    let helpers = open(&mut helper, "");
    assert_has(stage.mac.device(&helpers)["workspace"].as_str().unwrap(), &[".claude/worktrees/"]);
    helper.end_turn();
    parent.listen();
    // Outside any worktree, the hook says where the command began.
    let outside = open(&mut parent, &format!("cd {} && ", elsewhere.display()));
    assert_eq!([outside, only(made_for(&stage.mac, "app"))], [parents.as_str(); 2]);
    finish(&stage, parent);
}
