//! The coding agents that simbroker knows, and which conversation a shell command or an MCP call comes from.

use std::env;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::broker::Broker;
use crate::error::Result;
use crate::host;
use crate::model::{Agent, Process};

/// The variable in which each client gives its shell the conversation's id.
const SESSION_VARIABLES: [(Client, &str); 4] = [
    (Client::Claude, "CLAUDE_CODE_SESSION_ID"),
    (Client::Codex, "CODEX_SESSION_ID"),
    (Client::Copilot, "COPILOT_AGENT_SESSION_ID"),
    (Client::Cursor, "CURSOR_CONVERSATION_ID"),
];
/// The key in the `_meta` of Claude Code's MCP calls. Its hook has reported a call with that id just before.
const CLAUDE_CALL_ID: &str = "claudecode/toolUseId";
const MAX_ID_BYTES: usize = 200;

/// `None` unless the session looks like an id. Codex calls the parent a thread too, with the session's own id.
pub fn agent(client: Client, session: &str, subagent: Option<&str>) -> Option<Agent> {
    let is_id = |id: &str| !id.is_empty() && id.len() <= MAX_ID_BYTES && !id.contains(char::is_control);
    is_id(session).then(|| Agent {
        client: client.key().to_owned(),
        session: session.to_owned(),
        subagent: subagent.filter(|id| is_id(id) && *id != session).map(str::to_owned),
    })
}

/// The conversation whose shell runs this command. An MCP server must not ask, since it outlives `/clear`.
pub fn of_shell() -> Option<Agent> {
    let mut found = Vec::new();
    for (client, variable) in SESSION_VARIABLES {
        if let Some(session) = env::var(variable).ok().filter(|session| !session.is_empty()) {
            found.push((client, variable, session));
        }
    }
    let (client, _, session) = match &found[..] {
        [] => return None,
        [only] => only,
        // One client was started by another. The nearest is the first ancestor that lacks its own variable.
        several => {
            host::ancestry(host::me()).into_iter().filter_map(host::invocation).find_map(|ancestor| {
                let mut lacking = several.iter().filter(|(_, name, id)| ancestor.variable(name) != Some(id));
                lacking.next().filter(|_| lacking.next().is_none())
            })?
        }
    };
    let thread = env::var("CODEX_THREAD_ID").ok().filter(|_| *client == Client::Codex);
    agent(*client, session, thread.as_deref())
}

/// The client whose shell runs this command: the nearest ancestor that is seen to lack the conversation's id.
pub fn client_process(agent: &Agent) -> Option<Process> {
    let ancestors = host::ancestry(host::me());
    let named = host::agent_pid().filter(|_| agent.client == Client::Claude.key()).and_then(host::identify);
    let is_client = |process: &Process| {
        host::invocation(*process).is_some_and(|it| {
            !it.environment.is_empty() && it.variables().all(|(_, value)| value != agent.session)
        })
    };
    // An orphan's parent is the first process, and that never exits.
    named.or_else(|| ancestors.into_iter().find(is_client).filter(|process| process.pid > 1))
}

/// The conversation that makes an MCP call with this `_meta`.
pub fn of_mcp_call(meta: &Map<String, Value>, broker: &Broker) -> Result<Option<Agent>> {
    let text = |key| meta.get(key).and_then(Value::as_str);
    if let Some(session) = text("sessionId") {
        return Ok(agent(Client::Codex, session, text("threadId")));
    }
    let Some(id) = text(CLAUDE_CALL_ID) else { return Ok(None) };
    Ok(broker.tool_call(id)?.map(|call| call.caller))
}

/// The folder that the caller of `claim_simulator` works in. It may have moved since it started the server, and
/// one server may serve many subagents or windows.
pub fn folder_of_mcp_call(meta: &Map<String, Value>, broker: &Broker) -> Result<Option<PathBuf>> {
    if let Some(id) = meta.get(CLAUDE_CALL_ID).and_then(Value::as_str) {
        return Ok(broker.tool_call(id)?.and_then(|call| call.folder));
    }
    of_mcp_call(meta, broker)?.map_or(Ok(None), |agent| broker.claiming_folder(&agent))
}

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
