//! SQLite's errors, each with its cause and its way out.

use std::path::Path;
use std::time::Duration;

use rusqlite::ErrorCode;

use crate::error::{Code, Error, Fault};
use crate::home::{FULL_DISK_HINT, WRITE_ACCESS_HINT};
use crate::model::brief;

const DAMAGE_HINT: &str = "simbroker never deletes or replaces it. When no device is in use, move \
    simbroker.db and its -wal and -shm files aside to start afresh; `.recover` in sqlite3 can rescue the history";
const LOCK_HINT: &str = "resume or end that process: most likely a stopped simbroker, or a sqlite3 shell in a \
    write transaction. Don't delete the -wal or -shm file";

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        Self::from(&cause)
    }
}

impl From<&rusqlite::Error> for Error {
    fn from(cause: &rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};
        let full = |message| Code::Storage.because(message).hint(FULL_DISK_HINT).fault(Fault::DiskFull);
        let is_bad_value = matches!(
            cause,
            FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)
        );
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => busy(),
            Some(ErrorCode::DiskFull) => full("the disk is full".to_owned()),
            Some(ErrorCode::SystemIoFailure) => full(format!("{cause}; the disk may be full")),
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => Code::Storage
                .because(format!("the database can't be written ({cause})"))
                .hint(WRITE_ACCESS_HINT)
                .fault(Fault::ReadOnly),
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(cause),
            _ if is_bad_value => damaged(cause).hint(format!(
                "try `simbroker gc`, which mends the queue. If the damage is elsewhere in the database: {DAMAGE_HINT}"
            )),
            _ if cause.to_string().starts_with("no such ") => damaged(cause),
            _ => Code::Storage.because(cause.to_string()).hint("run `simbroker doctor`"),
        }
    }
}

impl From<refinery::Error> for Error {
    fn from(cause: refinery::Error) -> Self {
        if let refinery::error::Kind::Connection(_, source) = cause.kind()
            && let Some(error) = source.downcast_ref::<rusqlite::Error>().map(Self::from)
            && error.fault.is_some()
        {
            return error;
        }
        Code::Storage
            .because(format!("migration failed: {cause}"))
            .hint("nothing was changed; run `simbroker doctor`")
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

pub fn newer_format(found: u32, known: u32) -> Error {
    Code::Storage
        .because(format!(
            "a newer simbroker has changed the database to format {found}, and this one knows only {known}"
        ))
        .hint("upgrade simbroker. If it has been upgraded already, restart this command or MCP server")
}

/// One try has found a lock taken.
pub fn busy() -> Error {
    Code::Storage.because("another process has the database locked").hint(LOCK_HINT).fault(Fault::Locked)
}

/// `span` is how long this wait saw the lock kept, which may have been taken long before.
pub fn locked(holder: &str, span: Duration) -> Error {
    Error { message: format!("{holder} has kept the database locked for at least {}", brief(span)), ..busy() }
}

/// Going on with a deleted file would make a second database.
pub fn replaced() -> Error {
    Code::Storage
        .because("the database was deleted or replaced while it was in use")
        .hint("try again; claims that were in the old database no longer count")
}

pub fn files_changed() -> Error {
    Code::Storage
        .because("one of its files was deleted or emptied while it was in use")
        .hint("try again")
        .fault(Fault::FilesChanged)
}

/// Work on a deleted `-shm` can fail in any way, and that says nothing of the database itself.
pub fn unless_files_changed(error: Error, have_changed: impl FnOnce() -> bool) -> Error {
    if error.code == Code::Storage && have_changed() { files_changed() } else { error }
}

/// Names the database in a storage error.
pub fn locate(mut error: Error, database: &Path) -> Error {
    if error.code == Code::Storage {
        error.message = format!("{}: {}", database.display(), error.message);
    }
    error
}
