//! The coding agents that simbroker knows.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Client {
    #[strum(to_string = "Claude Code")]
    Claude,
    Codex,
    Cursor,
    #[strum(to_string = "Gemini CLI")]
    Gemini,
    #[strum(to_string = "Copilot CLI")]
    Copilot,
    #[strum(to_string = "opencode")]
    Opencode,
}

/// The name of the MCP server in a client's settings, and of the program that serves it.
pub const SERVER: &str = "simbroker";

impl Client {
    /// Its name on the command line and in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Cursor => "cursor",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
            Self::Opencode => "opencode",
        }
    }

    /// The client that gives this name in the MCP handshake. Relatives such as Claude Desktop are not among them.
    pub fn from_mcp_name(name: &str) -> Option<Self> {
        match name {
            "claude-code" => Some(Self::Claude),
            "codex-mcp-client" => Some(Self::Codex),
            "gemini-cli-mcp-client" => Some(Self::Gemini),
            "copilot-cli" | "github-copilot-developer" => Some(Self::Copilot),
            "opencode" => Some(Self::Opencode),
            _ => None,
        }
    }
}
