//! Reading a database that is locked, on a full disk, or in a folder that can't be written.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::busy::Urgency;
use super::files::{index_path, log_path};
use super::open::{FORMAT, configure, format};
use crate::home::Home;

/// How the commits in the log are found.
#[derive(Clone, Copy, PartialEq)]
enum Index {
    /// There is no log, so nobody is writing. SQLite would insist on making one.
    Needless,
    /// The file that everybody shares.
    Shared,
    /// One that the connection builds in its own memory. It takes no locks, so it is the last resort.
    Private,
}

/// A connection that writes to no file, not even to the index, with a snapshot taken. Gives nothing if
/// there is no database that this version can read.
pub fn open(home: &Home) -> Option<Connection> {
    let database = home.database();
    if !database.exists() {
        return None;
    }
    // On a full disk, another process that is failing to make the index keeps readers out for a moment.
    // Each try is a new connection, since one that stayed open would keep the others out in turn.
    for _ in 0..20 {
        let index = match (log_path(&database).exists(), index_path(&database).exists()) {
            (false, _) => Index::Needless,
            (true, true) => Index::Shared,
            (true, false) => break,
        };
        if let Some(connection) = Urgency::Optional.applied_to(|| try_open(&database, index)) {
            return Some(connection);
        }
        std::thread::sleep(Duration::from_millis(20 + u64::from(std::process::id() % 20)));
    }
    try_open(&database, if log_path(&database).exists() { Index::Private } else { Index::Needless })
}

fn try_open(database: &Path, index: Index) -> Option<Connection> {
    let option = match index {
        Index::Needless => "immutable=1",
        Index::Shared => "readonly_shm=1",
        Index::Private => "vfs=unix-none",
    };
    let escaped: String = database.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags =
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = Connection::open_with_flags(format!("file:{escaped}?{option}"), flags).ok()?;
    if index == Index::Private {
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE").ok()?;
    }
    configure(&mut connection).ok()?;
    connection.execute_batch("BEGIN").ok()?;
    (format(&connection).ok()? >= FORMAT).then_some(connection)
}
