//! The database as the broker holds it, and the transactions on it.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::rc::Rc;
use std::time::Duration;

use super::busy::{BUSY_LIMIT, LockWait, Observer, SHORT_LIMIT};
use super::folder_lock::{FolderLock, open_folder};
use super::source::{Lent, SharedPool, Source};
use super::tx::{Tx, transact};
use super::{failure, files, open, read_only};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::host::NoSuspension;
use crate::sync::lock;

/// A command's own connection, or a server's share of its pool.
pub struct Store {
    home: Home,
    source: Source,
    /// Why the source could not be opened, if it could not. Each read then makes a connection of its own.
    read_only: Option<Error>,
    folder: OnceCell<File>,
    observer: Option<Rc<dyn Observer>>,
}

/// A long-lived server's connections.
#[derive(Clone)]
pub struct Pool {
    home: Home,
    connections: SharedPool,
}

/// A write transaction that has begun. The fields are dropped in this order.
struct Writer<'a> {
    connection: Lent,
    log_bytes: u64,
    _folder: FolderLock<'a>,
    _no_suspension: NoSuspension,
}

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        Self::open_within(home, BUSY_LIMIT)
    }

    /// Fails if one process keeps it from connecting for all of `limit`.
    pub fn open_within(home: &Home, limit: Duration) -> Result<Self> {
        Self::on(home, Source::Direct(RefCell::default())).connected(limit)
    }

    /// For a command that has something to show even if the database can only be read.
    pub fn open_at_least_to_read(home: &Home) -> Result<Self> {
        Self::open_within(home, SHORT_LIMIT).or_else(|fault| {
            if !failure::leaves_readable(&fault) || read_only::open(home).is_none() {
                return Err(fault);
            }
            Ok(Self { read_only: Some(fault), ..Self::on(home, Source::Direct(RefCell::default())) })
        })
    }

    fn on(home: &Home, source: Source) -> Self {
        Self { home: home.clone(), source, read_only: None, folder: OnceCell::new(), observer: None }
    }

    fn connected(self, limit: Duration) -> Result<Self> {
        self.home.create()?;
        self.located(self.lend(limit).map(drop))?;
        Ok(self)
    }

    pub fn observed_by(self, observer: Rc<dyn Observer>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// What an observer would have been told, for a caller that has none.
    pub fn take_warning(&self) -> Option<String> {
        self.lend(BUSY_LIMIT).ok()?.files.take_warning()
    }

    /// Commits if `change` succeeds, and otherwise leaves no trace of it.
    pub fn write<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let writer = self.begin_writing()?;
        let tx = Tx(&writer.connection);
        let value = self.located(change(&tx))?;
        self.located(tx.execute("COMMIT", []))?;
        // A checkpoint must not move a commit into the main file while an index that lacks it is on disk.
        let files = &writer.connection.files;
        if files.remove_index_made_meanwhile() && writer.log_bytes > open::MAX_LOG_BYTES {
            open::checkpoint(&writer.connection);
            files.remove_index_made_meanwhile();
        }
        Ok(value)
    }

    /// Runs `change` and undoes it, to see what it would do.
    pub fn rehearse<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let writer = self.begin_writing()?;
        self.located(change(&Tx(&writer.connection)))
    }

    /// Reads one snapshot, and holds nobody up.
    pub fn read<T>(&self, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        if let Some(fault) = &self.read_only {
            let log = || files::look_at(&files::log_path(&self.home.database()));
            let log_before = log();
            let connection = read_only::open(&self.home).ok_or_else(|| fault.clone())?;
            // It may have no lock, and then a checkpoint can take the log from under it.
            let outcome = look(&Tx(&connection));
            return self.located(outcome.map_err(|error| failure::of_read(error, || log() != log_before)));
        }
        let connection = self.located(self.lend(BUSY_LIMIT))?;
        let outcome = transact(&connection, "BEGIN", look);
        self.located(outcome.map_err(|error| failure::of_read(error, || connection.files.check().is_none())))
    }

    fn lend(&self, limit: Duration) -> Result<Lent> {
        let mut wait = LockWait::to_connect(&self.home, limit);
        loop {
            match self.try_lend(&wait)? {
                Some(connection) => return Ok(connection),
                None => wait.pause(self.observer.as_deref())?,
            }
        }
    }

    fn try_lend(&self, wait: &LockWait) -> Result<Option<Lent>> {
        let lent = match wait.for_a_while(|| self.source.try_lend(&self.home)) {
            Err(fault) if failure::is_lock(&fault) => None,
            lent => lent?,
        };
        if let (Some(lent), Some(observer)) = (&lent, &self.observer)
            && observer.is_heard()
            && let Some(warning) = lent.files.take_warning()
        {
            observer.warn(&warning);
        }
        Ok(lent)
    }

    fn begin_writing(&self) -> Result<Writer<'_>> {
        if let Some(fault) = &self.read_only {
            return Err(fault.clone());
        }
        let mut wait = LockWait::to_write(&self.home);
        loop {
            match self.located(self.try_writing(&wait))? {
                Some(writer) => return Ok(writer),
                None => self.located(wait.pause(self.observer.as_deref()))?,
            }
        }
    }

    /// Gives nothing if a lock is taken, or if the connection must be replaced first.
    fn try_writing(&self, wait: &LockWait) -> Result<Option<Writer<'_>>> {
        let Some(connection) = self.try_lend(wait)? else { return Ok(None) };
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => {
                let folder = open_folder(&self.home)?;
                self.folder.get_or_init(|| folder)
            }
        };
        let no_suspension = NoSuspension::begin();
        let begin = || connection.prepare_cached("BEGIN IMMEDIATE")?.execute([]);
        match wait.for_a_while(begin) {
            Ok(_) => {}
            Err(cause) if failure::is_busy(&cause) || connection.files.check().is_none() => return Ok(None),
            Err(cause) => return Err(cause.into()),
        }
        // Dropping it rolls the transaction back.
        let unless_checked = Tx(&connection);
        let Some(folder) = FolderLock::try_take(folder, &self.home)? else { return Ok(None) };
        let Some(on_disk) = connection.files.check() else { return Ok(None) };
        std::mem::forget(unless_checked);
        Ok(Some(Writer {
            connection,
            log_bytes: on_disk.log_bytes,
            _folder: folder,
            _no_suspension: no_suspension,
        }))
    }

    fn located<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| failure::locate(error, &self.home.database()))
    }
}

impl Pool {
    pub fn open(home: &Home) -> Result<Self> {
        let pool = Self { home: home.clone(), connections: SharedPool::default() };
        pool.store().connected(BUSY_LIMIT).map(|_| pool)
    }

    /// Whether the state folder has been deleted or replaced since this was opened.
    pub fn is_stale(&self) -> bool {
        lock(&self.connections).is_stale(&self.home)
    }

    pub fn store(&self) -> Store {
        Store::on(&self.home, Source::Pooled(self.connections.clone()))
    }
}

pub fn sqlite_version() -> &'static str {
    rusqlite::version()
}
