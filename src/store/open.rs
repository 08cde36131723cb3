//! Opening and migrating the database, when many processes may be doing the same.

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::busy::{BUSY_LIMIT, Urgency, in_one_wait, wait_for_lock};
use crate::error::{Code, Result};
use crate::home::Home;
use crate::model::{NameGlob, same_name};

refinery::embed_migrations!("migrations");

/// The newest migration. `user_version` mirrors it, so that most opens skip refinery.
pub const FORMAT: u32 = 2;
/// A process that finds no other connection reads the whole log, so it is kept short. SQLite would not
/// see to that: it forgets what was checkpointed whenever the last connection closes.
pub const MAX_LOG_BYTES: u64 = 128 << 10;
/// Rows are small, and a commit logs every page that it touched.
const PAGE_BYTES: u32 = 1024;

pub const EXISTING: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

pub fn open(home: &Home) -> Result<Connection> {
    let mut connection =
        Connection::open_with_flags(home.database(), EXISTING | OpenFlags::SQLITE_OPEN_CREATE)?;
    configure(&mut connection)?;
    // A newer format is fine: migrations only add.
    if format(&connection)? < FORMAT {
        in_one_wait(|| migrate(&mut connection, home))?;
    }
    Ok(connection)
}

pub fn configure(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.busy_handler(Some(wait_for_lock))?;
    define_name_functions(connection)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise SQLite compiles a statement again whenever a value that it compares with is bound.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // A checkpoint at each close would cost four syncs a command. Leaving the log in place also
    // lets Apple's sqlite3 open the database with -readonly.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // Commits then survive any crash of a process. A power cut may lose the last few, and their holders.
    // On macOS a plain sync leaves the data in the drive's cache, and a power cut just after a
    // checkpoint could then damage the database.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA checkpoint_fullfsync = ON")
}

/// Lets SQL compare names as the rest of simbroker does, which SQLite can do only for ASCII.
fn define_name_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("same_name", 2, flags, |call| {
        Ok(same_name(call.get_raw(0).as_str()?, call.get_raw(1).as_str()?))
    })?;
    connection.create_scalar_function("matches_glob", 2, flags, |call| {
        let glob = call.get_or_create_aux(1, |glob| {
            glob.as_str()?.parse::<NameGlob>().map_err(Box::<dyn std::error::Error + Send + Sync>::from)
        })?;
        Ok(glob.matches(call.get_raw(0).as_str()?))
    })
}

pub fn format(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

fn migrate(connection: &mut Connection, home: &Home) -> Result<()> {
    // refinery decides in one transaction and applies in another, and the switch to WAL ignores
    // the busy handler. Neither is safe across processes without this.
    let _lock = home.lock("migration", BUSY_LIMIT * 3, || Ok(()))?.ok_or_else(|| {
        Code::Storage
            .because("another simbroker began to set up the database, and has not finished")
            .hint("resume or kill the process that has migration.lock open, then try again")
    })?;
    if format(connection)? >= FORMAT {
        return Ok(());
    }
    connection.pragma_update(None, "page_size", PAGE_BYTES)?;
    switch_to_wal(connection)?;
    let runner = migrations::runner().set_grouped(true).set_abort_missing(false);
    runner.run(connection).map_err(|cause| {
        Code::Storage
            .because(format!("migration failed: {cause}"))
            .hint("nothing was changed; run `simbroker doctor`")
    })?;
    connection.pragma_update(None, "user_version", FORMAT)?;
    checkpoint(connection);
    Ok(())
}

fn switch_to_wal(connection: &Connection) -> Result<()> {
    let mut tries = 0;
    let mode: String = loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0)) {
            Err(cause) if super::failure::is_busy(&cause) && wait_for_lock(tries) => tries += 1,
            mode => break mode?,
        }
    };
    if mode == "wal" {
        return Ok(());
    }
    Err(Code::Storage
        .because("this disk can't hold a WAL database")
        .hint("set SIMBROKER_HOME to a folder on a local disk"))
}

/// Empties the log, but gives way at once to a reader or writer. The next commit tries again.
pub fn checkpoint(connection: &Connection) {
    let _ = Urgency::Optional.applied_to(|| connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_the_newest_migration() {
        let newest = migrations::runner().get_migrations().iter().map(|migration| migration.version()).max();
        assert_eq!(newest, Some(FORMAT as i32));
    }

    /// refinery would refuse to migrate any database that was made before the edit.
    #[test]
    fn no_released_migration_has_been_edited() {
        let runner = migrations::runner();
        let checksum = |version| {
            runner.get_migrations().iter().find(|it| it.version() == version).map(|it| it.checksum())
        };
        assert_eq!(checksum(1), Some(4_564_374_911_224_609_339));
    }

    #[test]
    fn a_checkpoint_flushes_the_drive() {
        let folder = tempfile::tempdir().unwrap();
        let connection = open(&Home::at(folder.path())).unwrap();
        assert_eq!(connection.query_row("PRAGMA checkpoint_fullfsync", [], |row| row.get(0)), Ok(true));
    }

    /// Before 3.51.3, a checkpoint that raced a restart of the log could lose commits.
    #[test]
    fn sqlite_has_the_wal_reset_fix() {
        assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
    }
}
