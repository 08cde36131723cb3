//! The clients, and which files each one reads.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::file::TextFile;
use super::{Plan, SERVER, STATE_VARIABLE, codex, json, rules};
use crate::error::{Code, Result};
use crate::host::{env_path, find_on_path, user_home};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Client {
    #[strum(to_string = "Claude Code")]
    Claude,
    Codex,
    Cursor,
}

impl Client {
    /// Whether it is installed, or has left its files in this project.
    pub fn is_in_use(self) -> bool {
        let (programs, files): (&[&str], &[&str]) = match self {
            Self::Claude => (&["claude"], &[".claude", "CLAUDE.md"]),
            Self::Codex => (&["codex"], &[".codex"]),
            Self::Cursor => (&["cursor", "cursor-agent"], &[".cursor"]),
        };
        programs.iter().any(|program| find_on_path(program).is_some())
            || files.iter().any(|file| Path::new(file).exists())
    }

    pub(super) fn add_to(self, plan: &mut Plan) -> Result<()> {
        match self {
            Self::Claude => {
                self.register(plan, ".mcp.json".into(), json::with_server);
                plan.edit(".claude/settings.json", json::with_claude_settings);
            }
            Self::Codex => self.register(plan, codex_folder()?.join("config.toml"), codex::with_server),
            Self::Cursor => self.register(plan, ".cursor/mcp.json".into(), json::with_server),
        }
        plan.edit(self.rules_file(), |text, _| rules::with_section(text));
        Ok(())
    }

    /// A client's own command can only add a server. One that is there is mended in its file.
    fn register(self, plan: &mut Plan, config: PathBuf, register: Register) {
        let command = self.add_command(plan.pinned_state.as_deref());
        let mut is_new = false;
        let change = plan.edit(config, |text, state| {
            let registered = register(text, state)?;
            is_new = registered.is_new;
            Ok(registered.text)
        });
        if let Some(change) = change.filter(|_| is_new) {
            change.command = command;
        }
    }

    fn add_command(self, pinned_state: Option<&str>) -> Option<Vec<String>> {
        let (program, scope): (_, &[&str]) = match self {
            Self::Claude => ("claude", &["--scope", "project"]),
            Self::Codex => ("codex", &[]),
            Self::Cursor => return None,
        };
        find_on_path(program)?;
        let setting = pinned_state.map(|folder| format!("{STATE_VARIABLE}={folder}"));
        // The name comes first: Claude Code's `--env` takes every word up to the next option.
        let mut words = [&[program, "mcp", "add", SERVER], scope].concat();
        words.extend(setting.iter().flat_map(|setting| ["--env", setting]));
        words.extend(["--", SERVER, "mcp"]);
        Some(words.into_iter().map(String::from).collect())
    }

    fn rules_file(self) -> &'static str {
        let imports_agents_md = |file: TextFile| {
            file.text().lines().any(|line| matches!(line.trim(), "@AGENTS.md" | "@./AGENTS.md"))
        };
        match self {
            Self::Claude if !TextFile::read(Path::new("CLAUDE.md")).is_ok_and(imports_agents_md) => {
                "CLAUDE.md"
            }
            _ => "AGENTS.md",
        }
    }
}

/// A client's config with the server in it.
pub struct Registered {
    pub text: String,
    pub is_new: bool,
}

/// Such a server has the state folder of another machine.
pub fn is_remote(command: Option<&str>) -> bool {
    command.is_some_and(|command| Path::new(command).ends_with("ssh"))
}

/// Takes a config and the state folder to pin.
type Register = fn(&str, Option<&str>) -> anyhow::Result<Registered>;

fn codex_folder() -> Result<PathBuf> {
    env_path("CODEX_HOME").or_else(|| Some(user_home()?.join(".codex"))).ok_or_else(|| {
        Code::Config
            .because("there is no home folder to find Codex's config in")
            .hint("set HOME or CODEX_HOME")
    })
}
