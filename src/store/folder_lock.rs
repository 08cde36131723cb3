//! The lock on the state folder. It is on the folder because nobody deletes that to cure a locked database.

use std::fs::{File, TryLockError};
use std::path::PathBuf;

use crate::error::Result;
use crate::home::{self, Home};
use crate::host::{self, LockHolder};

pub struct FolderLock<'a> {
    folder: &'a File,
    /// The system won't say who has locked a folder, so the holder also locks a file, about which it will.
    named_by: Option<File>,
}

pub fn open_folder(home: &Home) -> Result<File> {
    File::open(home.folder()).map_err(|cause| home::failure("open", home.folder(), &cause))
}

fn naming_file(home: &Home) -> PathBuf {
    home.folder().join("writer.lock")
}

impl<'a> FolderLock<'a> {
    /// Gives nothing while somebody else is writing, or making a new log or index.
    pub fn try_take(folder: &'a File, home: &Home) -> Result<Option<Self>> {
        match folder.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(cause)) => return Err(home::failure("lock", home.folder(), &cause)),
        }
        let named_by = File::options().create(true).append(true).open(naming_file(home)).ok();
        if let Some(file) = &named_by {
            host::lock_byte(file, 0);
        }
        Ok(Some(Self { folder, named_by }))
    }

    /// The other process that has the lock, if it can be seen.
    pub fn holder(home: &Home) -> Option<LockHolder> {
        LockHolder::of(host::locking_pid(&File::open(naming_file(home)).ok()?, 0)?)
    }
}

impl Drop for FolderLock<'_> {
    fn drop(&mut self) {
        // The next holder must find the file free.
        drop(self.named_by.take());
        let _ = self.folder.unlock();
    }
}
