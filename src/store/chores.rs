//! Chores. An update names the token that its worker was given, so it fails once another has taken over.

use rusqlite::params;

use super::Tx;
use crate::error::Result;
use crate::model::{Chore, ChoreToken};

impl Tx<'_> {
    /// Oldest first.
    pub fn chores(&self) -> Result<Vec<Chore>> {
        let sql =
            "SELECT token, udid, class, task, claim_id, worker, tool, port, due FROM chores ORDER BY seq";
        self.rows(sql, [], |row| {
            Ok(Chore {
                token: row.get(0)?,
                device: row.get(1)?,
                class: row.get(2)?,
                task: row.get(3)?,
                claim: row.get(4)?,
                worker: row.get(5)?,
                tool: row.get(6)?,
                port: row.get(7)?,
                due: row.get(8)?,
            })
        })
    }

    pub fn insert_chore(&self, chore: &Chore) -> Result<()> {
        let sql = "INSERT INTO chores (token, udid, class, task, claim_id, worker, tool, port, due)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
        let Chore { token, device, class, task, claim, worker, tool, port, due } = chore;
        self.execute(sql, params![token, device, class, task, claim, worker, tool, port, due]).map(drop)
    }

    /// Tells whether the chore still had `token`.
    pub fn update_chore(&self, token: &ChoreToken, chore: &Chore) -> Result<bool> {
        let sql =
            "UPDATE chores SET token = ?2, worker = ?3, tool = ?4, port = ?5, due = ?6 WHERE token = ?1";
        Ok(self.execute(sql, params![token, chore.token, chore.worker, chore.tool, chore.port, chore.due])?
            == 1)
    }

    /// Tells whether the chore still had `token`.
    pub fn delete_chore(&self, token: &ChoreToken) -> Result<bool> {
        Ok(self.execute("DELETE FROM chores WHERE token = ?1", [token])? == 1)
    }
}
