//! The options that `claim`, `take` and `run` share.

use crate::agents::identity;
use crate::broker::{Broker, Choice};
use crate::error::Result;
use crate::model::{Class, DeviceId, Label, NameGlob, Need, OsRange, Priority, Request, Ttl, Workspace};
use crate::{host, workspace};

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
            ttl,
            priority,
            headless,
            ..Request::new(needs, label.unwrap_or_else(host::working_folder))
        })
    }
}
