//! Where a transaction gets its connection. It is made on first use, and again if its files have been deleted.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::files::{self, FileId, OpenFiles, Previous};
use super::lock::FolderLock;
use super::{failure, open};
use crate::error::Result;
use crate::home::Home;
use crate::sync::lock;

type Connections = r2d2::Pool<SqliteConnectionManager>;

/// A long-lived server's connections.
#[derive(Clone)]
pub struct Pool {
    pub(super) home: Home,
    slot: Arc<Mutex<Slot<Connections>>>,
}

pub enum Source {
    /// A command's own connection.
    Direct(RefCell<Slot<Rc<Connection>>>),
    Pooled(Pool),
}

/// One connection or a pool of them, once they have been opened.
pub struct Slot<T> {
    open: Option<(T, Arc<OpenFiles>)>,
    previous: Option<Previous>,
    /// The database file that was opened first.
    database: FileId,
}

/// A connection, for one transaction.
pub struct Lent {
    connection: Box<dyn Deref<Target = Connection>>,
    pub files: Arc<OpenFiles>,
}

impl Pool {
    pub fn open(home: &Home) -> Result<Self> {
        home.create()?;
        Ok(Self { home: home.clone(), slot: Arc::default() })
    }

    /// Whether the state folder has been deleted or replaced since this was opened.
    pub fn is_stale(&self) -> bool {
        lock(&self.slot).is_stale(&self.home)
    }
}

impl Source {
    pub fn lend(&self, home: &Home) -> Result<Lent> {
        match self {
            Self::Direct(slot) => {
                let (connection, files) = slot.borrow_mut().get(home, |first, _| Ok(Rc::new(first)))?;
                Ok(Lent { connection: Box::new(connection), files })
            }
            Self::Pooled(Pool { slot, .. }) => {
                let (pool, files) = lock(slot).get(home, |_first, files| make_pool(home, files))?;
                Ok(Lent { connection: Box::new(pool.get()?), files })
            }
        }
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { open: None, previous: None, database: None }
    }
}

impl<T: Clone> Slot<T> {
    /// Whether the database file itself has been deleted or replaced.
    fn is_stale(&self, home: &Home) -> bool {
        self.database.is_some() && self.database != files::look_at(&home.database()).0
    }

    fn get(
        &mut self,
        home: &Home,
        adopt: impl FnOnce(Connection, &Arc<OpenFiles>) -> Result<T>,
    ) -> Result<(T, Arc<OpenFiles>)> {
        if let Some(open) = self.open.as_ref().filter(|(_, files)| files.seem_current()) {
            return Ok(open.clone());
        }
        // The old connection stays open then, so that no new file can be given the database's inode.
        if self.is_stale(home) {
            return Err(failure::replaced());
        }
        self.previous = self.open.take().map(|(_, files)| files.as_previous()).or(self.previous);
        let mut opened = files::connect(home, self.previous, || open::create(home), || open::writable(home))?;
        if open::format(&opened.0)? < open::FORMAT {
            let _lock = FolderLock::take(home)?;
            opened.1.check().ok_or_else(failure::files_changed)?;
            open::migrate(&mut opened.0)?;
        }
        let (connection, files) = opened;
        self.database = files.opened.database;
        Ok(self.open.insert((adopt(connection, &files)?, files)).clone())
    }
}

/// A first connection has migrated the database, and would have failed promptly. The pool would retry
/// a failing open until its timeout.
fn make_pool(home: &Home, files: &Arc<OpenFiles>) -> Result<Connections> {
    let files = Arc::clone(files);
    let configure = move |connection: &mut Connection| {
        // The pool's own threads may be the ones to close a connection. SQLite drops a function only
        // after it has closed the files, so this keeps `files` alive for exactly as long as it must.
        let files = Arc::clone(&files);
        connection.create_scalar_function("wal_bytes_at_open", 0, FunctionFlags::empty(), move |_| {
            Ok(files.opened.wal_bytes as i64)
        })?;
        open::configure(connection)
    };
    let manager =
        SqliteConnectionManager::file(home.database()).with_flags(open::EXISTING).with_init(configure);
    let pool = r2d2::Pool::builder()
        .max_size(4)
        .min_idle(Some(0))
        .idle_timeout(None)
        .max_lifetime(None)
        .connection_timeout(Duration::from_secs(20))
        .build_unchecked(manager);
    // While one connection is open, no other file can be given the inode of one of ours.
    drop(pool.get()?);
    Ok(pool)
}

impl Deref for Lent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
