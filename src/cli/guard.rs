//! `simbroker guard`, a PreToolUse hook.
//!
//! It runs before every shell command of an agent, and exit status 2 would block that command. So it
//! goes round clap, and answers every failure with silence.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::{Value, json};

use super::output;
use crate::agents::guard::{self, Caller};

pub const HELP: &str = "\
It reads a PreToolUse event on stdin, and prints a denial or nothing. It always exits 0.
`simbroker setup --client claude` installs it.";

const MAX_EVENT_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct Event {
    tool_name: String,
    tool_input: Value,
    session_id: Option<String>,
    agent_id: Option<String>,
}

/// Other arguments are ignored, as they may be meant for another version.
pub fn is_called(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter().skip(1).filter(|word| *word != "--json");
    words.next().is_some_and(|command| command == "guard")
        && !matches!(&arguments[1..], [_, only] if only == "--help" || only == "-h")
}

pub fn run() -> ExitCode {
    if io::stdin().is_terminal() {
        output::eprint(&format!("This command is a hook for Claude Code.\n{HELP}\n"));
    } else if let Some(reason) = examine_event() {
        let denial = json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        }});
        let _ = output::print(&format!("{denial}\n"));
    }
    ExitCode::SUCCESS
}

fn examine_event() -> Option<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_EVENT_BYTES).read_to_end(&mut bytes).ok()?;
    let event = serde_json::from_slice::<Event>(&bytes).ok()?;
    let caller = Caller { session: event.session_id.as_deref(), subagent: event.agent_id.as_deref() };
    guard::denial(&event.tool_name, &event.tool_input, caller)
}
