//! The guard: whether an agent's tool call would touch a device or a claim that is somebody else's.
//!
//! It runs before every tool call, and most have nothing to do with devices. So it works in three steps, and
//! stops at the first that finds nothing:
//!
//! 1. From the call's text alone, `shell` or `servers` lists its *actions*: what it would do to which target.
//! 2. If those targets are only words that might be a device's name, they are looked up in a small file of
//!    the held devices' names (`notes`).
//! 3. The database is read, with no lock. `devices` says which devices a target could mean, `owner` whose
//!    each claim is, and `trespass` whether the two clash.
//!
//! It catches mistakes, and is no security boundary. In doubt, and on any failure, the call passes.

mod action;
mod devices;
mod naming;
mod notes;
mod owner;
mod reason;
mod servers;
mod shell;
mod trespass;

use std::cell::OnceCell;

use serde_json::Value;

use self::action::{DeviceAction, DeviceEffect, Target};
use self::devices::KnownDevice;
use self::notes::{HeldNames, ServerDefault};
use self::servers::ServerCall;
use crate::broker::Holdings;
use crate::home::Home;
use crate::model::{Agent, ClaimId, folded_name};

/// The clients' own tools that run a shell command.
const SHELL_TOOLS: [&str; 7] =
    ["Bash", "Monitor", "Shell", "bash", "exec_command", "run_shell_command", "shell"];

/// A tool call as the client reports it. Its command is parsed at most once.
pub struct ToolUse<'a> {
    pub tool: &'a str,
    pub input: &'a Value,
    reading: OnceCell<shell::Reading>,
}

impl<'a> ToolUse<'a> {
    pub fn new(tool: &'a str, input: &'a Value) -> Self {
        Self { tool, input, reading: OnceCell::new() }
    }

    pub fn command(&self) -> Option<&'a str> {
        self.input["command"].as_str().or(self.input["cmd"].as_str())
    }

    /// Whether its command runs `simbroker` with one of these verbs.
    pub fn runs(&self, verbs: &[&str]) -> bool {
        // After a call the guard has nothing to judge, and an unrelated command need not be parsed.
        self.command().is_some_and(|command| command.contains("simbroker"))
            && self.reading().verbs.iter().any(|verb| verbs.contains(&verb.as_str()))
    }

    fn reading(&self) -> &shell::Reading {
        self.reading.get_or_init(|| shell::read(self.command().unwrap_or_default()))
    }
}

/// Why this tool call must not be made, if it must not.
pub fn denial(used: &ToolUse, agent: Option<&Agent>) -> Option<String> {
    let home = Home::locate().ok()?;
    let actions = actions(&home, used, agent);
    if let Some(holdings) = holdings_at_stake(&home, &actions)
        && let Some(trespass) =
            trespass::find_trespass(&actions, &owner::caller_of(agent.cloned())?, &holdings)
    {
        tracing::debug!("the guard denies {}: {:?}", used.tool, trespass.action);
        return Some(reason::reason(&trespass));
    }
    // The call goes ahead, so the server's later calls may go to the device that this one names.
    if let Some(call) = ServerCall::new(used.tool, used.input)
        && let Some(device) = call.new_default()
    {
        ServerDefault::of(&home, agent.map(|it| it.session.as_str()), call.server).save(device.as_deref());
    }
    None
}

/// The live claims whose devices this tool call may drive.
pub fn claims_in_use(used: &ToolUse, agent: Option<&Agent>) -> Vec<ClaimId> {
    let Ok(home) = Home::locate() else { return Vec::new() };
    let actions = actions(&home, used, agent);
    let Some(Holdings { held, devices }) = holdings_at_stake(&home, &actions) else { return Vec::new() };
    let claims = held.into_iter().map(|holding| holding.claim).filter(|claim| {
        let device = KnownDevice::held(claim, &devices);
        actions.iter().any(|action| device.is_at_stake(action, &devices))
    });
    claims.map(|claim| claim.id).collect()
}

fn actions(home: &Home, used: &ToolUse, agent: Option<&Agent>) -> Vec<DeviceAction> {
    if SHELL_TOOLS.contains(&used.tool) {
        return used.reading().actions.clone();
    }
    let Some(call) = ServerCall::new(used.tool, used.input) else { return Vec::new() };
    call.actions(|| ServerDefault::of(home, agent.map(|it| it.session.as_str()), call.server).load())
}

/// Who holds what, unless a cheaper look shows that these actions can't concern any of it.
fn holdings_at_stake(home: &Home, actions: &[DeviceAction]) -> Option<Holdings> {
    if actions.is_empty() || !home.database().is_file() {
        return None;
    }
    let names = HeldNames::at(home);
    let held = names.load();
    let is_clear = |action: &DeviceAction| match &action.target {
        Target::Word(name) | Target::Device(name)
            if action.effect == DeviceEffect::Drive
                && !naming::is_id(name)
                && naming::name_and_version(name).is_none() =>
        {
            held.as_ref().is_some_and(|held| !held.contains(&folded_name(name)))
        }
        _ => false,
    };
    if actions.iter().all(is_clear) {
        return None;
    }
    let mut holdings = Holdings::read(home).ok()?;
    if held.is_none() {
        names.save(&holdings);
    }
    devices::refresh(&mut holdings, actions, home);
    Some(holdings)
}
