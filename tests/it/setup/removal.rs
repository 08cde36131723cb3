//! `setup --remove`

use super::clients::ALL_SIX;
use super::project::{CODEX_CONFIG, Project, SETTINGS};
use crate::support::assert_has;

fn files_in_home(project: &Project) -> String {
    // The stand-ins are part of the state folder. `run` uses them too.
    project.0.sh("PATH=/usr/bin:/bin; find . -type f ! -path '*/simbroker-stand-ins/*' | sort").ok()
}

#[test]
fn removing_leaves_no_file_that_setup_made() {
    for scope in ["", "--user"] {
        let project = Project::new();
        let before = files_in_home(&project);
        let made = project.set_up(&format!("{scope} {ALL_SIX}"));
        assert_eq!(project.set_up(&format!("{scope} --remove")), made);
        assert_eq!((files_in_home(&project), project.entries()), (before, 0));
        assert_has(&project.said(&format!("{scope} --remove")).stdout, &["Nothing to remove"]);
    }
}

#[test]
fn removing_gives_back_the_files_that_were_there() {
    let project = Project::new();
    let settings = r#"{
  // Mine
  "permissions": {
    "allow": [
      "Bash(make *)"
    ]
  },
  "hooks": {
    "Stop": [
      { "hooks": [{ "type": "command", "command": "./notify" }] }
    ]
  }
}
"#;
    let files = [
        (SETTINGS, settings),
        (".mcp.json", "{\n  \"mcpServers\": {\n    \"docs\": { \"url\": \"x\" }\n  }\n}\n"),
        (CODEX_CONFIG, "# Mine\nmodel = 'o9'\n\n[mcp_servers.docs]\nurl = \"x\"\n"),
        ("CLAUDE.md", "\u{feff}# App\r\n\r\nBe brief.\r\n"),
    ];
    files.iter().for_each(|(file, text)| project.write(file, text));
    project.set_up(ALL_SIX);
    project.set_up("--remove");
    for (file, text) in files {
        assert_eq!(project.read(file), text);
    }
}

#[test]
fn what_another_client_or_the_user_scope_needs_stays() {
    let project = Project::new();
    project.set_up("--client claude --client codex --client cursor --client copilot");
    project.set_up("--user --client codex");
    assert_eq!(project.set_up("--remove --client copilot"), [""; 0]);
    assert_eq!(project.set_up("--remove --client codex"), [".codex/hooks.json"]);
    assert_eq!(
        project.set_up("--remove --client cursor"),
        [".cursor/mcp.json", ".cursor/hooks.json", "AGENTS.md"]
    );
    assert_eq!(project.set_up("--user --client codex"), [""; 0]);
    assert_eq!(project.set_up("--client claude"), [""; 0]);
}

#[test]
fn removing_asks_first_too() {
    let project = Project::new();
    project.set_up("--client cursor");
    assert_has(&project.refused("--remove", "usage"), &["no terminal"]);
    assert_has(&project.said("--remove --dry-run").stdout, &["- <!-- simbroker:begin -->"]);
    assert_eq!(project.entries(), 2);
}

#[test]
fn only_what_setup_wrote_is_removed() {
    let project = Project::new();
    let by_ssh = r#"{"mcpServers": {"simbroker": {"command": "ssh", "args": ["mac", "simbroker", "mcp"]}}}"#;
    project.write(".cursor/mcp.json", by_ssh);
    project.write(".mcp.json", "{\n  \"mcpServers\": {\n    // \"old\": {\"url\": \"x\"}\n  }\n}\n");
    let codex = "# [mcp_servers.old]\n[mcp_servers.simbroker]\ncommand = 'simbroker'\nargs = ['mcp']\n\n\
                 [shell_environment_policy.set]\nBASH_ENV = '/mine'\n";
    project.write(CODEX_CONFIG, codex);
    project.write("linked.json", "{}");
    project.0.sh("mkdir app/.claude; ln -s ../linked.json app/.claude/settings.json").ok();
    project.set_up(ALL_SIX);
    assert_has(
        &project.read(CODEX_CONFIG),
        &["SIMBROKER_BASH_ENV = \"/mine\"", "simbroker-stand-ins/bash_env"],
    );
    project.set_up("--remove");
    assert_eq!([project.read(".cursor/mcp.json"), project.read("linked.json")], [by_ssh, "{}\n"]);
    assert_has(&project.read(".mcp.json"), &["// \"old\""]);
    let left = project.read(CODEX_CONFIG);
    assert!(
        left.contains("# [mcp_servers.old]")
            && left.contains("/mine")
            && !left.to_lowercase().contains("simbroker"),
        "{left}"
    );
}

#[test]
fn a_server_with_the_users_own_variables_stays_and_a_lost_state_folder_is_shown() {
    let project = Project::new();
    let server =
        r#"{"mcpServers": {"simbroker": {"command": "simbroker", "args": ["mcp"], "env": {"A": "b"}}}}"#;
    project.write(".mcp.json", server);
    project.write(SETTINGS, r#"{"env": {"SIMBROKER_HOME": "/elsewhere"}}"#);
    let preview = project.said("--remove --client claude --dry-run").stdout;
    assert!(preview.contains("- SIMBROKER_HOME") && !preview.contains('{'), "{preview}");
    project.set_up("--remove --client claude");
    assert_eq!(project.read(".mcp.json"), server);
}
