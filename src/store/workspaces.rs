//! The device that each workspace was last handed in each class.

use rusqlite::named_params;

use super::tx::Tx;
use crate::error::Result;
use crate::model::{Class, DeviceId, Workspace};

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
