//! `simbroker guard`, a PreToolUse hook.
//!
//! It runs before every shell command of an agent, and exit status 2 would block that command. So it
//! goes round clap, and answers every failure with silence.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use serde::Deserialize;
use serde_json::json;

use super::output::{self, tail};
use crate::agents::guard::{Agent, Target, Trespass, find_trespass, shell};
use crate::broker::ClaimView;
use crate::home::Home;
use crate::host;
use crate::model::{ClaimId, brief, listed, printable};

pub const HELP: &str = "\
It reads a PreToolUse event on stdin, and prints a denial or nothing. It always exits 0.
`simbroker setup --client claude` installs it.";

const MAX_EVENT_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct Event {
    tool_name: String,
    tool_input: ToolInput,
}

#[derive(Deserialize)]
struct ToolInput {
    command: String,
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
    } else if let Some(trespass) = examine_event() {
        let denial = json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": printable(&reason(&trespass)),
        }});
        let _ = output::print(&format!("{denial}\n"));
    }
    ExitCode::SUCCESS
}

fn examine_event() -> Option<Trespass> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_EVENT_BYTES).read_to_end(&mut bytes).ok()?;
    let event = serde_json::from_slice::<Event>(&bytes).ok().filter(|event| event.tool_name == "Bash")?;
    let targets = shell::targets(&event.tool_input.command);
    if targets.is_empty() {
        return None;
    }
    let agent = Agent { pid: host::agent_pid()?, inherited: inherited_claims() };
    find_trespass(&Home::locate().ok()?, &agent, &targets).ok()?
}

/// `SIMBROKER_CLAIM_ID`, and the same with a number.
fn inherited_claims() -> Vec<ClaimId> {
    let named =
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SIMBROKER_CLAIM_ID"));
    named.filter_map(|(_, id)| id.to_str()?.parse().ok()).collect()
}

fn reason(Trespass { target, theirs, own }: &Trespass) -> String {
    let problem = match target {
        Target::AllSimulators => "`all` takes in simulators that others hold",
        Target::BootedSimulator => "`booted` could be a simulator that somebody else holds",
        _ => "this command would drive a device that somebody else holds",
    };
    let held = |claim: &ClaimView| {
        format!("{}, held by \"{}\" for {}", device(claim), tail(&claim.label, 80), brief(claim.held))
    };
    let way_out = match (&own[..], theirs.first()) {
        ([], Some(ClaimView { class, .. })) => format!(
            "Claim one of your own with the claim_simulator tool, or wrap the command in \
             `simbroker run --class {class} -- COMMAND`, with {{udid}} or {{serial}} in place of the device"
        ),
        _ => format!("Name your own device by its id: {}", listed(own.iter().map(device))),
    };
    format!("simbroker: {problem}: {}. {way_out}. Do not work around this.", listed(theirs.iter().map(held)))
}

fn device(claim: &ClaimView) -> String {
    match claim.serial.as_deref().unwrap_or(claim.udid.as_str()) {
        id if id == claim.device => id.to_owned(),
        id => format!("{} ({id})", claim.device),
    }
}
