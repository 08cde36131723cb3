//! Facts about files and the disks that they are on.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::model::{FileStamp, Megabytes, Timestamp};

/// An inode alone won't do: some file systems give a new file the one that was freed last.
pub fn file_stamp(path: &Path) -> Option<FileStamp> {
    let file = path.metadata().ok()?;
    let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Some(FileStamp::trusted(format!("{}@{}", file.ino(), born.as_nanos())))
}

/// A stamp that also changes whenever the file is written.
pub fn content_stamp(path: &Path) -> Option<FileStamp> {
    let file = path.metadata().ok()?;
    Some(FileStamp::trusted(format!("{}@{}.{}", file.ino(), file.mtime(), file.mtime_nsec())))
}

/// When the nearest folder that exists, from `path` upwards, last gained or lost an entry or was moved.
pub fn last_change_near(path: &Path) -> Option<Timestamp> {
    let folder = path.ancestors().find_map(|folder| folder.metadata().ok())?;
    Some(Timestamp(folder.ctime() * 1000 + folder.ctime_nsec() / 1_000_000))
}

/// Where the volume is mounted that `path` is on, or would be on if it existed.
pub fn mount_point(path: &Path) -> Option<PathBuf> {
    let mut folders = path.ancestors().filter_map(|folder| Some((folder, folder.metadata().ok()?.dev())));
    let (nearest, volume) = folders.next()?;
    Some(folders.take_while(|&(_, other)| other == volume).last().map_or(nearest, |(top, _)| top).to_owned())
}

/// The free space of the volume that `path` is on, or would be on if it existed.
pub fn free_space(path: &Path) -> Option<Megabytes> {
    let volume = path.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok())?;
    Some(Megabytes::from_gb(volume.blocks_available() as f64 * volume.fragment_size() as f64 / 1e9))
}

/// The disk that a folder takes, as `du` counts it.
pub fn disk_usage(folder: &Path) -> Megabytes {
    let (mut blocks, mut unread) = (0, vec![folder.to_owned()]);
    while let Some(folder) = unread.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let Ok(file) = entry.metadata() else { continue };
            blocks += file.blocks();
            unread.extend(file.is_dir().then(|| entry.path()));
        }
    }
    Megabytes::from_gb(blocks as f64 * 512.0 / 1e9)
}
