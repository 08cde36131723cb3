//! The arguments of the tools. Their comments are the descriptions that the model reads.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::broker::{Broker, Choice};
use crate::error::Result;
use crate::model::{
    ClaimId, Class, DeviceId, Holder, Label, NameGlob, OsRange, Priority, Request, Ttl, Wait, WaiterId,
    Workspace,
};
use crate::protocol::bad_arguments;
use crate::{host, workspace};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimArguments {
    /// ios (the default), android, or a class declared in the config.
    class: Option<Class>,
    /// What you are doing, for others to see. The default is your folder.
    label: Option<Label>,
    /// The id or name of one particular device that exists. To pick a model, use `name`.
    device: Option<DeviceId>,
    /// Picks the model, or for android the AVD: a name or a glob, such as "iPhone 17" or "iPad*".
    name: Option<NameGlob>,
    /// Picks the OS version or API level: "18", "18.2", "17+" or "17..18".
    #[schemars(extend("type" = ["string", "number"]))]
    os: Option<OsRange>,
    /// Several devices, granted together or not at all. Each is CLASS[,name=GLOB][,os=RANGE][,device=ID].
    #[serde(default)]
    need: Vec<String>,
    /// The folder or key whose device you want. Each worktree has a device of its own. The default is the
    /// worktree that your client reports, or else the server's, so pass yours if you use `cd` or `workdir` to work
    /// in another. "none" means no workspace.
    workspace: Option<Workspace>,
    /// Boot the device, and answer when it is usable.
    #[serde(default)]
    boot: bool,
    /// Wipe the device first.
    #[serde(default)]
    erase: bool,
    /// Start an emulator with no window.
    #[serde(default)]
    headless: bool,
    /// Sets expires_at. The claim renews itself, so this is rarely needed.
    ttl_seconds: Option<f64>,
    /// How long to queue if no device is free, over all calls with the ticket.
    #[serde(default)]
    wait_seconds: f64,
    #[serde(default)]
    priority: Priority,
    /// From a `pending` answer. It carries on that request, and the other arguments are ignored.
    pub ticket: Option<WaiterId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RenewArguments {
    /// The claim_id of the claim, and not its device.
    pub claim_id: ClaimId,
    /// From now. The default is the claim's own TTL.
    pub ttl_seconds: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseArguments {
    /// The claim_id of the claim, and not its device.
    pub claim_id: ClaimId,
}

impl ClaimArguments {
    /// Whether the answer is a list of claims.
    pub fn is_list(&self) -> bool {
        !self.need.is_empty()
    }

    /// A request that this server holds, for an agent whose hook may have `reported` its folder.
    pub fn into_request(self, broker: &Broker, reported: Option<PathBuf>) -> Result<Request> {
        let Self { class, label, device, name, os, need, boot, erase, headless, priority, .. } = self;
        let parse = |spec: &String| spec.parse().map_err(|cause| bad_arguments(format!("need: {cause}")));
        let needs = need.iter().map(parse).collect::<Result<_>>()?;
        let (ttl, wait) = (ttl(self.ttl_seconds)?, Wait(seconds("wait_seconds", self.wait_seconds)?));
        let needs = broker.needs(Choice { class, device, name, os, needs, erase })?;
        let folder = agents_folder(reported);
        let label = label.or_else(|| folder.as_ref().map(|folder| Label::clipped(&folder.to_string_lossy())));
        Ok(Request {
            holder: Holder::Server(host::me()),
            workspace: workspace::find_from(folder.as_deref(), self.workspace)?,
            agent_pid: host::agent_pid(),
            inherited: host::inherited_claims(),
            ttl,
            wait,
            priority,
            boot,
            headless,
            ..Request::new(needs, label.unwrap_or_else(host::working_folder))
        })
    }
}

/// The reported folder, unless only the server's is in a worktree, as when the agent has stepped out to /tmp.
fn agents_folder(reported: Option<PathBuf>) -> Option<PathBuf> {
    let reported = reported.and_then(|folder| folder.canonicalize().ok());
    let folders = Vec::from_iter(reported.into_iter().chain(std::env::current_dir().ok()));
    folders.iter().find(|folder| workspace::worktree_of(folder).is_some()).or(folders.first()).cloned()
}

pub fn ttl(given: Option<f64>) -> Result<Option<Ttl>> {
    let Some(count) = given else { return Ok(None) };
    let ttl = Ttl::try_from(seconds("ttl_seconds", count)?);
    ttl.map(Some).map_err(|cause| bad_arguments(format!("ttl_seconds: {cause}")))
}

fn seconds(argument: &str, count: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(count)
        .map_err(|_| bad_arguments(format!("{argument}: expected a number of seconds, 0 or more")))
}
