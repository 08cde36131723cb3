//! What setup writes in a project, and how it treats files that are already there.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use super::project::{CODEX_CONFIG, EVERY_CLIENT, Project, SETTINGS, changed_by};
use crate::support::{Client, Running, SIMBROKER, Screen, assert_has};

#[test]
fn a_fresh_project_gets_a_server_that_works_and_a_second_run_changes_nothing() {
    let project = Project::new();
    let codex = project.0.home.join(".codex/config.toml");
    assert_eq!(
        project.set_up(EVERY_CLIENT),
        [
            ".mcp.json",
            SETTINGS,
            "CLAUDE.md",
            codex.to_str().unwrap(),
            ".codex/hooks.json",
            "AGENTS.md",
            ".cursor/mcp.json",
            ".cursor/hooks.json"
        ]
    );
    assert_eq!(project.set_up(EVERY_CLIENT), [""; 0]);
    assert_eq!(project.read("CLAUDE.md"), project.read("AGENTS.md"));
    assert_eq!(project.read(".mcp.json"), project.read(".cursor/mcp.json"));

    let server = &project.json(".mcp.json")["mcpServers"]["simbroker"];
    assert_eq!(server, &json!({ "type": "stdio", "command": "simbroker", "args": ["mcp"] }));
    let mut command = project.0.program(server["command"].as_str().unwrap());
    command.arg(server["args"][0].as_str().unwrap());
    assert_eq!(Client::connect(command).call("claim_simulator", json!({ "class": "phone" }))["udid"], "p1");

    for risky in ["simbroker run", "revoke", "take", "sandbox", "simbroker *"] {
        assert!(!project.read(SETTINGS).contains(risky));
    }
}

#[test]
fn the_manual_shows_the_server_and_the_rules_that_setup_writes() {
    let project = Project::new();
    project.set_up(EVERY_CLIENT);
    for file in [".mcp.json", "CLAUDE.md"] {
        assert_has(include_str!("../../../docs/agents.md"), &[&project.read(file)]);
    }
}

#[test]
fn what_is_there_stays_with_its_order_comments_and_line_ends() {
    let project = Project::new();
    let settings = r#"{
	// Ours first.
	"model": "opus",
	"permissions": {
		"allow": [
			"Bash(simbroker claim:*)", // the old spelling
		],
		"deny": ["Read(.env)"],
	},
	"hooks": {
		"PreToolUse": [
			{ "matcher": "Edit", "hooks": [{ "type": "command", "command": "./lint" }] },
		],
	},
}
"#;
    let codex = "# Mine\nmodel = 'o9'  # fast\n\n[mcp_servers.docs]\nurl = \"x\"\n\n[tui]\nbell = true\n";
    let files = [(SETTINGS, settings), (CODEX_CONFIG, codex), ("CLAUDE.md", "# App\n\nBe brief.\n")];
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    files.iter().for_each(|(file, text)| project.write(file, windows(text)));
    project.set_up(EVERY_CLIENT);

    for (file, before) in files {
        let (before, after) = (windows(before), project.read(file));
        let mut lines = after.split_inclusive('\n');
        assert!(before.split_inclusive('\n').all(|old| lines.any(|line| line == old)), "{after}");
        assert_eq!(after.matches('\n').count(), after.matches("\r\n").count(), "{after}");
    }
    assert_has(&project.read(SETTINGS), &["\t\t\t\"Bash(simbroker list *)\",\r\n", "simbroker guard"]);
    assert_eq!(project.read(SETTINGS).matches("simbroker claim").count(), 1);
    assert_eq!(project.set_up(EVERY_CLIENT), [""; 0]);
}

#[test]
fn an_old_section_is_renewed_in_place() {
    let project = Project::new();
    project.write("AGENTS.md", "Above\n<!-- simbroker:begin -->\nStale\n<!-- simbroker:end -->\nBelow");
    project.set_up("--client cursor");
    let rules = project.read("AGENTS.md");
    assert!(rules.starts_with("Above\n<!-- simbroker:begin -->\n## Simulators"), "{rules}");
    assert!(rules.ends_with("<!-- simbroker:end -->\nBelow") && !rules.contains("Stale"), "{rules}");
    project.write("AGENTS.md", rules.replace("\n  ", " "));
    assert_eq!(project.set_up("--client cursor"), [""; 0]);
}

#[test]
fn links_and_modes_survive() {
    let project = Project::new();
    project.write("../dotfiles/codex.toml", "");
    fs::set_permissions(project.path("../dotfiles/codex.toml"), Permissions::from_mode(0o600)).unwrap();
    fs::create_dir(project.path("../.codex")).unwrap();
    symlink("../dotfiles/codex.toml", project.path(CODEX_CONFIG)).unwrap();
    symlink("AGENTS.md", project.path("CLAUDE.md")).unwrap();
    project.set_up(EVERY_CLIENT);

    assert!(project.path(CODEX_CONFIG).is_symlink() && project.path("CLAUDE.md").is_symlink());
    assert_has(&project.read("../dotfiles/codex.toml"), &["[mcp_servers.simbroker]"]);
    assert_eq!(project.path(CODEX_CONFIG).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(project.read("AGENTS.md").matches("simbroker:begin").count(), 1);
}

#[test]
fn a_claude_md_that_imports_agents_md_is_left_as_it_is() {
    let project = Project::new();
    project.write("CLAUDE.md", "@AGENTS.md\n");
    assert_eq!(project.set_up(""), [".mcp.json", SETTINGS, "AGENTS.md"]);
}

#[test]
fn another_state_folder_is_pinned_only_in_the_users_own_files() {
    let project = Project::new();
    project.write(
        "../.claude.json",
        json!({ "mcpServers": { "simbroker": { "command": SIMBROKER } } }).to_string(),
    );
    project.write(CODEX_CONFIG, "mcp_servers = { docs = { url = 'x' } }\n");
    let users_files = ["../.claude.json", "../.cursor/mcp.json", "../.claude/settings.json", CODEX_CONFIG];
    for folder in ["old", "it's \"new\" \\ here"].map(|name| project.0.home.join(name)) {
        let mut setup = project.command(&format!("--json --yes {EVERY_CLIENT}"));
        changed_by(setup.env("SIMBROKER_HOME", &folder));
        for committed in [".mcp.json", ".cursor/mcp.json", SETTINGS] {
            assert!(!project.read(committed).contains("SIMBROKER_HOME"), "{committed}");
        }
        changed_by(setup.arg("--user"));
        assert_eq!(changed_by(&mut setup), [""; 0]);

        let pin = json!({ "SIMBROKER_HOME": folder });
        let server = &project.json(users_files[0])["mcpServers"]["simbroker"];
        assert_eq!(server, &json!({ "command": SIMBROKER, "env": pin }));
        assert_eq!(project.json(users_files[2])["env"], pin);
        let codex: toml_edit::DocumentMut = project.read(CODEX_CONFIG).parse().unwrap();
        assert_eq!(codex["mcp_servers"]["simbroker"]["env"]["SIMBROKER_HOME"].as_str(), folder.to_str());
        assert_eq!(codex["mcp_servers"]["docs"]["url"].as_str(), Some("x"));
    }

    let mut unpinning = project.command(&format!("--json --yes --user {EVERY_CLIENT}"));
    assert_eq!(changed_by(&mut unpinning).len(), 4);
    for file in users_files {
        assert!(!project.read(file).contains("SIMBROKER_HOME"), "{file}");
    }

    let remote = r#"{"mcpServers": {"simbroker": {"command": "ssh"}}}"#;
    project.write(".mcp.json", remote);
    Running::start(
        project.command("--yes --client claude").env("SIMBROKER_HOME", project.0.home.join("state")),
    )
    .finish()
    .ok();
    assert_eq!(project.read(".mcp.json"), remote);
}

#[test]
fn an_installed_client_registers_the_server_itself() {
    let project = Project::new();
    for client in ["claude", "codex"] {
        project.install(client, &format!("printf '%s|' \"$@\" >{client}.args"));
    }
    let state = project.0.home.join("my state");
    changed_by(project.command("--json --yes").env("SIMBROKER_HOME", &state));
    assert_eq!(project.read("claude.args"), "mcp|add|simbroker|--scope|project|--|simbroker|mcp|");
    // Codex has its servers in the user's own file, whatever the scope.
    let program = project.0.home.join("bin/simbroker");
    let rest = format!("--env|SIMBROKER_HOME={}|--|{}|mcp|", state.display(), program.display());
    assert_eq!(project.read("codex.args"), format!("mcp|add|simbroker|{rest}"));
    assert!(!project.path(".mcp.json").exists() && !project.path(".cursor").exists());

    project.install("claude", "echo 'policy forbids it' >&2; exit 1");
    assert_has(&project.refused("--yes", "config"), &["claude mcp add", "policy forbids it"]);
}

#[test]
fn a_file_that_cannot_be_edited_is_named_and_stops_every_change() {
    let (deep, huge) = ("[".repeat(100_000), " ".repeat(2 << 20));
    let faults: [(&str, &[u8], &str); 11] = [
        (SETTINGS, b"{\n\"a\": 1\n\"b\": 2}", "line 2"),
        (SETTINGS, b"[]", "not a JSON object"),
        (SETTINGS, br#"{"permissions": {"allow": "all"}}"#, "\"allow\" is not a list"),
        (SETTINGS, br#"{"hooks": {}, "hooks": {}}"#, "more than once"),
        (SETTINGS, deep.as_bytes(), "line 1"),
        (CODEX_CONFIG, b"a = 1\ntoken = secret\n", "line 2"),
        (CODEX_CONFIG, b"mcp_servers = 3", "`mcp_servers` is not a table"),
        ("AGENTS.md", b"<!-- simbroker:begin -->\nMine\n", "simbroker:end"),
        ("AGENTS.md", b"caf\xe9", "save it as UTF-8"),
        ("AGENTS.md", b"a\0b\0", "save it as UTF-8"),
        ("AGENTS.md", huge.as_bytes(), "1 MiB"),
    ];
    for (file, content, cause) in faults {
        let project = Project::new();
        project.write(file, content);
        let message = project.refused(&format!("--yes {EVERY_CLIENT}"), "config");
        assert_has(&message, &[file.trim_start_matches("../"), cause, "nothing was changed"]);
        assert!(!message.contains("secret"), "{message}");
        assert_eq!(fs::read(project.path(file)).unwrap(), content);
        assert!(!project.path(".mcp.json").exists());
    }
}

#[test]
fn nothing_is_changed_without_a_yes() {
    let project = Project::new();
    assert_has(&project.refused("--yes", "usage"), &["no sign of", "--client"]);
    assert_has(&project.refused("--client claude", "usage"), &["CLAUDE.md", "no terminal", "--yes"]);
    let preview = Running::start(&mut project.command("--client cursor --dry-run --yes")).finish().ok();
    assert_has(&preview, &[".cursor/mcp.json:", "+       \"command\": \"simbroker\"", "AGENTS.md:"]);

    let mut screen = Screen::start(project.command("--client cursor"));
    screen.line_with(&["Change 3 files? [y/N]"]);
    screen.press("\n");
    assert_eq!((screen.exit_status(), project.entries()), (Some(0), 0));
}

#[test]
fn an_edit_made_while_it_asks_is_not_lost() {
    let project = Project::new();
    let mut screen = Screen::start(project.command("--client cursor"));
    screen.line_with(&["[y/N]"]);
    project.write("AGENTS.md", "Just written\n");
    screen.press("y\n");
    assert_eq!(screen.exit_status(), Some(6));
    screen.line_with(&["AGENTS.md", "has changed"]);
    assert_eq!(project.set_up("--client cursor"), ["AGENTS.md"]);
    assert!(project.read("AGENTS.md").starts_with("Just written\n\n<!--"));
}
