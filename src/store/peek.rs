//! A look at the database that can't create, migrate or change it.

use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags};

use super::tx::{Tx, transact};
use super::{failure, files};
use crate::error::Result;
use crate::home::Home;

/// A reader only ever waits for a checkpoint or a recovery.
const PATIENCE: Duration = Duration::from_millis(500);

pub fn peek<T>(home: &Home, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
    let open = || {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(home.database(), flags)?;
        connection.busy_timeout(PATIENCE)?;
        // Even a reader makes the index if it is missing, and must do so while it has the folder's lock.
        connection.execute_batch("PRAGMA user_version")?;
        Ok(connection)
    };
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(opened) = files::try_connect(home, None, &open)? {
            return transact(&opened.0, "BEGIN", look);
        }
        std::thread::sleep(PATIENCE / 100);
    }
    Err(failure::locked(None, PATIENCE))
}
