//! The device that each workspace was last given in each class.

use rusqlite::named_params;

use super::tx::Tx;
use crate::error::Result;
use crate::model::{Claim, Class, DeviceId, Workspace};

impl Tx<'_> {
    /// Its id and its name.
    pub fn last_device(&self, workspace: &Workspace, class: &Class) -> Result<Option<(DeviceId, String)>> {
        let sql = "SELECT udid, name FROM last_devices WHERE workspace = :workspace AND class = :class";
        let values = named_params! { ":workspace": workspace, ":class": class };
        self.first(sql, values, |row| Ok((row.get("udid")?, row.get("name")?)))
    }

    pub fn set_last_device(&self, workspace: &Workspace, claim: &Claim) -> Result<()> {
        let sql = "INSERT INTO last_devices (workspace, class, udid, name) VALUES (:workspace, :class, :udid, :name)
                   ON CONFLICT DO UPDATE SET udid = :udid, name = :name";
        let values = named_params! { ":workspace": workspace, ":class": claim.class, ":udid": claim.device, ":name": claim.device_name };
        self.execute(sql, values).map(drop)
    }

    pub fn known_workspaces(&self) -> Result<Vec<Workspace>> {
        self.rows("SELECT DISTINCT workspace FROM last_devices", [], |row| row.get("workspace"))
    }

    pub fn forget_workspace(&self, workspace: &Workspace) -> Result<()> {
        let values = named_params! { ":workspace": workspace };
        self.execute("UPDATE devices SET workspace = NULL WHERE workspace = :workspace", values)?;
        self.execute("DELETE FROM last_devices WHERE workspace = :workspace", values).map(drop)
    }

    /// The workspaces that claimed some device last.
    pub fn workspaces_with_devices(&self) -> Result<Vec<Workspace>> {
        self.rows("SELECT DISTINCT workspace FROM devices WHERE workspace NOT NULL", [], |row| {
            row.get("workspace")
        })
    }
}
