//! The guard: whether an agent is about to drive a device that somebody else holds.

mod shell;
mod target;
mod trespass;

use serde_json::Value;

use self::target::Target;
use self::trespass::{Agent, Trespass, find_trespass};
use crate::broker::ClaimView;
use crate::home::Home;
use crate::host;
use crate::model::{ClaimId, Label, brief, listed, printable};

/// Who makes a tool call, as the client's hook event says.
#[derive(Clone, Copy)]
#[allow(dead_code)]
pub struct Caller<'a> {
    pub session: Option<&'a str>,
    pub subagent: Option<&'a str>,
}

/// Why this tool call must not be made. Any failure counts as no objection.
pub fn denial(tool: &str, input: &Value, _caller: Caller) -> Option<String> {
    let targets = shell::targets(input["command"].as_str().filter(|_| tool == "Bash")?);
    if targets.is_empty() {
        return None;
    }
    let agent = Agent { pid: host::agent_pid()?, inherited: inherited_claims() };
    let trespass = find_trespass(&Home::locate().ok()?, &agent, &targets).ok()??;
    Some(printable(&reason(&trespass)).to_string())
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
        format!("{}, held by \"{}\" for {}", device(claim), Label::as_str(&claim.label), brief(claim.held))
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
