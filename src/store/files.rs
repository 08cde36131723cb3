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

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;

use super::failure;
use super::folder_lock::{FolderLock, open_folder};
use crate::error::Result;
use crate::home::Home;
use crate::host::NoSuspension;
use crate::sync::lock;

/// A reader trusts a check for this long, so that a short command makes none for its reads.
const TRUST: Duration = Duration::from_millis(20);

/// Within one process SQLite shares the index among connections, so a new connection would be given
/// the deleted index for as long as an old one is open.
static IN_USE: Mutex<Vec<Weak<OpenFiles>>> = Mutex::new(Vec::new());

/// A device and an inode, or nothing if the file is missing.
pub type FileId = Option<(u64, u64)>;

/// Indexes come and go, and some file systems give a new file the inode of one that was just deleted.
/// So an index is also known by when it was made.
#[derive(Clone, Copy, PartialEq)]
struct IndexId {
    inode: u64,
    made: Option<SystemTime>,
}

/// The files that were on disk at one moment.
#[derive(Clone, Copy)]
pub struct OnDisk {
    pub database: FileId,
    log: FileId,
    index: Option<IndexId>,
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

pub fn log_path(database: &Path) -> PathBuf {
    database.with_extension("db-wal")
}

pub fn index_path(database: &Path) -> PathBuf {
    database.with_extension("db-shm")
}

/// An empty file that is there from when a deleted log is noticed until somebody has been told of it.
fn lost_log_marker(database: &Path) -> PathBuf {
    database.with_file_name("log-was-deleted")
}

fn index_id(database: &Path) -> Option<IndexId> {
    let index = index_path(database).metadata().ok()?;
    Some(IndexId { inode: index.ino(), made: index.created().ok() })
}

pub fn look_at(file: &Path) -> (FileId, u64) {
    file.metadata().map_or((None, 0), |file| (Some((file.dev(), file.ino())), file.len()))
}

impl OnDisk {
    fn now(database: &Path) -> Self {
        // SQLite makes the files in the opposite order, so one that is being made is never taken for deleted.
        let index = index_id(database);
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
    // The first connection to a database takes the write lock, to rebuild the index.
    let _no_suspension = NoSuspension::begin();
    let mut has_lost_log = previous.is_some_and(|it| it.was_confirmed && it.opened.log != on_disk.log);
    if on_disk.index.is_none() || on_disk.has_orphaned_index(previous) {
        let folder = open_folder(home)?;
        let Some(_lock) = FolderLock::try_take(&folder, home)? else { return Ok(None) };
        let present = OnDisk::now(&path);
        if present.has_orphaned_index(previous) {
            let is_removed = fs::remove_file(index_path(&path)).is_ok();
            if is_removed && present.log.is_none() {
                has_lost_log = true;
                // That index was the only sign of the loss, and a hook has nobody to tell.
                let _ = File::create(lost_log_marker(&path));
            }
        }
        drop(open()?);
        on_disk = OnDisk::now(&path);
        if on_disk.log.is_some() && on_disk.index.is_none() {
            return Ok(None);
        }
    }
    // The files are always looked at before they are opened. If one is replaced in between, the first
    // check fails. The other way round, every check would pass although a deleted file was in use.
    let connection = open()?;
    has_lost_log |= lost_log_marker(&path).exists();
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

    /// For a writer that has changed the log, and still has the folder's lock. Tells whether the index
    /// on disk is still the writer's own.
    pub fn remove_index_made_meanwhile(&self) -> bool {
        let is_own = index_id(&self.path) == self.opened.index;
        if !is_own {
            let _ = fs::remove_file(index_path(&self.path));
        }
        is_own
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
            let _ = fs::remove_file(lost_log_marker(&self.path));
            format!(
                "{} was deleted, and the latest claims were in it. Their devices may now be granted to \
                others, so their holders must claim again",
                log_path(&self.path).display()
            )
        })
    }
}
