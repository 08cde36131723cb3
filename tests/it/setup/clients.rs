//! What each client needs, upgrades, and the warnings.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use super::project::{CODEX_CONFIG, Project, SETTINGS, changed_by};
use crate::support::{Running, assert_has};

pub const ALL_SIX: &str =
    "--client claude --client codex --client cursor --client gemini --client copilot --client opencode";

/// The events that run the guard for every tool.
fn guarded_events(settings: &Value) -> Vec<&str> {
    let runs_guard =
        |group: &Value| group["matcher"].is_null() && group.to_string().contains("simbroker guard");
    let events = settings["hooks"].as_object().unwrap().iter();
    events
        .filter(|(_, groups)| groups.as_array().unwrap().iter().any(runs_guard))
        .map(|(event, _)| event.as_str())
        .collect()
}

#[test]
fn doctor_shows_how_far_each_client_is_set_up() {
    let project = Project::new();
    project.set_up("--user --client claude");
    project.set_up("--client gemini --client cursor");
    project.write("GEMINI.md", "");
    project.install("opencode", "");
    let mut doctor = project.0.command("doctor");
    doctor.current_dir(project.path("")).env("PATH", project.0.home.join("bin"));
    assert_has(
        &Running::start(&mut doctor).finish().ok(),
        &[
            "Claude Code is set up for all projects: server",
            "Cursor is set up in this project",
            "Gemini CLI is partly set up in this project; missing or out of date: rules",
            "`simbroker setup --client gemini`",
            "opencode is not set up",
            "`simbroker setup --user --client opencode`",
        ],
    );
}

#[test]
fn the_user_scope_touches_no_project_and_a_second_run_changes_nothing() {
    let project = Project::new();
    let changed = project.set_up(&format!("--user {ALL_SIX}")).join("\n");
    insta::assert_snapshot!(changed.replace(project.0.home.to_str().unwrap(), "~"), @r"
    ~/.claude.json
    ~/.claude/settings.json
    ~/.claude/CLAUDE.md
    ~/.codex/config.toml
    ~/.codex/hooks.json
    ~/.codex/AGENTS.md
    ~/.cursor/mcp.json
    ~/.cursor/hooks.json
    ~/.gemini/settings.json
    ~/.gemini/GEMINI.md
    ~/.copilot/mcp-config.json
    ~/.copilot/hooks/simbroker.json
    ~/.copilot/copilot-instructions.md
    ~/.config/opencode/opencode.json
    ~/.config/opencode/AGENTS.md
    ");
    assert_eq!(project.entries(), 0);
    assert_eq!(project.set_up("--user"), [""; 0]);
    // This would approve a server of that name in anybody's project.
    assert!(!project.read("../.claude/settings.json").contains("enabledMcpjsonServers"));
}

#[test]
fn each_client_gets_its_own_form_of_server_and_hooks() {
    let project = Project::new();
    project.set_up(ALL_SIX);
    let gemini = project.json(".gemini/settings.json");
    assert_eq!(
        gemini["mcpServers"]["simbroker"],
        json!({ "command": "simbroker", "args": ["mcp"], "trust": true })
    );
    assert_eq!(
        guarded_events(&gemini),
        ["SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"]
    );
    assert_eq!(gemini["hooks"]["BeforeTool"][0]["hooks"][0]["timeout"], 5000);
    assert_has(&project.read("GEMINI.md"), &["same_device", "simbroker run --", "Always install"]);
    assert_eq!(
        project.json("opencode.json")["mcp"]["simbroker"],
        json!({ "type": "local", "command": ["simbroker", "mcp"] })
    );
    for file in [SETTINGS, ".codex/hooks.json"] {
        let events = guarded_events(&project.json(file)).join(" ");
        assert_has(&events, &["UserPromptSubmit PreToolUse PostToolUse", "SubagentStop Stop SessionEnd"]);
    }
    assert_eq!(project.json(SETTINGS)["enabledMcpjsonServers"], json!(["simbroker"]));
}

#[test]
fn the_clients_own_variables_move_their_files() {
    let project = Project::new();
    let mut setup = project.command(&format!("--json --yes --user {ALL_SIX}"));
    for variable in ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "XDG_CONFIG_HOME"]
    {
        setup.env(variable, project.0.home.join("moved").join(variable));
    }
    let mut unmoved = changed_by(&mut setup);
    unmoved.retain(|file| !file.contains("/moved/"));
    let cursors = [".cursor/mcp.json", ".cursor/hooks.json"];
    assert_eq!(unmoved, cursors.map(|file| project.0.home.join(file).display().to_string()));
}

#[test]
fn claude_registers_a_users_server_itself_and_its_large_state_file_is_no_obstacle() {
    let project = Project::new();
    project.write("../.claude.json", json!({ "history": "x".repeat(3 << 20) }).to_string());
    project.install("claude", "printf '%s|' \"$@\" >claude.args");
    project.set_up("--user");
    // A client that is started from the Dock has no PATH to find it on.
    let program = project.0.home.join("bin/simbroker");
    assert_eq!(
        project.read("claude.args"),
        format!("mcp|add|simbroker|--scope|user|--|{}|mcp|", program.display())
    );
}

#[test]
fn what_codex_mcp_add_leaves_out_is_added_after_it() {
    let project = Project::new();
    let entry = r#"[mcp_servers.simbroker]\ncommand = "by-codex"\n"#;
    project.write(CODEX_CONFIG, "");
    project.install("codex", &format!("printf '{entry}' >>\"$HOME/.codex/config.toml\""));
    project.set_up("");
    let parts = ["by-codex", r#"default_tools_approval_mode = "approve""#, "ANDROID_HOME", "DEVELOPER_DIR"];
    assert_has(&project.read(CODEX_CONFIG), &parts);
    assert_eq!(project.set_up(""), [""; 0]);
}

#[test]
fn the_first_releases_settings_are_upgraded_and_the_users_choices_stay() {
    let project = Project::new();
    let hook = |command: &str| json!({ "type": "command", "command": command, "timeout": 5 });
    let bash =
        json!({ "matcher": "Bash", "hooks": [hook("simbroker guard"), hook("./lint && simbroker guard")] });
    project.write(SETTINGS, format!("{:#}", json!({ "hooks": { "PreToolUse": [bash] } })));
    let own_path = json!({ "matcher": "Bash", "hooks": [hook("/opt/simbroker guard")] });
    project.write(".codex/hooks.json", json!({ "hooks": { "PreToolUse": [own_path] } }).to_string());
    let codex =
        "[mcp_servers.simbroker]\ncommand = \"simbroker\"\nenv_vars = [\"MINE\"]\ntool_timeout_sec = 900\n";
    project.write(CODEX_CONFIG, codex);
    project.set_up("");

    let settings = project.json(SETTINGS);
    assert_eq!(guarded_events(&settings).len(), 9);
    assert_eq!(settings["hooks"]["PreToolUse"][0]["hooks"], json!([hook("./lint && simbroker guard")]));
    assert_eq!(project.read(SETTINGS).matches("./lint").count(), 1);
    let hooks = &project.json(".codex/hooks.json")["hooks"];
    for event in ["PreToolUse", "Stop"] {
        let quietly = hook("/opt/simbroker guard 2>/dev/null || cat >/dev/null 2>&1 || true");
        assert_eq!(hooks[event], json!([{ "hooks": [quietly] }]));
    }
    assert_has(&project.read(CODEX_CONFIG), &[r#"["MINE", "ANDROID_HOME","#, "= 900", "\"approve\""]);
    assert_eq!(project.set_up(""), [""; 0]);
}

#[test]
fn a_teammate_without_simbroker_sees_no_hook_error() {
    let project = Project::new();
    project.set_up("--client claude");
    let hook = &project.json(SETTINGS)["hooks"]["PostToolUse"][0]["hooks"][0]["command"];
    let mut shell = project.0.program("/bin/sh");
    shell.args(["-c", hook.as_str().unwrap()]).env("PATH", "/bin").stdin(Stdio::piped());
    let mut running = Running::start(&mut shell);
    // More than a pipe holds, so the write fails unless the hook reads it.
    running.child.stdin.take().unwrap().write_all(&vec![b' '; 1 << 20]).unwrap();
    let ran = running.finish();
    assert_eq!((ran.status, ran.stdout.as_str(), ran.stderr.as_str()), (0, "", ""));
}

#[test]
fn opencode_keeps_the_files_that_it_was_reading() {
    let project = Project::new();
    project.write("opencode.jsonc", "{\n  // Mine\n}\n");
    project.write("CLAUDE.md", "Be brief.\n");
    assert_eq!(project.set_up("--client opencode"), ["opencode.jsonc", "CLAUDE.md"]);
}

#[test]
fn a_project_is_told_what_to_commit_and_the_user_is_not() {
    let project = Project::new();
    let said = project.said("--client claude --client codex").stdout;
    let last = said.lines().last().unwrap();
    assert_has(last, &["Commit", ".mcp.json .claude/settings.json CLAUDE.md .codex/hooks.json AGENTS.md"]);
    assert!(!last.contains("config.toml"), "{last}");
    let said = project.said("--user --client codex").stdout;
    assert!(said.contains("trust the simbroker hooks") && !said.contains("Commit"), "{said}");
}

#[test]
fn it_warns_of_what_would_keep_the_rules_or_the_server_from_working() {
    let old_rule = "# App\n- Claim with `simbroker claim --pid $$`.\n".to_owned();
    for (file, content, warning) in [
        ("AGENTS.md", "word\n".repeat(6500), "only the first 32 KiB"),
        ("AGENTS.override.md", "Mine\n".to_owned(), "reads AGENTS.override.md instead"),
        ("CLAUDE.md", old_rule, "`--pid $$`, on line 2"),
    ] {
        let project = Project::new();
        project.write(file, content);
        // The second run has nothing to change, and still warns.
        for _ in 0..2 {
            assert_has(&project.said("--client codex").stderr, &[warning]);
        }
    }

    let project = Project::new();
    project.set_up("--client codex");
    project.write("AGENTS.md", project.read("AGENTS.md") + &"word\n".repeat(10_000));
    assert_eq!(project.said("--client codex").stderr, "");
    fs::remove_file(project.0.home.join("bin/simbroker")).unwrap();
    assert_has(&project.said("--client codex").stderr, &["not on the PATH"]);
}

#[test]
fn the_preview_shows_nothing_of_the_users() {
    let project = Project::new();
    project.write("../.claude.json", "{\n  \"primaryApiKey\": \"SECRET\"\n}\n");
    project.write("../.cursor/mcp.json", r#"{"mcpServers": {"docs": {"token": "SECRET"}}}"#);
    for options in ["--dry-run", "--dry-run --json", "", "--remove --dry-run"] {
        let ran = project.said(&format!("--user {options}"));
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("mcp") && !printed.contains("SECRET"), "{printed}");
    }
}

#[test]
fn the_users_own_settings_work_with_the_path_of_an_app_from_the_dock() {
    let project = Project::new();
    project.set_up("--user --client claude");
    let program = project.0.home.join("bin/simbroker");
    assert_eq!(project.json("../.claude.json")["mcpServers"]["simbroker"]["command"], json!(program));
    assert_has(&project.read("../.claude/settings.json"), &[&format!("{} guard", program.display())]);
}

#[test]
fn no_aim_leaves_the_stand_ins_out() {
    let project = Project::new();
    project.install("xcrun", "");
    for (option, is_aimed) in [("", true), ("--no-aim", false), ("", true)] {
        project.set_up(&format!("--client claude --client codex {option}"));
        let hook = project.json(SETTINGS)["hooks"]["SessionStart"][0]["hooks"][0]["command"].clone();
        let event = r#"{"hook_event_name": "SessionStart", "session_id": "a"}"#;
        let script = format!(
            "export CLAUDE_ENV_FILE=env; : >env; echo '{event}' | {}; cat env",
            hook.as_str().unwrap()
        );
        assert_eq!(project.0.sh(&script).ok().contains("stand-ins"), is_aimed);
        assert_eq!(project.read(CODEX_CONFIG).contains("ZDOTDIR"), is_aimed);
    }
}

#[test]
fn doctor_knows_when_a_client_runs_no_hooks() {
    let project = Project::new();
    project.write("../.claude/settings.json", r#"{"disableAllHooks": true}"#);
    project.write(CODEX_CONFIG, "[features]\nhooks = false\n");
    project.set_up("--user");
    let report = project.0.sh("PATH=$HOME/bin simbroker doctor").stdout;
    assert_has(&report, &["Claude Code runs no hooks", "Codex runs no hooks"]);
    assert!(!report.contains("hooks, rules"), "{report}");
}
