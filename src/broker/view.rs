//! What callers are shown. These fields are the JSON of the CLI and of the MCP server.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::config::Config;
use crate::error::Result;
use crate::model::{
    Chore, Claim, ClaimId, Class, Device, DeviceId, Label, Need, Now, Os, Priority, State, Timestamp,
    Trouble, Version, Waiter,
};
use crate::store::Tx;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ClaimView {
    pub claim_id: ClaimId,
    /// The UDID, the AVD name or the declared string.
    pub udid: DeviceId,
    /// The device's name.
    pub device: String,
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
    #[serde(skip)]
    pub held: Duration,
    #[serde(skip)]
    pub left: Duration,
    #[serde(skip)]
    pub ttl: Duration,
}

impl ClaimView {
    pub(super) fn load(claim: &Claim, tx: &Tx, now: &Now) -> Result<Self> {
        let emulator =
            if claim.class == Class::ANDROID { tx.device(&claim.class, &claim.device)? } else { None };
        Ok(Self {
            claim_id: claim.id.clone(),
            udid: claim.device.clone(),
            device: claim.device_name.clone(),
            class: claim.class.clone(),
            label: claim.label.clone(),
            pid: claim.holder.map(|holder| holder.pid),
            hostname: claim.hostname.clone(),
            created_at: claim.created_at,
            expires_at: claim.expires_at,
            last_renewed_at: claim.renewed_at,
            overdue: claim.deadline < now.awake,
            serial: emulator.and_then(|device| device.serial()),
            held: claim.age(now),
            left: Duration::from_secs(claim.deadline.since(now.awake).as_secs_f64().round() as u64),
            ttl: claim.ttl.duration(),
        })
    }
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct DeviceView {
    pub id: DeviceId,
    pub name: String,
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
    /// boot, erase, stop or evict, while that is under way or owed.
    pub housekeeping: Option<String>,
}

impl DeviceView {
    pub(super) fn of(device: &Device, config: &Config, claim: Option<&Claim>, chore: Option<&Chore>) -> Self {
        Self {
            id: device.id.clone(),
            name: device.name.clone(),
            class: device.class.clone(),
            os: device.os,
            version: device.version,
            state: device.status.state,
            in_pool: config.in_pool(device),
            claim_id: claim.map(|claim| claim.id.clone()),
            started_outside: device.is_started_outside(),
            disabled: device.disabled.clone(),
            trouble: device.trouble,
            housekeeping: chore.map(|chore| chore.task.to_string()),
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
    pub waited: Duration,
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
            waited: now.awake.since(waiter.arrived),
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
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Overview {
    pub classes: Vec<ClassView>,
    pub claims: Vec<ClaimView>,
    pub waiters: Vec<WaiterView>,
    pub devices: Vec<DeviceView>,
    /// The names of xcodebuild's running clones, which use memory outside the pool.
    pub test_clones: Vec<String>,
}
