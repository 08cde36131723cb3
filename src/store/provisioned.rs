//! The simulators that `provision` made.

use rusqlite::named_params;

use super::tx::Tx;
use crate::error::Result;
use crate::model::DeviceId;

impl Tx<'_> {
    pub fn provisioned(&self) -> Result<Vec<DeviceId>> {
        self.rows("SELECT udid FROM provisioned", [], |row| row.get("udid"))
    }

    pub fn add_provisioned(&self, id: &DeviceId) -> Result<()> {
        self.execute("INSERT OR IGNORE INTO provisioned (udid) VALUES (:udid)", named_params! { ":udid": id })
            .map(drop)
    }

    pub fn remove_provisioned(&self, id: &DeviceId) -> Result<()> {
        self.execute("DELETE FROM provisioned WHERE udid = :udid", named_params! { ":udid": id }).map(drop)
    }
}
