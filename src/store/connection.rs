//! Connections to the database, and the transactions on them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::Connection;

use super::tx::{Tx, transact};
use super::{busy, failure, open};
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
            let tx = self.lock(connection)?;
            let value = change(&tx)?;
            tx.execute("COMMIT", [])?;
            open::trim_log(connection, &self.file.path);
            Ok(value)
        })
    }

    /// Runs `change` and undoes it, to see what it would do.
    pub fn rehearse<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.connected(|connection| change(&self.lock(connection)?))
    }

    /// Reads one snapshot, and holds nobody up.
    pub fn read<T>(&self, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.connected(|connection| transact(connection, "BEGIN", look))
    }

    /// Begins a write transaction.
    fn lock<'c>(&self, connection: &'c Connection) -> Result<Tx<'c>> {
        let tx = Tx(connection);
        loop {
            match connection.prepare_cached("BEGIN IMMEDIATE")?.execute([]) {
                Ok(_) => return self.file.check_unmoved().map(|()| tx),
                // While others commit, nobody is keeping the lock: the machine is only very busy.
                Err(cause) if failure::is_busy(&cause) && open::was_just_written(&self.file.path) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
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
    /// Going on with a deleted file would make a second database.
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

pub fn sqlite_version() -> &'static str {
    rusqlite::version()
}
