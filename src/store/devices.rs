//! The devices. `devices` has the last listing and the present boot of each, and `device_records` what
//! simbroker has learnt of it, which stays when a listing leaves the device out.

use std::path::PathBuf;

use rusqlite::{Row, named_params};
use serde::{Deserialize, Serialize};

use super::columns::{Json, select_columns};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{
    ClaimPeriod, Class, Creator, DataStamps, Device, DeviceId, DeviceRecord, Hardware, Label, Owner,
    Ownership, PeriodStart, Recipient, State, Status, Timestamp, UsedBy, Workspace, WorkspaceId,
};

select_columns!(
    udid, name, os, version, form, type_id, type_name, used_at, state, boot, noted, ours, cover, idle_since,
    went_down, trouble, reason, vanished,
);
/// They come after the others in a query for a device.
const RECORD_COLUMNS: &str = "record.creator, record.used_by, record.explained_at, record.claimed_at, \
    record.recipient, record.stamps, record.set_aside";

/// A [`ClaimPeriod`] as it is stored.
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
        self.devices_between(class, "", None, true)
    }

    /// Those that were made or have a name like theirs, and any other that is held or may be running.
    pub fn devices_in_play(&self, class: &Class) -> Result<Vec<Device>> {
        self.devices_between(class, "", None, false)
    }

    pub fn device(&self, class: &Class, id: &DeviceId) -> Result<Option<Device>> {
        Ok(self.devices_between(class, id.as_str(), Some(id), true)?.pop())
    }

    /// One statement serves all readers, since most commands use two of them and must compile each one anew.
    fn devices_between(
        &self,
        class: &Class,
        first: &str,
        last: Option<&DeviceId>,
        wants_all: bool,
    ) -> Result<Vec<Device>> {
        // In SQLite's order, a blob comes after all text.
        let sql = format!(
            "SELECT {COLUMNS}, {RECORD_COLUMNS}
             FROM devices LEFT JOIN disabled USING (udid) LEFT JOIN device_records AS record USING (class, udid)
             WHERE class = :class AND udid BETWEEN :first AND coalesce(:last, x'')
                 AND (:all OR state <> :down OR cover NOT NULL OR record.creator NOT NULL OR name LIKE 'simbroker%')"
        );
        self.rows(&sql, named_params! { ":class": class, ":first": first, ":last": last, ":all": wants_all, ":down": State::Shutdown }, |row| {
            read(class, row)
        })
    }

    /// The record of a device, listed or not.
    pub fn device_record(&self, class: &Class, id: &DeviceId) -> Result<DeviceRecord> {
        let sql = format!(
            "SELECT {RECORD_COLUMNS} FROM device_records AS record WHERE class = :class AND udid = :udid"
        );
        let values = named_params! { ":class": class, ":udid": id };
        Ok(self.first(&sql, values, |row| read_record(row, 0))?.unwrap_or_default())
    }

    /// The simulators that `provision` made.
    pub fn provisioned(&self) -> Result<Vec<DeviceId>> {
        let sql = "SELECT udid FROM device_records WHERE creator = :creator";
        self.rows(sql, named_params! { ":creator": Creator::Provision }, |row| row.get("udid"))
    }

    /// The workspaces that devices were made for or last handed over to, each with its volume if that is known.
    pub fn workspaces_with_devices(&self) -> Result<Vec<(WorkspaceId, Option<PathBuf>)>> {
        let sql =
            "SELECT creator, recipient FROM device_records WHERE creator NOT NULL OR recipient NOT NULL";
        let mut workspaces: Vec<_> = self
            .rows(sql, [], |row| {
                Ok(match row.get("creator")? {
                    Some(Creator::OnDemand(made)) => made.workspace.map(|id| (id, made.volume)),
                    _ => row
                        .get::<_, Option<Recipient>>("recipient")?
                        .and_then(|it| Some((it.workspace?, None))),
                })
            })?
            .into_iter()
            .flatten()
            .collect();
        workspaces.sort();
        workspaces.dedup();
        Ok(workspaces)
    }

    /// Writes what differs from the device as it was `before`.
    pub fn save_device(&self, device: &Device, before: Option<&Device>) -> Result<()> {
        if device.record != before.map_or_else(DeviceRecord::default, |before| before.record.clone()) {
            self.save_record(device)?;
        }
        let sql = "REPLACE INTO devices (
                       class, udid, name, os, version, form, type_id, type_name, used_at, state, boot, noted, ours,
                       cover, idle_since, went_down, trouble, vanished)
                   VALUES (:class, :udid, :name, :os, :version, :form, :type_id, :type_name, :used_at, :state, :boot,
                       :noted, :ours, :cover, :idle_since, :went_down, :trouble, :vanished)";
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
            ":idle_since": device.idle_since,
            ":went_down": device.went_down,
            ":trouble": device.trouble,
            ":vanished": device.has_vanished,
        };
        self.execute(sql, values).map(drop)
    }

    fn save_record(&self, Device { class, id, record, .. }: &Device) -> Result<()> {
        let sql = "REPLACE INTO device_records (
                       class, udid, creator, used_by, explained_at, claimed_at, recipient, stamps, set_aside)
                   VALUES (:class, :udid, :creator, :used_by, :explained_at, :claimed_at, :recipient, :stamps, :set_aside)";
        let values = named_params! {
            ":class": class,
            ":udid": id,
            ":creator": record.creator,
            ":used_by": record.used_by,
            ":explained_at": record.explained_until,
            ":claimed_at": record.claimed_at,
            ":recipient": record.recipient,
            ":stamps": Some(&record.stamps).filter(|stamps| **stamps != DataStamps::default()),
            ":set_aside": record.set_aside,
        };
        self.execute(sql, values).map(drop)
    }

    /// From now on its holder may boot it, so the stamp that it had while it was down says nothing.
    pub fn set_recipient(&self, class: &Class, id: &DeviceId, recipient: &Recipient) -> Result<()> {
        let sql =
            "UPDATE device_records SET recipient = :recipient, stamps = json_remove(stamps, '$.while_down')
                   WHERE class = :class AND udid = :udid";
        self.execute(sql, named_params! { ":class": class, ":udid": id, ":recipient": recipient }).map(drop)
    }

    /// Its record stays.
    pub fn unlist_device(&self, class: &Class, id: &DeviceId) -> Result<()> {
        let sql = "DELETE FROM devices WHERE class = :class AND udid = :udid";
        self.execute(sql, named_params! { ":class": class, ":udid": id }).map(drop)
    }

    /// For a device that has been deleted.
    pub fn forget_device(&self, class: &Class, id: &DeviceId) -> Result<()> {
        self.unlist_device(class, id)?;
        self.set_disabled(id, None)?;
        let sql = "DELETE FROM device_records WHERE class = :class AND udid = :udid";
        self.execute(sql, named_params! { ":class": class, ":udid": id }).map(drop)
    }

    /// Deletes the records of others' devices that are not listed, and have had no claim since `time`.
    pub fn prune_device_records(&self, time: Timestamp) -> Result<()> {
        let sql = "DELETE FROM device_records
                   WHERE creator IS NULL AND coalesce(claimed_at, explained_at, 0) < :time
                     AND (class, udid) NOT IN (SELECT class, udid FROM devices)";
        self.execute(sql, named_params! { ":time": time }).map(drop)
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

/// `first` is the number of the record's first column. They are all null if there is no record.
fn read_record(row: &Row, first: usize) -> rusqlite::Result<DeviceRecord> {
    let Some(used_by) = row.get::<_, Option<UsedBy>>(first + 1)? else { return Ok(DeviceRecord::default()) };
    Ok(DeviceRecord {
        creator: row.get(first)?,
        used_by,
        explained_until: row.get(first + 2)?,
        claimed_at: row.get(first + 3)?,
        recipient: row.get(first + 4)?,
        stamps: row.get::<_, Option<_>>(first + 5)?.unwrap_or_default(),
        set_aside: row.get(first + 6)?,
    })
}

fn read(class: &Class, row: &Row) -> rusqlite::Result<Device> {
    let period = Column::cover.of::<Option<Json<StoredPeriod>>>(row)?;
    Ok(Device {
        class: class.clone(),
        id: Column::udid.of(row)?,
        name: Column::name.of(row)?,
        os: Column::os.of(row)?,
        version: Column::version.of(row)?,
        hardware: Hardware {
            form: Column::form.of::<Option<_>>(row)?.unwrap_or_default(),
            type_id: Column::type_id.of(row)?,
            type_name: Column::type_name.of(row)?,
        },
        last_used: Column::used_at.of(row)?,
        status: Status { state: Column::state.of(row)?, boot: Column::boot.of(row)? },
        status_read: Column::noted.of(row)?,
        ownership: Ownership {
            owner: if Column::ours.of(row)? { Owner::Us } else { Owner::Others },
            period: period.map_or(ClaimPeriod::None, |period| period.0.into()),
        },
        record: read_record(row, Column::vanished as usize + 1)?,
        idle_since: Column::idle_since.of(row)?,
        went_down: Column::went_down.of(row)?,
        trouble: Column::trouble.of(row)?,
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

impl Tx<'_> {
    /// Its id and its name.
    pub fn last_device(&self, workspace: &Workspace, class: &Class) -> Result<Option<(DeviceId, String)>> {
        let sql = "SELECT udid, name FROM last_devices WHERE workspace = :workspace AND class = :class";
        let values = named_params! { ":workspace": workspace, ":class": class };
        self.first(sql, values, |row| Ok((row.get("udid")?, row.get("name")?)))
    }

    pub fn set_last_device(
        &self,
        workspace: &Workspace,
        class: &Class,
        id: &DeviceId,
        name: &str,
    ) -> Result<()> {
        let sql = "INSERT INTO last_devices (workspace, class, udid, name) VALUES (:workspace, :class, :udid, :name)
                   ON CONFLICT DO UPDATE SET udid = :udid, name = :name";
        let values = named_params! { ":workspace": workspace, ":class": class, ":udid": id, ":name": name };
        self.execute(sql, values).map(drop)
    }

    pub fn known_workspaces(&self) -> Result<Vec<Workspace>> {
        self.rows("SELECT DISTINCT workspace FROM last_devices", [], |row| row.get("workspace"))
    }

    pub fn forget_workspace(&self, workspace: &Workspace) -> Result<()> {
        let sql = "DELETE FROM last_devices WHERE workspace = :workspace";
        self.execute(sql, named_params! { ":workspace": workspace }).map(drop)
    }
}
