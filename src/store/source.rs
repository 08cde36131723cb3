//! Where a transaction gets its connection. One whose files have been deleted is replaced here.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use r2d2::PooledConnection;
use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::files::{self, FileId, OpenFiles, Previous};
use super::{busy, failure, open};
use crate::error::Result;
use crate::home::Home;
use crate::sync::lock;

type Connections = r2d2::Pool<SqliteConnectionManager>;
pub type SharedPool = Arc<Mutex<Slot<Connections>>>;

pub enum Source {
    /// A command's own connection.
    Direct(RefCell<Slot<Rc<Connection>>>),
    /// A long-lived server's connections.
    Pooled(SharedPool),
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
    connection: Handle,
    pub files: Arc<OpenFiles>,
}

enum Handle {
    Direct(Rc<Connection>),
    Pooled(Box<PooledConnection<SqliteConnectionManager>>),
}

impl Source {
    /// Gives nothing if somebody must first finish with files that have been deleted.
    pub fn try_lend(&self, home: &Home) -> Result<Option<Lent>> {
        match self {
            Self::Direct(slot) => {
                let open = slot.borrow_mut().get(home, |connection, _| Ok(Rc::new(connection)))?;
                Ok(open.map(|(connection, files)| Lent { connection: Handle::Direct(connection), files }))
            }
            Self::Pooled(slot) => {
                let open = lock(slot).get(home, |_first, files| make_pool(home, files))?;
                let Some((pool, files)) = open else { return Ok(None) };
                Ok(Some(Lent { connection: Handle::Pooled(Box::new(pool.get()?)), files }))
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
    pub fn is_stale(&self, home: &Home) -> bool {
        self.database.is_some() && self.database != files::look_at(&home.database()).0
    }

    fn get(
        &mut self,
        home: &Home,
        adopt: impl FnOnce(Connection, &Arc<OpenFiles>) -> Result<T>,
    ) -> Result<Option<(T, Arc<OpenFiles>)>> {
        if self.open.as_ref().is_some_and(|(_, files)| files.seem_current()) {
            return Ok(self.open.clone());
        }
        // The old connection stays open then, so that no new file can be given the database's inode.
        if self.is_stale(home) {
            return Err(failure::replaced());
        }
        self.previous = self.open.take().map(|(_, files)| files.as_previous()).or(self.previous);
        if let Some((connection, files)) = files::try_connect(home, self.previous, &|| open::open(home))? {
            self.database = files.opened.database;
            self.open = Some((adopt(connection, &files)?, files));
        }
        Ok(self.open.clone())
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
        connection.create_scalar_function("log_bytes_at_open", 0, FunctionFlags::empty(), move |_| {
            Ok(files.opened.log_bytes as i64)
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
        .connection_timeout(busy::BUSY_LIMIT * 2)
        .build_unchecked(manager);
    // While one connection is open, no other file can be given the inode of one of ours.
    drop(pool.get()?);
    Ok(pool)
}

impl Deref for Lent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match &self.connection {
            Handle::Direct(connection) => connection,
            Handle::Pooled(connection) => connection,
        }
    }
}
