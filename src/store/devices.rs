//! The devices last seen, and when each class was listed.

use rusqlite::{Row, params};

use super::Tx;
use crate::error::Result;
use crate::model::{Awake, Class, Device, DeviceId, Label, ListingCache, Status, Timestamp};

/// The newest listing of a class.
#[derive(Clone, Debug)]
pub struct Listed {
    pub began: Awake,
    /// When the platform's tool was last asked, by both clocks. Listings since were read from files.
    pub asked: Awake,
    pub asked_at: Timestamp,
    pub seen_at: Timestamp,
    pub cache: ListingCache,
}

macro_rules! select {
    ($condition:literal) => {
        concat!(
            "SELECT udid, name, os, version, state, boot, ours, cover, idle_since, noted, trouble, reason,
                    vanished
             FROM devices LEFT JOIN disabled USING (udid) WHERE ",
            $condition
        )
    };
}

impl Tx<'_> {
    pub fn devices(&self, class: &Class) -> Result<Vec<Device>> {
        self.rows(select!("class = ?1"), [class], |row| read(class, row))
    }

    pub fn device(&self, class: &Class, id: &DeviceId) -> Result<Option<Device>> {
        self.first(select!("class = ?1 AND udid = ?2"), params![class, id], |row| read(class, row))
    }

    pub fn save_device(&self, device: &Device) -> Result<()> {
        // Not REPLACE, which would wipe the columns that a newer simbroker has added.
        let sql = "INSERT INTO devices
                       (class, udid, name, os, version, state, boot, ours, cover, idle_since, noted, trouble,
                        vanished)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
                   ON CONFLICT DO UPDATE SET name = ?3, os = ?4, version = ?5, state = ?6, boot = ?7,
                       ours = ?8, cover = ?9, idle_since = ?10, noted = ?11, trouble = ?12, vanished = ?13";
        let Device {
            class, id, name, os, version, status, ours, cover, idle_since, noted_at, trouble, ..
        } = device;
        let Status { state, boot } = status;
        let values = params![
            class,
            id,
            name,
            os,
            version,
            state,
            boot,
            ours,
            cover,
            idle_since,
            noted_at,
            trouble,
            device.has_vanished
        ];
        self.execute(sql, values).map(drop)
    }

    pub fn delete_device(&self, device: &Device) -> Result<()> {
        self.execute("DELETE FROM devices WHERE class = ?1 AND udid = ?2", params![device.class, device.id])
            .map(drop)
    }

    /// With no reason, it puts the device back.
    pub fn set_disabled(&self, id: &DeviceId, reason: Option<&Label>) -> Result<()> {
        match reason {
            Some(reason) => {
                self.execute("REPLACE INTO disabled (udid, reason) VALUES (?1, ?2)", params![id, reason])
            }
            None => self.execute("DELETE FROM disabled WHERE udid = ?1", [id]),
        }
        .map(drop)
    }

    pub fn listed(&self, class: &Class) -> Result<Option<Listed>> {
        self.first(
            "SELECT began, asked, asked_at, seen_at, memo FROM listings WHERE class = ?1",
            [class],
            |row| {
                let cache = ListingCache(row.get(4)?);
                Ok(Listed {
                    began: row.get(0)?,
                    asked: row.get(1)?,
                    asked_at: row.get(2)?,
                    seen_at: row.get(3)?,
                    cache,
                })
            },
        )
    }

    pub fn save_listed(&self, class: &Class, listed: &Listed) -> Result<()> {
        let sql = "INSERT INTO listings (class, began, asked, asked_at, seen_at, memo) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT DO UPDATE SET began = ?2, asked = ?3, asked_at = ?4, seen_at = ?5, memo = ?6";
        let Listed { began, asked, asked_at, seen_at, cache } = listed;
        self.execute(sql, params![class, began, asked, asked_at, seen_at, cache.0]).map(drop)
    }

    /// Notes that the listing of the class still holds.
    pub fn confirm_listed(&self, class: &Class, at: Timestamp) -> Result<()> {
        self.execute("UPDATE listings SET seen_at = ?2 WHERE class = ?1", params![class, at]).map(drop)
    }

    pub fn listed_classes(&self) -> Result<Vec<Class>> {
        self.rows("SELECT class FROM listings", [], |row| row.get(0))
    }

    pub fn forget_class(&self, class: &Class) -> Result<()> {
        self.execute("DELETE FROM devices WHERE class = ?1", [class])?;
        self.execute("DELETE FROM listings WHERE class = ?1", [class]).map(drop)
    }
}

fn read(class: &Class, row: &Row) -> rusqlite::Result<Device> {
    // A newer simbroker may write words that this one doesn't know.
    Ok(Device {
        class: class.clone(),
        id: row.get(0)?,
        name: row.get(1)?,
        os: row.get(2).unwrap_or_default(),
        version: row.get(3).unwrap_or_default(),
        hardware: Default::default(),
        last_used: None,
        status: Status { state: row.get(4).unwrap_or_default(), boot: row.get(5)? },
        ours: row.get(6)?,
        cover: row.get(7)?,
        idle_since: row.get(8)?,
        noted_at: row.get(9)?,
        trouble: row.get(10).unwrap_or_default(),
        disabled: row.get(11)?,
        has_vanished: row.get(12)?,
    })
}
