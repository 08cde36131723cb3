//! `simbroker claim` and `simbroker take`, and the options and variables that they share with `run`.

use std::io;
use std::io::IsTerminal;

use serde_json::json;

use super::output::{GOOD, Page};
use super::{Context, output};
use crate::agents::identity;
use crate::broker::{Broker, Choice, ClaimView};
use crate::error::{Code, Result};
use crate::model::{
    ClaimId, Class, DeviceId, Holder, Label, NameGlob, Need, OsRange, Priority, Request, Ttl, Wait,
    Workspace, brief, printable,
};
use crate::{host, workspace};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ClaimArgs {
    #[command(flatten)]
    pub request: RequestArgs,
    /// Hold the device as long as this process lives, whatever the deadline
    #[arg(long, allow_negative_numbers = true)]
    pid: Option<i32>,
    /// Queue for a device: for 30s, for a duration, or "forever"
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "30s")]
    pub wait: Option<Wait>,
    /// Boot the device, and return when it is usable
    #[arg(long)]
    boot: bool,
    /// Print export lines for eval
    #[arg(long, conflicts_with = "json")]
    pub env: bool,
}

const EXAMPLES: &str = r#"Examples:
  simbroker claim --boot --ttl 15m
  eval "$(simbroker claim --env --boot --wait=10m --pid $$)"
  simbroker claim --name 'iPad*' --os 18+ --json
  simbroker claim --need ios --need android --boot --json"#;

pub fn claim(args: ClaimArgs, context: &Context) -> Result<()> {
    claim_with(args, context, |_, _| Ok(()))
}

/// Claims and prints. `adjust` has the last word on the request.
fn claim_with(
    args: ClaimArgs,
    context: &Context,
    adjust: impl Fn(&mut Request, &Broker) -> Result<()>,
) -> Result<()> {
    if host::stdout_was_closed() {
        return Err(output::unwritable(&io::Error::other(
            "it is closed, so nobody would learn the claim id",
        )));
    }
    let holder = args.pid.map(|pid| {
        let cause = Code::Usage.because(format!("--pid {pid} names no live process"));
        host::identify(pid)
            .ok_or_else(|| cause.hint("name one that will outlive the work, or leave it out and use --ttl"))
    });
    let holder = holder.transpose()?.map_or(Holder::Anonymous, Holder::Process);
    let is_list = !args.request.needs.is_empty();
    let mut wait = args.wait.unwrap_or(Wait::NO);
    let broker = context.interruptible_broker()?;
    let request = broker.within(&mut wait, || {
        let mut request = args.request.clone().into_request(broker)?;
        adjust(&mut request, broker).map(|()| request)
    })?;
    let lease = broker.claim(&Request { holder, wait, boot: args.boot, ..request })?;

    let text = match &lease.claims[..] {
        claims if args.env => Ok(exports(claims, is_list, io::stdout().is_terminal())),
        [claim] if !is_list => context.out.render(claim, |claim| describe("Claimed", claim)),
        claims => context.out.render(&json!({ "claims": claims }), |_| {
            Page(claims.iter().map(|claim| describe("Claimed", claim).0).collect())
        }),
    };
    let printed = text.and_then(|text| output::print(&text).map_err(|cause| output::unwritable(&cause)));
    printed.inspect_err(|_| lease.withdraw(broker))?;
    lease.confirm(broker, None)
}

pub fn describe(verb: &str, claim: &ClaimView) -> Page {
    let mut page = Page::default();
    page.tagged(GOOD, verb, &claim.device);
    page.line(format!("  claim id  {}", claim.claim_id));
    if claim.udid.as_str() != claim.device {
        page.line(format!("  udid      {}", claim.udid));
    }
    claim.kind.iter().for_each(|kind| page.line(format!("  model     {kind}")));
    claim.serial.iter().for_each(|serial| page.line(format!("  serial    {serial}")));
    if claim.same_device {
        page.line("  data      as this workspace left it");
    }
    if let Some(loss) = claim.device_lost {
        page.line(format!("  trouble   the device {loss}"));
    }
    page.line(match (&claim.kept_by, claim.pid) {
        (Some(keeper), _) => {
            format!("  ends      on release, or when {} (pid {}) exits", keeper.program, keeper.pid)
        }
        (None, Some(pid)) => format!("  ends      on release, or when process {pid} exits"),
        (None, None) => format!("  ends      on release, or in {} unless renewed", brief(claim.left)),
    });
    page
}

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = HELP)]
#[command(mut_arg("device", |arg| arg.hide(true)), mut_arg("needs", |arg| arg.hide(true)))]
#[command(mut_arg("priority", |arg| arg.hide(true)))]
#[command(mut_arg("class", |arg| arg.help("The class of the device [default: whichever has it]")))]
#[command(mut_arg("wait", |arg| arg.help("Give up after a duration, or after 30s [default: forever]")))]
pub struct TakeArgs {
    /// The id or name of the device
    #[arg(value_name = "DEVICE", conflicts_with_all = ["device", "needs"])]
    pub target: DeviceId,
    #[command(flatten)]
    pub claim: ClaimArgs,
}

const HELP: &str = "\
This is for the person at the Mac. If the device is held, that claim is revoked,
and a job that was running on it is ended first. With no slot or memory free,
take waits first in line.

Example:
  simbroker take 'iPhone 16' --ttl 2h";

pub fn take(TakeArgs { target, mut claim }: TakeArgs, context: &Context) -> Result<()> {
    claim.request.device = Some(target);
    claim.wait.get_or_insert(Wait::FOREVER);
    claim_with(claim, context, |request, broker| {
        request.is_take = true;
        request.needs.iter_mut().try_for_each(|need| broker.narrow_to_held(need))
    })
}

#[derive(clap::Args, Clone)]
pub struct RequestArgs {
    /// ios, android, or a class declared in config.json [default: ios, or the class of --device]
    #[arg(long)]
    class: Option<Class>,
    /// This device and no other
    #[arg(long, value_name = "ID|NAME")]
    pub device: Option<DeviceId>,
    /// The model, such as 'iPad*'. In a pool that config.json sets, the device's name
    #[arg(long, value_name = "GLOB")]
    name: Option<NameGlob>,
    /// The OS or API level, as a range: 18, 18.2, 17+ or 17..18
    #[arg(long, value_name = "RANGE")]
    os: Option<OsRange>,
    /// One of several devices, granted all together: CLASS[,name=GLOB][,os=RANGE][,device=ID]
    #[arg(long = "need", value_name = "SPEC")]
    pub needs: Vec<Need>,
    /// What others see as the holder [default: the current folder]
    #[arg(long, value_name = "TEXT")]
    label: Option<Label>,
    /// Whose device to use: a folder, a key, or "none" [default: $SIMBROKER_WORKSPACE, or the worktree]
    #[arg(long, value_name = "KEY")]
    workspace: Option<Workspace>,
    /// How long until the claim's deadline, at most 30d [default: 30m, or as configured]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    ttl: Option<Ttl>,
    /// In the queue, high counts as having come ten minutes earlier, and low ten later
    #[arg(long, value_enum, default_value_t)]
    priority: Priority,
    /// Wipe the device first, which is never done to a person's. An emulator is wiped by booting it
    #[arg(long)]
    erase: bool,
    /// Start an emulator with no window
    #[arg(long)]
    headless: bool,
}

impl RequestArgs {
    /// Whether the caller has said anything about which device it wants.
    pub fn has_conditions(&self) -> bool {
        let is_by_name = self.device.is_some() || self.name.is_some();
        is_by_name || self.class.is_some() || self.os.is_some() || !self.needs.is_empty()
    }

    /// A request with no holder, that neither waits nor boots.
    pub fn into_request(self, broker: &Broker) -> Result<Request> {
        let Self { class, device, name, os, needs, label, workspace, ttl, priority, erase, headless } = self;
        let needs = broker.needs(Choice { class, device, name, os, needs, erase })?;
        Ok(Request {
            workspace: workspace::find(workspace)?,
            agent: identity::of_shell().map(|agent| broker.with_subagent(agent)).transpose()?,
            agent_pid: host::agent_pid(),
            inherited: host::inherited_claims(),
            job: host::enclosing_jobs().pop(),
            ttl,
            priority,
            headless,
            ..Request::new(needs, label.unwrap_or_else(host::working_folder))
        })
    }
}

const CLAIM_ID: &str = "SIMBROKER_CLAIM_ID";
const ANDROID_SERIAL: &str = "ANDROID_SERIAL";
const NAMES: [&str; 6] = [
    CLAIM_ID,
    "SIMBROKER_UDID",
    "SIMBROKER_DEVICE",
    "SIMBROKER_CLASS",
    "SIMBROKER_SAME_DEVICE",
    ANDROID_SERIAL,
];

/// The claim that was `given`, or else the one that `claim --env` or `run` put in the environment.
pub fn claim_id(given: Option<ClaimId>) -> Result<ClaimId> {
    let inherited = || std::env::var(CLAIM_ID).ok()?.parse().ok();
    given.or_else(inherited).ok_or_else(|| {
        Code::Usage
            .because(format!("no claim id was given, and {CLAIM_ID} is not set"))
            .hint("pass the claim's id; `simbroker list` shows them all")
    })
}

/// The variables to set, and with no value those to unset. `numbered` adds a set for each claim.
pub fn variables(claims: &[ClaimView], numbered: bool) -> Vec<(String, Option<String>)> {
    let first = claims.first().map(|claim| (claim, String::new()));
    let each =
        claims.iter().zip(1..).filter(|_| numbered).map(|(claim, number)| (claim, format!("_{number}")));
    let mut variables: Vec<_> = inherited_numbered().map(|name| (name, None)).collect();
    for (claim, suffix) in first.into_iter().chain(each) {
        let always = [
            claim.claim_id.to_string(),
            claim.udid.to_string(),
            claim.device.clone(),
            claim.class.to_string(),
            u8::from(claim.same_device).to_string(),
        ];
        // For an emulator that is not booted, a serial left by an earlier claim would be somebody else's.
        let serial = claim.class.has_serials().then(|| claim.serial.clone());
        let values = always.into_iter().map(Some).chain(serial);
        variables.extend(NAMES.iter().zip(values).map(|(name, value)| (format!("{name}{suffix}"), value)));
    }
    if let Some(emulator) = claims
        .iter()
        .skip(1)
        .find(|claim| claim.class.has_serials())
        .filter(|_| !claims[0].class.has_serials())
    {
        variables.push((ANDROID_SERIAL.to_owned(), emulator.serial.clone()));
    }
    variables
}

fn exports(claims: &[ClaimView], numbered: bool, for_terminal: bool) -> String {
    let line = |(name, value): (String, Option<String>)| match value {
        Some(value) => {
            let value = if for_terminal { printable(&value) } else { value };
            format!("export {name}='{}';\n", value.replace('\'', r"'\''"))
        }
        None => format!("unset {name};\n"),
    };
    variables(claims, numbered).into_iter().map(line).collect()
}

/// Shell that makes `eval` fail, and leaves no earlier claim's device to be driven by mistake.
pub fn env_refusal(code: Code) -> String {
    let names: Vec<_> = NAMES.map(String::from).into_iter().chain(inherited_numbered()).collect();
    format!("unset {}; (exit {})\n", names.join(" "), code.exit_status())
}

/// The numbered variables of an earlier request, whose devices may be somebody else's by now.
fn inherited_numbered() -> impl Iterator<Item = String> {
    let is_numbered = |variable: &String| {
        let (name, number) = variable.rsplit_once('_').unwrap_or_default();
        NAMES.contains(&name) && number.bytes().all(|digit| digit.is_ascii_digit())
    };
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_numbered)
}
