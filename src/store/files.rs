//! The database's three files, and what keeps a deleted one from splitting the database in two.
//!
//! The *log* (`-wal`) has the latest commits. The *index* (`-shm`) says where they are, and carries the
//! write lock. A process goes on using a file that has been deleted, while a newcomer makes a new one.
//! The two would then each have a write lock of their own, and overwrite each other's commits. So:
//!
//! - A writer locks the state folder, and then checks that the files on disk are the ones that it has
//!   open. If they are not, it connects again.
//! - Whoever makes a new log or index takes that lock too. It thereby waits for a writer that passed its
//!   check before the deletion.
//! - SQLite makes an index unasked if the old one is deleted just as a process connects. That index may
//!   miss the commit of the writer that has the lock, so the writer removes it before it lets go.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::failure;
use crate::error::Result;
use crate::home::{self, Home};
use crate::sync::lock;

/// A reader trusts a check for this long, so that a short command makes none for its reads.
const TRUST: Duration = Duration::from_millis(20);

/// Within one process SQLite shares the index among connections, so a new connection would be given
/// the deleted index for as long as an old one is open.
static IN_USE: Mutex<Vec<Weak<OpenFiles>>> = Mutex::new(Vec::new());

/// A device and an inode, or nothing if the file is missing.
pub type FileId = Option<(u64, u64)>;

/// The files that were on disk at one moment.
#[derive(Clone, Copy)]
pub struct OnDisk {
    pub database: FileId,
    log: FileId,
    index: FileId,
    database_bytes: u64,
    pub log_bytes: u64,
}

/// The files that some connections have open. It must outlive those connections.
pub struct OpenFiles {
    path: PathBuf,
    pub opened: OnDisk,
    checked: Mutex<Instant>,
    /// Whether a check has passed. Before that, a `sqlite3` that closed just as we opened may have
    /// removed the log, which loses nothing.
    was_confirmed: AtomicBool,
    have_changed: AtomicBool,
    /// Whether the log before this one was deleted, and nobody has been told yet.
    follows_lost_log: AtomicBool,
}

/// What a new connection needs to know of the one that it replaces.
#[derive(Clone, Copy)]
pub struct Previous {
    opened: OnDisk,
    was_confirmed: bool,
}

/// A lock on the state folder. It is on the folder because nobody deletes that to cure a locked database.
pub struct FolderLock<'a>(&'a File);

pub fn log_path(database: &Path) -> PathBuf {
    database.with_extension("db-wal")
}

pub fn index_path(database: &Path) -> PathBuf {
    database.with_extension("db-shm")
}

pub fn look_at(file: &Path) -> (FileId, u64) {
    file.metadata().map_or((None, 0), |file| (Some((file.dev(), file.ino())), file.len()))
}

impl OnDisk {
    fn now(database: &Path) -> Self {
        // SQLite makes the files in the opposite order, so one that is being made is never taken for deleted.
        let (index, _) = look_at(&index_path(database));
        let (log, log_bytes) = look_at(&log_path(database));
        let (database, database_bytes) = look_at(database);
        Self { database, log, index, database_bytes, log_bytes }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (self.database, self.log, self.index) == (other.database, other.log, other.index)
    }

    /// Whether the index describes a log that is gone.
    fn has_orphaned_index(&self, previous: Option<Previous>) -> bool {
        let has_other_log = |Previous { opened, .. }| opened.index == self.index && opened.log != self.log;
        self.index.is_some() && (self.log.is_none() || previous.is_some_and(has_other_log))
    }

    fn conflicts_with_an_open_connection(&self) -> bool {
        let in_use: Vec<_> = lock(&IN_USE).iter().filter_map(Weak::upgrade).collect();
        in_use.iter().any(|files| files.opened.database == self.database && !files.opened.is_same_as(self))
    }
}

/// Makes a connection with `open`, which must read from it. Gives nothing if somebody is still using
/// files that have been deleted, and must be waited for.
pub fn try_connect(
    home: &Home,
    previous: Option<Previous>,
    open: &dyn Fn() -> Result<Connection>,
) -> Result<Option<(Connection, Arc<OpenFiles>)>> {
    let path = home.database();
    let mut on_disk = OnDisk::now(&path);
    // SQLite would start afresh, and throw away the log with the live claims in it.
    if on_disk.log_bytes > 0 && on_disk.database_bytes == 0 {
        return Err(failure::damaged(&"it is empty or missing, but its -wal file is not"));
    }
    if on_disk.conflicts_with_an_open_connection() {
        return Ok(None);
    }
    let mut has_lost_log = previous.is_some_and(|it| it.was_confirmed && it.opened.log != on_disk.log);
    let connection = if on_disk.index.is_some() && !on_disk.has_orphaned_index(previous) {
        open()?
    } else {
        let folder = open_folder(home)?;
        let Some(_lock) = FolderLock::new(&folder, folder.try_lock(), home)? else { return Ok(None) };
        let present = OnDisk::now(&path);
        if present.has_orphaned_index(previous) {
            has_lost_log |= fs::remove_file(index_path(&path)).is_ok() && present.log.is_none();
        }
        let connection = open()?;
        on_disk = OnDisk::now(&path);
        connection
    };
    let files = Arc::new(OpenFiles {
        path,
        opened: on_disk,
        checked: Mutex::new(Instant::now()),
        was_confirmed: false.into(),
        have_changed: false.into(),
        follows_lost_log: has_lost_log.into(),
    });
    let mut in_use = lock(&IN_USE);
    in_use.retain(|files| files.strong_count() > 0);
    in_use.push(Arc::downgrade(&files));
    Ok(Some((connection, files)))
}

impl OpenFiles {
    /// Gives the files as they are now, if they are still the ones that are open.
    pub fn check(&self) -> Option<OnDisk> {
        let on_disk = OnDisk::now(&self.path);
        if !on_disk.is_same_as(&self.opened) {
            self.have_changed.store(true, SeqCst);
            return None;
        }
        self.was_confirmed.store(true, SeqCst);
        *lock(&self.checked) = Instant::now();
        Some(on_disk)
    }

    /// For a writer that has committed, and still has the folder's lock.
    pub fn remove_index_made_meanwhile(&self) {
        let path = index_path(&self.path);
        if look_at(&path).0 != self.opened.index {
            let _ = fs::remove_file(path);
        }
    }

    pub fn seem_current(&self) -> bool {
        let is_trusted = lock(&self.checked).elapsed() < TRUST;
        !self.have_changed.load(SeqCst) && (is_trusted || self.check().is_some())
    }

    pub fn as_previous(&self) -> Previous {
        Previous { opened: self.opened, was_confirmed: self.was_confirmed.load(SeqCst) }
    }

    /// Gives the news of a deleted log, once.
    pub fn take_warning(&self) -> Option<String> {
        self.follows_lost_log.swap(false, SeqCst).then(|| {
            format!(
                "{} was deleted, and the latest claims were in it. Their devices may now be granted to \
                others, so their holders must claim again",
                log_path(&self.path).display()
            )
        })
    }
}

pub fn open_folder(home: &Home) -> Result<File> {
    File::open(home.folder()).map_err(|cause| home::failure("open", home.folder(), &cause))
}

impl<'a> FolderLock<'a> {
    /// Gives nothing while somebody else is writing, or making a new log or index.
    pub fn for_writing(folder: &'a File, home: &Home) -> Result<Option<Self>> {
        Self::new(folder, folder.try_lock(), home)
    }

    fn new(folder: &'a File, tried: Result<(), TryLockError>, home: &Home) -> Result<Option<Self>> {
        match tried {
            Ok(()) => Ok(Some(Self(folder))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(home::failure("lock", home.folder(), &cause)),
        }
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
