//! The server's entry in the JSON settings of every client but Codex.

use anyhow::Result;
use jsonc_parser::json;

use super::json::{self, object, pin_state, property, remove_key, remove_within, string, string_at};
use super::state::is_remote;
use crate::agents::client::SERVER;

#[derive(Clone, Copy, PartialEq)]
pub enum ServerFormat {
    /// Claude Code's, which Cursor shares, and Copilot in a project.
    Standard,
    Copilot,
    Gemini,
    Opencode,
}

impl ServerFormat {
    fn servers_key(self) -> &'static str {
        if self == Self::Opencode { "mcp" } else { "mcpServers" }
    }

    /// An entry that is there keeps its command, which may be a path or `ssh`.
    pub fn add(self, text: &str, pinned_state: Option<&str>) -> Result<String> {
        json::add(text, |root| {
            let servers = object(root, self.servers_key())?;
            if property(&servers, SERVER)?.is_none() {
                let entry = match self {
                    Self::Standard => json!({ "type": "stdio", "command": SERVER, "args": ["mcp"] }),
                    Self::Copilot => {
                        json!({ "type": "stdio", "command": SERVER, "args": ["mcp"], "tools": ["*"] })
                    }
                    Self::Gemini => json!({ "command": SERVER, "args": ["mcp"] }),
                    Self::Opencode => json!({ "type": "local", "command": [SERVER, "mcp"] }),
                };
                servers.append(SERVER, entry);
            }
            let server = object(&servers, SERVER)?;
            // Without this, Gemini asks before every call, and offers no tool at all when it is headless.
            if self == Self::Gemini && server.get("trust").is_none() {
                server.append("trust", true.into());
            }
            let command = match server.array_value("command") {
                Some(words) => words.elements().first().and_then(string),
                None => string_at(&server, "command"),
            };
            if is_remote(command.as_deref()) {
                return Ok(());
            }
            pin_state(&server, if self == Self::Opencode { "environment" } else { "env" }, pinned_state)
        })
    }

    pub fn remove(self, text: &str) -> Result<String> {
        json::remove(text, |root| {
            remove_within(root, self.servers_key(), |servers| remove_key(servers, SERVER));
            Ok(())
        })
    }
}
