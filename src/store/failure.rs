//! SQLite's errors, each with its cause and its way out.

use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode;

use crate::error::{Code, Error};
use crate::home::{FULL_DISK_HINT, WRITE_ACCESS_HINT};
use crate::model::brief;

const DAMAGE_HINT: &str = "simbroker never deletes or replaces it. When no device is in use, move \
    simbroker.db and its -wal and -shm files aside to start afresh; `.recover` in sqlite3 can rescue the history";
const LOCK_HINT: &str = "resume or end that process: most likely a stopped simbroker, or a sqlite3 shell in a \
    write transaction. Don't delete the -wal or -shm file";
const RETRY_HINT: &str = "try again";

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};
        let (message, hint) = match cause.sqlite_error_code() {
            _ if is_busy(&cause) => ("another process has the database locked".to_owned(), LOCK_HINT),
            Some(ErrorCode::DiskFull) => ("the disk is full".to_owned(), FULL_DISK_HINT),
            Some(ErrorCode::SystemIoFailure) => (format!("{cause}; the disk may be full"), FULL_DISK_HINT),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
                (format!("the database can't be written ({cause})"), WRITE_ACCESS_HINT)
            }
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => return damaged(&cause),
            _ if matches!(
                cause,
                FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)
            ) =>
            {
                return damaged(&cause);
            }
            _ if cause.to_string().starts_with("no such ") => return damaged(&cause),
            _ => (cause.to_string(), "run `simbroker doctor`"),
        };
        Code::Storage.because(message).hint(hint)
    }
}

impl From<r2d2::Error> for Error {
    fn from(cause: r2d2::Error) -> Self {
        Code::Storage
            .because(format!("no connection to the database: {cause}"))
            .hint("run `simbroker doctor`")
    }
}

pub fn damaged(sign: &dyn std::fmt::Display) -> Error {
    Code::Storage.because(format!("the database is damaged ({sign})")).hint(DAMAGE_HINT)
}

/// `span` is how long this wait saw the lock kept, which may have been taken long before.
pub fn locked(holder: Option<String>, span: Duration) -> Error {
    let holder = holder.unwrap_or_else(|| "another process".to_owned());
    Code::Storage
        .because(format!("{holder} has kept the database locked for at least {}", brief(span)))
        .hint(LOCK_HINT)
}

/// Going on with a deleted file would make a second database.
pub fn replaced() -> Error {
    Code::Storage
        .because("the database was deleted or replaced while it was in use")
        .hint("try again; claims that were in the old database no longer count")
}

/// A read through a deleted index can fail in any way, and says nothing of the database itself.
pub fn of_read(error: Error, have_files_changed: impl FnOnce() -> bool) -> Error {
    if error.code == Code::Storage && have_files_changed() {
        return Code::Storage
            .because("one of its files was deleted or emptied while it was being read")
            .hint(RETRY_HINT);
    }
    error
}

/// Whether the same work may succeed later, with no change to simbroker's setup.
pub fn is_passing(error: &Error) -> bool {
    error.code == Code::Storage
        && matches!(error.hint.as_deref(), Some(LOCK_HINT | FULL_DISK_HINT | RETRY_HINT))
}

/// Whether somebody else had a lock that was needed.
pub fn is_lock(error: &Error) -> bool {
    error.hint.as_deref() == Some(LOCK_HINT)
}

/// Whether the fault keeps the database from being written, but not from being read.
pub fn leaves_readable(error: &Error) -> bool {
    is_passing(error) || error.hint.as_deref() == Some(WRITE_ACCESS_HINT)
}

pub fn is_busy(cause: &rusqlite::Error) -> bool {
    matches!(cause.sqlite_error_code(), Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed))
}

/// Names the database in a storage error.
pub fn locate(mut error: Error, database: &Path) -> Error {
    if error.code == Code::Storage {
        error.message = format!("{}: {}", database.display(), error.message);
    }
    error
}
