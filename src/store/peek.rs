//! A look at the database that can't create, migrate or change it.

use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::tx::{Tx, transact};
use crate::error::Result;
use crate::home::Home;

/// A reader only ever waits for a checkpoint or a recovery.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn peek<T>(home: &Home, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(home.database(), flags)?;
    connection.busy_timeout(PATIENCE)?;
    transact(&connection, "BEGIN", look)
}
