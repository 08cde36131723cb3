//! What callers are shown. These fields are the JSON of the CLI and of the MCP server.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::config::DeviceOrigin;
use crate::error::Result;
use crate::model::{
    Agent, ChoreKind, Claim, ClaimId, Class, Device, DeviceId, Holder, Label, Need, Now, Os, Priority, State,
    Timestamp, Trouble, Version, Waiter, Workspace,
};
use crate::rule::Snapshot;
use crate::store::Tx;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ClaimView {
    pub claim_id: ClaimId,
    /// The UDID, the AVD name or the declared string.
    pub udid: DeviceId,
    /// The device's name.
    pub device: String,
    /// Such as "iPhone 17". For an emulator, it is the AVD whose settings it has.
    pub model: Option<String>,
    pub class: Class,
    pub label: Label,
    pub pid: Option<i32>,
    pub hostname: String,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub last_renewed_at: Timestamp,
    pub overdue: bool,
    /// For `adb -s`, once an emulator has booted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The git worktree or key that it was claimed for.
    pub workspace: Option<Workspace>,
    /// True if the device's data is as this workspace left it. The app may be stale, so always install your build.
    pub same_device: bool,
    /// The conversation that it belongs to, if a coding agent claimed it.
    pub agent: Option<Agent>,
    /// When that agent last used the device, unless it is using it now.
    pub idle_since: Option<Timestamp>,
    /// The program that is using the device, if the claim would otherwise have ended.
    pub kept_by: Option<KeptBy>,
    /// down or vanished, if that has happened to the device during the claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub device_lost: Option<DeviceLoss>,
    /// The label with the workspace's folder and branch, for people.
    #[serde(skip)]
    pub origin: String,
    /// The model and OS, where the name does not say them.
    #[serde(skip)]
    pub kind: Option<String>,
    #[serde(skip)]
    pub version: Option<Version>,
    #[serde(skip)]
    pub held: Duration,
    #[serde(skip)]
    pub idle: Option<Duration>,
    #[serde(skip)]
    pub left: Duration,
    /// Whether its deadline ends it. Otherwise it lasts as long as a process.
    #[serde(skip)]
    pub expires: bool,
    #[serde(skip)]
    pub ttl: Duration,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KeptBy {
    pub pid: i32,
    pub program: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum DeviceLoss {
    #[strum(to_string = "has shut down")]
    Down,
    #[strum(to_string = "has vanished")]
    Vanished,
}

impl ClaimView {
    /// What a tool must be given to drive the device.
    pub fn serial_or_udid(&self) -> &str {
        self.serial.as_deref().unwrap_or(self.udid.as_str())
    }

    /// What to tell an agent whose device has been lost.
    pub fn loss_notice(&self) -> Option<String> {
        let (loss, Self { claim_id, device, .. }) = (self.device_lost?, self);
        let advice = match loss {
            DeviceLoss::Down => "boot it again if you need it, or release it",
            DeviceLoss::Vanished => "release it, and claim another",
        };
        Some(format!("{device} {loss}. Your claim {claim_id} still stands: {advice}."))
    }

    pub(super) fn load(claim: &Claim, db: &Tx, now: &Now) -> Result<Self> {
        Ok(Self::of(claim, db.device(&claim.class, &claim.device)?.as_ref(), now))
    }

    pub(super) fn of(claim: &Claim, device: Option<&Device>, now: &Now) -> Self {
        let idle = claim.idle_from().filter(|&from| from <= now.awake).map(|from| now.awake.since(from));
        let device_lost = match device {
            Some(device) if !device.has_vanished => device.went_down.then_some(DeviceLoss::Down),
            _ => Some(DeviceLoss::Vanished),
        };
        Self {
            claim_id: claim.id.clone(),
            udid: claim.device.clone(),
            device: claim.device_name.clone(),
            model: claim.model.clone(),
            kind: device.and_then(Device::kind_if_made),
            version: device.and_then(|device| device.version),
            class: claim.class.clone(),
            label: claim.label.clone(),
            pid: claim.holder.process().map(|holder| holder.pid),
            hostname: claim.hostname.clone(),
            created_at: claim.created_at,
            expires_at: claim.expires_at,
            last_renewed_at: claim.renewed_at,
            overdue: claim.deadline < now.awake,
            serial: device.and_then(Device::serial),
            workspace: claim.workspace.clone(),
            same_device: claim.same_device,
            agent: claim.agent.clone(),
            idle_since: idle.map(|idle| now.wall - idle),
            kept_by: claim.keeper().map(|it| KeptBy { pid: it.process.pid, program: it.program.clone() }),
            device_lost,
            origin: claim.origin().to_string(),
            held: claim.age(now),
            idle,
            left: Duration::from_secs(claim.deadline.since(now.awake).as_secs_f64().round() as u64),
            expires: claim.holder == Holder::Anonymous
                && claim.borrower.is_none()
                && claim.keeper().is_none(),
            ttl: claim.ttl.duration(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DeviceView {
    pub id: DeviceId,
    pub name: String,
    pub model: Option<String>,
    /// made, lent, personal or declared.
    #[schemars(with = "String")]
    pub origin: DeviceOrigin,
    pub class: Class,
    #[schemars(with = "Option<String>")]
    pub os: Option<Os>,
    pub version: Option<Version>,
    /// booted, booting, shutdown, shutting_down or unknown. More may be added.
    #[schemars(with = "String")]
    pub state: State,
    pub in_pool: bool,
    pub claim_id: Option<ClaimId>,
    /// It is running, and simbroker will never stop or erase it.
    pub started_outside: bool,
    /// The reason, if it is disabled.
    pub disabled: Option<Label>,
    /// boot_failed or stop_failed, if it is a last resort.
    #[schemars(with = "Option<String>")]
    pub trouble: Option<Trouble>,
    /// boot, erase, stop, evict or delete, while that is under way or owed.
    #[schemars(with = "Option<String>")]
    pub housekeeping: Option<ChoreKind>,
    /// The workspace that it was made for. Otherwise, the one that had it last and gets it back first.
    pub workspace: Option<Workspace>,
    /// When it last ran or was last claimed.
    pub last_used_at: Option<Timestamp>,
    /// It failed to boot, so until then it goes only to requests that have no other choice.
    pub set_aside_until: Option<Timestamp>,
}

impl DeviceView {
    pub(super) fn of(device: &Device, snapshot: &Snapshot) -> Self {
        let set_aside = device.record.set_aside.filter(|set_aside| set_aside.is_in_force(snapshot.now.wall));
        let made_for = device.record.made().and_then(|made| made.workspace.as_ref());
        Self {
            id: device.id.clone(),
            name: device.name.clone(),
            model: device.model().map(str::to_owned),
            origin: snapshot.config.origin(device),
            class: device.class.clone(),
            os: device.os,
            version: device.version,
            state: device.status.state,
            in_pool: snapshot.config.in_pool(device),
            claim_id: snapshot.claim_on(&device.id).map(|claim| claim.id.clone()),
            started_outside: device.is_started_outside(),
            disabled: device.disabled.clone(),
            trouble: device.trouble,
            housekeeping: snapshot.chore_on(&device.id).map(|chore| chore.kind),
            workspace: snapshot.workspace_of(device).or(made_for).map(|id| id.name.clone()),
            last_used_at: device.used_at(),
            set_aside_until: set_aside.map(|set_aside| set_aside.until),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct WaiterView {
    pub position: usize,
    pub label: Label,
    pub needs: Vec<String>,
    pub priority: Priority,
    pub pid: i32,
    pub since: Timestamp,
    #[serde(skip)]
    pub origin: String,
    #[serde(skip)]
    pub waited: Duration,
    /// Whether it is a `run --claim`, which wants no device of its own.
    #[serde(skip)]
    pub is_borrower: bool,
}

impl WaiterView {
    pub(super) fn of(position: usize, waiter: &Waiter, now: &Now) -> Self {
        Self {
            position,
            label: waiter.label.clone(),
            needs: waiter.needs.iter().map(Need::to_string).collect(),
            priority: waiter.priority,
            pid: waiter.process.pid,
            since: waiter.arrived_at,
            origin: waiter.origin().to_string(),
            waited: now.awake.since(waiter.arrived),
            is_borrower: waiter.borrows().is_some(),
        }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ClassView {
    pub class: Class,
    pub capacity: usize,
    pub held: usize,
    /// How many could be granted now.
    pub free: usize,
    /// Why nothing is free, where the capacity is not the reason.
    #[serde(skip)]
    pub why_full: Option<String>,
    /// Whether a request for the class would have a device made for it.
    #[serde(skip)]
    pub can_make: bool,
    /// Whether `simbroker pause` has stopped new grants.
    pub paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<Label>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MemoryView {
    pub budget_gb: f64,
    /// The cost of the simulators and emulators that are held or running.
    pub used_gb: f64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Overview {
    pub classes: Vec<ClassView>,
    pub claims: Vec<ClaimView>,
    pub waiters: Vec<WaiterView>,
    pub devices: Vec<DeviceView>,
    /// The names of xcodebuild's running clones, which use memory outside the pool.
    pub test_clones: Vec<String>,
    /// Null if the config sets no budget.
    pub memory: Option<MemoryView>,
}
