//! The database's three files, and what keeps a deleted one from splitting the database in two.
//!
//! The `-wal` has the latest commits. The `-shm` says where they are, and carries the write lock. A
//! process goes on using a file that has been deleted, while a newcomer makes a new one. The two would
//! then each have a write lock of their own, and overwrite each other's commits. So:
//!
//! - A writer locks the state folder, and then checks that the files on disk are the ones that it has
//!   open. If they are not, it connects again.
//! - Whoever makes a new `-wal` or `-shm` takes that lock too. It thereby waits for a writer that passed its
//!   check before the deletion.
//! - SQLite makes a `-shm` unasked if the old one is deleted just as a process connects. That `-shm` may
//!   miss the commit of the writer that has the lock, so the writer removes it before it lets go.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::Connection;

use super::failure;
use super::lock::FolderLock;
use crate::error::Result;
use crate::home::Home;
use crate::host::NoSuspension;
use crate::sync::lock;

/// A reader trusts a check for this long, so that a short command makes none for its reads.
const TRUST: Duration = Duration::from_millis(20);

/// Within one process SQLite shares the `-shm` among connections, so a new connection would be given
/// the deleted `-shm` for as long as an old one is open.
static IN_USE: Mutex<Vec<Weak<OpenFiles>>> = Mutex::new(Vec::new());

/// A device and an inode, or nothing if the file is missing.
pub type FileId = Option<(u64, u64)>;

/// A `-shm` comes and goes, and some file systems give a new file the inode of one that was just deleted.
/// So it is also known by when it was made.
#[derive(Clone, Copy, PartialEq)]
struct ShmId {
    inode: u64,
    made: Option<SystemTime>,
}

/// The files that were on disk at one moment.
#[derive(Clone, Copy)]
pub struct OnDisk {
    pub database: FileId,
    wal: FileId,
    shm: Option<ShmId>,
    database_bytes: u64,
    pub wal_bytes: u64,
}

/// The files that some connections have open. It must outlive those connections.
pub struct OpenFiles {
    path: PathBuf,
    pub opened: OnDisk,
    checked: Mutex<Instant>,
    /// Whether a check has passed. Before that, a `sqlite3` that closed just as we opened may have
    /// removed the `-wal`, which loses nothing.
    was_confirmed: AtomicBool,
    have_changed: AtomicBool,
    /// Whether the `-wal` before this one was deleted, and nobody has been told yet.
    follows_lost_wal: AtomicBool,
}

/// What a new connection needs to know of the one that it replaces.
#[derive(Clone, Copy)]
pub struct Previous {
    opened: OnDisk,
    was_confirmed: bool,
}

pub fn wal_path(database: &Path) -> PathBuf {
    database.with_extension("db-wal")
}

pub fn shm_path(database: &Path) -> PathBuf {
    database.with_extension("db-shm")
}

/// An empty file that is there from when a deleted `-wal` is noticed until somebody has been told of it.
fn lost_wal_marker(database: &Path) -> PathBuf {
    database.with_file_name("log-was-deleted")
}

fn shm_id(database: &Path) -> Option<ShmId> {
    let shm = shm_path(database).metadata().ok()?;
    Some(ShmId { inode: shm.ino(), made: shm.created().ok() })
}

pub fn look_at(file: &Path) -> (FileId, u64) {
    file.metadata().map_or((None, 0), |file| (Some((file.dev(), file.ino())), file.len()))
}

impl OnDisk {
    fn now(database: &Path) -> Self {
        // SQLite makes the files in the opposite order, so one that is being made is never taken for deleted.
        let shm = shm_id(database);
        let (wal, wal_bytes) = look_at(&wal_path(database));
        let (database, database_bytes) = look_at(database);
        Self { database, wal, shm, database_bytes, wal_bytes }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        (self.database, self.wal, self.shm) == (other.database, other.wal, other.shm)
    }

    /// Whether the `-shm` describes a `-wal` that is gone.
    fn has_orphaned_shm(&self, previous: Option<Previous>) -> bool {
        let has_other_wal = |Previous { opened, .. }| opened.shm == self.shm && opened.wal != self.wal;
        self.shm.is_some() && (self.wal.is_none() || previous.is_some_and(has_other_wal))
    }

    fn conflicts_with_an_open_connection(&self) -> bool {
        let in_use: Vec<_> = lock(&IN_USE).iter().filter_map(Weak::upgrade).collect();
        in_use.iter().any(|files| files.opened.database == self.database && !files.opened.is_same_as(self))
    }
}

/// Makes a connection with `open`, which must read from it. If files are missing, `create` makes them
/// first, under the folder's lock. It is busy while somebody is still using files that have been deleted.
pub fn connect(
    home: &Home,
    previous: Option<Previous>,
    create: impl FnOnce() -> Result<Connection>,
    open: impl FnOnce() -> Result<Connection>,
) -> Result<(Connection, Arc<OpenFiles>)> {
    let path = home.database();
    let mut on_disk = OnDisk::now(&path);
    // SQLite would start afresh, and throw away the `-wal` with the live claims in it.
    if on_disk.wal_bytes > 0 && on_disk.database_bytes == 0 {
        return Err(failure::damaged(&"it is empty or missing, but its -wal file is not"));
    }
    if on_disk.conflicts_with_an_open_connection() {
        return Err(failure::busy());
    }
    // The first connection to a database takes the write lock, to rebuild the `-shm`.
    let _no_suspension = NoSuspension::begin();
    let mut has_lost_wal = previous.is_some_and(|it| it.was_confirmed && it.opened.wal != on_disk.wal);
    if on_disk.shm.is_none() || on_disk.has_orphaned_shm(previous) {
        let _lock = FolderLock::take(home)?;
        let present = OnDisk::now(&path);
        if present.has_orphaned_shm(previous) {
            let is_removed = fs::remove_file(shm_path(&path)).is_ok();
            if is_removed && present.wal.is_none() {
                has_lost_wal = true;
                // That `-shm` was the only sign of the loss, and a hook has nobody to tell.
                let _ = File::create(lost_wal_marker(&path));
            }
        }
        drop(create()?);
        on_disk = OnDisk::now(&path);
        if on_disk.wal.is_some() && on_disk.shm.is_none() {
            return Err(failure::busy());
        }
    }
    // The files are always looked at before they are opened. If one is replaced in between, the first
    // check fails. The other way round, every check would pass although a deleted file was in use.
    let connection = open()?;
    has_lost_wal |= lost_wal_marker(&path).exists();
    let files = Arc::new(OpenFiles {
        path,
        opened: on_disk,
        checked: Mutex::new(Instant::now()),
        was_confirmed: false.into(),
        have_changed: false.into(),
        follows_lost_wal: has_lost_wal.into(),
    });
    let mut in_use = lock(&IN_USE);
    in_use.retain(|files| files.strong_count() > 0);
    in_use.push(Arc::downgrade(&files));
    Ok((connection, files))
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

    /// For a writer that has changed the `-wal`, and still has the folder's lock. Tells whether the `-shm`
    /// on disk is still the writer's own.
    pub fn remove_shm_made_meanwhile(&self) -> bool {
        let is_own = shm_id(&self.path) == self.opened.shm;
        if !is_own {
            let _ = fs::remove_file(shm_path(&self.path));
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

    /// Gives the news of a deleted `-wal`, once.
    pub fn take_warning(&self) -> Option<String> {
        self.follows_lost_wal.swap(false, SeqCst).then(|| {
            let _ = fs::remove_file(lost_wal_marker(&self.path));
            format!(
                "{} was deleted, and the latest claims were in it. Their devices may now be granted to \
                others, so their holders must claim again",
                wal_path(&self.path).display()
            )
        })
    }
}
