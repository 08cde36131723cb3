//! The database, and every line of SQL.
//!
//! Locking rules:
//!
//! - Every change is one `BEGIN IMMEDIATE` transaction. A deferred one would fail at once, with no
//!   wait, when it turned from reading to writing.
//! - No outside program runs inside a transaction.
//! - The database files are opened through SQLite alone. Closing any other descriptor on them
//!   would drop this process's locks without a word. `stat` is safe.

mod busy;
mod chores;
mod claims;
mod columns;
mod devices;
mod events;
mod failure;
mod history;
mod open;
mod peek;
mod stats;
mod waiters;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::{Connection, Params, Row};

pub use busy::Urgency;
pub use claims::Standing;
pub use devices::Listed;
pub use history::{Filter, GaveUp};
pub use peek::peek;
pub use stats::Usage;

use crate::error::{Code, Result};
use crate::home::Home;

/// A command's own connection, or a server's share of its pool.
pub struct Store {
    file: DatabaseFile,
    source: Source,
}

enum Source {
    Direct(Connection),
    Pooled(r2d2::Pool<SqliteConnectionManager>),
}

/// A long-lived server's connections.
#[derive(Clone)]
pub struct Pool {
    file: DatabaseFile,
    connections: r2d2::Pool<SqliteConnectionManager>,
}

#[derive(Clone)]
struct DatabaseFile {
    path: PathBuf,
    identity: Option<(u64, u64)>,
}

/// An open transaction.
pub struct Tx<'a>(&'a Connection);

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        home.create()?;
        let path = home.database();
        let connection = open::open(home).map_err(|error| failure::locate(error, &path))?;
        Ok(Self {
            file: DatabaseFile { identity: identity(&path), path },
            source: Source::Direct(connection),
        })
    }

    /// Commits if `change` succeeds, and otherwise leaves no trace of it.
    pub fn write<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.connected(|connection| {
            let value = transact(connection, "BEGIN IMMEDIATE", |tx| {
                self.file.check_unmoved()?;
                change(tx)
            })?;
            open::trim_log(connection, &self.file.path);
            Ok(value)
        })
    }

    /// Runs `change` and undoes it, to see what it would do.
    pub fn rehearse<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.connected(|connection| {
            let tx = Tx(connection);
            tx.execute("BEGIN IMMEDIATE", [])?;
            change(&tx)
        })
    }

    /// Reads one snapshot, and holds nobody up.
    pub fn read<T>(&self, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.connected(|connection| transact(connection, "BEGIN", look))
    }

    fn connected<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let result = match &self.source {
            Source::Direct(connection) => work(connection),
            Source::Pooled(pool) => self.file.check_unmoved().and_then(|()| work(&*pool.get()?)),
        };
        result.map_err(|error| failure::locate(error, &self.file.path))
    }
}

impl Pool {
    pub fn open(home: &Home) -> Result<Self> {
        // The pool would retry a failing open until its timeout. This one fails promptly, and migrates.
        let first = Store::open(home)?;
        let manager = SqliteConnectionManager::file(&first.file.path)
            .with_flags(open::EXISTING)
            .with_init(open::configure);
        let connections = r2d2::Pool::builder()
            .max_size(4)
            .min_idle(Some(0))
            .connection_timeout(busy::BUSY_LIMIT * 2)
            .build_unchecked(manager);
        // While one is open, no other file can be given the database's inode.
        drop(connections.get()?);
        Ok(Self { file: first.file.clone(), connections })
    }

    /// Whether the state folder has been deleted or replaced since this was opened.
    pub fn is_stale(&self) -> bool {
        self.file.check_unmoved().is_err()
    }

    pub fn store(&self) -> Store {
        Store { file: self.file.clone(), source: Source::Pooled(self.connections.clone()) }
    }
}

impl DatabaseFile {
    /// Going on with a deleted file would keep a second set of books.
    fn check_unmoved(&self) -> Result<()> {
        if identity(&self.path) == self.identity {
            return Ok(());
        }
        Err(Code::Storage
            .because("the database was deleted or replaced while it was in use")
            .hint("try again; claims that were in the old database no longer count"))
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn transact<T>(connection: &Connection, begin: &str, work: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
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
    fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    fn first<T>(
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

pub fn sqlite_version() -> &'static str {
    rusqlite::version()
}
