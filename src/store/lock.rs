//! The write lock: taking it, and finding out who keeps it.
//!
//! It has two parts. A writer locks the state folder first, and then takes SQLite's own lock, which
//! keeps other programs out. Nobody waits for one while they have the other.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::failure;
use super::files::{self, FileId};
use crate::deadline::{Deadline, MOMENT, NOTICEABLE};
use crate::error::{Error, Fault, Result};
use crate::home::{self, Home};
use crate::host::{self, LockHolder, NoSuspension};
use crate::reporter::Progress;
use crate::sync::lock;

/// The byte of the `-shm` that SQLite locks in order to write.
const WRITE_LOCK_BYTE: i64 = 120;
/// A byte of the main file that readers share, and that `locking_mode = EXCLUSIVE` locks to keep them out.
const EXCLUSIVE_LOCK_BYTE: i64 = (1 << 30) + 2;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(30);

/// It is on the folder because nobody deletes that to cure a locked database.
pub struct FolderLock {
    folder: File,
    /// The system won't say who has locked a folder, so the holder also locks a file, about which it will.
    named_by: Option<File>,
    _no_suspension: NoSuspension,
}

impl FolderLock {
    /// It doesn't wait.
    pub fn take(home: &Home) -> Result<Self> {
        let folder =
            File::open(home.folder()).map_err(|cause| home::failure("open", home.folder(), &cause))?;
        let _no_suspension = NoSuspension::begin();
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(failure::busy()),
            Err(TryLockError::Error(cause)) => return Err(home::failure("lock", home.folder(), &cause)),
        }
        let named_by = File::options().create(true).append(true).open(naming_file(home)).ok();
        if let Some(file) = &named_by {
            host::lock_byte(file, 0);
        }
        Ok(Self { folder, named_by, _no_suspension })
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // The next holder must find the file free.
        drop(self.named_by.take());
        // Closing is not enough, since a child that has just been forked shares the lock.
        let _ = self.folder.unlock();
    }
}

fn naming_file(home: &Home) -> PathBuf {
    home.folder().join("writer.lock")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Follows one wait for the lock, to tell a busy machine from a process that keeps it.
pub struct LockWatch<'a> {
    home: &'a Home,
    access: Access,
    began: Instant,
    looked: Instant,
    /// Who had the lock at the last look.
    pid: Option<i32>,
    /// For how long that process had been seen to keep it by then.
    kept: Duration,
}

impl<'a> LockWatch<'a> {
    pub fn new(home: &'a Home, access: Access) -> Self {
        let now = Instant::now();
        Self { home, access, began: now, looked: now, pid: None, kept: Duration::ZERO }
    }

    /// The error for a try that has found the lock taken. It also tells the caller of a long wait.
    pub fn explain(&mut self, deadline: &Deadline) -> Error {
        let contended = failure::busy().fault(Fault::Contended);
        if self.looked.elapsed() < MOMENT {
            return contended;
        }
        let holder = self.look();
        let (stalled, is_at_work) = (self.stalled(), holder.as_ref().is_some_and(LockHolder::is_only_slow));
        let name = holder.as_ref().map_or_else(|| "another process".to_owned(), LockHolder::to_string);
        if stalled >= NOTICEABLE {
            // With no holder in sight, the lock may only be passing from one process to the next.
            let is_only_busy = is_at_work || (holder.is_none() && stalled < NOTICEABLE * 5);
            deadline.reporter.progress(&Progress::of(if is_only_busy {
                "waiting for the database, which other simbrokers are using".to_owned()
            } else {
                format!("waiting for the database, which {name} has locked")
            }));
        }
        // A simbroker at work keeps readers out only while it sets the database up.
        let is_migrating = is_at_work && self.access == Access::Read;
        let timeout = if is_migrating { MIGRATION_TIMEOUT } else { deadline.lock_timeout() };
        if stalled < timeout { contended } else { failure::locked(&name, stalled) }
    }

    /// Gives the holder. Only time between two looks counts, since this process may itself lose the
    /// processor after one.
    fn look(&mut self) -> Option<LockHolder> {
        let (before, database) = (self.pid, self.home.database());
        // Whoever has the folder's lock may only be finding out that SQLite's is taken.
        self.pid = locking_pid(&files::shm_path(&database), WRITE_LOCK_BYTE)
            .or_else(|| locking_pid(&database, EXCLUSIVE_LOCK_BYTE))
            .or_else(|| locking_pid(&naming_file(self.home), 0));
        let holder = self.pid.and_then(LockHolder::of);
        // A simbroker at work, such as `gc`, lets go between its transactions.
        let has_kept_it = self.pid == before && holder.as_ref().is_some_and(|it| !it.is_only_slow());
        self.kept = if has_kept_it { self.kept + self.looked.elapsed() } else { Duration::ZERO };
        self.looked = Instant::now();
        holder
    }

    /// For how much of this wait one process has kept the lock, or nobody has committed. While several
    /// take turns to commit, the machine is only very busy.
    fn stalled(&self) -> Duration {
        // Writers that take turns keep no reader out, so here any commits are the holder's own.
        if self.access == Access::Read {
            return self.began.elapsed();
        }
        let written = files::wal_path(&self.home.database()).metadata().and_then(|wal| wal.modified());
        let quiet = written.ok().and_then(|written| written.elapsed().ok());
        self.began.elapsed().min(quiet.unwrap_or(Duration::MAX)).max(self.kept)
    }
}

/// The other process that has locked this byte of a file.
fn locking_pid(path: &Path, byte: i64) -> Option<i32> {
    // These are never closed, since that would drop the locks that this process has on the same file.
    static FILES: Mutex<BTreeMap<FileId, File>> = Mutex::new(BTreeMap::new());
    let mut open_files = lock(&FILES);
    let file = match open_files.entry(Some(files::look_at(path).0?)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(File::open(path).ok()?),
    };
    host::locking_pid(file, byte)
}
