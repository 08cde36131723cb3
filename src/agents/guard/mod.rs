//! The guard: whether an agent's tool call would touch a device or a claim that is somebody else's.
//!
//! It runs before every tool call, and most have nothing to do with devices. So it works in three steps, and
//! stops at the first that finds nothing:
//!
//! 1. From the call's text alone, `shell` or `servers` lists its *actions*: what it would do to which target.
//! 2. If those targets are only words that might be a device's name, they are looked up in a small file of
//!    the held devices' names (`HeldNames`).
//! 3. The database is read, with no lock. `devices` says which devices a target could mean, and
//!    `find_trespass` whether one of them is somebody else's.
//!
//! It catches mistakes, and is no security boundary. In doubt, and on any failure, the call passes.

mod action;
mod devices;
mod servers;
mod shell;

use std::cell::{LazyCell, OnceCell};

use serde_json::Value;

use self::action::{DeviceAction, DeviceEffect, Route, Target};
use self::devices::{HeldNames, KnownDevice};
use self::servers::ServerCall;
use super::notes::{Note, Topic};
use crate::broker::{ClaimView, Holding, Holdings};
use crate::home::Home;
use crate::host;
use crate::model::{
    Agent, Caller, Claim, ClaimId, Class, Device, Holder, Liveness, Process, Relation, Workspace, brief,
    folded_name, listed, printable,
};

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

/// Where a tool call is made. Both take some work to find out, and few calls need them.
pub struct Setting<'a> {
    /// The outer `None` is for a hook that does not say.
    pub workspace: &'a dyn Fn() -> Option<Option<Workspace>>,
    /// Whether the agent's shell is known to have the stand-ins first on its PATH.
    pub is_aimed: &'a dyn Fn() -> bool,
}

/// Why this tool call must not be made, if it must not.
pub fn denial(used: &ToolUse, agent: Option<&Agent>, setting: &Setting) -> Option<String> {
    let home = Home::locate().ok()?;
    let actions = actions(&home, used, agent);
    if let Some(holdings) = holdings_at_stake(&home, &actions)
        && let Some(trespass) = find_trespass(&actions, &caller_of(agent.cloned())?, &holdings, setting)
    {
        tracing::debug!("the guard denies {}: {:?}", used.tool, trespass.action);
        return Some(reason(&trespass));
    }
    // The call goes ahead, so the server's later calls may go to the device that this one names.
    if let Some(call) = ServerCall::new(used.tool, used.input)
        && let Some(device) = call.new_default()
    {
        Note::of(&home, agent.map(|it| it.session.as_str()), &Topic::DefaultOf(call.server))
            .save(device.as_deref());
    }
    None
}

/// The live claims whose devices this tool call may drive.
pub fn claims_in_use(used: &ToolUse, agent: Option<&Agent>) -> Vec<ClaimId> {
    let Ok(home) = Home::locate() else { return Vec::new() };
    let actions = actions(&home, used, agent);
    let Some(Holdings { held, devices, .. }) = holdings_at_stake(&home, &actions) else { return Vec::new() };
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
    call.actions(|| {
        Note::of(home, agent.map(|it| it.session.as_str()), &Topic::DefaultOf(call.server)).load()
    })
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
                && !action::is_id(name)
                && action::name_and_version(name).is_none() =>
        {
            held.as_ref().is_some_and(|held| !held.contains(&folded_name(name)))
        }
        _ => false,
    };
    if actions.iter().all(is_clear) {
        return None;
    }
    let mut holdings = Holdings::peek(home).ok()?;
    if held.is_none() {
        names.save(&holdings);
    }
    devices::refresh(&mut holdings, actions, home);
    Some(holdings)
}

pub struct Trespass<'a> {
    pub action: &'a DeviceAction,
    pub on: Victims<'a>,
    /// The caller's claims in the same class, which it probably meant.
    pub own: Vec<&'a ClaimView>,
    pub class: &'a Class,
}

pub enum Victims<'a> {
    Holders(Vec<&'a ClaimView>),
    /// The devices are running because they were started outside a claim.
    Person(Vec<&'a Device>),
    /// Nobody holds the devices, but they were made for other workspaces.
    Workspaces(Vec<&'a Device>),
}

/// The first of `actions` that the caller must not take.
fn find_trespass<'a>(
    actions: &'a [DeviceAction],
    caller: &Caller,
    holdings: &'a Holdings,
    setting: &Setting,
) -> Option<Trespass<'a>> {
    let devices = &holdings.devices;
    let (own, others): (Vec<_>, Vec<_>) =
        holdings.held.iter().partition(|held| is_callers(&held.claim, caller));
    let others = Vec::from_iter(others.iter().map(|held| (KnownDevice::held(&held.claim, devices), *held)));
    let (workspace, is_shell_aimed) = ((setting.workspace)(), LazyCell::new(setting.is_aimed));
    let is_of_another_workspace = |device: &&Device| {
        let made_for = device.record.made().map(|made| made.workspace.as_ref().map(|id| &id.name));
        made_for.zip(workspace.as_ref()).is_some_and(|(its, own)| its != own.as_ref())
            && holdings.claims().all(|claim| claim.device != device.id)
    };
    let of_other_workspaces = Vec::from_iter(devices.iter().filter(is_of_another_workspace));
    // A stand-in takes a sibling's claim for the caller's own, unless the client tells them apart.
    let is_siblings = |claim: &Claim| {
        let (its, own) = (claim.agent.as_ref(), caller.agent.as_ref());
        its.zip(own).is_some_and(|(its, own)| its.session == own.session && !own.is_told_apart())
            && !claim.is_of_another_worktree(workspace.as_ref().and_then(Option::as_ref))
    };
    let started_outside = Vec::from_iter(devices.iter().filter(|device| device.is_started_outside()));

    for action in actions {
        // A caller with a device of its own has most likely made that the server's default.
        if let Target::ServerDefault(kinds) = action.target
            && own.iter().any(|held| kinds.include(&held.claim.class))
        {
            continue;
        }
        let is_aimed = action.route == Route::Job || (action.route == Route::Path && *is_shell_aimed);
        let is_in_reach = |class: &Class| !is_aimed || *class != Class::IOS;
        let held = others.iter().filter(|(device, Holding { claim, .. })| {
            (is_in_reach(&claim.class) || (action.route == Route::Path && is_siblings(claim)))
                && device.is_at_stake(action, devices)
        });
        let held = Vec::from_iter(held.map(|(_, holding)| &holding.view));
        let is_at_stake =
            |it: &&Device| is_in_reach(&it.class) && KnownDevice::listed(it).is_at_stake(action, devices);
        let stopped = Vec::from_iter(
            started_outside.iter().copied().filter(|it| action.effect.stops() && is_at_stake(it)),
        );
        // What picks among the running devices can't reach one that is shut down.
        let is_sweeping =
            matches!(action.target, Target::All(_) | Target::Unaimed(..) | Target::ServerDefault(_));
        let is_exposed =
            |it: &&Device| !is_sweeping || it.is_running() || action.effect == DeviceEffect::Wipe;
        let mut made =
            Vec::from_iter(of_other_workspaces.iter().copied().filter(is_exposed).filter(is_at_stake));
        made.retain(|_| action.effect != DeviceEffect::UseClaim || !is_sweeping);

        let (class, on) = match (held.first().copied(), stopped.first().copied(), made.first().copied()) {
            (Some(claim), ..) => (&claim.class, Victims::Holders(held)),
            (None, Some(device), _) => (&device.class, Victims::Person(stopped)),
            (None, None, Some(device)) => (&device.class, Victims::Workspaces(made)),
            (None, None, None) => continue,
        };
        let own = own.iter().map(|held| &held.view).filter(|claim| claim.class == *class).collect();
        return Some(Trespass { action, on, own, class });
    }
    None
}

pub fn reason(trespass: &Trespass) -> String {
    let (problem, way_out) = match &trespass.on {
        Victims::Holders(claims) => (
            format!("{}: {}", problem(trespass), listed(claims.iter().map(|it| held(it)))),
            way_out(trespass),
        ),
        Victims::Workspaces(devices) => (
            format!(
                "this could reach a device that was made for another workspace, and has its data: {}",
                listed(devices.iter().map(|device| &device.name))
            ),
            way_out(trespass),
        ),
        Victims::Person(devices) => (
            format!(
                "this would shut down, erase or delete a device that was started outside a claim, probably by \
                 a person who is using it: {}",
                listed(devices.iter().map(|device| format!("{} ({})", device.name, device.id)))
            ),
            "Leave it running, or ask the user. For a clean device, claim one with `erase`".to_owned(),
        ),
    };
    printable(&format!("simbroker: {problem}. {way_out}. Do not work around this."))
}

fn problem(Trespass { action, .. }: &Trespass) -> &'static str {
    match action.target {
        _ if action.effect == DeviceEffect::UseClaim => "that claim is somebody else's",
        Target::All(_) => "this would reach all devices on the machine, with those that others hold",
        Target::Booted => "`booted` could be a simulator that somebody else holds",
        Target::Unaimed(..) | Target::ServerDefault(_) => {
            "this names no device, so it may land on one that somebody else holds"
        }
        _ => "this would drive a device that somebody else holds",
    }
}

fn way_out(Trespass { action, own, class, .. }: &Trespass) -> String {
    if action.effect == DeviceEffect::UseClaim {
        return "Only its holder or the user may end it or run on it. Claim a device of your own with the \
                claim_simulator tool or `simbroker claim`, and wait if none is free"
            .to_owned();
    }
    let get_one = if own.is_empty() {
        format!(
            "Claim one of your own with the claim_simulator tool, or wrap the command in \
             `simbroker run --class {class} -- COMMAND`, with {{udid}} or {{serial}} in place of the device"
        )
    } else {
        format!("Name your own device by its id: {}", listed(own.iter().map(|claim| device(claim))))
    };
    match action.target {
        Target::Unaimed(_, how_to_aim) => format!("{get_one}. To aim it, {how_to_aim}"),
        Target::ServerDefault(_) => format!(
            "{get_one}. Then give its id to this server, as an argument or with a tool such as \
             session_set_defaults"
        ),
        _ => get_one,
    }
}

fn held(claim: &ClaimView) -> String {
    let label = claim.label.short();
    format!("{}, held by \"{label}\" for {}", device(claim), brief(claim.held))
}

fn device(claim: &ClaimView) -> String {
    match claim.serial_or_udid() {
        id if id == claim.device => id.to_owned(),
        id => format!("{} ({id})", claim.device),
    }
}

/// Who makes a tool call, by the conversation that the client's hook event names. `None` if nothing says
/// who is calling, so that any claim could be the caller's.
fn caller_of(agent: Option<Agent>) -> Option<Caller> {
    let agent_pid = host::agent_pid();
    let is_known = agent_pid.is_some() || agent.is_some();
    is_known.then(|| Caller {
        own_holders: Vec::new(),
        agent,
        agent_pid,
        inherited: host::inherited_claims(),
    })
}

pub fn is_callers(claim: &Claim, caller: &Caller) -> bool {
    let is_own = |&holder: &Process| {
        if caller.agent.is_some() && claim.agent.is_some() {
            return matches!(claim.holder, Holder::Process(_)) && Some(holder.pid) == caller.agent_pid;
        }
        // Where a conversation is unknown, a claim is the caller's if it is held under the client's process.
        match host::liveness(holder) {
            Liveness::Alive => {
                let client = caller.agent_pid.or_else(client_above_hook);
                host::ancestry(holder).iter().any(|process| Some(process.pid) == client)
            }
            // From inside a sandbox there is no telling whose child it is.
            Liveness::OuterNamespace => claim.agent_pid.is_none(),
            Liveness::Gone | Liveness::InnerNamespace => false,
        }
    };
    // Looking at processes is slow, so it comes last.
    caller.relation(claim) != Relation::Other
        || claim.holder.process().filter(is_own).is_some_and(|holder| {
            Caller { own_holders: vec![holder], ..caller.clone() }.relation(claim) != Relation::Other
        })
}

/// The pid of the process that started this hook, directly or through a shell's `-c`.
fn client_above_hook() -> Option<i32> {
    let runs_hook = |process: Process| {
        let arguments = host::invocation(process).map(|it| it.arguments).unwrap_or_default();
        arguments.iter().any(|word| word == "-c" || word == "-lc")
            && arguments.last().is_some_and(|script| script.contains("simbroker") && script.contains("guard"))
    };
    host::ancestry(host::me()).into_iter().skip(1).find(|process| !runs_hook(*process)).map(|it| it.pid)
}
