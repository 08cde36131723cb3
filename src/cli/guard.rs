//! `simbroker guard`, the hook for every event of a coding agent.
//!
//! It runs before every tool call, and exit status 2 would block that call. So it goes round clap, and
//! answers every failure with silence.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use super::output;
use crate::agents::hook;

pub const HELP: &str = "\
A coding agent's client runs it for each event of a conversation, such as
PreToolUse or Stop, with the event as JSON on stdin. It denies a tool call that
would drive somebody else's device, notes when the agent is idle, and tells the
model what has happened to its claims. It always exits 0.

`simbroker setup` installs it.";

/// The result of a tool call is part of its event, and may hold a few screenshots.
const MAX_EVENT_BYTES: u64 = 16 << 20;

/// Other arguments are ignored, as they may be meant for another version.
pub fn is_called(arguments: &[OsString]) -> bool {
    let mut words = arguments.iter().skip(1).filter(|word| *word != "--json");
    words.next().is_some_and(|command| command == "guard")
        && !matches!(&arguments[1..], [_, only] if only == "--help" || only == "-h")
}

pub fn run() -> ExitCode {
    let aims = !std::env::args_os().any(|word| word == "--no-aim");
    let mut event = Vec::new();
    if io::stdin().is_terminal() {
        output::eprint(&format!("This command is a hook for Claude Code and other agents.\n{HELP}\n"));
    } else if io::stdin().take(MAX_EVENT_BYTES).read_to_end(&mut event).is_ok()
        && let Some(answer) = hook::respond(&event, aims)
    {
        let _ = output::print(&format!("{answer}\n"));
    }
    ExitCode::SUCCESS
}
