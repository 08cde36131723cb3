//! The devices as they were last seen, with what simbroker has learnt of each.

use rusqlite::{Row, named_params};
use serde::{Deserialize, Serialize};

use super::columns::{Json, select_columns};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{
    Awake, ClaimPeriod, Class, Device, DeviceId, Hardware, Label, LastClaim, Owner, Ownership, PeriodStart,
    Status, Timestamp,
};

select_columns!(
    udid,
    name,
    os,
    version,
    form,
    type_id,
    type_name,
    used_at,
    state,
    boot,
    noted,
    ours,
    cover,
    used_by,
    explained_at,
    workspace,
    claimed_at,
    as_left,
    idle_since,
    went_down,
    trouble,
    set_aside,
    reason,
    vanished,
);

/// A [`ClaimPeriod`] as format 1 has it.
#[derive(Serialize, Deserialize)]
struct StoredPeriod {
    since: Timestamp,
    until: Option<Timestamp>,
    #[serde(rename = "adopts")]
    was_clear: bool,
}

impl Tx<'_> {
    /// In the order of their ids.
    pub fn devices(&self, class: &Class) -> Result<Vec<Device>> {
        self.devices_between(class, "", None)
    }

    pub fn device(&self, class: &Class, id: &DeviceId) -> Result<Option<Device>> {
        Ok(self.devices_between(class, id.as_str(), Some(id))?.pop())
    }

    /// One statement serves both readers, since most commands use both and must compile each one anew.
    fn devices_between(&self, class: &Class, first: &str, last: Option<&DeviceId>) -> Result<Vec<Device>> {
        // In SQLite's order, a blob comes after all text.
        let sql = format!(
            "SELECT {COLUMNS} FROM devices LEFT JOIN disabled USING (udid)
             WHERE class = :class AND udid BETWEEN :first AND coalesce(:last, x'')"
        );
        self.rows(&sql, named_params! { ":class": class, ":first": first, ":last": last }, |row| {
            read(class, row)
        })
    }

    pub fn insert_device(&self, device: &Device) -> Result<()> {
        let sql = "INSERT INTO devices (class, udid, name, state, ours, vanished) VALUES (:class, :udid, '', '', 0, 0)";
        self.execute(sql, named_params! { ":class": device.class, ":udid": device.id })?;
        self.update_device(device)
    }

    pub fn update_device(&self, device: &Device) -> Result<()> {
        let sql = "UPDATE devices SET name = :name, os = :os, version = :version, form = :form, type_id = :type_id,
                       type_name = :type_name, used_at = :used_at, state = :state, boot = :boot, noted = :noted,
                       ours = :ours, cover = :cover, used_by = :used_by, explained_at = :explained_at,
                       workspace = :workspace, claimed_at = :claimed_at, as_left = :as_left,
                       idle_since = :idle_since, went_down = :went_down, trouble = :trouble,
                       set_aside = :set_aside, vanished = :vanished
                   WHERE class = :class AND udid = :udid";
        let is_as_left = device.last_claim.as_ref().is_some_and(|claim| claim.is_as_left);
        let values = named_params! {
            ":class": device.class,
            ":udid": device.id,
            ":name": device.name,
            ":os": device.os,
            ":version": device.version,
            ":form": device.hardware.form,
            ":type_id": device.hardware.type_id,
            ":type_name": device.hardware.type_name,
            ":used_at": device.last_used,
            ":state": device.status.state,
            ":boot": device.status.boot,
            ":noted": device.status_read,
            ":ours": device.is_ours(),
            ":cover": StoredPeriod::of(device.ownership.period).map(Json),
            ":used_by": device.used_by,
            ":explained_at": device.explained_until,
            ":workspace": device.workspace(),
            ":claimed_at": device.last_claim.as_ref().map(|claim| claim.at),
            ":as_left": is_as_left.then(|| as_left_mark(device.idle_since)),
            ":idle_since": device.idle_since,
            ":went_down": device.went_down,
            ":trouble": device.trouble,
            ":set_aside": device.set_aside,
            ":vanished": device.has_vanished,
        };
        self.execute(sql, values).map(drop)
    }

    pub fn delete_device(&self, device: &Device) -> Result<()> {
        let sql = "DELETE FROM devices WHERE class = :class AND udid = :udid";
        self.execute(sql, named_params! { ":class": device.class, ":udid": device.id }).map(drop)
    }

    /// With no reason, it puts the device back.
    pub fn set_disabled(&self, id: &DeviceId, reason: Option<&Label>) -> Result<()> {
        let Some(reason) = reason else {
            return self
                .execute("DELETE FROM disabled WHERE udid = :udid", named_params! { ":udid": id })
                .map(drop);
        };
        let sql = "INSERT INTO disabled (udid, reason) VALUES (:udid, :reason) ON CONFLICT DO UPDATE SET reason = :reason";
        self.execute(sql, named_params! { ":udid": id, ":reason": reason }).map(drop)
    }
}

/// A format 1 binary knows no workspaces, but it moves `idle_since` when one of its claims ends. So
/// `as_left` is a copy of that column, and stops matching once such a claim has used the device.
fn as_left_mark(idle_since: Option<Awake>) -> Awake {
    idle_since.unwrap_or(Awake(0))
}

fn read(class: &Class, row: &Row) -> rusqlite::Result<Device> {
    let idle_since = Column::idle_since.of(row)?;
    let last_claim = match Column::claimed_at.of(row)? {
        Some(at) => {
            let is_as_left = Column::as_left.of::<Option<Awake>>(row)? == Some(as_left_mark(idle_since));
            Some(LastClaim { workspace: Column::workspace.of(row)?, at, is_as_left })
        }
        None => None,
    };
    let period = Column::cover.of::<Option<Json<StoredPeriod>>>(row)?;
    // A newer simbroker may write words that this one doesn't know, so those fall back on a default.
    Ok(Device {
        class: class.clone(),
        id: Column::udid.of(row)?,
        name: Column::name.of(row)?,
        os: Column::os.of(row).unwrap_or_default(),
        version: Column::version.of(row).unwrap_or_default(),
        hardware: Hardware {
            form: Column::form.of(row).unwrap_or_default(),
            type_id: Column::type_id.of(row)?,
            type_name: Column::type_name.of(row)?,
        },
        last_used: Column::used_at.of(row)?,
        status: Status { state: Column::state.of(row).unwrap_or_default(), boot: Column::boot.of(row)? },
        status_read: Column::noted.of(row)?,
        ownership: Ownership {
            owner: if Column::ours.of(row)? { Owner::Us } else { Owner::Others },
            period: period.map_or(ClaimPeriod::None, |period| period.0.into()),
        },
        used_by: Column::used_by.of(row).unwrap_or_default(),
        explained_until: Column::explained_at.of(row)?,
        last_claim,
        idle_since,
        went_down: Column::went_down.of(row)?,
        trouble: Column::trouble.of(row).unwrap_or_default(),
        set_aside: Column::set_aside.of(row).unwrap_or_default(),
        disabled: Column::reason.of(row)?,
        has_vanished: Column::vanished.of(row)?,
    })
}

impl StoredPeriod {
    fn of(period: ClaimPeriod) -> Option<Self> {
        let (start, until) = match period {
            ClaimPeriod::None => return None,
            ClaimPeriod::Open(start) => (start, None),
            ClaimPeriod::Closed(start, until) => (start, Some(until)),
        };
        Some(Self { since: start.at, until, was_clear: start.was_clear })
    }
}

impl From<StoredPeriod> for ClaimPeriod {
    fn from(stored: StoredPeriod) -> Self {
        let start = PeriodStart { at: stored.since, was_clear: stored.was_clear };
        stored.until.map_or(Self::Open(start), |until| Self::Closed(start, until))
    }
}
