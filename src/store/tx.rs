//! An open transaction. Each table's file adds its statements to this type.

use rusqlite::{Connection, Params, Row};

use super::failure;
use crate::error::Result;

pub struct Tx<'a>(pub(super) &'a Connection);

pub(super) fn transact<T>(
    connection: &Connection,
    begin: &str,
    work: impl FnOnce(&Tx) -> Result<T>,
) -> Result<T> {
    let tx = Tx(connection);
    tx.execute(begin, [])?;
    let value = work(&tx)?;
    tx.execute("COMMIT", [])?;
    Ok(value)
}

impl Drop for Tx<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            let _ = self.0.execute_batch("ROLLBACK");
        }
    }
}

impl Tx<'_> {
    /// Gives the number of rows changed.
    pub(super) fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.next().transpose()?)
    }

    /// Reads every page, and every table.
    pub fn check_integrity(&self) -> Result<()> {
        let tables = "SELECT 1 FROM claims, devices, disabled, listings, chores, waiters, events LIMIT 0";
        match self.first("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            Some(fault) if fault != "ok" => Err(failure::damaged(&fault)),
            _ => self.rows(tables, [], |_| Ok(())).map(drop),
        }
    }

    /// Writes about as much as a claim does, and leaves no trace of it.
    pub fn check_space(&self) -> Result<()> {
        self.execute("INSERT INTO events (at, kind, detail) VALUES (0, 'probe', zeroblob(16384))", [])?;
        self.execute("DELETE FROM events WHERE seq = last_insert_rowid()", []).map(drop)
    }
}
