//! Transactions: how one begins and ends, and how a statement runs in it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use rusqlite::{Connection, Params, Row};

use super::connection::{Lent, Pool, Source};
use super::lock::{Access, FolderLock, LockWatch};
use super::{connection, failure, files};
use crate::deadline::{Deadline, LockWait};
use crate::error::{Error, Fault, Result};
use crate::home::Home;
use crate::model::{Now, Wait};

/// The database, as one verb uses it.
pub struct Store {
    home: Home,
    source: Source,
    deadline: Rc<Deadline>,
    can_do_without_writing: bool,
    /// The fault that has made it do so. Each read then makes a connection of its own.
    read_only: OnceCell<Error>,
}

/// A transaction that has begun. Dropping it rolls it back.
pub struct Begun<'a> {
    store: &'a Store,
    connection: Lent,
    /// A writer's lock, and the length of the `-wal` when it was taken.
    lock: Option<(FolderLock, u64)>,
}

/// What a transaction can do. Each table's file adds its statements to this type.
pub struct Tx<'a>(pub(super) &'a Connection);

impl Store {
    /// It connects on first use, and so within the verb's deadline.
    pub fn open(home: &Home) -> Result<Self> {
        home.create()?;
        Ok(Self::on(home, Source::Direct(RefCell::default())))
    }

    fn on(home: &Home, source: Source) -> Self {
        let deadline = Rc::new(Deadline::silent(Wait::NO));
        Self {
            home: home.clone(),
            source,
            deadline,
            can_do_without_writing: false,
            read_only: OnceCell::new(),
        }
    }

    /// For a command that has something to show even if the database can only be read.
    pub fn or_read_only(self) -> Self {
        Self { can_do_without_writing: true, ..self }
    }

    pub fn with_deadline(self, deadline: Rc<Deadline>) -> Self {
        Self { deadline, ..self }
    }

    /// What a reporter would have been told, for a caller that has none.
    pub fn take_warning(&self) -> Option<String> {
        self.begin(Access::Read).ok()?.connection.files.take_warning()
    }

    /// Commits if `change` succeeds, and otherwise leaves no trace of it.
    pub fn write<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.lock()?.commit(change)
    }

    /// Runs `change` and undoes it, to see what it would do.
    pub fn rehearse<T>(&self, change: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let begun = self.lock()?;
        self.located(change(&Tx(&begun.connection)))
    }

    /// Waits for the write lock, and begins a transaction.
    pub fn lock(&self) -> Result<Begun<'_>> {
        self.begin(Access::Write)
    }

    /// Reads one snapshot, and holds nobody up.
    pub fn read<T>(&self, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        if !self.can_do_without_writing {
            return self.begin(Access::Read)?.commit(look);
        }
        match self.deadline.with_lock_wait(LockWait::Short, || self.begin(Access::Read)) {
            Err(fault) if fault.leaves_readable() => self.read_despite(fault, look),
            begun => begun?.commit(look),
        }
    }

    fn read_despite<T>(&self, fault: Error, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let wal = || files::look_at(&files::wal_path(&self.home.database()));
        let wal_before = wal();
        let Some(connection) = self.located(connection::snapshot_despite_fault(&self.home))? else {
            return Err(fault);
        };
        self.read_only.get_or_init(|| fault);
        // It may have no lock, and then a checkpoint can take the `-wal` from under it.
        let outcome = look(&Tx(&connection));
        self.located(outcome.map_err(|error| failure::unless_files_changed(error, || wal() != wal_before)))
    }

    fn begin(&self, access: Access) -> Result<Begun<'_>> {
        if let Some(fault) = self.read_only.get() {
            return Err(fault.clone());
        }
        let mut watch = LockWatch::new(&self.home, access);
        self.deadline.retry(|| {
            self.located(self.try_to_begin(access).map_err(|error| match error.fault {
                // If the files have changed, the next try connects to the new ones.
                Some(Fault::Locked | Fault::FilesChanged) => watch.explain(&self.deadline),
                _ => error,
            }))
        })
    }

    fn try_to_begin(&self, access: Access) -> Result<Begun<'_>> {
        let mut begun = Begun { store: self, connection: self.source.lend(&self.home)?, lock: None };
        let (connection, reporter) = (&begun.connection, &self.deadline.reporter);
        if reporter.has_reader()
            && let Some(warning) = connection.files.take_warning()
        {
            reporter.warn(&warning);
        }
        if access == Access::Write {
            let lock = FolderLock::take(&self.home)?;
            begun.lock = Some((lock, connection.files.check().ok_or_else(failure::files_changed)?.wal_bytes));
        }
        Tx(connection)
            .execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, [])
            // A newer simbroker may have migrated the database since the last transaction.
            .and_then(|_| connection::format(connection))
            .map_err(|error| failure::unless_files_changed(error, || connection.files.check().is_none()))?;
        Ok(begun)
    }

    fn located<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| failure::locate(error, &self.home.database()))
    }
}

impl Pool {
    pub fn store(&self) -> Store {
        Store::on(&self.home, Source::Pooled(self.clone()))
    }
}

impl Begun<'_> {
    pub fn commit<T>(self, work: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let (tx, files) = (Tx(&self.connection), &self.connection.files);
        let outcome = work(&tx).and_then(|value| tx.execute("COMMIT", []).map(|_| value));
        let Some((_, wal_bytes)) = self.lock else {
            let have_changed = || files.check().is_none();
            return self.store.located(outcome.map_err(|it| failure::unless_files_changed(it, have_changed)));
        };
        let value = self.store.located(outcome)?;
        // A checkpoint must not move a commit into the main file while a `-shm` that lacks it is on disk.
        if files.remove_shm_made_meanwhile() && wal_bytes > connection::MAX_WAL_BYTES {
            connection::checkpoint(&self.connection);
            files.remove_shm_made_meanwhile();
        }
        Ok(value)
    }
}

/// A quick look that can't create, migrate or change the database.
pub fn peek<T>(home: &Home, look: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
    // Even a reader makes the `-shm` if it is missing, and must do so while it has the folder's lock.
    let connect = || files::connect(home, None, || connection::snapshot(home), || connection::snapshot(home));
    let opened = Deadline::silent(connection::READER_TIMEOUT).retry(connect)?;
    look(&Tx(&opened.0))
}

impl Drop for Begun<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit() {
            let _ = self.connection.execute_batch("ROLLBACK");
        }
    }
}

impl Tx<'_> {
    /// Gives the number of rows changed.
    pub(super) fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.0.prepare_cached(sql)?.query_map(values, read)?.next().transpose()?)
    }

    /// Reads every page, and every row that a command could need.
    pub fn check_integrity(&self, now: &Now) -> Result<()> {
        match self.first("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            Some(fault) if fault != "ok" => Err(failure::damaged(&fault)),
            _ => self.read_current_rows(now),
        }
    }

    /// A row that can't be read is damage too. The history is left out, since it can be very long.
    fn read_current_rows(&self, now: &Now) -> Result<()> {
        for class in self.listed_classes()? {
            self.listed(&class)?;
            self.devices(&class)?;
        }
        self.claims(now)?;
        self.chores(now.awake)?;
        self.waiters()?;
        self.pauses()?;
        self.rows("SELECT 1 FROM events, last_devices, conversations, model_choices LIMIT 0", [], |_| Ok(()))
            .map(drop)
    }

    /// Writes about as much as a claim does, and leaves no trace of it.
    pub fn check_space(&self) -> Result<()> {
        self.execute("INSERT INTO events (at, kind, detail) VALUES (0, 'probe', zeroblob(16384))", [])?;
        self.execute("DELETE FROM events WHERE seq = last_insert_rowid()", []).map(drop)
    }
}
