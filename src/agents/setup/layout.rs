//! Which files each client reads, in a project and in the user's home folder.

use std::path::{Path, PathBuf};

use super::part::{HookFormat, PartKind, ServerFormat, SetupPart, Wishes};
use super::{CLAUDE_STATE_FILE, TextFile};
use crate::agents::identity::{Client, SERVER};
use crate::aim::own_program;
use crate::error::{Code, Result};
use crate::home::Home;
use crate::host::{env_path, find_on_path, user_home};

#[derive(Clone, Copy, PartialEq)]
pub enum SetupScope {
    /// Every project and worktree of this user.
    User,
    /// The current folder.
    Project,
}

pub fn parts(client: Client, scope: SetupScope) -> Result<Vec<SetupPart>> {
    let parts = match scope {
        SetupScope::User => user_parts(client)?,
        SetupScope::Project => project_parts(client)?,
    };
    Ok(parts.into_iter().map(|(path, kind)| SetupPart { path, kind }).collect())
}

fn project_parts(client: Client) -> Result<Vec<(PathBuf, PartKind)>> {
    let standard_server = PartKind::Server(ServerFormat::Standard);
    Ok(match client {
        Client::Claude => vec![
            (".mcp.json".into(), standard_server),
            (".claude/settings.json".into(), PartKind::ClaudeApprovals),
            (".claude/settings.json".into(), PartKind::Hooks(HookFormat::Claude)),
            (unless_it_imports_agents_md("CLAUDE.md"), PartKind::Rules),
        ],
        Client::Codex => vec![
            (user_folder(client)?.join("config.toml"), PartKind::CodexServer),
            (user_folder(client)?.join("config.toml"), PartKind::CodexStandIns),
            (".codex/hooks.json".into(), PartKind::Hooks(HookFormat::Codex)),
            ("AGENTS.md".into(), PartKind::Rules),
        ],
        Client::Cursor => vec![
            (".cursor/mcp.json".into(), standard_server),
            (".cursor/hooks.json".into(), PartKind::Hooks(HookFormat::Cursor)),
            ("AGENTS.md".into(), PartKind::Rules),
        ],
        Client::Gemini => vec![
            (".gemini/settings.json".into(), PartKind::Server(ServerFormat::Gemini)),
            (".gemini/settings.json".into(), PartKind::Hooks(HookFormat::Gemini)),
            (unless_it_imports_agents_md("GEMINI.md"), PartKind::Rules),
        ],
        // Copilot reads Claude Code's files, so with hooks of its own it would run the guard twice.
        Client::Copilot => vec![
            (".mcp.json".into(), standard_server),
            (".claude/settings.json".into(), PartKind::Hooks(HookFormat::Claude)),
            ("AGENTS.md".into(), PartKind::Rules),
        ],
        Client::Opencode => opencode_parts(Path::new(""), "CLAUDE.md".into()),
    })
}

fn user_parts(client: Client) -> Result<Vec<(PathBuf, PartKind)>> {
    let folder = user_folder(client)?;
    Ok(match client {
        Client::Claude => vec![
            (
                folder_from("CLAUDE_CONFIG_DIR", "")?.join(CLAUDE_STATE_FILE),
                PartKind::Server(ServerFormat::Standard),
            ),
            (folder.join("settings.json"), PartKind::ClaudeApprovals),
            (folder.join("settings.json"), PartKind::Hooks(HookFormat::Claude)),
            (folder.join("CLAUDE.md"), PartKind::Rules),
        ],
        Client::Codex => vec![
            (folder.join("config.toml"), PartKind::CodexServer),
            (folder.join("config.toml"), PartKind::CodexStandIns),
            (folder.join("hooks.json"), PartKind::Hooks(HookFormat::Codex)),
            (folder.join("AGENTS.md"), PartKind::Rules),
        ],
        // Cursor keeps a user's rules in its account, and not in a file.
        Client::Cursor => vec![
            (folder.join("mcp.json"), PartKind::Server(ServerFormat::Standard)),
            (folder.join("hooks.json"), PartKind::Hooks(HookFormat::Cursor)),
        ],
        Client::Gemini => vec![
            (folder.join("settings.json"), PartKind::Server(ServerFormat::Gemini)),
            (folder.join("settings.json"), PartKind::Hooks(HookFormat::Gemini)),
            (folder.join("GEMINI.md"), PartKind::Rules),
        ],
        Client::Copilot => vec![
            (folder.join("mcp-config.json"), PartKind::Server(ServerFormat::Copilot)),
            (folder.join("hooks/simbroker.json"), PartKind::Hooks(HookFormat::Copilot)),
            (folder.join("copilot-instructions.md"), PartKind::Rules),
        ],
        Client::Opencode => opencode_parts(&folder, home_folder()?.join(".claude/CLAUDE.md")),
    })
}

/// opencode reads Claude Code's rules only where it has none of its own, so a new AGENTS.md would hide them.
fn opencode_parts(folder: &Path, claude_rules: PathBuf) -> Vec<(PathBuf, PartKind)> {
    let usual_unless_only = |usual: PathBuf, other: PathBuf| {
        if !usual.exists() && other.exists() { other } else { usual }
    };
    let settings = usual_unless_only(folder.join("opencode.json"), folder.join("opencode.jsonc"));
    let rules = usual_unless_only(folder.join("AGENTS.md"), claude_rules);
    vec![(settings, PartKind::Server(ServerFormat::Opencode)), (rules, PartKind::Rules)]
}

fn unless_it_imports_agents_md(rules: &str) -> PathBuf {
    let imports = TextFile::read(Path::new(rules)).is_ok_and(|file| {
        file.text().lines().any(|line| matches!(line.trim(), "@AGENTS.md" | "@./AGENTS.md"))
    });
    if imports { "AGENTS.md" } else { rules }.into()
}

/// Where a client keeps the user's own settings.
pub fn user_folder(client: Client) -> Result<PathBuf> {
    Ok(match client {
        Client::Claude => folder_from("CLAUDE_CONFIG_DIR", ".claude")?,
        Client::Codex => folder_from("CODEX_HOME", ".codex")?,
        Client::Cursor => home_folder()?.join(".cursor"),
        Client::Gemini => folder_from("GEMINI_CLI_HOME", "")?.join(".gemini"),
        Client::Copilot => folder_from("COPILOT_HOME", ".copilot")?,
        Client::Opencode => folder_from("XDG_CONFIG_HOME", ".config")?.join("opencode"),
    })
}

fn folder_from(variable: &str, under_home: &str) -> Result<PathBuf> {
    match env_path(variable).and_then(|folder| std::path::absolute(folder).ok()) {
        Some(folder) => Ok(folder),
        None => Ok(home_folder()?.join(under_home)),
    }
}

fn home_folder() -> Result<PathBuf> {
    user_home().ok_or_else(|| {
        Code::Config.because("there is no home folder to find the agents' settings in").hint("set HOME")
    })
}

/// Whether the client is installed, or has left its files in this scope.
pub fn is_in_use(client: Client, scope: SetupScope) -> bool {
    let (programs, project_files): (&[&str], &[&str]) = match client {
        Client::Claude => (&["claude"], &[".claude", "CLAUDE.md"]),
        Client::Codex => (&["codex"], &[".codex"]),
        Client::Cursor => (&["cursor", "cursor-agent"], &[".cursor"]),
        Client::Gemini => (&["gemini"], &[".gemini", "GEMINI.md"]),
        Client::Copilot => (&["copilot"], &[".github/copilot-instructions.md"]),
        Client::Opencode => (&["opencode"], &[".opencode", "opencode.json", "opencode.jsonc"]),
    };
    let has_files = match scope {
        SetupScope::User => user_folder(client).is_ok_and(|folder| folder.exists()),
        SetupScope::Project => project_files.iter().any(|file| Path::new(file).exists()),
    };
    has_files || programs.iter().any(|program| find_on_path(program).is_some())
}

/// The client's own command for registering the server, if it has one and is installed.
pub fn add_command(
    client: Client,
    scope: SetupScope,
    (server, pinned_state): (&str, Option<&str>),
) -> Option<Vec<String>> {
    let (program, options): (_, &[&str]) = match (client, scope) {
        (Client::Claude, SetupScope::User) => ("claude", &["--scope", "user"]),
        (Client::Claude, SetupScope::Project) => ("claude", &["--scope", "project"]),
        (Client::Codex, _) => ("codex", &[]),
        _ => return None,
    };
    find_on_path(program)?;
    let setting = pinned_state.map(|folder| format!("{STATE_VARIABLE}={folder}"));
    // The name comes first: Claude Code's `--env` takes every word up to the next option.
    let mut words = [&[program, "mcp", "add", SERVER], options].concat();
    words.extend(setting.iter().flat_map(|setting| ["--env", setting]));
    words.extend(["--", server, "mcp"]);
    Some(words.into_iter().map(String::from).collect())
}

pub const STATE_VARIABLE: &str = "SIMBROKER_HOME";

pub fn wishes(home: &Home, aims: bool) -> Result<Wishes> {
    // A build under another name could not be told from a user's own command later.
    let program =
        own_program().to_str().filter(|path| Path::new(path).ends_with(SERVER)).unwrap_or(SERVER).to_owned();
    Ok(Wishes { home: home.clone(), pinned_state: pinned_state(home)?, program, aims })
}

/// Whether a server's command is as setup writes it.
pub fn is_own_command(program: &str, arguments: &[String]) -> bool {
    Path::new(program).ends_with(SERVER) && (arguments.is_empty() || arguments == ["mcp"])
}

/// Whether a `written` way to start simbroker should give way to the path `program`: it leaves the search to the
/// PATH, or is a file that is no longer there.
pub fn is_stale(written: &str, program: &str) -> bool {
    let path = Path::new(written);
    program != SERVER
        && (written == SERVER || (path.is_absolute() && path.ends_with(SERVER) && !path.exists()))
}

/// The state folder, unless it is the default one. A client may start with none of the shell's
/// variables, and must still find the same database.
fn pinned_state(home: &Home) -> Result<Option<String>> {
    if home.is_default() {
        return Ok(None);
    }
    let unwritable = || {
        Code::Config
            .because(format!("the path of the state folder is not UTF-8: {}", home.folder().display()))
            .hint("link to it from a path that is, and set SIMBROKER_HOME to the link")
    };
    home.folder().to_str().map(|folder| Some(folder.to_owned())).ok_or_else(unwritable)
}

/// A server that is started through `ssh` uses the folders and variables of another machine.
pub fn is_remote(command: Option<&str>) -> bool {
    command.is_some_and(|command| Path::new(command).ends_with("ssh"))
}
