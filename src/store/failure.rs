//! SQLite's errors, each with its cause and its way out.

use std::path::Path;

use rusqlite::ErrorCode;

use super::busy::BUSY_LIMIT;
use crate::error::{Code, Error};
use crate::home::{FULL_DISK_HINT, WRITE_ACCESS_HINT};
use crate::model::brief;

const DAMAGE_HINT: &str = "simbroker never deletes or replaces it. When no device is in use, move \
    simbroker.db and its -wal and -shm files aside to start afresh; `.recover` in sqlite3 can rescue the history";

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        use rusqlite::Error::{FromSqlConversionFailure, IntegralValueOutOfRange, InvalidColumnType};
        let (message, hint) = match cause.sqlite_error_code() {
            _ if is_busy(&cause) => (
                format!("another process has kept the database locked for {}", brief(BUSY_LIMIT)),
                "look for a stopped simbroker, or a sqlite3 shell in a write transaction, and resume or end it",
            ),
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
